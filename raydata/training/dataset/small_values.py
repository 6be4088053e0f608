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
from raydata.store.shard import is_whole
from raydata.training.dataset.index import Index

_EXACT = 1 << 53  # a float64 holds every integer up to this


class SmallValues:
    """Numbers and booleans with a null among them are floats, and the null is NaN. Integers that
    a float would round keep their nulls as None. An unsigned 64-bit integer stays one."""

    def __init__(self, columns: Columns, schema: pa.Schema, parts: Sequence[Index]) -> None:
        self._blanks = {name: kind.blank for name, kind in columns.items()}
        self._types: dict[str, Callable[[Any], Any]] = {}
        for name, kind in columns.items():
            if kind.is_blob or kind.blank is not None or kind.has_sample_form:
                continue
            stored = schema.field(name).type
            values = stored.value_type if pa.types.is_dictionary(stored) else stored
            if pa.types.is_string(values) or pa.types.is_large_string(values):
                self._blanks[name] = ""
            elif pa.types.is_floating(stored) or _needs_floats(name, stored, parts):
                self._blanks[name], self._types[name] = math.nan, float
            elif stored == pa.uint64() and _largest(name, parts) >= 1 << 63:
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


def _needs_floats(name: str, kind: pa.DataType, parts: Sequence[Index]) -> bool:
    if not (is_whole(kind) and any(part.has_nulls(name) for part in parts)):
        return False
    return pa.types.is_boolean(kind) or _largest(name, parts) <= _EXACT


def _largest(name: str, parts: Sequence[Index]) -> int:
    columns = [part.column(name) for part in parts]
    ends = (pc.min_max(column).as_py() for column in columns if column.null_count < len(column))
    return max((abs(value) for pair in ends for value in pair.values()), default=0)
