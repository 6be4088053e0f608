"""Each column type knows how it is stored, decoded, moved by a window, batched and shown.

A new type is a module here and a line in `registry.TYPES`.
"""

from raydata.columns.base import Columns, ColumnType, Viewport, first_of, schema_of
from raydata.columns.boxes import BOX_LABELS
from raydata.columns.clip import Clip
from raydata.columns.conventions import TEXT_EMBEDDING
from raydata.columns.h264 import H264Clip
from raydata.columns.image import Image
from raydata.columns.inference import for_arrow_type, for_field
from raydata.columns.mask import Mask
from raydata.columns.opaque import Bytes
from raydata.columns.roles import ClassList, Group, LabelSet, Number, SplitName
from raydata.columns.tables import rows_to_table, table_to_rows
from raydata.columns.tensor import Tensor
from raydata.columns.value import Caption, Key, Label, Value

__all__ = [
    "BOX_LABELS",
    "TEXT_EMBEDDING",
    "Bytes",
    "Caption",
    "ClassList",
    "Clip",
    "ColumnType",
    "Columns",
    "Group",
    "H264Clip",
    "Image",
    "Key",
    "Label",
    "LabelSet",
    "Mask",
    "Number",
    "SplitName",
    "Tensor",
    "Value",
    "Viewport",
    "first_of",
    "for_arrow_type",
    "for_field",
    "rows_to_table",
    "schema_of",
    "table_to_rows",
]
