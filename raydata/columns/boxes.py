"""These types hold the boxes around a picture's objects, and what is known of each."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from raydata.columns import objects
from raydata.columns.base import Columns, ColumnType, Viewport
from raydata.columns.objects import PerObject, Shapes
from raydata.columns.roles import ClassList
from raydata.columns.tensor import Tensor
from raydata.columns.value import Value
from raydata.core.records import Row
from raydata.media import boxes, overlay
from raydata.media.geometry import Size, Warp

BOXES, BOX_LABELS, BOX_CROWD, BOX_DIFFICULT = "boxes", "box_labels", "box_crowd", "box_difficult"
BOX_IDS, BOX_AREAS, IMAGE_ID, TO_ORIGINAL = "box_ids", "box_areas", "image_id", "to_original"


@dataclass(frozen=True)
class BoxLabels(PerObject, ClassList):
    """This type holds the class of each box."""

    name = "box_labels"
    dtype_of_entries = np.int64


@dataclass(frozen=True)
class BoxFlags(PerObject, Value):
    """This type holds a yes or no for each box."""

    name = "box_flags"
    dtype_of_entries = np.bool_
    arrow_type: pa.DataType = pa.list_(pa.bool_())


@dataclass(frozen=True)
class BoxIds(PerObject, Value):
    """This type holds the number that the annotation file gives each object. It also keeps that
    file's categories, to which an append may add."""

    name = "box_ids"
    dtype_of_entries = np.int64
    unknown = -1
    arrow_type: pa.DataType = pa.list_(pa.int64())
    categories: list[Row] = field(default_factory=list, compare=False)

    def merged(self, later: ColumnType) -> Self:
        both = [*self.categories, *(later.categories if isinstance(later, BoxIds) else ())]
        return replace(self, categories=list({each["name"]: each for each in both}.values()))


@dataclass(frozen=True)
class BoxAreas(PerObject, Value):
    """This type holds the area that the annotation file gives each object, in its own pixels."""

    name = "box_areas"
    dtype_of_entries = np.float64
    unknown = math.nan
    arrow_type: pa.DataType = pa.list_(pa.float64())


@dataclass(frozen=True)
class ToOriginal(Value):
    """This type holds the warp from the stored picture back to the one that its objects were drawn
    on: the six numbers of its matrix, that picture's width and height, and the stored one's."""

    name = "to_original"
    arrow_type: pa.DataType = pa.list_(pa.float64())

    @property
    def internal_columns(self) -> list[str]:
        return [TO_ORIGINAL]

    @staticmethod
    def cell(warp: Warp, stored: Size) -> list[float]:
        return [float(number) for number in (*warp.matrix, *warp.size, *stored)]

    @staticmethod
    def warp(row: Row) -> Warp | None:
        """Return None if the row has none, or its picture has been resized since."""
        if not (cell := row.get(TO_ORIGINAL)) or tuple(cell[8:]) != objects.size_of(row):
            return None
        a, b, c, d, e, f, width, height = cell[:8]
        return Warp((a, b, c, d, e, f), (int(width), int(height)))


@dataclass(frozen=True)
class Boxes(Shapes, Tensor):
    """Boxes are float32 (N, 4): x1, y1, x2, y2. They are cut to the picture."""

    name = "boxes"
    arrow_type: pa.DataType = pa.list_(pa.list_(pa.float32(), 4))

    def entries(self, value: Any, size: Size) -> np.ndarray:
        values = self.as_array(value, {}) if isinstance(value, bytes) else value
        return np.asarray(values, np.float64).reshape(-1, 4)

    def moved(self, entries: np.ndarray, size: Size, warp: Warp) -> tuple[np.ndarray, np.ndarray]:
        return boxes.moved(entries, warp)

    def to_array(self, entries: np.ndarray) -> np.ndarray:
        return entries.astype(np.float32)

    def load(self, stored: Any, row: Row) -> Any:
        return None if stored is None else self.as_array(stored, row).copy()

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        lists = {n: kind for n, kind in BOX_TYPES.items() if n != BOXES and n in rows[0]}
        pairs = zip(rows, viewports, strict=True)
        return [objects.for_sample(row, {name: self, **lists}, view) for row, view in pairs]

    def problem(self, shape: tuple[int, ...], size: Size | None) -> str | None:
        return None if shape[1:] == (4,) else "(N, 4)"

    def draw(self, picture: np.ndarray, entries: np.ndarray, colours: np.ndarray) -> None:
        for box, colour in zip(entries, colours, strict=True):
            overlay.draw_box(picture, box, colour)


BOX_TYPES: Columns = {
    BOXES: Boxes(),
    BOX_LABELS: BoxLabels(),
    BOX_CROWD: BoxFlags(),
    BOX_DIFFICULT: BoxFlags(),
}
