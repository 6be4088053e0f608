"""Worker processes make the batches whose Python code would hold the GIL in threads."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from raydata.training.compat.skipped_batches import unchanged
from raydata.training.dataset.read_time import with_shares
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.loader.collation import Collation
from raydata.training.loader.start_method import default_context


class WorkerProcesses:
    """The workers last from pass to pass, in a torch DataLoader whose indices are requests."""

    def __init__(self, collation: Collation, workers: int) -> None:
        self._requests = _Requests()
        self._loader = torch.utils.data.DataLoader(
            _Batches(collation),
            batch_size=None,
            sampler=self._requests,
            num_workers=workers,
            persistent_workers=True,
            multiprocessing_context=default_context(),
            collate_fn=unchanged,
            generator=torch.Generator(),  # or each pass would draw from the program's own
        )

    def batches(self, requests: Iterable[BatchRequest]) -> Iterator[Any]:
        self._requests.current = requests
        return iter(self._loader)


class _Requests:
    current: Iterable[BatchRequest] = ()

    def __iter__(self) -> Iterator[BatchRequest]:
        return iter(self.current)


class _Batches(torch.utils.data.Dataset[Any]):
    def __init__(self, collation: Collation) -> None:
        self._collation = collation

    def __getitem__(self, request: BatchRequest) -> Any:
        return with_shares(self._collation.batch, request)
