"""In a streamed plan each machine walks its own share of the shards, in the sliding order.

Every rank can work out what any machine has seen. So the list of an epoch's legs is all that it
takes to resume it, on any machines. With `steps` the streams never end, and an epoch is only a
stretch of their rounds.
"""

import bisect
import itertools
import math
from collections.abc import Sequence

import numpy as np

from raydata.store import cache
from raydata.training.epoch import sliding
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.plan import EpochPlan, Leg, Position, Visits, stirred
from raydata.training.epoch.schedule import Ranks, Schedule
from raydata.training.epoch.sources import Source, sources_of
from raydata.training.epoch.stream import Progress, Stream, even_shares

_FINE = 1 << 40  # a weight of 1, as a whole number


def interleaved(weights: Sequence[int], count: int) -> list[int]:
    """Share `count` turns evenly by weight. One more turn never takes any away, and as many turns
    as the weights add up to give each its weight."""
    shares, total = [], sum(weights)
    for weight in weights:
        shares.append((2 * count * weight + total) // (2 * total) if weight else 0)
        count, total = count - shares[-1], total - weight
    return shares


class _Lane:
    """A lane mixes the streams of one shape, during one leg."""

    def __init__(
        self, schedule: Schedule, leg: Leg, begun: dict[int, tuple[Source, Progress]]
    ) -> None:
        self._leg, self.numbers, self._endless = leg, list(begun), bool(schedule.steps)
        self.round_size = leg.batch_size * leg.world_size
        quota = sum(progress.quota for _, progress in begun.values())
        unit = 1 if schedule.evaluate else self.round_size if leg.drop_last else leg.world_size
        self.left_out = 0 if self._endless else quota % unit
        self.length = quota - self.left_out
        self.streams, quotas, first = [], [], 0
        for source, progress in begun.values():
            pieces = progress.pieces
            size = source.size if pieces is None else int(sliding.lengths(pieces).sum())
            shares = even_shares(size, leg.machines, first)
            quotas.append(even_shares(progress.quota, leg.machines, first))
            if schedule.evaluate:
                shares = quotas[-1] = self._taken(math.ceil(size / self.round_size))
            if self._endless:
                quotas[-1] = np.full(leg.machines, math.ceil(source.mass * _FINE))
            else:  # the next stream's odd samples go to other machines
                first += progress.quota
            budget = _budget(schedule, leg, source)
            self.streams.append(Stream(schedule, source, leg, progress, budget, shares))
        self._weights: list[list[int]] = np.transpose(quotas).tolist()  # on each machine
        # This is how many rounds it has, or with `steps` how often it gets one.
        self.weight = sum(self._weights[0]) if self._endless else -(-self.length // self.round_size)

    def round_length(self, round: int) -> int:
        if self._endless:
            return self.round_size
        return min(self.round_size, self.length - round * self.round_size)

    def dealt(self, round: int) -> np.ndarray:
        """Count the samples of a round, by machine and by rank on it. With `equal_steps` the first
        ranks are filled first, so that the padding comes last once the batches are gathered."""
        leg, size = self._leg, self.round_length(round)
        if leg.equal_steps:
            counts = np.clip(size - np.arange(leg.world_size) * leg.batch_size, 0, leg.batch_size)
        else:
            counts = even_shares(size, leg.world_size)
        return counts.reshape(leg.machines, -1)

    def _taken(self, rounds: int) -> np.ndarray:
        """Count each machine's samples in the first rounds."""
        if not rounds:
            return np.zeros(self._leg.machines, np.int64)
        return (rounds - 1) * self.round_size // self._leg.machines + self.dealt(rounds - 1).sum(1)

    def positions(self, machine: int, rounds: int) -> list[int]:
        """Return a machine's position in each stream after so many rounds."""
        return interleaved(self._weights[machine], int(self._taken(rounds)[machine]))

    def samples(self, machine: int, start: int, stop: int) -> tuple[list[int], list[int]]:
        """Return the rows and repeats of a machine's samples from `start` to `stop`."""
        ends = (interleaved(self._weights[machine], end) for end in (start, stop))
        rows, repeats = [], []
        for stream, first, last in zip(self.streams, *ends, strict=True):
            if first < last:
                own = stream.samples(machine, range(first, last))
                rows += own[0].tolist()
                repeats += own[1].tolist()
        return rows, repeats


def _budget(schedule: Schedule, leg: Leg, source: Source) -> float:
    """Return the bytes of shards that a source may keep open. Its lanes have the same shards."""
    sizes, parts = schedule.dataset.shard_sizes, schedule.dataset.parts
    if not (sizes and leg.shuffle_bytes) or sizes.bytes.sum() / leg.machines <= leg.shuffle_bytes:
        return math.inf
    return leg.shuffle_bytes * source.part.weight / sum(part.weight for part in parts)


def _current_leg(schedule: Schedule, ranks: Ranks) -> Leg:
    sizes, world_size = schedule.dataset.shard_sizes, ranks.world_size
    per_machine, budget = world_size, 0
    if sizes and sizes.remote:
        per_machine, budget = schedule.machine_size(world_size), cache.DEFAULT_BYTES
        if schedule.shuffle_gb is not None:
            budget = math.ceil(schedule.shuffle_gb * 1e9)
        # Machines cannot know each other's caches, so only a single one goes by its own.
        elif per_machine == world_size and sizes.cached and not schedule.evaluate:
            budget = max(1, cache.capacity())
    sides = int(schedule.batch_size), budget, bool(schedule.drop_last), bool(schedule.equal_steps)
    return Leg(int(world_size), per_machine, *sides)


def _up_to(legs: Sequence[Leg], rounds: int, current: Leg) -> list[Leg]:
    """Return the legs of exactly so many rounds. The last is on the current machines."""
    found: list[Leg] = []
    for leg in legs:
        if count := min(leg.rounds, rounds):
            found.append(leg._replace(rounds=count))
            rounds -= count
    if found and found[-1]._replace(rounds=0) == current:
        rounds += found.pop().rounds
    return [*found, current._replace(rounds=rounds)]


class StreamedPlan(EpochPlan):
    def __init__(
        self, schedule: Schedule, start: Position, ranks: Ranks, legs: Sequence[Leg]
    ) -> None:
        super().__init__(schedule, start, ranks)
        steps, done = schedule.steps, sum(leg.rounds for leg in legs)
        if steps and not start.seen:
            done = (start.epoch + start.finished) * steps
        *self._earlier, self._leg = _up_to(legs, done, _current_leg(schedule, ranks))
        self._machine, self._local_rank = divmod(ranks.rank, self._leg.ranks_per_machine)
        sources = sources_of(schedule, start.epoch)
        progress = [Progress(0 if steps else start.epoch, source.quota) for source in sources]
        for leg in self._earlier:
            self._begin(leg, sources, progress)
            progress = self._progress(leg)
        self._begin(self._leg, sources, progress)
        self._first = self._leg.rounds
        self.left_out = 0 if start.finished else sum(lane.left_out for lane in self._lanes)
        self.rounds = (
            (start.epoch + 1) * steps - done if steps else sum(self._weights) - self._first
        )
        self.rounds *= not start.finished
        if schedule.evaluate and not schedule.equal_steps and self.rounds:
            self._idle = sorted(at for at in self._idle_rounds() if at >= 0)

    def _begin(self, leg: Leg, sources: list[Source], progress: list[Progress]) -> None:
        begun: dict[int, dict[int, tuple[Source, Progress]]] = {}
        for number, source in enumerate(sources):
            begun.setdefault(source.lane, {})[number] = source, progress[number]
        self._lanes = [_Lane(self.schedule, leg, own) for own in begun.values()]
        self._weights = [lane.weight for lane in self._lanes]

    def _progress(self, leg: Leg) -> list[Progress]:
        """Return where each source stands at the end of the leg that was begun last."""
        found = {}
        for lane, rounds in zip(self._lanes, interleaved(self._weights, leg.rounds), strict=True):
            positions = [lane.positions(machine, rounds) for machine in range(leg.machines)]
            for at, (number, stream) in enumerate(zip(lane.numbers, lane.streams, strict=True)):
                found[number] = stream.after([own[at] for own in positions])
        return [found[number] for number in sorted(found)]

    def _idle_rounds(self) -> list[int]:
        turns = range(1, sum(self._weights) + 1)
        return [
            bisect.bisect_left(turns, lane.weight, key=lambda n: interleaved(self._weights, n)[at])
            - self._first
            for at, lane in enumerate(self._lanes)
            if lane.weight and lane.round_length(lane.weight - 1) <= self.ranks.rank
        ]

    def _turn(self, round: int) -> tuple[_Lane, int]:
        """Return a round's lane, and how many rounds that lane has had before."""
        before, after = (interleaved(self._weights, self._first + round + n) for n in (0, 1))
        return next(
            (lane, n) for lane, n, m in zip(self._lanes, before, after, strict=True) if m > n
        )

    def round_length(self, round: int) -> int:
        lane, nth = self._turn(round)
        return lane.round_length(nth)

    def _request(self, round: int) -> BatchRequest:
        (lane, nth), schedule, local = self._turn(round), self.schedule, self._local_rank
        counts = lane.dealt(nth)[self._machine].tolist()
        start = nth * schedule.batch_size * len(counts)
        if schedule.evaluate and not schedule.equal_steps:  # as in a shuffled plan
            rows = lane.samples(self._machine, start, start + sum(counts))[0][local :: len(counts)]
            return BatchRequest(rows, self.start.epoch, streams=True, by_row=True)
        # Ranks change places, so that none always gets the same dataset of a mixture.
        start += sum(counts[: local if schedule.evaluate else (local + nth) % len(counts)])
        rows, repeats = lane.samples(self._machine, start, start + counts[local])
        request = BatchRequest(rows, self.start.epoch, repeats, streams=True, by_row=True)
        return stirred(request) if schedule.repeats > 1 or lane.streams[1:] else request

    def _filler(self, round: int) -> int:
        lane, nth = self._turn(round)
        latest = nth * self.schedule.batch_size * self._leg.ranks_per_machine - 1
        rows = (
            lane.samples(self._machine, latest, latest + 1)[0]
            if nth
            else lane.streams[0].source.rows
        )
        return int(rows[0])

    def _position(self, rounds: int) -> Position:
        legs = *self._earlier, self._leg._replace(rounds=self._first + rounds)
        seen = sum(self.start.seen)
        if self.schedule.steps:
            seen += rounds * self.round_size
        else:
            for sign, end in ((1, self._first + rounds), (-1, self._first)):
                turns = zip(self._lanes, interleaved(self._weights, end), strict=True)
                seen += sign * sum(min(n * self.round_size, lane.length) for lane, n in turns)
        legs = tuple(leg for leg in legs if leg.rounds)
        return Position(self.start.epoch, (seen,) if seen else (), legs=legs)

    def visits(self) -> Visits:
        """Lanes read a shard at slightly different times, so its visit is their mean."""
        cycles, found = [np.empty(0, np.int64)], [Visits(*np.empty((6, 0), np.int64))]
        ends = [interleaved(self._weights, self._first + n) for n in (0, self.rounds)]
        for lane, *rounds in zip(self._lanes, *ends, strict=True):
            positions = (lane.positions(self._machine, count) for count in rounds)
            for stream, own in zip(
                lane.streams, itertools.starmap(range, zip(*positions, strict=True)), strict=True
            ):
                for cycle, visits in stream.visits(self._machine, own, len(self)):
                    cycles.append(np.full(len(visits.shard), cycle + 1))
                    found.append(visits)
        every = Visits(*map(np.concatenate, zip(*found, strict=True)))
        _, firsts, same = np.unique((np.concatenate(cycles) << 32) + every.shard, True, True)
        draws = np.bincount(same, every.draws)
        first, last = (
            np.bincount(same, at * every.draws) / draws for at in (every.first, every.last)
        )
        start, stop = every.start[firsts], every.stop[firsts]
        np.minimum.at(start, same, every.start)
        np.maximum.at(stop, same, every.stop)
        return Visits(every.shard[firsts], first.clip(0), last, start, stop, draws)
