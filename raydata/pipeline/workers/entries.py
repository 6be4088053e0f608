"""Entries carry a shard's rows and failures from the decoder, through stages, to the writer."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from raydata.columns import Columns
from raydata.core import ledger
from raydata.core.records import Failure, Row

_BATCH_ROWS = 1024
_BATCH_BYTES = 16 << 20
_INPUT, _KEY, _SOURCE, _REASON, _MESSAGE, _COMPLETE = (
    f"__{name}" for name in ("input", "key", "source", "reason", "message", "complete")
)


@dataclass(slots=True)
class ShardEntry:
    """An entry holds one row of an input, or the reason why it has none."""

    input: int  # its position in the shard's plan
    key: str
    source: str
    row: Row | None = None
    reason: str = ""
    message: str = ""
    complete: bool = False  # a row from an earlier shard, which has the stages' columns already
    notes: tuple[ledger.Entry, ...] = ()  # they outlast the row, since its input may have others

    def failed(self, reason: str, message: str) -> "ShardEntry":
        return ShardEntry(
            self.input, self.key, self.source, None, reason, message, notes=self.notes
        )

    @property
    def failure(self) -> Failure:
        return Failure(self.key, self.source, self.reason, self.message)


def to_batches(entries: Iterable[ShardEntry], columns: Columns) -> Iterator[pa.RecordBatch]:
    """Yield the entries as one batch or more. Columns that later stages will add are null."""
    blobs = [name for name, kind in columns.items() if kind.is_blob]
    held: list[ShardEntry] = []
    size = 0
    for entry in entries:
        if len(held) >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield _batch(held, columns)
            held, size = [], 0
        held.append(entry)
        if entry.row:
            size += sum(len(entry.row.get(name) or b"") for name in blobs)
    yield _batch(held, columns)


def _batch(entries: list[ShardEntry], columns: Columns) -> pa.RecordBatch:
    rows = [entry.row or {} for entry in entries]
    arrays = {
        name: kind.to_arrow([row.get(name) for row in rows]) for name, kind in columns.items()
    }
    arrays[_INPUT] = pa.array([entry.input for entry in entries], pa.int64())
    arrays[_KEY] = pa.array([entry.key for entry in entries], pa.string())
    arrays[_SOURCE] = pa.array([entry.source for entry in entries], pa.string())
    arrays[_REASON] = pa.array([entry.reason for entry in entries], pa.string())
    arrays[_MESSAGE] = pa.array([entry.message for entry in entries], pa.string())
    arrays[_COMPLETE] = pa.array([entry.complete for entry in entries], pa.bool_())
    arrays[ledger.NOTES] = pa.array([_to_text(entry.notes) for entry in entries], pa.string())
    return pa.record_batch(arrays)


def from_batches(batches: Iterable[pa.RecordBatch], columns: Columns) -> Iterator[ShardEntry]:
    for batch in batches:
        cells = zip(*(kind.from_arrow(batch[name]) for name, kind in columns.items()), strict=True)
        own = (
            batch[name].to_pylist()
            for name in (_INPUT, _KEY, _SOURCE, _REASON, _MESSAGE, _COMPLETE, ledger.NOTES)
        )
        for values, position, key, source, reason, message, complete, notes in zip(
            cells, *own, strict=True
        ):
            row = None if reason else dict(zip(columns, values, strict=True))
            yield ShardEntry(
                position, key, source, row, reason, message, complete, _from_text(notes)
            )


def _to_text(notes: tuple[ledger.Entry, ...]) -> str | None:
    return json.dumps([note.to_json() for note in notes]) if notes else None


def _from_text(text: str | None) -> tuple[ledger.Entry, ...]:
    return tuple(map(ledger.Entry.from_json, json.loads(text))) if text else ()
