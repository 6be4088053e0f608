"""Formats that have no columns of their own hold a row's small columns as JSON.

What JSON lacks is written as text: bytes in Base64, and the rest as Python prints it.
"""

import base64
import datetime
import decimal
import json
import re
import uuid
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.core.records import Row
from raydata.store.formats.base import ShardSpec

_DURATION = re.compile(r"(?:(-?\d+) days?, )?(\d+):(\d\d):(\d\d)(?:\.(\d{6}))?")


def dumps(spec: ShardSpec, row: Row) -> bytes:
    small = {name: row[name] for name in spec.small}
    return json.dumps(small, ensure_ascii=False, default=_as_text).encode()


def loads(spec: ShardSpec, data: bytes) -> Row:
    """Raise ValueError if a value cannot be had back."""
    stored = json.loads(data)
    return {name: _restored(stored[name], spec.columns[name].arrow_type) for name in spec.small}


def _as_text(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _restored(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if isinstance(kind, pa.UuidType) and len(value) == 36:
        return uuid.UUID(value)
    if isinstance(kind, pa.BaseExtensionType):
        return _restored(value, kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _restored(value, kind.value_type)
    if isinstance(value, str):
        return _from_text(value, kind)
    if pa.types.is_map(kind):
        pairs = value.items() if isinstance(value, dict) else value
        return [(_restored(k, kind.key_type), _restored(v, kind.item_type)) for k, v in pairs]
    if isinstance(value, dict):
        return {name: _restored(inner, kind.field(name).type) for name, inner in value.items()}
    if isinstance(value, list) and pa.types.is_struct(kind):
        return tuple(_restored(inner, f.type) for inner, f in zip(value, kind, strict=True))
    if isinstance(value, list):
        return [_restored(inner, kind.value_type) for inner in value]
    return value


def _from_text(text: str, kind: pa.DataType) -> Any:
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return text
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or (
        pa.types.is_fixed_size_binary(kind)
    ):
        return base64.b64decode(text)
    if pa.types.is_decimal(kind):
        return decimal.Decimal(text)
    if pa.types.is_date(kind):
        return datetime.datetime.fromisoformat(text).date()
    if pa.types.is_time(kind):
        return datetime.time.fromisoformat(text)
    if pa.types.is_timestamp(kind):
        if re.search(r"\.\d{7}", text):  # finer than Python's own type
            return pa.scalar(text).cast(kind).as_py()
        return datetime.datetime.fromisoformat(text)
    if pa.types.is_duration(kind):
        return _duration(text)
    # A transform may return NumPy's scalars, which are no numbers to the json module.
    if pa.types.is_boolean(kind):
        return np.bool_(text == "True")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return kind.to_pandas_dtype()(text)
    raise ValueError(f"{text!r:.40} cannot be read as {kind}")


def _duration(text: str) -> datetime.timedelta:
    if found := _DURATION.fullmatch(text):
        days, hours, minutes, seconds, fraction = (int(part or 0) for part in found.groups())
        return datetime.timedelta(days, (hours * 60 + minutes) * 60 + seconds, fraction)
    import pandas  # in whose type Arrow gives nanoseconds

    return pandas.Timedelta(text)
