"""These functions infer the types of columns that come with only an Arrow type, or that and a
name."""

import pyarrow as pa

from raydata.columns.base import ColumnType
from raydata.columns.conventions import usual_type, value_named
from raydata.columns.mask import Mask
from raydata.columns.opaque import Bytes
from raydata.columns.tensor import Tensor, tensor_layout
from raydata.columns.value import Value


def for_arrow_type(arrow_type: pa.DataType) -> ColumnType:
    """Return the type of a column that a user declares."""
    if arrow_type == pa.binary():
        return Bytes()
    return Tensor(arrow_type) if tensor_layout(arrow_type) else Value(arrow_type)


def for_field(field: pa.Field, *, tensors: bool = True, raw: bool = False) -> ColumnType:
    """Do as `for_arrow_type`, except that `key`, `label`, `caption` and `mask` mean what they do in
    raydata's own datasets. `raw` says how the dataset's pictures are stored.

    Columns carried over from a table take `tensors=False`: their lists may hold nulls.
    """
    kind = for_arrow_type(field.type)
    if isinstance(kind, Bytes):
        return Mask(raw=raw) if isinstance(usual_type(field.name), Mask) else kind
    if isinstance(kind, Tensor) and tensors:
        return kind
    return value_named(field.name, field.type)
