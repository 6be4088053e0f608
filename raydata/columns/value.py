"""Small columns hold plain values, or values to which readers and other tools give a meaning."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns.base import Batching, ColumnType, described
from raydata.core.errors import UsageError
from raydata.core.records import Row


@dataclass(frozen=True)
class Value(ColumnType):
    """A value is whatever Arrow can hold. It is kept in the index too, so filters can use it."""

    name = "value"
    is_blob = False
    arrow_type: pa.DataType = pa.null()

    @property
    def blank(self) -> Any:
        return "" if self.arrow_type == pa.string() else None

    def store(self, value: Any) -> Any:
        plain = value
        if hasattr(value, "detach") or isinstance(value, np.ndarray | np.number | np.bool_):
            plain = value.tolist()
        try:
            # Arrow would drop the fraction without a word.
            if pa.types.is_integer(self.arrow_type) and isinstance(plain, float) and plain % 1:
                raise ValueError
            return pa.scalar(plain, self.arrow_type).as_py()
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            message = f"This column takes {self.arrow_type} values, not {described(value)}."
            raise UsageError(message) from None


@dataclass(frozen=True)
class Key(Value):
    """A key is a row's unique name."""

    name = "key"
    arrow_type: pa.DataType = pa.string()


@dataclass(frozen=True)
class Label(Value):
    """A label is an index into the dataset's classes."""

    name = "label"
    arrow_type: pa.DataType = pa.int64()

    @property
    def blank(self) -> int:
        return -1  # which is also what a loss is usually told to ignore

    def relabelled(self, column: pa.ChunkedArray, labels: pa.Array) -> pa.ChunkedArray:
        return labels.take(column)

    def sidecar(self, stored: Any) -> tuple[str, bytes] | None:
        return None if stored is None else ("cls", str(stored).encode())


@dataclass(frozen=True)
class Caption(Value):
    """A caption is the text that goes with a row's picture."""

    name = "caption"
    arrow_type: pa.DataType = pa.string()

    def sidecar(self, stored: Any) -> tuple[str, bytes] | None:
        return ("txt", stored.encode()) if isinstance(stored, str) else None


@dataclass(frozen=True)
class Json(Value):
    """This column holds JSON text, and its samples the values that were written. Arrow's own
    structs would give every turn of a conversation the keys of all the others."""

    name = "json"
    has_sample_form = True
    arrow_type: pa.DataType = pa.json_()

    @property
    def batching(self) -> Batching:
        return Batching.LIST

    def for_sample(self, stored: str | None) -> Any:
        return None if stored is None else json.loads(stored)

    def load(self, stored: str | None, row: Row) -> Any:
        return self.for_sample(stored)


@dataclass(frozen=True)
class Integers(Value):
    """This column holds a few whole numbers, such as a size, which a sample has as a tensor."""

    name = "integers"
    has_sample_form = True
    arrow_type: pa.DataType = pa.list_(pa.int32())

    def for_sample(self, stored: list[int] | None) -> np.ndarray | None:
        return None if stored is None else np.array(stored, np.int64)
