"""The masks of a picture's objects are kept as runs of pixels, until their final size is known."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from raydata.media import boxes, rle
from raydata.media.geometry import Size, Warp, centres

Patch = tuple[int, int, np.ndarray]  # left, top, and the (H, W) part of a mask that begins there


@dataclass(frozen=True)
class Runs:
    """Each run is the pixels from `top` up to `bottom`, in the column `x` of the mask `owner`.
    They are in order of owner, column and top, and do not overlap."""

    size: Size
    count: int  # of masks
    owner: np.ndarray
    x: np.ndarray
    top: np.ndarray
    bottom: np.ndarray

    @classmethod
    def from_rle(cls, texts: Sequence[bytes], size: Size) -> Self:
        """Read one of COCO's run-length texts for each mask. Raises ValueError."""
        (width, height), (counts, bounds) = size, rle.decode(texts)
        ends = np.cumsum(counts)
        wanted = np.arange(1, len(bounds)) * width * height
        if (counts < 0).any() or (ends[bounds[1:] - 1] != wanted).any():
            raise ValueError(f"its counts do not add up to {width}x{height} pixels")
        places = np.arange(len(counts)) - np.repeat(bounds[:-1], np.diff(bounds))
        ones = np.flatnonzero((places & 1) & (counts > 0))
        starts, ends = ends[ones] - counts[ones], ends[ones]
        which, column = _ranges(starts // height, (ends - 1) // height + 1)
        top = np.maximum(starts[which] - column * height, 0)
        bottom = np.minimum(ends[which] - column * height, height)
        return cls(size, len(texts), *np.divmod(column, width), top, bottom)

    @classmethod
    def from_patches(cls, patches: Iterable[Patch], size: Size) -> Self:
        parts = [np.empty((4, 0), np.int64)]
        for owner, (left, top, patch) in enumerate(patches):
            framed = np.zeros((patch.shape[1], patch.shape[0] + 2), np.bool_)
            framed[:, 1:-1] = patch.T
            x, y = np.divmod(np.flatnonzero(framed[:, 1:] != framed[:, :-1]), len(patch) + 1)
            owners = np.full(len(x) // 2, owner)
            parts.append(np.stack([owners, x[::2] + left, y[::2] + top, y[1::2] + top]))
        return cls(size, len(parts) - 1, *np.concatenate(parts, axis=1))

    @classmethod
    def from_array(cls, masks: np.ndarray) -> Self:
        """Take (N, H, W) masks, in which anything but 0 is the object."""
        return cls.from_patches(((0, 0, mask) for mask in masks), (masks.shape[2], masks.shape[1]))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, kept: np.ndarray) -> Self:
        """Return the masks for which `kept` is True."""
        if kept.all():
            return self
        bounds = self._bounds()
        owner, own = _ranges(bounds[:-1][kept], bounds[1:][kept])
        arrays = (values[own] for values in (self.x, self.top, self.bottom))
        return type(self)(self.size, int(kept.sum()), owner, *arrays)

    def areas(self) -> np.ndarray:
        return np.bincount(self.owner, self.bottom - self.top, self.count)

    def extents(self) -> np.ndarray:
        """Return the box around each mask, or zeros for an empty one."""
        found, bounds = np.zeros((self.count, 4), np.int64), self._bounds()
        filled = bounds[1:] > bounds[:-1]
        firsts, lasts = bounds[:-1][filled], bounds[1:][filled] - 1
        found[filled, 0], found[filled, 2] = self.x[firsts], self.x[lasts] + 1
        found[filled, 1] = np.minimum.reduceat(self.top, firsts)
        found[filled, 3] = np.maximum.reduceat(self.bottom, firsts)
        return found

    def _bounds(self) -> np.ndarray:
        return np.searchsorted(self.owner, np.arange(self.count + 1))

    def patches(self) -> Iterator[Patch]:
        """Yield the pixels inside each mask's extent."""
        extents = self.extents()
        left, top, _, bottom = extents[self.owner].T
        before = (self.x - left) * (bottom - top) - top
        edges = np.stack([before + self.top, before + self.bottom], axis=1).ravel()
        in_turn = np.arange(len(edges) + 1, dtype=np.int64).astype(np.uint8) & 1
        spans = itertools.pairwise((2 * self._bounds()).tolist())
        for (x0, y0, x1, y1), (start, end) in zip(extents.tolist(), spans, strict=True):
            lengths = np.empty(end - start + 1, np.int64)
            lengths[:-1], lengths[-1] = edges[start:end], (x1 - x0) * (y1 - y0)
            lengths[1:] -= edges[start:end]
            yield x0, y0, in_turn[: len(lengths)].repeat(lengths).reshape(x1 - x0, y1 - y0).T

    def to_array(self) -> np.ndarray:
        """Return uint8 (N, H, W) masks of 0 and 1."""
        masks = np.zeros((self.count, self.size[1], self.size[0]), np.uint8)
        for mask, (left, top, patch) in zip(masks, self.patches(), strict=True):
            mask[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return masks

    def to_rle(self) -> list[bytes]:
        width, height = self.size
        starts, ends = self.x * height + self.top, self.x * height + self.bottom
        texts = []
        for first, last in itertools.pairwise(self._bounds().tolist()):
            edges = np.stack([starts[first:last], ends[first:last]], axis=1).ravel()
            apart = np.ones(len(edges), np.bool_)  # runs that touch are one
            apart[1:-1:2] = apart[2::2] = edges[1:-1:2] != edges[2::2]
            counts = np.diff(edges[apart], prepend=0, append=width * height)
            texts.append(rle.encode(counts if counts[-1] else counts[:-1]))
        return texts

    def moved(self, warp: Warp) -> Self:
        """Resample by nearest neighbour: each pixel takes what lies under its centre."""
        a, b, c, d, e, f = warp.matrix
        if b or d:
            back = warp.inverse(self.size)
            return self.from_patches((_warped(p, warp, back) for p in self.patches()), warp.size)
        left, top, right, bottom = warp.shown
        first, last = _spans(a, c, left, right, self.size[0], self.x, self.x + 1)
        tops, bottoms = _spans(e, f, top, bottom, self.size[1], self.top, self.bottom)
        which, x = _ranges(first, np.where(bottoms > tops, last, first))
        places = (self.owner[which] * warp.size[0] + x) * warp.size[1] + tops[which]
        order = np.argsort(places)
        which, x = which[order], x[order]
        runs = {"owner": self.owner[which], "x": x, "top": tops[which], "bottom": bottoms[which]}
        return replace(self, size=warp.size, **runs)


def _ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for all the numbers of some ranges: which range each is of, and the number."""
    lengths = ends - starts
    which = np.arange(len(starts)).repeat(lengths)
    return which, np.arange(len(which)) + (ends - np.cumsum(lengths))[which]


def _spans(
    scale: float,
    shift: float,
    low: float,
    high: float,
    limit: int,
    starts: np.ndarray,
    ends: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Move spans of pixels along an axis of `limit` pixels, to one that shows `low` to `high`."""
    near, far = sorted((shift, scale * limit + shift))
    first, last = math.ceil(max(low, near) - 0.5), math.ceil(min(high, far) - 0.5)
    if last <= first:
        return np.zeros_like(starts), np.zeros_like(starts)
    begin, end = sorted(round((edge - shift) / scale, 9) for edge in (first, last))
    before = np.searchsorted(centres(begin, end, last - first, limit), np.arange(limit + 1))
    if scale > 0:
        return first + before[starts], first + before[ends]
    return last - before[ends], last - before[starts]


def _warped(patch: Patch, warp: Warp, back: Warp) -> Patch:
    left, top, pixels = patch
    height, width = pixels.shape
    box = boxes.moved(np.array([[left, top, left + width, top + height]]), warp)[0][0]
    x0, y0, x1, y1 = np.ceil(box - 0.5).astype(int).tolist()
    a, b, c, d, e, f = back.matrix
    x, y = np.arange(x0, x1) + 0.5, np.arange(y0, y1)[:, None] + 0.5
    # Counted in a frame of zeros, to which whatever lies outside is clipped.
    columns = (a * x + (b * y + c - left + 1)).clip(0, width + 1).astype(np.intp)
    rows = (d * x + (e * y + f - top + 1)).clip(0, height + 1).astype(np.intp)
    return x0, y0, np.pad(pixels, 1)[rows, columns]
