"""These types hold bytes that raydata keeps and does not look into."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydata.columns.base import ColumnType, described
from raydata.core.errors import UsageError


@dataclass(frozen=True)
class Binary(ColumnType):
    """This is the base of the types that Arrow stores as `binary`."""

    arrow_type: ClassVar[pa.DataType] = pa.binary()

    def to_arrow(self, stored: list[Any]) -> pa.Array:
        if None in stored:
            return super().to_arrow(stored)
        # With one copy, where Arrow's builder would grow its buffer again and again.
        ends = np.cumsum([0, *map(len, stored)], dtype=np.int32)
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(stored))]
        return pa.Array.from_buffers(pa.binary(), len(stored), buffers)


@dataclass(frozen=True)
class Bytes(Binary):
    name = "bytes"

    def store(self, value: Any) -> bytes | None:
        if value is None:
            return None
        if not isinstance(value, bytes | bytearray | memoryview):
            raise UsageError(f"A binary column takes bytes, not {described(value)}.")
        return bytes(value)
