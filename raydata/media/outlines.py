"""An outline is what an annotation says of an object's pixels. A plan holds it packed as bytes,
since only a decoder knows the picture that it is drawn on."""

import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco

from raydata.core.errors import BadInput
from raydata.media import image, rle
from raydata.media.geometry import Size
from raydata.media.instances import Runs

_POLYGONS, _RLE, _SEGMENT = b"P", b"R", b"S"
UNREAD = b"?"  # an outline that is there, and is bad or not wanted
_REACH = 3  # times the picture's longer side, beyond which no corner is meant
_LONGEST = 1 << 23  # pixels around a polygon; pycocotools takes 80 bytes for each


def of_polygons(polygons: Iterable[Sequence[float]]) -> bytes:
    """Pack lists of x, y, x, y. One of fewer than three corners covers nothing."""
    numbers = array.array("d")
    for polygon in polygons:
        if (length := len(polygon) // 2 * 2) >= 6:
            numbers.append(length)
            numbers.extend(polygon[:length])
    return _POLYGONS + numbers.tobytes()


def of_coco(segmentation: Any) -> bytes:
    """Pack COCO's polygons, or either form of its run lengths."""
    try:
        if isinstance(segmentation, list):
            is_flat = not isinstance(segmentation[0], list)
            return of_polygons([segmentation] if is_flat else segmentation)
        (height, width), counts = segmentation["size"], segmentation["counts"]
        if isinstance(counts, list) and not 0 <= min(counts) <= max(counts) < 2**34:
            return UNREAD
        text = rle.encode(np.array(counts)) if isinstance(counts, list) else counts.encode()
        return _RLE + b"%d %d " % (width, height) + text
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
        return UNREAD


def of_segment(number: int) -> bytes:
    """Pack the id that a panoptic PNG gives the object's pixels."""
    return _SEGMENT + b"%d" % number


def extent(outline: bytes) -> tuple[float, float, float, float]:
    """Return the box around polygons or run lengths. Raises ValueError."""
    if outline[:1] == _RLE:
        size, text = _rle(outline)
        if not 0 < min(size) <= max(size) < 2**17:
            raise ValueError("its mask has no size")
        left, top, right, bottom = Runs.from_rle([text], size).extents()[0].tolist()
    else:
        corners = np.concatenate(_polygons(outline))
        (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    return left, top, right, bottom


def rasterised(
    outlines: Sequence[bytes], size: Size, relative: bool, panoptic: bytes | None
) -> tuple[Runs, int]:
    """Return the pixels that pycocotools gives the outlines, and how many are bad or missing,
    and so empty. With `relative`, corners are shares of `size`. Raises BadInput for a bad PNG."""
    segments = None if panoptic is None else _Segments(panoptic, size)
    nothing = rle.encode(np.array([size[0] * size[1]]))
    texts = []
    for outline in outlines:
        try:
            texts.append(_text(outline, size, relative, segments))
        except ValueError:
            texts.append(nothing)
    runs = Runs.from_rle(texts, size)
    return runs, int((runs.areas() == 0).sum())


def _text(outline: bytes, size: Size, relative: bool, segments: "_Segments | None") -> bytes:
    if outline[:1] == _SEGMENT and segments:
        return segments.text(int(outline[1:]))
    if outline[:1] == _RLE:
        text = _rle(outline)[1]
        if _rle(outline)[0] != size:
            raise ValueError("its mask is of another size")
        Runs.from_rle([text], size)
        return text
    polygons = [corners * size if relative else corners for corners in _polygons(outline)]
    for corners in polygons:
        is_near = np.abs(corners).max() <= _REACH * max(size)
        if not is_near or np.abs(corners[1:] - corners[:-1]).sum() > _LONGEST:
            raise ValueError("its polygon does not lie in the picture")
    parts = coco.frPyObjects([corners.ravel().tolist() for corners in polygons], size[1], size[0])
    return (parts[0] if len(parts) == 1 else coco.merge(parts))["counts"]


def _rle(outline: bytes) -> tuple[Size, bytes]:
    width, height, text = outline[1:].split(b" ", 2)
    return (int(width), int(height)), text


def _polygons(outline: bytes) -> list[np.ndarray]:
    """Return the (N, 2) corners of each polygon. Raises ValueError if there is none."""
    if outline[:1] != _POLYGONS or len(outline) == 1:
        raise ValueError("it has no polygon")
    numbers, polygons, at = np.frombuffer(outline[1:]), [], 0
    while at < len(numbers):
        end = at + 1 + int(numbers[at])
        polygons.append(numbers[at + 1 : end].reshape(-1, 2))
        at = end
    return polygons


class _Segments:
    """A panoptic PNG gives each pixel an id: red, plus 256 times green, plus 65,536 times blue."""

    def __init__(self, data: bytes, size: Size) -> None:
        picture = image.load(data)[0]
        if picture.size != size:
            sizes = ("x".join(map(str, each)) for each in (picture.size, size))
            raise BadInput("size_mismatch", "its panoptic PNG is {}, not {}".format(*sizes))
        if picture.mode in ("L", "I", "I;16"):  # some tools store the ids as they are
            ids = np.asarray(picture)
        else:
            ids = np.asarray(picture.convert("RGB").convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
        ids = ids.ravel("F")
        self._edges = np.concatenate([[0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [len(ids)]])
        self._ids = ids[self._edges[:-1]].astype(np.int64)

    def text(self, number: int) -> bytes:
        own = np.flatnonzero(self._ids == number)
        edges = np.stack([self._edges[own], self._edges[own + 1]], axis=1).ravel()
        return rle.encode(np.diff(edges, prepend=0, append=self._edges[-1]))
