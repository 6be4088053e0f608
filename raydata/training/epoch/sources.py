"""A source is the rows that one dataset of a weighted mixture has in one lane.

A *cycle* goes once through its draws, which are its rows, or under `balance` a sample of them.
"""

import math
from dataclasses import dataclass

import numpy as np

from raydata.core.errors import UsageError
from raydata.training.epoch import balance
from raydata.training.epoch.schedule import Part, Schedule


@dataclass(frozen=True)
class Draws:
    """The draws of a cycle are in the order of their rows."""

    rows: range | np.ndarray
    repeats: np.ndarray | None = None

    def before(self, rows: np.ndarray) -> np.ndarray:
        """Count the draws that come before each of these rows."""
        if isinstance(self.rows, range):
            return np.clip(rows - self.rows.start, 0, len(self.rows))
        return np.searchsorted(self.rows, rows)

    def rows_at(self, draws: np.ndarray) -> np.ndarray:
        return draws + self.rows.start if isinstance(self.rows, range) else self.rows[draws]


@dataclass(frozen=True)
class Source:
    part: Part
    lane: int
    rows: range | np.ndarray
    weights: np.ndarray | None  # of its rows, under `balance`
    mass: float  # its share of all the samples
    quota: int  # its samples in an epoch that has no `steps`

    @property
    def size(self) -> int:
        """A cycle has so many draws."""
        return len(self.rows) if self.weights is None else max(1, self.quota)

    def draws(self, seed: int, cycle: int) -> Draws:
        if self.weights is None:
            return Draws(self.rows)
        drawn = balance.draws(self.weights, None, seed, cycle, self.size)
        repeats, own = np.divmod(drawn, len(self.rows))
        return Draws(Draws(self.rows).rows_at(own), repeats)


def sources_of(schedule: Schedule, epoch: int) -> list[Source]:
    data = schedule.dataset
    buckets, parts = data.buckets(), [part for part in data.parts if part.weight and part.rows]
    weights = None if schedule.balance is None else data.weights(schedule.balance)
    chosen = None
    if schedule.evaluate and parts:  # the epoch's rows as they are stored, whatever their dataset
        parts, chosen = [Part(range(parts[-1].rows.stop), len(data))], data.rows(epoch)
    found, masses = [], []
    for part in parts:
        rows = part.rows if chosen is None else chosen
        rate = (part.weight if schedule.steps else part.share) / len(rows)
        for lane, own in _by_lane(rows, buckets).items():
            own_weights = None if weights is None else _of_rows(weights, own)
            # fsum is exact, so all machines get the same.
            if mass := rate * (len(own) if own_weights is None else math.fsum(own_weights)):
                found.append((part, lane, own, own_weights))
                masses.append(mass)
    if parts and not masses:
        raise UsageError(f"No row of epoch {epoch} has a weight above 0.")
    shares = np.array(masses) / math.fsum(masses)
    quotas = np.diff(np.floor(np.cumsum(shares) * len(data) + 0.5).astype(np.int64), prepend=0)
    return [
        Source(*each, mass, quota if each[3] is not None else min(quota, len(each[2])))
        for each, mass, quota in zip(found, shares.tolist(), quotas.tolist(), strict=True)
    ]


def _of_rows(values: np.ndarray, rows: range | np.ndarray) -> np.ndarray:
    return values[rows.start : rows.stop] if isinstance(rows, range) else values[rows]


def _by_lane(rows: range | np.ndarray, buckets: np.ndarray | None) -> dict[int, range | np.ndarray]:
    if buckets is None:
        return {0: rows}
    own = _of_rows(buckets, rows)
    lanes = np.flatnonzero(np.bincount(own)).tolist()
    return {lane: Draws(rows).rows_at(np.flatnonzero(own == lane)) for lane in lanes}
