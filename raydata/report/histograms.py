"""A histogram shows the spread of a numeric column, and the rows at its two ends, from two passes
over the index."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raydata.columns import Group, Key, Label
from raydata.store.job import Job
from raydata.store.reader import ROW, SHARD, Place

_BINS = 32
_AT_EACH_END = 4
_SAMPLE = 20_000  # values from which the scale is chosen
_TICKS = 4


def numeric_columns(job: Job) -> list[str]:
    """Name the numeric columns, the latest first, as they are what a user has just added."""
    names = []
    for name in job.spec.small:
        kind, types = job.columns[name], pa.types
        is_name = isinstance(kind, Key | Group) or (isinstance(kind, Label) and job.classes)
        tests = types.is_integer, types.is_floating, types.is_decimal
        if not is_name and any(test(kind.arrow_type) for test in tests):
            names.append(name)
    added = getattr(job, "annotated", ())
    return sorted(names, key=lambda name: name not in added)


def number(value: float) -> str:
    """Write a number briefly, and as a condition takes it."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


@dataclass(frozen=True)
class Bin:
    span: str
    rows: int


class Histogram:
    """This is one column's histogram. Give it every table through `survey`, and then again through
    `count`."""

    def __init__(self, name: str, rows: int) -> None:
        self.name, self.missing = name, 0
        self.lowest: list[tuple[float, Place]] = []
        self.highest: list[tuple[float, Place]] = []  # the highest first
        self._share, self._draws = _SAMPLE / max(1, rows), np.random.default_rng(0)
        self._sample: list[np.ndarray] = []
        self._whole = True
        self._edges: np.ndarray | None = None
        self._counts = np.zeros(0, np.int64)
        self.is_logarithmic = False

    def _values(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the finite values, and their rows."""
        values = table[self.name].cast(pa.float64(), safe=False).to_numpy()
        rows = np.flatnonzero(np.isfinite(values))
        return values[rows], rows

    def survey(self, table: pa.Table) -> None:
        values, rows = self._values(table)
        self.missing += len(table) - len(rows)
        self._whole = self._whole and bool((values == np.floor(values)).all())
        self._sample.append(values[self._draws.random(len(values)) < self._share])
        for end, sign in ((self.lowest, 1), (self.highest, -1)):
            signed = sign * values
            near = np.arange(len(signed))
            if len(end) == _AT_EACH_END:
                near = np.flatnonzero(signed < sign * end[-1][0])
            for at in near[np.argsort(signed[near], kind="stable")[:_AT_EACH_END]]:
                place = Place(table[SHARD][0].as_py(), table[ROW][rows[at]].as_py())
                end.append((float(values[at]), place))
            end[:] = sorted(end, key=lambda each: sign * each[0])[:_AT_EACH_END]

    @property
    def varies(self) -> bool:
        return bool(self.lowest) and self.lowest[0][0] < self.highest[0][0]

    def _scale(self) -> np.ndarray:
        low, high = self.lowest[0][0], self.highest[0][0]
        sample = np.concatenate([*self._sample, [low, high]])
        positive = sample[sample > 0]
        if self._whole and high - low < 2 * _BINS and abs(high) < 2**52:
            return np.arange(low, high + 2)
        # Scores such as sharpness have a long tail, which would leave nearly all in the first bin.
        if low >= 0 and np.median(sample) - low < (high - low) / 6 and positive.min() < high / 50:
            self.is_logarithmic = True
            edges = np.geomspace(positive.min(), high, _BINS + 1)
            return np.array([low, *edges[1:-1], high])
        if self._whole and max(-low, high) < 2**52:  # each bin holds as many whole numbers
            step = math.ceil((high - low + 1) / _BINS)
            return np.arange(low, high + step + 1, step)
        shares = np.linspace(0, 1, _BINS + 1)
        return np.unique(low * (1 - shares) + high * shares)

    def count(self, table: pa.Table) -> None:
        if not self.varies:
            return
        if self._edges is None:
            self._edges = self._scale()
            self._counts = np.zeros(len(self._edges) - 1, np.int64)
        bins = np.searchsorted(self._edges[1:-1], self._values(table)[0], "right")
        self._counts += np.bincount(bins, minlength=len(self._counts))

    @property
    def bins(self) -> list[Bin]:
        edges = [] if self._edges is None else list(map(number, self._edges))
        spans = (f"{low} up to {high}" for low, high in zip(edges, edges[1:], strict=False))
        return list(map(Bin, spans, self._counts.tolist()))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Return some edges: how far along the axis each lies, in percent, and its value."""
        assert self._edges is not None
        last = len(self._counts)
        places = np.unique(np.linspace(0, last, _TICKS + 1).round().astype(int))
        return [(100 * at / last, number(self._edges[at])) for at in places]
