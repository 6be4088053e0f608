"""These types hold the boxes around a picture's objects, and what is known of each."""

import colorsys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns.base import Batching, Columns, Viewport
from raydata.columns.roles import ClassList
from raydata.columns.tensor import Tensor
from raydata.columns.value import Value
from raydata.core.records import Row
from raydata.media import boxes

BOXES, BOX_LABELS, BOX_CROWD, BOX_DIFFICULT = "boxes", "box_labels", "box_crowd", "box_difficult"
PER_BOX: dict[str, type] = {BOX_LABELS: np.int64, BOX_CROWD: np.bool_, BOX_DIFFICULT: np.bool_}
_LINE = 2  # pixels


@dataclass(frozen=True)
class BoxLabels(ClassList):
    """This type holds the class of each box."""

    name = "box_labels"

    @property
    def batching(self) -> Batching:
        return Batching.LIST


@dataclass(frozen=True)
class BoxFlags(Value):
    """This type holds a yes or no for each box."""

    name = "box_flags"
    arrow_type: pa.DataType = pa.list_(pa.bool_())

    @property
    def batching(self) -> Batching:
        return Batching.LIST


@dataclass(frozen=True)
class Boxes(Tensor):
    """Boxes are float32 (N, 4): x1, y1, x2, y2 in the stored picture, whose size is in `width` and
    `height`.

    A window cuts them to itself, and drops those outside it from the PER_BOX columns too.
    """

    name = "boxes"
    is_overlay = True
    arrow_type: pa.DataType = pa.list_(pa.list_(pa.float32(), 4))

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return {"width": pa.int32(), "height": pa.int32()}

    @property
    def index_columns(self) -> list[str]:
        return [*self.companions, *PER_BOX]

    @property
    def batching(self) -> Batching:
        return Batching.LIST

    def load(self, stored: Any, row: Row) -> Any:
        return None if stored is None else self.as_array(stored, row).copy()

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        return self._cells(BOXES, stored, row, viewport)[BOXES]

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        pairs = zip(rows, viewports, strict=True)
        return [self._cells(name, row[name], row, viewport) for row, viewport in pairs]

    def _cells(self, name: str, stored: bytes, row: Row, viewport: Viewport) -> Row:
        window = viewport.window((row["width"], row["height"]))
        moved, kept = boxes.moved(self.as_array(stored, row), window)
        lists: Row = {
            n: np.array(row[n], kind) for n, kind in PER_BOX.items() if row.get(n) is not None
        }
        return {
            name: moved,
            **{n: each[kept] for n, each in lists.items() if len(each) == len(kept)},
        }

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Draw outlines on the row's first picture, in a colour for each class."""
        if not panels:
            return panels
        cells, picture = self._cells(BOXES, stored, row, viewport), panels[0].copy()
        labels = cells.get(BOX_LABELS, np.zeros(len(cells[BOXES])))
        for box, label in zip(cells[BOXES], labels, strict=True):
            left, top = np.floor(box[:2]).astype(int)
            right, bottom = np.ceil(box[2:]).astype(int)
            area = picture[top:bottom, left:right]
            colour = colorsys.hsv_to_rgb(label * 0.381966 % 1, 0.9, 255)
            area[:_LINE] = area[-_LINE:] = area[:, :_LINE] = area[:, -_LINE:] = colour
        return [picture, *panels[1:]]


BOX_TYPES: Columns = {
    BOXES: Boxes(),
    BOX_LABELS: BoxLabels(),
    BOX_CROWD: BoxFlags(),
    BOX_DIFFICULT: BoxFlags(),
}
