"""Ray tasks decode batches, on whichever nodes have CPUs to spare."""

from collections import deque
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np
import ray

from raydata.pipeline.ray import cluster
from raydata.training.dataset.collate import collate_columns
from raydata.training.dataset.samples import SampleReader
from raydata.training.dataset.shards import ShardDataset
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.loader.collation import Collation

_TASKS = 8


def batches(
    collation: Collation, requests: Iterable[BatchRequest], tasks: int | None
) -> Generator[Any, None, None]:
    """Yield the batches in order. Each is one task, and `tasks` of them are under way."""
    data = collation.data
    assert isinstance(data, ShardDataset)
    cluster.connect()
    # The strategy keeps tasks out of a trainer's placement group, whose CPUs are taken.
    remote = ray.remote(scheduling_strategy="SPREAD")
    decode = remote(SampleReader.batch if collation.is_usual else SampleReader.samples)
    pending: deque[tuple[BatchRequest, Any]] = deque()

    def oldest() -> Any:
        request, result = pending.popleft()
        if collation.is_usual:
            return collate_columns(ray.get(result), data.selection.columns)
        return collation.of_samples(ray.get(result), request, np.empty)

    for request in requests:
        rows = data.index_rows(request)
        arguments = data.reader.only(rows), rows, request, *[np.empty] * collation.is_usual
        pending.append((request, decode.remote(*arguments)))
        if len(pending) > (_TASKS if tasks is None else tasks):
            yield oldest()
    while pending:
        yield oldest()
