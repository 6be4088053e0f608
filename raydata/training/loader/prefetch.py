"""Threads copy remote shards to the cache before the batches that need them.

A shard for which the cache has no room is read by byte range, so any order can be read.
"""

import contextlib
import dataclasses
import functools
import queue
import threading
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from raydata.core.errors import RaydataError
from raydata.core.log import warn_once
from raydata.store import cache
from raydata.training.dataset.shards import ShardDataset
from raydata.training.dataset.streaming import SelectedShards
from raydata.training.epoch.batch_request import BatchRequest, Route
from raydata.training.epoch.plan import EpochPlan, Visits

_DOWNLOADS = 4
_LAG = 16  # steps by which a DataLoader, and the machine's other ranks, may be behind
_FEW = 0.1  # of a shard: so little of it is not worth a copy, and so little less than all is all
_HEAD_START = 0.05  # of a pass, in which samples do not wait for a cold cache to fill


@dataclass
class _Copy:
    """A copy has what one visit reads of a shard."""

    shards: SelectedShards
    shard: int
    first: float
    last: float
    rows: range | None  # None is all
    bytes: int
    arrived: bool = False

    @functools.cached_property
    def spans(self) -> cache.Spans:
        return self.shards.spans(self.shard, self.rows) if self.rows else ()

    def has_arrived(self) -> bool:
        self.arrived = self.arrived or cache.holds(self.shards.checksum(self.shard), self.spans)
        return self.arrived


def requests(plan: EpochPlan, lag: int = _LAG) -> Generator[BatchRequest, None, None]:
    """Yield a plan's requests. Meanwhile threads download the shards that come next, as far ahead
    as the cache has room beside the shards that are still in use."""
    data = plan.dataset
    if not (isinstance(data, ShardDataset) and data.selection.shards.streamed and plan.streams):
        yield from map(plan.request, range(len(plan)))
        return
    shards = data.selection.shards
    copies = _copies(shards, plan.visits() or _visits_of_every_batch(plan, data))
    with contextlib.closing(_Downloads(copies, len(plan), lag)) as downloads:
        for step in range(len(plan)):
            downloads.advance(step)
            request = plan.request(step)
            own = shards.of_rows(data.rows_of(request)).tolist()
            routes = {shard: downloads.route(shard, step) for shard in set(own)}
            yield dataclasses.replace(request, streams=[routes[shard] for shard in own])


class _Downloads:
    def __init__(self, copies: list[_Copy], steps: int, lag: int) -> None:
        self._waiting, self._lag = sorted(copies, key=lambda copy: copy.first)[::-1], lag
        self._room = cache.capacity()
        self._held: dict[int, _Copy] = {}
        self._unasked: list[_Copy] = []
        if sum(copy.bytes for copy in copies) <= self._room:
            self._waiting, self._unasked = [], self._waiting
            self._held = {copy.shard: copy for copy in copies}
        self._next_release = 0.0
        # A resumed pass needs many shards at once.
        is_abrupt = sum(copy.first < 1 for copy in copies) > _DOWNLOADS
        self._head_start = max(1, int(_HEAD_START * steps)) * is_abrupt
        self._asked: queue.SimpleQueue[_Copy | None] = queue.SimpleQueue()
        self._closed = False
        self._start_thread(_DOWNLOADS - 1)

    def _start_thread(self, more: int) -> None:
        """They are daemons, so that a program can end with downloads to come."""
        threading.Thread(target=self._download, args=[more], daemon=True).start()

    def _download(self, more: int) -> None:
        """The first shard has the link to itself, and then each thread starts the next."""
        while (copy := self._asked.get()) is not None and not self._closed:
            if self._held.get(copy.shard) is copy:
                with contextlib.suppress(OSError, RaydataError):  # the reader will say why
                    copy.shards.prefetch(copy.shard, copy.spans)
            if more:
                self._start_thread(more - 1)
                more = 0

    def close(self) -> None:
        self._closed = True
        for _ in range(_DOWNLOADS):
            self._asked.put(None)

    def advance(self, step: int) -> None:
        horizon = 2 * step + 2  # a pass that is left early has not downloaded much more
        while self._unasked and self._unasked[-1].first <= horizon:
            self._asked.put(self._unasked.pop())
        while self._waiting and (copy := self._waiting[-1]).first <= horizon:
            if held := self._held.get(copy.shard):
                held.last = max(held.last, copy.last)
            elif step > copy.first + 1 + _FEW * (copy.last - copy.first):
                warn_once(_too_small(bool(copy.shards.needs_copy[copy.shard])))
            elif self._make_room(copy.bytes, step):
                self._room -= copy.bytes
                self._held[copy.shard] = copy
                self._next_release = min(self._next_release, copy.last)
                self._asked.put(copy)
            else:
                return
            self._waiting.pop()

    def _make_room(self, size: int, step: int) -> bool:
        while self._room < size and self._held and self._next_release < step - self._lag:
            oldest = min(self._held.values(), key=lambda copy: copy.last)
            self._next_release = oldest.last
            if oldest.last < step - self._lag:
                del self._held[oldest.shard]
                self._room += oldest.bytes
                cache.release(oldest.shards.checksum(oldest.shard), oldest.spans)
        return self._room >= size

    def route(self, shard: int, step: int) -> Route:
        copy = self._held.get(shard)
        if copy is None or (step < self._head_start and not copy.has_arrived()):
            return False
        return copy.spans or True


def _too_small(needs_copy: bool) -> str:
    outcome = "downloaded again and again" if needs_copy else "read with a request for each sample"
    return (
        f"The cache, of {cache.capacity() / 1e9:g} GB, cannot hold all the shards that are being "
        f"mixed, so some are {outcome}. Raise RAYDATA_CACHE_GB, or give every rank the smallest "
        "machine's as shuffle_gb."
    )


def _copies(shards: SelectedShards, visits: Visits) -> list[_Copy]:
    copies = []
    for shard, first, last, start, stop, draws in zip(
        *(each.tolist() for each in visits), strict=True
    ):
        share, is_needed = (stop - start) / shards.row_counts[shard], shards.needs_copy[shard]
        if shards.is_streamed[shard] and (is_needed or draws >= _FEW * (stop - start)):
            rows = None if is_needed or share > 1 - _FEW / 5 else range(start, stop)
            size = int(shards.sizes.bytes[shard] * (share if rows else 1))
            copies.append(_Copy(shards, shard, first, last, rows, size))
    return copies


def _visits_of_every_batch(plan: EpochPlan, data: ShardDataset) -> Visits:
    shards = data.selection.shards
    counts, ends = shards.row_counts, shards.sizes.ends
    first, last = np.full(len(counts), len(plan)), np.full(len(counts), -1)
    for step in range(len(plan)):
        own = shards.of_rows(data.rows_of(plan.request(step)))
        first[own], last[own] = np.minimum(first[own], step), step
    every = np.arange(len(counts)), first, last, ends - counts, ends, counts
    return Visits(*(values[last >= 0] for values in every))
