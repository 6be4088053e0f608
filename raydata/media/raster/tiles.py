"""Tiles cover a scene row by row. The last of a row or a column ends at the scene's edge."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from raydata.core.errors import BadInput
from raydata.core.limits import MAX_TILES
from raydata.media.geometry import Size, Window
from raydata.media.raster.file import Region


class Tile(NamedTuple):
    number: int
    box: Region  # in the upright scene
    is_last: bool

    @property
    def size(self) -> Size:
        left, top, right, bottom = self.box
        return right - left, bottom - top


def tiles(scene: Size, side: int, overlap: int) -> Iterator[Tile]:
    """Yield the tiles. They are smaller than `side` only where the scene is."""
    across, down = (range(0, max(length - side, 0), side - overlap) for length in scene)
    if (count := (len(across) + 1) * (len(down) + 1)) > MAX_TILES:
        raise BadInput("too_large", f"{count:,} tiles is past the limit of {MAX_TILES:,}")
    width, height = min(side, scene[0]), min(side, scene[1])
    corners = itertools.product([*down, scene[1] - height], [*across, scene[0] - width])
    for number, (top, left) in enumerate(corners):
        yield Tile(number, (left, top, left + width, top + height), number == count - 1)


def shifted(window: Window, across: float, down: float) -> Window:
    left, top, right, bottom = window.box
    return window._replace(box=(left + across, top + down, right + across, bottom + down))


def within(window: Window, region: Region) -> Window:
    """Return a window on a scene as one on the values of a region of it."""
    return shifted(window, -region[0], -region[1])
