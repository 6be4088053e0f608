"""A plan has one rank's batches, from a position to the end of its epoch.

A *round* is one step of all ranks. With buckets the samples are sorted into *lanes* of one shape,
and each round takes from one lane.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raydata.core import seeds
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.schedule import Ranks, Schedule


class Leg(NamedTuple):
    """A leg is a run of rounds on one set of machines. A resume on another set begins the next."""

    world_size: int
    ranks_per_machine: int
    batch_size: int
    shuffle_bytes: int  # of shards that a machine mixes at once; 0 says that they play no part
    drop_last: bool
    equal_steps: bool
    rounds: int = 0

    @property
    def machines(self) -> int:
        return self.world_size // self.ranks_per_machine


@dataclass(frozen=True)
class Position:
    """A position says how far all ranks together have come."""

    epoch: int = 0
    seen: tuple[int, ...] = ()  # samples, by lane in a shuffled plan; empty at an epoch's start
    shard_groups: int | None = None  # of the shuffled order that `seen` counts in
    finished: bool = False
    legs: tuple[Leg, ...] = ()  # of a streamed plan: this epoch's, or with `steps` the whole run's


class Visits(NamedTuple):
    """Each entry is a stretch of steps that reads `draws` of some neighbouring rows of a shard."""

    shard: np.ndarray
    first: np.ndarray
    last: np.ndarray
    start: np.ndarray  # of the rows
    stop: np.ndarray
    draws: np.ndarray


def stirred(request: BatchRequest) -> BatchRequest:
    """Shuffle a batch. MixUp pairs neighbours, which must not be copies or all of one dataset."""
    order = seeds.permutation(len(request.places), "batch", request.epoch, request.places[0])
    places, repeats = (
        np.take(each, order).tolist() for each in (request.places, request.repeats or [])
    )
    return dataclasses.replace(request, places=places, repeats=repeats)


class EpochPlan(ABC):
    rounds: int
    left_out: int
    shard_groups = 1
    streams = True  # the cache can hold every remote shard while it is in use
    _idle: Sequence[int] = ()  # the short rounds in which this rank has no sample, in order

    def __init__(self, schedule: Schedule, start: Position, ranks: Ranks) -> None:
        self.schedule, self.start, self.ranks = schedule, start, ranks
        self.dataset = schedule.dataset
        self.round_size = schedule.batch_size * ranks.world_size

    @abstractmethod
    def round_length(self, round: int) -> int:
        """Count the samples of all ranks in a round."""

    @abstractmethod
    def _request(self, round: int) -> BatchRequest:
        """Return this rank's samples of a round."""

    @abstractmethod
    def _filler(self, round: int) -> int:
        """Return the place of a sample that has this round's shape."""

    @abstractmethod
    def _position(self, rounds: int) -> Position: ...

    def visits(self) -> Visits | None:
        """Return when this machine reads each shard, if that is known without a look at every
        batch."""
        return None

    def __len__(self) -> int:
        return self.rounds - len(self._idle)

    def _round(self, step: int) -> int:
        for idle in self._idle:
            step += idle <= step
        return step

    def request(self, step: int) -> BatchRequest:
        request = self._request(round := self._round(step))
        places, schedule = request.places, self.schedule
        if schedule.equal_steps and (lacking := schedule.batch_size - len(places)):
            filled = places + (places[:1] or [self._filler(round)]) * lacking
            return dataclasses.replace(request, places=filled, repeats=None, padding=lacking)
        return request

    def after(self, steps: int) -> Position:
        """Return the position once this rank has taken so many batches."""
        if steps >= len(self):
            legs = self._position(self.rounds).legs if self.schedule.steps else ()
            return Position(self.start.epoch, finished=True, legs=legs)
        return self._position(self._round(steps - 1) + 1 if steps > 0 else 0)
