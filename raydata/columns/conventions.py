"""This module says what the names of raydata's own columns mean, where a name is all there is to go
by."""

import pyarrow as pa

from raydata.columns.base import Columns, ColumnType
from raydata.columns.clip import Clip
from raydata.columns.image import Image
from raydata.columns.mask import Mask
from raydata.columns.tensor import Tensor
from raydata.columns.value import Caption, Key, Label, Value

KEY = "key"
TEXT_EMBEDDING = "text_embedding"
ORIGINAL_SIZE = "original_width", "original_height"

USUAL_COLUMNS: Columns = {
    KEY: Key(),
    "label": Label(),
    "caption": Caption(),
    "image": Image(),
    "mask": Mask(),
    "clip": Clip(),
    TEXT_EMBEDDING: Tensor.of("float32", (None, 1)),  # of any width
    **dict.fromkeys(("width", "height", *ORIGINAL_SIZE, "step"), Value(pa.int32())),
    **dict.fromkeys(("frame", "first_frame"), Value(pa.int64())),
    **dict.fromkeys(("source", "url", "sha256", "exif"), Value(pa.string())),
    "frame_bytes": Value(pa.list_(pa.int32())),
    "timestamps": Value(pa.list_(pa.float64())),
}


def value_named(name: str, arrow_type: pa.DataType) -> Value:
    """Return a small column, which by its name may be the key, the label or the caption."""
    usual = USUAL_COLUMNS.get(name)
    return type(usual)(arrow_type) if isinstance(usual, Value) else Value(arrow_type)


def origin_column(columns: Columns) -> str:
    """Name the column that says which file a row came from. Train and val are split by it, so
    it must not change."""
    small = [name for name, kind in columns.items() if not kind.is_blob]
    return next(name for name in ("source", "url", KEY) if name in small)


def padding_mask_column(name: str) -> str:
    """Name the column that tells a batch's values from their padding."""
    return "text_mask" if name == TEXT_EMBEDDING else f"{name}_mask"


def usual_type(name: str) -> ColumnType:
    return USUAL_COLUMNS.get(name, Value())
