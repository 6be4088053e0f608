"""An image column holds a still picture."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from raydata.columns.base import Allocate, Viewport
from raydata.columns.picture import Encoding, Picture, check_mode, checked_pixels, ordinary
from raydata.columns.planar import Stored, empty, planar, render_into, rendered
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media import pixels
from raydata.media.geometry import Size

# Samples that share one array. The allocator reuses one this small, and maps a large one afresh.
_AT_ONCE = 16


@dataclass(frozen=True)
class Image(Picture):
    """An image loads as uint8 (H, W, C). Pixels that a user's code returns are stored without
    loss."""

    name = "image"
    is_photo: ClassVar[bool] = True  # grey or colour in 8 bits, as `mode` says
    mode: str = "RGB"

    def __post_init__(self) -> None:
        check_mode(self.mode)

    def encode(self, name: str, value: Any, encoding: Encoding) -> Row:
        if isinstance(value, bytes):
            wanted = "an array" if self.raw else "an array or the bytes of an image file"
            raise UsageError(f"This image column takes {wanted}, not {value[:8]!r}...")
        values = checked_pixels(value, self.mode)
        return {name: self._encoded(values, encoding), **self.size_cells(values)}

    def fits(self, length: int, row: Row) -> bool:
        return not self.raw or 0 < length == self.area(row) * pixels.CHANNELS[self.mode]

    def array_shape(self, size: Size, frames: int) -> tuple[int, ...]:
        return size[1], size[0], pixels.CHANNELS[self.mode]

    def as_array(self, stored: bytes, row: Row) -> np.ndarray | None:
        if not self.raw:
            return None
        return np.frombuffer(stored, np.uint8).reshape(*self.shape(row), pixels.CHANNELS[self.mode])

    def _picture(self, stored: bytes, row: Row) -> Stored:
        raw = self.as_array(stored, row)
        return stored if raw is None else raw

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        return rendered(self._picture(stored, row), viewport, self.mode)

    def load(self, stored: bytes | None, row: Row) -> np.ndarray | None:
        if stored is None:
            return None
        return ordinary(pixels.packed(self.decode(stored, row, Viewport())))

    def padding(self, row: Row) -> float:
        return 0

    def photo(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        """Return 8-bit grey or colour, for what looks at pictures as people do."""
        return self.decode(stored, row, viewport)

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        """Give each image as (C, H, W)."""
        size, affine = viewports[0].size, viewports[0].affine
        if size is None:
            decoded = super().for_training(name, rows, viewports)
            return [{name: planar([cells[name]], affine)[:, 0]} for cells in decoded]
        samples = []
        for start in range(0, len(rows), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            out = self.for_batch(name, rows[some], viewports[some], np.empty)[name]
            samples += [{name: planes} for planes in out]
        return samples

    def for_batch(
        self, name: str, rows: list[Row], viewports: list[Viewport], allocate: Allocate
    ) -> Row:
        size, affine = viewports[0].size, viewports[0].affine
        assert size is not None
        out = empty((len(rows), pixels.CHANNELS[self.mode], size[1], size[0]), affine, allocate)
        render_into([self._picture(row[name], row) for row in rows], viewports, self.mode, out)
        return {name: out}

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        return [*panels, rendered(self._picture(stored, row), viewport, "RGB")]
