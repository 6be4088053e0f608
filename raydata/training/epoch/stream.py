"""A stream shares a source's draws among the machines of one leg.

The shards stand in an order that the seed alone decides, and each machine owns one stretch of it,
so it has the same shards in every cycle. What a leg leaves of a cycle is shared out again.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raydata.core import seeds
from raydata.training.epoch import sliding
from raydata.training.epoch.plan import Leg, Visits
from raydata.training.epoch.schedule import Schedule
from raydata.training.epoch.shuffle import permutation
from raydata.training.epoch.sliding import HIGH, LOW, SHARD, SlidingOrder
from raydata.training.epoch.sources import Draws, Source

_WIDEST = 512  # open shards; each takes a file descriptor
_CYCLES_APART = 1 << 32  # repeats, so that a row gets another crop in each cycle


class Progress(NamedTuple):
    """This says how far all machines together have come through a source."""

    cycle: int
    quota: int  # the samples still to come, in an epoch that has no `steps`
    pieces: np.ndarray | None = None  # that are left of the cycle, if it is begun


@dataclass
class Stream:
    """A *position* counts the samples that a machine has taken of the stream."""

    schedule: Schedule
    source: Source
    leg: Leg
    progress: Progress
    budget: float  # the bytes of shards that it may keep open on a machine
    shares: np.ndarray  # each machine's draws, of what is left of the first cycle

    def __post_init__(self) -> None:
        self._seed = seeds.hashed(self.schedule.dataset.order_seed, self.source.part.rows.start)
        # With `steps`, machines take equally many draws of a cycle, and so stay in the same one.
        self._length = max(1, self.source.size // self.leg.machines)
        self._first_draws = self._length if self.progress.pieces is None else int(self.shares.min())
        self._draws = functools.lru_cache(1)(self._cycle_draws)
        self._order = functools.lru_cache(1)(self._machine_order)

    def _cycle_draws(self, cycle: int) -> Draws:
        return self.source.draws(self._seed, cycle)

    def _whole(self, cycle: int) -> np.ndarray:
        """Return a cycle's pieces, in the order in which the machines own them."""
        sizes, size = self.schedule.dataset.shard_sizes, self.source.size
        if not (sizes and self.leg.shuffle_bytes):
            return np.array([[-1, 0, size, 0, size]])
        rows, starts = self.source.part.rows, sizes.ends - np.diff(sizes.ends, prepend=0)
        shards = np.flatnonzero(np.minimum(sizes.ends, rows.stop) > np.maximum(starts, rows.start))
        if not self.schedule.evaluate:
            shards = shards[permutation(len(shards), "owners", self._seed)]
        low, high = (self._draws(cycle).before(each[shards]) for each in (starts, sizes.ends))
        return np.column_stack([shards, low, high, 0 * low, high - low])

    @functools.cached_property
    def _first_pieces(self) -> np.ndarray:
        pieces = self.progress.pieces
        return self._whole(self.progress.cycle) if pieces is None else pieces

    def _machine_order(self, machine: int, cycle: int) -> SlidingOrder:
        size, machines = self.source.size, self.leg.machines
        is_first = cycle == self.progress.cycle
        if self.schedule.steps and size < machines:  # some machines take the same draw
            start = (machine + cycle) % size
            pieces = sliding.cut(self._whole(cycle), start, start + 1)
        else:
            shares = self.shares if is_first else even_shares(size, machines)
            start = int(shares[:machine].sum())
            whole = self._first_pieces if is_first else self._whole(cycle)
            pieces = sliding.cut(whole, start, start + int(shares[machine]))
        if self.schedule.evaluate:
            return SlidingOrder(pieces, 1, None, 0)
        width = self._width(pieces)
        is_new = cycle == 0 or (is_first and self.progress.pieces is not None)
        is_cold = self.leg.shuffle_bytes and (is_new or width < len(pieces))
        step = self.leg.batch_size * self.leg.ranks_per_machine * self.source.mass
        seed = seeds.hashed(self._seed, cycle)
        return SlidingOrder(pieces, width, seed, step / self.schedule.repeats if is_cold else 0)

    def _width(self, pieces: np.ndarray) -> int:
        sizes = self.schedule.dataset.shard_sizes
        size = int(sizes.bytes[pieces[:, SHARD]].sum()) if sizes else 0
        if size <= self.budget:
            return min(len(pieces), _WIDEST)
        fit = self.budget * len(pieces) / size
        # The room that is left is for the shards that are arriving and leaving.
        return max(1, min(int(0.9 * fit), int(fit - 1.5), _WIDEST))

    def _locate(self, draw: int) -> tuple[int, int]:
        """Return the cycle that a machine's nth draw is in, and its position there."""
        if not self.schedule.steps or draw < self._first_draws:
            return self.progress.cycle, draw
        later, position = divmod(draw - self._first_draws, self._length)
        return self.progress.cycle + 1 + later, position

    def _stretches(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield the cycle, the position and the length of each run of these draws."""
        while start < stop:
            cycle, position = self._locate(start)
            length = self._first_draws if cycle == self.progress.cycle else self._length
            count = min(stop - start, length - position) if self.schedule.steps else stop - start
            yield cycle, position, count
            start += count

    def samples(self, machine: int, positions: range) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows at one or more positions, and the number of each repeat."""
        copies = self.schedule.repeats
        wanted, copy = np.divmod(np.array(positions), copies)
        rows, repeats = [], []
        for cycle, position, count in self._stretches(int(wanted[0]), int(wanted[-1]) + 1):
            own, draws = (
                self._order(machine, cycle).draws(position, position + count),
                self._draws(cycle),
            )
            rows.append(draws.rows_at(own))
            before = np.zeros_like(own) if draws.repeats is None else draws.repeats[own]
            repeats.append(before * copies + (cycle * _CYCLES_APART if self.schedule.steps else 0))
        wanted -= wanted[0]
        return np.concatenate(rows)[wanted], np.concatenate(repeats)[wanted] + copy

    def after(self, positions: list[int]) -> Progress:
        """Return the progress once each machine has come to its position."""
        if not any(positions):
            return self.progress
        places = [self._locate(-(-position // self.schedule.repeats)) for position in positions]
        cycle, quota = places[0][0], self.progress.quota - sum(positions)
        if self.schedule.steps and not places[0][1]:
            return Progress(cycle, quota)
        rests = [self._order(machine, cycle).rest(at) for machine, (_, at) in enumerate(places)]
        return Progress(cycle, quota, np.concatenate(rests))

    def visits(self, machine: int, positions: range, steps: int) -> Iterator[tuple[int, Visits]]:
        """Yield each cycle and its visits, in a pass of `steps` through these positions."""
        start, stop = (
            -(-end // self.schedule.repeats) for end in (positions.start, positions.stop)
        )
        done = 0
        for cycle, position, count in self._stretches(start, stop):
            order = self._order(machine, cycle)
            pieces, opens, closes = order.spans()
            used = (opens < position + count) & (closes > position) & (pieces[:, SHARD] >= 0)
            used &= sliding.lengths(pieces) > 0
            pieces, draws = pieces[used], self._draws(cycle)
            first, last = (
                (at[used] - position + done) / (stop - start) * steps for at in (opens, closes)
            )
            stays = order.width == len(order.pieces)  # all its shards are open, in every cycle
            rows = draws.rows_at(pieces[:, LOW]), draws.rows_at(pieces[:, HIGH] - 1) + 1
            last = np.full(len(last), steps) if stays else last
            yield (
                -1 if stays else cycle,
                Visits(pieces[:, SHARD], first, last, *rows, sliding.lengths(pieces)),
            )
            if stays and cycle > self.progress.cycle and not position:
                return
            done += count


def even_shares(count: int, takers: int, first: int = 0) -> np.ndarray:
    """Deal `count` to machines or ranks one by one, beginning at `first`."""
    return count // takers + ((np.arange(takers) - first) % takers < count % takers)
