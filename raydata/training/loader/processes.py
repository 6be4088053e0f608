"""Worker processes make the batches whose Python code would hold the GIL in threads."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from raydata.core.records import Row
from raydata.training.dataset.base import EpochDataset
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.loader.start_method import default_context


class WorkerProcesses:
    """The workers last from pass to pass, in a torch DataLoader whose indices are requests."""

    def __init__(self, data: EpochDataset, workers: int) -> None:
        self._requests = _Requests()
        self._loader = torch.utils.data.DataLoader(
            _Batches(data),
            batch_size=None,
            sampler=self._requests,
            num_workers=workers,
            persistent_workers=True,
            multiprocessing_context=default_context(),
            collate_fn=_unchanged,
            generator=torch.Generator(),  # or each pass would draw from the program's own
        )

    def batches(self, requests: Iterable[BatchRequest]) -> Iterator[Row]:
        self._requests.current = requests
        return iter(self._loader)


class _Requests:
    current: Iterable[BatchRequest] = ()

    def __iter__(self) -> Iterator[BatchRequest]:
        return iter(self.current)


class _Batches(torch.utils.data.Dataset[Row]):
    def __init__(self, data: EpochDataset) -> None:
        self._data = data

    def __getitem__(self, request: BatchRequest) -> Row:
        return self._data.batch(request, np.empty)


def _unchanged(batch: Any) -> Any:
    return batch
