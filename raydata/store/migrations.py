"""This module reads what earlier releases stored. Their files are never rewritten just to be
read."""

from typing import Any

import pyarrow as pa

from raydata.columns import (
    Bytes,
    Caption,
    Clip,
    Columns,
    ColumnType,
    Image,
    Key,
    Label,
    Mask,
    Tensor,
    Value,
)


def version_1_columns(schema: pa.Schema, options: dict[str, Any]) -> Columns:
    """Version 1 recorded no column types: it went by names, and by the options of the build.

    Only binary columns and `text_embedding` were blobs. Any other tensor lies in the index and
    in the shards' JSON, so it stays a plain value, also in the shards that are added later.
    """
    mode, raw = options.get("mode", "RGB"), options.get("encode") == "raw"
    pictures: Columns = {"image": Image(mode, raw=raw), "mask": Mask(raw=raw)}
    if raw or "frame_bytes" in schema.names:
        pictures["clip"] = Clip(mode, raw=raw)

    def typed(name: str, kind: pa.DataType) -> ColumnType:
        if kind == pa.binary():
            return pictures.get(name, Bytes())
        if name == "text_embedding" and _is_embedding(kind):
            return Tensor(kind)
        return {"key": Key, "label": Label, "caption": Caption}.get(name, Value)(kind)

    return {field.name: typed(field.name, field.type) for field in schema}


def _is_embedding(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind)
        and pa.types.is_fixed_size_list(kind.value_type)
        and kind.value_type.value_type == pa.float32()
    )
