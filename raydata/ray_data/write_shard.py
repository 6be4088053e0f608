"""These tasks of `write` turn blocks into a shard, and write a shard again with other types."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import ray

from raydata.columns import Columns, Label, first_of
from raydata.columns.conventions import KEY
from raydata.core.errors import UsageError
from raydata.core.ledger import Entry
from raydata.core.records import Failure
from raydata.ray_data.blocks import (
    FAILED_SOURCE,
    FAILURE_COLUMNS,
    MESSAGE,
    MODE,
    REASON,
    Origin,
    cells_of,
    notes_from_text,
    table_of,
)
from raydata.ray_data.type_inference import TypedBatch
from raydata.ray_data.type_merging import InferredColumns, converted, merged
from raydata.store.folder import FAILURES, DatasetFolder
from raydata.store.formats.base import ShardSpec, check_column_name
from raydata.store.job import Receipt
from raydata.store.layout import Layout
from raydata.store.reader import shard_rows
from raydata.store.shard import ShardDraft, read_notes

Notes = list[tuple[str, list[Entry]]]  # for the ledger, by key


class Piece(NamedTuple):
    """A piece is some rows of a block in the object store."""

    block: ray.ObjectRef
    start: int
    rows: int
    position: int  # of the first of them in the whole dataset
    bytes: int  # roughly


class WrittenShard(NamedTuple):
    receipt: Receipt
    inferred: InferredColumns


@dataclass(frozen=True)
class Target:
    folder: DatasetFolder
    layout: Layout
    origin: Origin
    mode: str | None

    def spec(self, columns: Columns) -> ShardSpec:
        return ShardSpec(self.layout.format, columns, self.layout.lmdb_key)


def write_shard(target: Target, number: int, pieces: list[Piece]) -> WrittenShard:
    """Write a shard. It goes through the blocks one by one for their types, and again for rows."""
    inferred = merged(
        InferredColumns(b.columns, frozenset(b.empty)) for b, _, _ in _batches(target, pieces)
    )
    for name in inferred.columns:
        if not name.startswith("__"):  # such as pandas' __index_level_0__, which must pass
            check_column_name(name)
    draft = ShardDraft(target.folder, target.spec(inferred.columns), number)
    label = first_of(inferred.columns, Label) if target.origin.blank_labels else None
    for batch, failures, notes in _batches(target, pieces):
        for key, entries in notes:
            draft.note(key, entries)
        for failure in failures:
            draft.fail(*failure)
        for row in batch.rows():
            if label and row.get(label) == inferred.columns[label].blank:
                row[label] = None
            draft.add(converted(row, batch.columns, inferred.columns))
            draft.written += 1
    return WrittenShard(_published(target, draft), inferred)


def retype_shard(target: Target, old: WrittenShard, columns: Columns) -> WrittenShard:
    """Write a shard again, because its own rows did not show a column's final type."""
    number = old.receipt.number
    draft = ShardDraft(target.folder, target.spec(columns), number)
    for row in shard_rows(target.folder, target.spec(old.inferred.columns), old.receipt):
        draft.add(converted(row, old.inferred.columns, columns))
    draft.written = old.receipt.written
    for key, entries in read_notes(target.folder, old.receipt).items():
        draft.note(key, entries)
    if old.receipt.failures:
        for failure in target.folder.read_part(FAILURES, number).to_pylist():
            draft.fail(*Failure(**failure))
    return WrittenShard(
        _published(target, draft), dataclasses.replace(old.inferred, columns=columns)
    )


def _published(target: Target, draft: ShardDraft) -> Receipt:
    receipt = draft.publish()
    target.folder.put_receipt(receipt)
    return receipt


def _batches(
    target: Target, pieces: list[Piece]
) -> Iterator[tuple[TypedBatch, list[Failure], Notes]]:
    for piece in pieces:
        table = _keyed(table_of(ray.get(piece.block)).slice(piece.start, piece.rows), piece)
        table, failures, notes = _without_failures(table)
        mode = target.mode
        if MODE in table.column_names:
            modes = table[MODE].unique().to_pylist()
            if len(modes) > 1:
                raise UsageError(f"The dataset mixes pictures of the modes {modes}.")
            table, mode = table.drop_columns(MODE), mode or next(iter(modes), None)
        yield TypedBatch(cells_of(table), len(table), target.origin.columns, mode), failures, notes


def _keyed(table: pa.Table, piece: Piece) -> pa.Table:
    if KEY not in table.column_names:
        numbers = pa.array(range(piece.position, piece.position + piece.rows))
        return table.add_column(0, KEY, numbers.cast(pa.string()))
    if table[KEY].null_count:
        raise UsageError("A row's key is null: give every row one, or drop the column.")
    return table


def _without_failures(table: pa.Table) -> tuple[pa.Table, list[Failure], Notes]:
    names = [name for name in FAILURE_COLUMNS if name in table.column_names]
    samples = table.drop_columns(names)
    if REASON not in names:
        return samples, [], []
    texts = {name: _as_text(table[name]) for name in (KEY, *names)}
    failed = pc.not_equal(texts[REASON], "").fill_null(False)
    failures = [
        Failure(row[KEY], row.get(FAILED_SOURCE), row[REASON], row.get(MESSAGE) or "")
        for row in pa.table(texts).filter(failed).to_pylist()
    ]
    notes = []
    if MESSAGE in names:
        noted = pa.table(texts).filter(pc.and_not(texts[MESSAGE].is_valid(), failed)).to_pylist()
        notes = [(row[KEY], notes_from_text(row[MESSAGE])) for row in noted]
    return samples.filter(pc.invert(failed)) if failures else samples, failures, notes


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a NumPy batch, a column of nulls becomes NaN."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
    return column.cast(pa.string())
