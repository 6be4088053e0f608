"""A draft writes one shard, and publishes it with its index, its failures and its ledger.

The index is a small Parquet file of the shard's rows without their blobs, plus each blob's place
and digest. With it, filters, splits and reports cost the same in every format, and open no shard.
"""

import contextlib
import dataclasses
import hashlib
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from raydata.columns import ColumnType, Key
from raydata.columns.conventions import KEY
from raydata.core.ledger import Entry, Ledger
from raydata.store.folder import FAILURES, INDEX, LEDGER, DatasetFolder, part
from raydata.store.formats import FORMATS, writer_for
from raydata.store.formats.base import Row, ShardSpec
from raydata.store.job import Receipt

FAILURE_SCHEMA = pa.schema((name, pa.string()) for name in ("key", "source", "reason", "message"))
NOTE_SCHEMA = pa.schema(
    (name, pa.int64() if name == "count" else pa.string())
    for name in ("key", "kind", "text", "count", "remedy")
)
DIGEST = "__digest"  # of the main image or clip, the only one that version 1 has


class BlobColumns(NamedTuple):
    """These are the names of the index's columns that describe a blob."""

    offset: str
    length: str
    digest: str


def blob_columns(spec: ShardSpec, blob: str) -> BlobColumns:
    checksum = DIGEST if blob == spec.picture else f"{DIGEST}_{blob}"
    return BlobColumns(f"__offset_{blob}", f"__length_{blob}", checksum)


def inputs_column(name: str) -> str:
    """Name the companion of an annotated column. It has a digest of what each value was made from,
    or null for none."""
    return f"__inputs_{name}"


def column_spec(name: str, kind: ColumnType) -> ShardSpec:
    """An annotated column's files are laid out like Parquet shards."""
    return ShardSpec("parquet", {KEY: Key(), name: kind})


def is_whole(kind: pa.DataType) -> bool:
    """Tell whether values of this type are integers or booleans, which have no NaN."""
    return pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def digest(blob: bytes) -> int:
    return xxhash.xxh3_64_intdigest(blob)


class ShardDraft:
    def __init__(self, folder: DatasetFolder, spec: ShardSpec, number: int) -> None:
        self._folder, self._spec, self._number = folder, spec, number
        self._path = folder.draft(f"{part(number)}-{uuid.uuid4().hex}")
        self._writer = writer_for(spec.format)(self._path, spec, number)
        self._small: dict[str, list[Any]] = {name: [] for name in spec.small}
        self._lengths: dict[str, list[int | None]] = {name: [] for name in spec.blobs}
        self._digests: dict[str, list[int | None]] = {name: [] for name in spec.blobs}
        self._failures: list[Row] = []
        self._notes: list[Entry] = []  # each with the key of its one input
        self.written = 0

    @property
    def failed(self) -> int:
        return len(self._failures)

    def add(self, row: Row) -> None:
        """Add a row. `row` is in its stored form, though a blob may still be an array or a list."""
        for name in self._spec.blobs:
            if not isinstance(row[name], bytes | None):
                row = {**row, **self._spec.columns[name].store_cells(name, row[name])}
        self._writer.add(row)
        for name, values in self._small.items():
            values.append(row[name])
        for name, lengths in self._lengths.items():
            lengths.append(None if row[name] is None else len(row[name]))
            self._digests[name].append(digest(row[name]) if row[name] else None)

    def fail(self, key: str, source: str | None, reason: str, message: str) -> None:
        self._failures.append({"key": key, "source": source, "reason": reason, "message": message})

    def note(self, key: str, entries: Sequence[Entry]) -> None:
        """Record what was left out of a written input, or assumed of it."""
        if entries:
            self._notes += (dataclasses.replace(each, keys=(key,)) for each in Ledger(entries))

    def publish(self) -> Receipt:
        """Publish all but the receipt."""
        self._writer.close()
        with open(self._path, "rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
            size = file.tell()
        name = part(self._number, FORMATS[self._spec.format].suffix)
        self._folder.publish(self._path, name)
        index = self._folder.write_part(INDEX, self._number, self._index())
        if self._failures:
            failures = pa.Table.from_pylist(self._failures, FAILURE_SCHEMA)
            self._folder.write_part(FAILURES, self._number, failures)
        else:  # an earlier attempt may have had some
            self._folder.delete(part(self._number, ".parquet", FAILURES))
        if self._notes:
            notes = [vars(each) | {"key": each.keys[0]} for each in self._notes]
            self._folder.write_part(LEDGER, self._number, pa.Table.from_pylist(notes, NOTE_SCHEMA))
        return Receipt(
            number=self._number,
            file=name,
            rows=self._writer.rows,
            bytes=size,
            sha256=checksum,
            index_sha256=hashlib.sha256(index).hexdigest(),
            written=self.written,
            failures=dict(sorted(Counter(row["reason"] for row in self._failures).items())),
            ledger=tuple(Ledger(self._notes)),
            nulls=tuple(
                name
                for name, values in self._small.items()
                if is_whole(self._spec.columns[name].arrow_type) and None in values
            ),
        )

    def _index(self) -> pa.Table:
        schema = self._spec.schema
        columns = {name: pa.array(v, schema.field(name).type) for name, v in self._small.items()}
        for name, lengths in self._lengths.items():
            offsets = self._writer.offsets.get(name, [0] * len(lengths))
            at = blob_columns(self._spec, name)
            columns[at.offset] = pa.array(offsets, pa.int64())
            columns[at.length] = pa.array(lengths, pa.int64())
            columns[at.digest] = pa.array(self._digests[name], pa.uint64())
        return pa.table(columns)


def read_notes(folder: DatasetFolder, receipt: Receipt) -> dict[str, list[Entry]]:
    """Return a shard's ledger by input.

    If its file is lost or damaged, the receipt's totals are shared among the inputs that it names.
    They then stay right for as long as those inputs stay.
    """
    notes: list[Entry] = []
    with contextlib.suppress(pa.ArrowException, OSError, KeyError):
        rows = folder.read_part(LEDGER, receipt.number).to_pylist() if receipt.ledger else []
        notes = [Entry.from_json(row | {"keys": [row["key"]]}) for row in rows]
    if tuple(Ledger(notes)) != receipt.ledger:
        notes = [
            dataclasses.replace(
                total, keys=(key,), count=1 if at else total.count - len(total.keys) + 1
            )
            for total in receipt.ledger
            for at, key in enumerate(total.keys)
        ]
    by_input = defaultdict(list)
    for each in notes:
        by_input[each.keys[0]].append(each)
    return by_input
