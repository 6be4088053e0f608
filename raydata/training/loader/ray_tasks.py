"""Ray tasks decode batches, on whichever nodes have CPUs to spare."""

from collections import deque
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np
import ray

from raydata.pipeline.ray import cluster
from raydata.training.dataset.collate import collate_columns
from raydata.training.dataset.read_time import with_shares
from raydata.training.dataset.samples import SampleReader
from raydata.training.dataset.shards import ShardDataset
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.loader.collation import Collation

_TASKS = 8


def batches(
    collation: Collation, requests: Iterable[BatchRequest], tasks: int | None
) -> Generator[Any, None, None]:
    """Yield each batch and its shares in order. Each is a task, and `tasks` are under way."""
    data = collation.data
    assert isinstance(data, ShardDataset)
    cluster.connect()
    # The strategy keeps tasks out of a trainer's placement group, whose CPUs are taken.
    remote = ray.remote(scheduling_strategy="SPREAD")
    decode = remote(with_shares)
    make = SampleReader.batch if collation.is_usual else SampleReader.samples
    pending: deque[tuple[BatchRequest, Any]] = deque()

    def oldest() -> Any:
        request, result = pending.popleft()
        made, shares = ray.get(result)
        if collation.is_usual:
            return collate_columns(made, data.selection.columns), shares
        return collation.of_samples(made, request, np.empty), shares

    for request in requests:
        rows = data.index_rows(request)
        arguments = data.reader.only(rows), rows, request, *[np.empty] * collation.is_usual
        pending.append((request, decode.remote(make, *arguments)))
        if len(pending) > (_TASKS if tasks is None else tasks):
            yield oldest()
    while pending:
        yield oldest()
