"""In samples each small column has one type, whichever rows a batch has."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Columns
from raydata.core.records import Row
from raydata.store.mapped import MappedTable

_EXACT = 1 << 53  # a float64 holds every integer up to this


class SmallValues:
    """Numbers and booleans with a null among them are floats, and the null is NaN. Integers that
    a float would round keep their nulls as None. An unsigned 64-bit integer stays one."""

    def __init__(self, columns: Columns, schema: pa.Schema, parts: Sequence[MappedTable]) -> None:
        self._blanks = {name: kind.blank for name, kind in columns.items()}
        self._types: dict[str, Callable[[Any], Any]] = {}
        for name, kind in columns.items():
            if kind.is_blob or kind.blank is not None or kind.has_sample_form:
                continue
            stored = schema.field(name).type
            values = stored.value_type if pa.types.is_dictionary(stored) else stored
            own = [part.column(name) for part in parts]
            if pa.types.is_string(values) or pa.types.is_large_string(values):
                self._blanks[name] = ""
            elif any(column.null_count for column in own) and _fits_floats(stored, own):
                self._blanks[name], self._types[name] = math.nan, float
            elif stored == pa.uint64() and _largest(own) >= 1 << 63:
                # torch cannot batch NumPy's own scalars of this type.
                self._types[name] = functools.partial(np.array, dtype=np.uint64)

    def samples(self, rows: list[Row], columns: Columns) -> list[Row]:
        """Return these columns of each row as a sample. Its blobs are still as stored."""
        blanks = [(name, self._blanks[name]) for name in columns]
        samples = [{n: blank if row[n] is None else row[n] for n, blank in blanks} for row in rows]
        for name in self._types.keys() & columns.keys():
            for sample in samples:
                if sample[name] is not None:
                    sample[name] = self._types[name](sample[name])
        for name, kind in columns.items():
            if kind.has_sample_form:
                for sample, row in zip(samples, rows, strict=True):
                    sample[name] = kind.for_sample(row[name])
        return samples


def _fits_floats(kind: pa.DataType, columns: list[pa.ChunkedArray]) -> bool:
    if pa.types.is_integer(kind):
        return _largest(columns) <= _EXACT
    return pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _largest(columns: list[pa.ChunkedArray]) -> int:
    ends = (pc.min_max(column).as_py() for column in columns if column.null_count < len(column))
    return max((abs(value) for pair in ends for value in pair.values()), default=0)
