"""Targets are pictures that a model is to make from a row's image."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns.base import Viewport, described
from raydata.columns.image import Image
from raydata.columns.picture import Encoding, Picture, ordinary
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media import targets
from raydata.media.geometry import Size, Window, whole

TARGET, TARGET_WIDTH, TARGET_HEIGHT = "target", "target_width", "target_height"
_NEAR, _FAR = np.array([255, 230, 120]), np.array([30, 20, 110])


@dataclass(frozen=True, kw_only=True)
class TargetImage(Image):
    """A target image shows what the row's main one does, perhaps on another scale. It is seen
    through that one's window, and keeps the scale."""

    name = "target_image"
    width: str = TARGET_WIDTH
    height: str = TARGET_HEIGHT

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(("width", "height", self.width, self.height), pa.int32())

    def _following(self, row: Row, viewport: Viewport) -> Viewport:
        if viewport.window is whole:
            return viewport
        size = row["width"], row["height"]

        def window(own: Size) -> Window:
            return targets.scaled(viewport.window(size), size, own)

        return replace(viewport, window=window, size=None)

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        pixels = super().decode(stored, row, self._following(row, viewport))
        if viewport.window is whole:
            return pixels
        size, own = (row["width"], row["height"]), (row[self.width], row[self.height])
        return targets.padded(pixels, viewport.window(size), size, own, self.padding(row))

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        return super().for_training(name, rows, [replace(each, size=None) for each in viewports])


@dataclass(frozen=True)
class Depth(Picture):
    """A depth map is a float32 TIFF, or raw values. It loads as float32 (H, W), with NaN for
    padding."""

    name = "depth"
    array_dtype = np.float32

    def encode(self, name: str, value: Any, encoding: Encoding) -> Row:
        values = np.asarray(value)
        if values.ndim != 2 or not values.size or values.dtype.kind not in "iuf":
            raise UsageError(
                f"A depth map must be numbers shaped (height, width), not {described(values)}."
            )
        stored = targets.encode_depth(values.astype(np.float32, copy=False), self.raw)
        return {name: stored, **self.size_cells(values)}

    def fits(self, length: int, row: Row) -> bool:
        return not self.raw or 0 < length == 4 * self.area(row)

    def array_shape(self, size: Size, frames: int) -> tuple[int, ...]:
        return size[1], size[0]

    def as_array(self, stored: bytes, row: Row) -> np.ndarray | None:
        return np.frombuffer(stored, "<f4").reshape(*self.shape(row), 1) if self.raw else None

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        raw = self.as_array(stored, row)
        values = targets.decode_depth(stored).array if raw is None else raw[..., 0]
        window = viewport.window((values.shape[1], values.shape[0]))
        return ordinary(targets.render_depth(values, window))

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Shade the map from light for the least value to dark for the greatest, and black for
        none."""
        values = self.decode(stored, row, viewport).astype(np.float64)
        known, picture = np.isfinite(values), np.zeros((*values.shape, 3), np.uint8)
        if known.any():
            share = (values[known] - values[known].min()) / (np.ptp(values[known]) or 1)
            picture[known] = _NEAR + share[:, None] * (_FAR - _NEAR)
        return [*panels, picture]
