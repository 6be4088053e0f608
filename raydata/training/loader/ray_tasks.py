"""Ray tasks decode batches, on whichever nodes have CPUs to spare."""

from collections import deque
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np
import ray

from raydata.core.records import Row
from raydata.pipeline.ray import cluster
from raydata.training.dataset.collate import collate_columns
from raydata.training.dataset.samples import SampleReader
from raydata.training.dataset.shards import ShardDataset
from raydata.training.epoch.batch_request import BatchRequest

_TASKS = 8


def batches(
    data: ShardDataset, requests: Iterable[BatchRequest], tasks: int | None
) -> Generator[Row, None, None]:
    """Yield the batches in order. Each is one task, and `tasks` of them are under way."""
    cluster.connect()
    # The strategy keeps tasks out of a trainer's placement group, whose CPUs are taken.
    decode = ray.remote(scheduling_strategy="SPREAD")(SampleReader.batch)
    pending: deque[Any] = deque()

    def oldest() -> Row:
        return collate_columns(ray.get(pending.popleft()), data.selection.columns)

    for request in requests:
        rows = data.index_rows(request)
        pending.append(decode.remote(data.reader.only(rows), rows, request, np.empty))
        if len(pending) > (_TASKS if tasks is None else tasks):
            yield oldest()
    while pending:
        yield oldest()
