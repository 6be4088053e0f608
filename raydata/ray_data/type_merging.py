"""Batches that were typed one by one get one set of columns, and their rows are converted."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raydata.columns.base import Columns, ColumnType
from raydata.columns.conventions import value_named
from raydata.columns.tensor import Tensor
from raydata.columns.value import Value
from raydata.core.errors import RaydataError
from raydata.core.records import Row


@dataclass(frozen=True)
class InferredColumns:
    """These are the columns of some rows. The `empty` ones held only nulls, so any type will do."""

    columns: Columns
    empty: frozenset[str]


def merged(parts: Iterable[InferredColumns]) -> InferredColumns:
    guessed: Columns = {}
    certain: Columns = {}
    for part in parts:
        for name, kind in part.columns.items():
            guessed.setdefault(name, kind)
            if name not in part.empty:
                certain[name] = _common(name, certain.get(name, kind), kind)
    return InferredColumns(guessed | certain, frozenset(guessed.keys() - certain.keys()))


def converted(row: Row, old: Columns, new: Columns) -> Row:
    """Convert a stored row to the columns that `merged` gave."""
    if old == new:
        return row
    cells = dict.fromkeys(new)
    for name, kind in old.items():
        same = kind == new[name] or row[name] is None
        cells[name] = row[name] if same else new[name].store(kind.load(row[name], row))
    return cells


def _common(name: str, one: ColumnType, other: ColumnType) -> ColumnType:
    if one == other:
        return one
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        dtype = np.result_type(one.dtype, other.dtype)
        if one.shape == other.shape:
            return Tensor.of(dtype, one.shape)
        if one.shape[1:] and one.shape[1:] == other.shape[1:]:
            return Tensor.of(dtype, (None, *one.shape[1:]))
    if isinstance(one, Tensor | Value) and isinstance(other, Tensor | Value):
        schemas = [pa.schema({name: _as_value(kind)}) for kind in (one, other)]
        try:
            return value_named(
                name, pa.unify_schemas(schemas, promote_options="permissive")[0].type
            )
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            pass
    raise RaydataError(
        f"The dataset's blocks differ in their column {name}: {_shown(one)} and {_shown(other)}."
    )


def _as_value(kind: ColumnType) -> pa.DataType:
    if not isinstance(kind, Tensor):
        return kind.arrow_type
    lists = pa.from_numpy_dtype(kind.dtype)
    for _ in kind.shape:
        lists = pa.list_(lists)
    return lists


def _shown(kind: ColumnType) -> str:
    if isinstance(kind, Tensor | Value):
        return str(kind.arrow_type)
    raw = "raw " if getattr(kind, "raw", False) else ""
    return f"{raw}{getattr(kind, 'mode', '')} {kind.name}".strip()
