"""This module finds the cuts in footage, and measures its motion, from thumbnails of every frame.

A cut is a change between two frames that is far larger than the changes around it, and that
lasts. Judging a change by its neighbours finds a cut between two still, alike shots, and leaves
fast motion alone.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from raydata.media.footage import Footage

_THUMBNAIL = 32, 24  # width, height
# Differences are means over a thumbnail, in levels from 0 to 255.
_LEAST_CHANGE = 3.0  # above the flicker of noise and of keyframes
_MOST_DRIFT = 24.0
_STANDS_OUT = 3.0  # times the changes around it
_AROUND = 6  # frames on each side
_LONGEST_FLASH = 2  # frames
_BLANK, _VISIBLE = 2.0, 8.0  # of contrast: a fade goes from over the second to under the first
_CHUNK = 64  # frames in memory


@dataclass(frozen=True)
class Scenes:
    bounds: np.ndarray  # each scene's first frame, and then the end of the last
    changes: np.ndarray  # for each frame from bounds[0] on, its difference from the one before

    def ranges(self) -> list[range]:
        return list(itertools.starmap(range, itertools.pairwise(self.bounds.tolist())))

    def around(self, frame: int) -> range:
        """Return the frames of the scene that has this one."""
        after = int(np.searchsorted(self.bounds, frame, "right"))
        return range(self.bounds[after - 1], self.bounds[after])

    def motion(self, first: int, last: int) -> float:
        """Return the mean change between these frames, or beside them if they are the same one."""
        if first == last:
            scene = self.around(first)
            first, last = max(first - 1, scene[0]), min(last + 1, scene[-1])
        changes = self.changes[first + 1 - self.bounds[0] : last + 1 - self.bounds[0]]
        return float(changes.mean(dtype=np.float64)) if len(changes) else 0.0


def find(footage: Footage, frames: range) -> Scenes:
    """Find the scenes. This decodes each of the frames once, and a few of them twice."""
    rough = footage.thumbnails(frames, _THUMBNAIL, rough=True)
    contrast, unexplained, change, *further = np.hstack(list(_measures(rough)))
    sudden = (change >= _LEAST_CHANGE) & (_stands_out(change) | _stands_out(unexplained, 1.0))
    for skipped, across in enumerate(further, 1):
        # After a flash the picture comes back, so frames on its two sides are alike.
        across[: skipped + 1] = np.inf
        ahead = np.append(across, np.full(skipped, np.inf))[skipped:]
        sudden &= np.minimum(across, ahead) > change / 2
    # Rough frames drift until an intra frame sets them right, which may look like a slight cut.
    slight = frames.start + np.flatnonzero(sudden & (change < _MOST_DRIFT))
    for frame, exact in _exact_changes(footage, np.intersect1d(slight, footage.intra_frames)):
        at = frame - frames.start
        sudden[at], change[at] = exact >= max(_LEAST_CHANGE, change[at] / 2), exact
    cuts = np.union1d(np.flatnonzero(sudden), _fade_ins(contrast))
    return Scenes(frames.start + np.array([0, *cuts, len(change)]), change)


def _exact_changes(footage: Footage, frames: np.ndarray) -> list[tuple[int, float]]:
    if not (wanted := np.union1d(frames - 1, frames).astype(int).tolist()):
        return []
    exact = dict(zip(wanted, footage.thumbnails(wanted, _THUMBNAIL), strict=True))
    return [(n, _distance(exact[n], exact[n - 1]).mean()) for n in frames.tolist()]


def _measures(thumbnails: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Return a column for each frame: its contrast, the part of its change that a small movement
    does not explain, and its differences from each of the frames before it, the nearest first."""
    back = _LONGEST_FLASH + 1
    earlier: list[np.ndarray] = []
    while chunk := list(itertools.islice(thumbnails, _CHUNK)):
        frames = np.stack([*(earlier or chunk[:1] * back), *chunk])
        now, before = frames[back:], frames[back - 1 : -1]
        low, high = (_nearby(frames[back - 1 :], pick) for pick in (np.minimum, np.maximum))
        outside = np.maximum(
            _distance(now, np.minimum(np.maximum(now, low[:-1]), high[:-1])),
            _distance(before, np.minimum(np.maximum(before, low[1:]), high[1:])),
        )
        green = now[..., 1].copy()
        contrast = _distance(green, _means(green).round().astype(np.uint8)[:, None, None])
        changes = (_distance(now, frames[back - lag : -lag]) for lag in range(1, back + 1))
        yield np.array([*map(_means, (contrast, outside, *changes))], np.float32)
        earlier = list(frames[-back:])


def _distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.maximum(one, other) - np.minimum(one, other)


def _means(frames: np.ndarray) -> np.ndarray:
    return frames.reshape(len(frames), -1).sum(1, np.uint32) / frames[0].size


def _nearby(frames: np.ndarray, pick: np.ufunc) -> np.ndarray:
    """Return the least or the most of the 3x3 pixels around each."""
    wide = np.pad(frames, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    rows = pick(pick(wide[:, :-2], wide[:, 1:-1]), wide[:, 2:])
    return pick(pick(rows[:, :, :-2], rows[:, :, 1:-1]), rows[:, :, 2:])


def _stands_out(values: np.ndarray, least: float = 0) -> np.ndarray:
    """Compare each change with the second largest of its neighbours, since the largest may be
    another cut."""
    windows = sliding_window_view(np.pad(values, _AROUND), 2 * _AROUND + 1)
    others = np.delete(windows, _AROUND, axis=1)
    others.sort()
    return values > np.maximum(_STANDS_OUT * others[:, -2], least)


def _fade_ins(contrast: np.ndarray) -> np.ndarray:
    """Yield the frame after each blank stretch that lies between two visible ones."""
    marked = np.flatnonzero((contrast < _BLANK) | (contrast > _VISIBLE))
    visible = contrast[marked] > _VISIBLE
    return marked[:-1][~visible[:-1] & visible[1:] & (np.cumsum(visible)[:-1] > 0)] + 1
