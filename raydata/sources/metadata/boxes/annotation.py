"""What every reader of boxes gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Corners = tuple[float, float, float, float]  # left, top, right, bottom


class Box(NamedTuple):
    corners: Corners
    class_name: str
    crowd: bool = False
    difficult: bool = False


@dataclass(slots=True)
class Annotation:
    """The objects of one image."""

    file: str  # that holds them
    boxes: list[Box] = field(default_factory=list)
    size: tuple[int, int] | None = None  # of the image that they were drawn on, if it is given
    problem: str | None = None


def corners(left: float, top: float, right: float, bottom: float) -> Corners:
    """Raises ValueError unless they make a box."""
    if not (math.isfinite(left + top + right + bottom) and left < right and top < bottom):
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
