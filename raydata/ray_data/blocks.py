"""These functions convert between raydata's columns and Ray Data's blocks and batches."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.block import BlockAccessor

from raydata.columns import Columns, Value, schema_of
from raydata.columns.conventions import USUAL_COLUMNS
from raydata.core.ledger import Entry, Ledger
from raydata.ray_data.type_inference import Cells
from raydata.sources.listing import REFERENCE

REASON, MESSAGE, FAILED_SOURCE = FAILURE_COLUMNS = (
    "failure_reason",
    "failure_message",
    "failure_source",
)
MODE = "__mode"  # beside encoded pictures that are not RGB, from the decoder to `write`
USUAL_VALUES: Columns = {n: kind for n, kind in USUAL_COLUMNS.items() if isinstance(kind, Value)}
_ORIGIN = "raydata.origin"


@dataclass(frozen=True)
class Origin:
    """The origin is what the reader at a pipeline's start knows, and `write` needs at its end. It
    rides in the Dataset's context, since a user's steps drop a schema's metadata."""

    classes: list[str] = field(default_factory=list)
    columns: Columns = field(default_factory=dict)
    blank_labels: bool = False  # whether a label of -1 stands for a null
    ledger: Ledger = field(default_factory=Ledger)  # what the listing left out or assumed

    def attach(self, dataset: ray.data.Dataset) -> None:
        dataset.context.set_config(_ORIGIN, self)

    @classmethod
    def of(cls, dataset: ray.data.Dataset) -> "Origin":
        return dataset.context.get_config(_ORIGIN) or cls()


def notes_to_text(entries: Iterable[Entry]) -> str:
    """A sample's notes travel as its MESSAGE, so that every block has the same columns."""
    return json.dumps([entry.to_json() for entry in entries])


def notes_from_text(text: str) -> list[Entry]:
    try:
        return list(map(Entry.from_json, json.loads(text)))
    except (ValueError, KeyError, TypeError):  # a message of the user's own
        return []


def block_of(cells: Mapping[str, Any]) -> pa.Table:
    """Arrow arrays stay as they are, and lists of NumPy arrays become Ray's tensor columns."""

    def stacked(values: Any) -> Any:
        arrays = isinstance(values, list) and all(isinstance(v, np.ndarray) for v in values)
        alike = arrays and len({(value.shape, value.dtype) for value in values}) == 1
        return np.stack(values) if alike else values

    others = {n: stacked(v) for n, v in cells.items() if not isinstance(v, pa.Array)}
    made = table_of(BlockAccessor.batch_to_block(others)) if others else {}
    return pa.table({name: made[name] if name in others else cells[name] for name in cells})


def table_of(block: Any) -> pa.Table:
    return BlockAccessor.for_block(block).to_arrow()


def cells_of(table: pa.Table) -> dict[str, Cells]:
    """Ray's own types, which other programs cannot read, become lists of NumPy arrays."""
    cells: dict[str, Cells] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if isinstance(column.type, pa.ExtensionType):
            cells[name] = list(BlockAccessor.for_block(table).to_numpy([name])[name])
        else:
            cells[name] = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return cells


def arrow_batch(batch: pa.Table | Mapping[str, Any], tensors: bool = True) -> pa.Table:
    """Undo what Ray's default NumPy batches do to nulls: NaN, in columns that became float.

    Without `tensors`, arrays become Arrow lists.
    """
    if isinstance(batch, pa.Table):
        return batch
    known = {field.name: field.type for field in (*schema_of(USUAL_VALUES), *REFERENCE)}
    known |= dict.fromkeys(FAILURE_COLUMNS, pa.string())
    cells = {}
    for name, given in dict(batch).items():
        values = np.asarray(given)
        nested = values.dtype == object and any(np.ndim(v) > 1 for v in values if _is_array(v))
        if tensors and (nested or values.ndim > 1):
            cells[name] = values
        elif nested or values.ndim > 1:
            cells[name] = pa.array([None if v is None else v.tolist() for v in values])
        else:
            cells[name] = _arrow_column(values, known.get(name))
    return block_of(cells)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def _arrow_column(values: np.ndarray, usual: pa.DataType | None) -> pa.Array:
    try:
        if usual is not None and values.dtype.kind == "f":
            numbers = [None if math.isnan(value) else value for value in values.tolist()]
            return pa.array(numbers).cast(usual)
        return pa.array(values, usual, from_pandas=True)
    except pa.ArrowException:  # a column of the user's that only has the name
        return pa.array(values, from_pandas=True)
