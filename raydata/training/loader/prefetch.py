"""Copy remote shards to the cache before the batches that need them."""

import contextlib
import queue
import threading
from collections.abc import Generator

import numpy as np

from raydata.core.errors import RaydataError
from raydata.store import cache
from raydata.training.dataset.request import BatchRequest
from raydata.training.dataset.shards import ShardDataset
from raydata.training.epoch.order import Plan

_DOWNLOADS = 4
_LAG = 16  # steps by which decoding, and the machine's other ranks, may be behind


def requests(plan: Plan) -> Generator[BatchRequest, None, None]:
    """A plan's requests. While they are taken, threads download the shards that come next, as far
    ahead as the cache has room beside the shards that are still in use."""
    data = plan.dataset
    if not (isinstance(data, ShardDataset) and data.selection.streamed and plan.streams):
        yield from map(plan.request, range(len(plan)))
        return
    selection, (first, last) = data.selection, _uses(plan, data)
    waiting = [shard for shard in np.argsort(first).tolist()[::-1] if last[shard] >= 0]
    held: set[int] = set()
    asked: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    room = cache.capacity()

    def download() -> None:
        while (shard := asked.get()) is not None:
            if shard in held:
                with contextlib.suppress(OSError, RaydataError):  # the reader will say why
                    selection.prefetch(shard)

    for _ in range(_DOWNLOADS):  # daemons, so that a program can end with downloads to come
        threading.Thread(target=download, daemon=True).start()
    try:
        for step in range(len(plan)):
            if step % _LAG == 0:
                for shard in [shard for shard in held if last[shard] < step - _LAG]:
                    held.remove(shard)
                    room += selection.shard_bytes[shard]
                while waiting and selection.shard_bytes[waiting[-1]] <= room:
                    if last[shard := waiting.pop()] >= step:
                        room -= selection.shard_bytes[shard]
                        held.add(shard)
                        asked.put(shard)
            yield plan.request(step)
    finally:
        held.clear()
        for _ in range(_DOWNLOADS):
            asked.put(None)


def _uses(plan: Plan, data: ShardDataset) -> tuple[np.ndarray, np.ndarray]:
    """For each shard, the first and the last step that reads it; the last is -1 if none does."""
    count = len(data.selection.shard_bytes)
    first, last = np.full(count, len(plan)), np.full(count, -1)
    for step in range(len(plan)):
        places = plan.request(step).places
        shards = data.selection.shards_of(places, data.view.seed, plan.start.epoch)
        first[shards], last[shards] = np.minimum(first[shards], step), step
    return first, last
