"""A mask holds a class index for each pixel."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raydata.columns.base import Columns, Viewport, described
from raydata.columns.picture import Encoding, Picture, ordinary
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media import image, mask, overlay
from raydata.media.geometry import Size


@dataclass(frozen=True)
class Mask(Picture):
    """A mask is a grey PNG, or raw values, of 8 or 16 bits. It loads as uint8 or uint16 (H, W)."""

    name = "mask"
    is_overlay = True
    array_dtype = np.int64
    # The value of padding. A manifest has it among its options, and not with the type.
    ignore: int = field(default=255, compare=False, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "ignore"}

    def takes_file(self, data: bytes) -> bool:
        return not self.raw and image.extension(data) == "png"

    def encode(self, name: str, value: Any, encoding: Encoding) -> Row:
        values = _checked(value)
        return {name: mask.encode(values, self.raw), **self.size_cells(values)}

    def fits(self, length: int, row: Row) -> bool:
        return not self.raw or (length > 0 and length in (self.area(row), 2 * self.area(row)))

    def array_shape(self, size: Size, frames: int) -> tuple[int, ...]:
        return size[1], size[0]

    def as_array(self, stored: bytes, row: Row) -> np.ndarray | None:
        if not self.raw:
            return None
        height, width = self.shape(row)
        wide = len(stored) > height * width
        return np.frombuffer(stored, "<u2" if wide else np.uint8).reshape(height, width, 1)

    def _values(self, stored: bytes, row: Row) -> np.ndarray:
        raw = self.as_array(stored, row)
        return mask.stored(stored) if raw is None else raw[..., 0]

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        values = self._values(stored, row)
        return mask.render(values, viewport.window((values.shape[1], values.shape[0])), self.ignore)

    def load(self, stored: bytes | None, row: Row) -> np.ndarray | None:
        return None if stored is None else ordinary(self._values(stored, row))

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        decoded = super().for_training(name, rows, viewports)
        return [{name: cells[name].astype(self.array_dtype)} for cells in decoded]

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        return overlay.with_mask(panels, self.decode(stored, row, viewport))


def with_ignore(columns: Columns, options: Mapping[str, Any]) -> Columns:
    """Give the masks among `columns` the ignore value of a job with these options."""
    ignore = options.get("mask_ignore", Mask.ignore)
    return {n: replace(k, ignore=ignore) if isinstance(k, Mask) else k for n, k in columns.items()}


def _checked(value: Any) -> np.ndarray:
    values = np.asarray(value)
    if values.ndim == 2 and values.size:
        if values.dtype in (np.uint8, np.uint16):
            return values
        if values.dtype.kind in "biu" and 0 <= values.min() <= values.max() <= 65535:
            return values.astype(np.uint8 if values.max() < 256 else np.uint16)
    raise UsageError(
        "A mask must be whole numbers from 0 to 65535, shaped (height, width), "
        f"not {described(values)}."
    )
