"""A plan orders the samples of one epoch, and cuts them into one rank's batches.

All ranks walk one order, which depends only on the seed and the epoch. So the samples that have
been seen are a prefix of it, and one integer resumes an epoch at any world size. With buckets the
order is sorted into *lanes* of one shape, and each lane has such an integer.
"""

import functools
from dataclasses import dataclass

import numpy as np

from raydata.core.errors import UsageError
from raydata.training.epoch import balance
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.schedule import Ranks, Schedule
from raydata.training.epoch.shuffle import grouped, permutation


@dataclass(frozen=True)
class Position:
    """A position says how far all ranks together have come."""

    epoch: int = 0
    seen: tuple[int, ...] = ()  # samples of each lane; empty at the start of an epoch
    shard_groups: int | None = None  # of the order that `seen` counts in
    finished: bool = False


class EpochPlan:
    """The plan has one rank's batches from `start` to the end of its epoch.

    A *round* is one step of all ranks: up to `batch_size * world_size` neighbours in a lane.
    """

    def __init__(self, schedule: Schedule, start: Position, ranks: Ranks) -> None:
        self.schedule, self.start, self.ranks = schedule, start, ranks
        self.dataset = schedule.dataset
        self.shard_groups = start.shard_groups or self.dataset.shard_groups
        self.round_size = schedule.batch_size * ranks.world_size
        counts, shuffled_at = np.array([len(self.dataset)]), None
        if self.dataset.bucketing:
            counts, shuffled_at = self._sort_into_lanes()
        self._seen = np.array(start.seen or [0] * len(counts), np.int64)
        if len(self._seen) != len(counts) or (self._seen > counts).any():
            raise UsageError("The checkpoint is from the middle of an epoch of other data.")
        left = (counts - self._seen) * (not start.finished)
        unit = self.round_size if schedule.drop_last else ranks.world_size
        spare = left % (1 if schedule.evaluate else unit)
        self.left_out = int(spare.sum())
        firsts = np.cumsum(counts) - counts + self._seen
        ends = firsts + left - spare
        starts = [np.arange(*span, self.round_size) for span in zip(firsts, ends, strict=True)]
        self._lanes = np.repeat(np.arange(len(counts)), [len(own) for own in starts])
        self._starts = np.concatenate(starts)
        if shuffled_at is not None:
            # Rounds follow their first samples, so that the lanes mix, also after a resume.
            turn = np.argsort(shuffled_at[self._starts])
            self._lanes, self._starts = self._lanes[turn], self._starts[turn]
        self._sizes = np.minimum(self.round_size, ends[self._lanes] - self._starts)
        self._own = np.flatnonzero(self._sizes > ranks.rank)

    @functools.cached_property
    def _order(self) -> np.ndarray | None:
        """The order holds places, or is None if they come as stored. The nth repeat of a place
        is `place + n * len(dataset)`."""
        schedule, data, epoch = self.schedule, self.dataset, self.start.epoch
        if schedule.evaluate:
            return None
        order = permutation(len(data), "order", data.order_seed, epoch)
        if schedule.balance is not None:
            weights = data.weights(schedule.balance, epoch)
            order = balance.draws(weights, data.buckets(epoch), data.order_seed, epoch)[order]
        if (groups := self._groups(order)) is not None:
            order = grouped(order, groups)
        return order

    def _groups(self, order: np.ndarray) -> np.ndarray | None:
        if self.shard_groups == 1 or self.schedule.evaluate:
            return None
        groups = self.dataset.groups(self.start.epoch, self.shard_groups)
        return None if groups is None else groups[order % len(self.dataset)]

    def _sort_into_lanes(self) -> tuple[np.ndarray, np.ndarray]:
        """Sort the order, and return each lane's length and where each sample stood before."""
        order = np.arange(len(self.dataset)) if self._order is None else self._order
        buckets = self.dataset.buckets(self.start.epoch)
        assert buckets is not None
        lanes = buckets[order % max(1, len(self.dataset))]
        if (groups := self._groups(order)) is not None:  # a batch must not wait for a later group
            lanes = groups.astype(np.int32) * (int(buckets.max()) + 1) + lanes
        shuffled_at = np.argsort(lanes, kind="stable")
        self._order = order[shuffled_at]
        return np.bincount(lanes, minlength=1), shuffled_at

    def __len__(self) -> int:
        return len(self._own)

    @property
    def streams(self) -> bool:
        """An order streams if the cache can hold every remote shard while it is in use."""
        return self.schedule.evaluate or self.shard_groups >= self.dataset.shard_groups

    def request(self, step: int) -> BatchRequest:
        at = self._own[step]
        first, stride = self._starts[at], self.ranks.world_size
        own = np.arange(first + self.ranks.rank, first + self._sizes[at], stride)
        draws = own if self._order is None else self._order[own]
        repeats, places = np.divmod(draws, len(self.dataset))
        return BatchRequest(places.tolist(), self.start.epoch, repeats.tolist(), self.streams)

    def after(self, steps: int) -> Position:
        """Return the position once this rank has taken so many batches."""
        if steps >= len(self):
            return Position(self.start.epoch, finished=True)
        rounds = self._own[steps - 1] + 1 if steps > 0 else 0
        more = np.bincount(self._lanes[:rounds], self._sizes[:rounds], len(self._seen))
        seen = self._seen + more.astype(np.int64)
        if not seen.any():
            return Position(self.start.epoch)
        return Position(self.start.epoch, tuple(seen.tolist()), self.shard_groups)
