"""Every reader of objects gives an annotation for each image, which becomes columns of
references."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raydata.columns.boxes import BOX_AREAS, BOX_CROWD, BOX_DIFFICULT, BOX_IDS, IMAGE_ID
from raydata.columns.keypoints import Keypoints
from raydata.core.ledger import Ledger
from raydata.core.limits import MAX_OBJECTS
from raydata.sources.listing import (
    BOX_CATEGORIES,
    BOX_CORNERS,
    BOX_FRAME,
    BOX_NAMES,
    GIVEN_BY,
    KEEPS_WARP,
    OUTLINES,
    POINTS,
    POINTS_MIRRORED,
)

_FRAME = pa.struct(
    {"width": pa.int32(), "height": pa.int32(), "relative": pa.bool_(), "frame": pa.string()}
)
Corners = tuple[float, float, float, float]  # left, top, right, bottom


class Box(NamedTuple):
    """A box stands for one object, with all that its annotation says of it."""

    corners: Corners
    class_name: str
    crowd: bool = False
    difficult: bool = False
    outline: bytes = b""  # as `media.outlines` packs it
    points: bytes = b""  # float64 x, y and visibility of each
    id: int = -1
    area: float = math.nan
    category: int | str | None = None  # its class's id


@dataclass(slots=True)
class Annotation:
    """An annotation holds the objects of one image."""

    file: str  # that holds them
    boxes: list[Box] = field(default_factory=list)
    size: tuple[int, int] | None = None  # of the image that they were drawn on, if it is given
    problem: str | None = None
    flaws: list[str] = field(default_factory=list)  # what is wrong with each object that it lacks
    image_id: int | str | None = None
    segments: str | None = None  # the name of its panoptic PNG

    def add(self, where: str, read: Callable[..., Box], *arguments: Any) -> None:
        """Add the object that `read` gives, or the flaw that it raises as a ValueError."""
        try:
            self.boxes.append(read(*arguments))
        except ValueError as error:
            self.flaws.append(f"{where}{error}")

    @property
    def failure(self) -> str | None:
        """An image with only bad objects fails, since its row would say that it shows none."""
        return self.problem or (self.flaws[0] if self.flaws and not self.boxes else None)

    @property
    def is_too_large(self) -> bool:
        return len(self.boxes) > MAX_OBJECTS


def corners(left: float, top: float, right: float, bottom: float) -> Corners:
    """Return the corners, or raise ValueError if they make no box. Its area may be 0."""
    if not (math.isfinite(left + top + right + bottom) and left <= right and top <= bottom):
        raise ValueError(f"the box from ({left:g}, {top:g}) to ({right:g}, {bottom:g}) has no area")
    return left, top, right, bottom


def size_of(sides: Sequence[object]) -> tuple[int, int] | None:
    """Tools that do not know an image's size write 0, or nothing."""
    try:
        width, height = (round(float(str(side))) for side in sides)
    except (ValueError, OverflowError):
        return None
    return (width, height) if 0 < min(width, height) <= max(width, height) < 2**31 else None


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def is_int64(value: object) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


class Table:
    """A table makes columns of references from the annotations of all the inputs."""

    def __init__(self, each: Sequence[Annotation]) -> None:
        self._each = each
        lists = [[] if one.problem or one.is_too_large else one.boxes for one in each]
        self._ends = np.cumsum([0, *map(len, lists)], dtype=np.int32)
        self.boxes = [box for some in lists for box in some]

    def _lists(self, values: Iterable[Any], kind: pa.DataType) -> pa.Array:
        return pa.ListArray.from_arrays(self._ends, pa.array(list(values), kind))

    def of_boxes(self, relative: bool, frame: str | None, warp: bool = True) -> dict[str, pa.Array]:
        """With `relative`, all places are shares of the image's size. With `warp`, rows will say
        how they lead back to the original."""
        frames = [(*(one.size or (0, 0)), relative, frame or "") for one in self._each]
        numbers = np.array([box.corners for box in self.boxes], np.float64).reshape(-1)
        return {
            BOX_NAMES: self._lists((box.class_name for box in self.boxes), pa.string()),
            BOX_CROWD: self._lists((box.crowd for box in self.boxes), pa.bool_()),
            BOX_DIFFICULT: self._lists((box.difficult for box in self.boxes), pa.bool_()),
            BOX_CORNERS: pa.ListArray.from_arrays(4 * self._ends, numbers),
            BOX_FRAME: pa.array(frames, _FRAME),
            GIVEN_BY: pa.array([one.file or None for one in self._each], pa.string()),
            **({KEEPS_WARP: pa.repeat(True, len(frames))} if warp else {}),
        }

    def of_ids(self) -> dict[str, pa.Array]:
        ids = [one.image_id for one in self._each]
        return {
            IMAGE_ID: pa.array(ids if all(map(is_int64, ids)) else list(map(str, ids))),
            BOX_IDS: self._lists((box.id for box in self.boxes), pa.int64()),
            BOX_AREAS: self._lists((box.area for box in self.boxes), pa.float64()),
            BOX_CATEGORIES: self._lists((str(box.category) for box in self.boxes), pa.string()),
        }

    def of_outlines(self) -> dict[str, pa.Array]:
        return {OUTLINES: self._lists((box.outline for box in self.boxes), pa.large_binary())}

    def of_points(self, kind: Keypoints) -> dict[str, pa.Array]:
        mirrored = np.array(kind.mirrored, "<u2").tobytes()
        return {
            POINTS: self._lists((box.points for box in self.boxes), pa.large_binary()),
            POINTS_MIRRORED: pa.array([mirrored] * len(self._each), pa.binary(len(mirrored))),
        }


def problems(each: Sequence[Annotation]) -> list[str | None]:
    return [one.failure and f"{one.file}: {one.failure}" for one in each]


def excesses(each: Sequence[Annotation]) -> list[str | None]:
    """Return the message of each image that has too many objects."""
    limit = f"objects are past the limit of {MAX_OBJECTS:,} in one image"
    return [f"its {len(one.boxes):,} {limit}" if one.is_too_large else None for one in each]


def note_flaws(ledger: Ledger, each: Iterable[Annotation]) -> None:
    """Count the objects that could not be read, in images that keep their others."""
    kept = (one for one in each if one.flaws and not one.failure)
    flaws = [f"{one.file.rpartition('/')[2]} ({flaw})" for one in kept for flaw in one.flaws]
    if flaws:
        ledger.add("bad_boxes", "boxes left out because they cannot be read", flaws)
