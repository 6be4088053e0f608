"""Every reader of boxes gives an annotation for each image, which becomes columns of references."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raydata.columns.boxes import BOX_CROWD, BOX_DIFFICULT
from raydata.sources.listing import BOX_CORNERS, BOX_FRAME, BOX_NAMES, GIVEN_BY

_FRAME = pa.struct(
    {"width": pa.int32(), "height": pa.int32(), "relative": pa.bool_(), "frame": pa.string()}
)
Corners = tuple[float, float, float, float]  # left, top, right, bottom


class Box(NamedTuple):
    corners: Corners
    class_name: str
    crowd: bool = False
    difficult: bool = False


@dataclass(slots=True)
class Annotation:
    """An annotation holds the objects of one image."""

    file: str  # that holds them
    boxes: list[Box] = field(default_factory=list)
    size: tuple[int, int] | None = None  # of the image that they were drawn on, if it is given
    problem: str | None = None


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


def columns(each: Sequence[Annotation], relative: bool, frame: str | None) -> dict[str, pa.Array]:
    """Return the columns that hold these annotations. With `relative`, their corners are shares of
    the image's size."""
    lists = [[] if annotation.problem else annotation.boxes for annotation in each]
    ends = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    corners, names, crowd, difficult = (
        [box[n] for some in lists for box in some] for n in range(4)
    )
    frames = [(*(annotation.size or (0, 0)), relative, frame or "") for annotation in each]
    return {
        BOX_NAMES: pa.ListArray.from_arrays(ends, pa.array(names, pa.string())),
        BOX_CROWD: pa.ListArray.from_arrays(ends, pa.array(crowd, pa.bool_())),
        BOX_DIFFICULT: pa.ListArray.from_arrays(ends, pa.array(difficult, pa.bool_())),
        BOX_CORNERS: pa.ListArray.from_arrays(4 * ends, np.array(corners, np.float64).reshape(-1)),
        BOX_FRAME: pa.array(frames, _FRAME),
        GIVEN_BY: pa.array([annotation.file or None for annotation in each], pa.string()),
    }


def problems(each: Sequence[Annotation]) -> list[str | None]:
    return [
        annotation.problem and f"{annotation.file}: {annotation.problem}" for annotation in each
    ]
