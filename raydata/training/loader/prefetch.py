"""Threads copy remote shards to the cache before the batches that need them."""

import contextlib
import queue
import threading
from collections.abc import Generator

import numpy as np

from raydata.core.errors import RaydataError
from raydata.store import cache
from raydata.training.dataset.shards import ShardDataset
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.plan import EpochPlan

_DOWNLOADS = 4
_LAG = 16  # steps by which decoding, and the machine's other ranks, may be behind


def requests(plan: EpochPlan) -> Generator[BatchRequest, None, None]:
    """Yield a plan's requests. Meanwhile threads download the shards that come next, as far ahead
    as the cache has room beside the shards that are still in use."""
    data = plan.dataset
    if not (isinstance(data, ShardDataset) and data.selection.shards.streamed and plan.streams):
        yield from map(plan.request, range(len(plan)))
        return
    shards, (first, last) = data.selection.shards, _first_and_last_steps(plan, data)
    waiting = [shard for shard in np.argsort(first).tolist()[::-1] if last[shard] >= 0]
    held: set[int] = set()
    asked: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    room = cache.capacity()

    def download() -> None:
        while (shard := asked.get()) is not None:
            if shard in held:
                with contextlib.suppress(OSError, RaydataError):  # the reader will say why
                    shards.prefetch(shard)

    for _ in range(_DOWNLOADS):  # daemons, so that a program can end with downloads to come
        threading.Thread(target=download, daemon=True).start()
    try:
        for step in range(len(plan)):
            if step % _LAG == 0:
                for shard in [shard for shard in held if last[shard] < step - _LAG]:
                    held.remove(shard)
                    room += shards.bytes[shard]
                while waiting and shards.bytes[waiting[-1]] <= room:
                    if last[shard := waiting.pop()] >= step:
                        room -= shards.bytes[shard]
                        held.add(shard)
                        asked.put(shard)
            yield plan.request(step)
    finally:
        held.clear()
        for _ in range(_DOWNLOADS):
            asked.put(None)


def _first_and_last_steps(plan: EpochPlan, data: ShardDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last step that read each shard. The last is -1 if none does."""
    count = len(data.selection.shards.bytes)
    first, last = np.full(count, len(plan)), np.full(count, -1)
    for step in range(len(plan)):
        rows = data.selection.rows_at(plan.request(step).places, data.view.seed, plan.start.epoch)
        shards = data.selection.shards.streamed_for(rows)
        first[shards], last[shards] = np.minimum(first[shards], step), step
    return first, last
