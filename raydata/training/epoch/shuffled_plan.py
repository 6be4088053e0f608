"""In a shuffled plan all ranks walk one order, which depends only on the seed and the epoch.

So the samples that have been seen are a prefix of it, and one integer for each lane resumes an
epoch at any world size.
"""

import functools

import numpy as np

from raydata.core.errors import UsageError
from raydata.training.epoch import balance
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.plan import EpochPlan, Position, stirred
from raydata.training.epoch.schedule import Ranks, Schedule
from raydata.training.epoch.shuffle import grouped, permutation


class ShuffledPlan(EpochPlan):
    """A round is up to `batch_size * world_size` neighbours in a lane.

    Earlier releases took remote shards in `shard_groups`, and their saved states still do.
    """

    def __init__(self, schedule: Schedule, start: Position, ranks: Ranks) -> None:
        super().__init__(schedule, start, ranks)
        self.shard_groups = start.shard_groups or 1
        self.streams = schedule.evaluate or self.shard_groups >= self.dataset.shard_groups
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
        self._lane_starts = np.cumsum(counts) - counts
        firsts = self._lane_starts + self._seen
        ends = firsts + left - spare
        starts = [np.arange(*span, self.round_size) for span in zip(firsts, ends, strict=True)]
        self._lanes = np.repeat(np.arange(len(counts)), [len(own) for own in starts])
        self._starts = np.concatenate(starts)
        if shuffled_at is not None:
            # Rounds follow their first samples, so that the lanes mix, also after a resume.
            turn = np.argsort(shuffled_at[self._starts])
            self._lanes, self._starts = self._lanes[turn], self._starts[turn]
        self._sizes = np.minimum(self.round_size, ends[self._lanes] - self._starts)
        self.rounds = len(self._sizes)
        if not schedule.equal_steps:
            self._idle = np.flatnonzero(self._sizes <= ranks.rank).tolist()

    def _by_place(self, values: np.ndarray | None) -> np.ndarray | None:
        """Turn a value for each row into one for each place of this epoch."""
        rows = None if values is None else self.dataset.rows(self.start.epoch)
        return values if values is None or rows is None else values[rows]

    @functools.cached_property
    def _order(self) -> np.ndarray | None:
        """The order holds places, or is None if they come as stored. The nth repeat of a place
        is `place + n * len(dataset)`."""
        schedule, data, epoch = self.schedule, self.dataset, self.start.epoch
        if schedule.evaluate:
            return None
        order = permutation(len(data), "order", data.order_seed, epoch)
        if schedule.balance is not None:
            weights, buckets = map(self._by_place, (data.weights(schedule.balance), data.buckets()))
            assert weights is not None
            order = balance.draws(weights, buckets, data.order_seed, epoch, len(data))[order]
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
        buckets = self._by_place(self.dataset.buckets())
        assert buckets is not None
        lanes = buckets[order % max(1, len(self.dataset))]
        if (groups := self._groups(order)) is not None:  # a batch must not wait for a later group
            lanes = groups.astype(np.int32) * (int(buckets.max()) + 1) + lanes
        shuffled_at = np.argsort(lanes, kind="stable")
        self._order = order[shuffled_at]
        return np.bincount(lanes, minlength=1), shuffled_at

    def round_length(self, round: int) -> int:
        return int(self._sizes[round])

    def _request(self, round: int) -> BatchRequest:
        schedule, rank = self.schedule, self.ranks.rank
        own = self._starts[round] + np.arange(self._sizes[round])
        if schedule.equal_steps:
            own = own[rank * schedule.batch_size :][: schedule.batch_size]
        else:
            own = own[rank :: self.ranks.world_size]
        first = self._lane_starts[self._lanes[round]]
        own, copies = np.divmod(own - first, schedule.repeats)
        draws = first + own if self._order is None else self._order[first + own]
        repeats, places = np.divmod(draws, len(self.dataset))
        repeats = repeats * schedule.repeats + copies
        request = BatchRequest(places.tolist(), self.start.epoch, repeats.tolist(), self.streams)
        return stirred(request) if schedule.repeats > 1 else request

    def _filler(self, round: int) -> int:
        first = self._starts[round]
        return int(first if self._order is None else self._order[first])

    def _position(self, rounds: int) -> Position:
        more = np.bincount(self._lanes[:rounds], self._sizes[:rounds], len(self._seen))
        seen = self._seen + more.astype(np.int64)
        if not seen.any():
            return Position(self.start.epoch)
        return Position(self.start.epoch, tuple(seen.tolist()), self.shard_groups)
