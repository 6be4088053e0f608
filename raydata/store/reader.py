"""A finished dataset's small columns are read from its index, and its blobs from its shards.

Nothing is returned unchecked. The manifest vouches for each index by its SHA-256, and an index
for each blob by its digest. Where a version-1 index has no digest, the manifest must still list
the shard after the blob is read.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raydata.columns.conventions import KEY
from raydata.core import storage
from raydata.core.errors import DamagedError, one_line
from raydata.core.records import Row
from raydata.store import cache
from raydata.store.folder import INDEX, MANIFEST, DatasetFolder, column_files, part
from raydata.store.formats import reader_for
from raydata.store.formats.base import RangeReader, ShardSpec
from raydata.store.job import AnnotatedSpec, Manifest, Receipt, stored_spec
from raydata.store.open_shards import OPEN_SHARDS, OpenShard
from raydata.store.shard import BlobColumns, blob_columns, column_spec, digest, inputs_column

SHARD, ROW = "__shard", "__row"
SPANS = "__spans"  # in a row, the spans of its shard that a streaming reader copies, if not all
_reader_numbers = itertools.count()
_WRONG_CHECKSUM = "its checksum differs from the manifest's"
_SMALL_FILE = 64 << 20  # a remote file of annotated blobs up to this size is always copied whole


class _File(NamedTuple):
    """A file is a shard, or one of its annotated columns."""

    name: str
    sha256: str
    bytes: int
    spec: ShardSpec
    cached: bool
    spans: cache.Spans = ()


class Place(NamedTuple):
    """A place says where a row lies in its dataset."""

    shard: int
    row: int

    @classmethod
    def of(cls, index_row: Row) -> "Place":
        return cls(index_row[SHARD], index_row[ROW])


def read_index(
    folder: DatasetFolder, manifest: Manifest, number: int, columns: list[str] | None = None
) -> pa.Table:
    """Read one shard's index. A blob among `columns` brings what `BlobReader` needs to fetch it.

    It has the same columns in every format version: digests that it lacks are null. Annotated
    columns are among the others.
    """
    spec, built, shard = manifest.job.spec, manifest.built, manifest.shards[number]
    names = [*spec.small, *spec.blobs] if columns is None else columns
    added = {name: manifest.annotations[name] for name in names if name in manifest.annotations}
    beneath = [n for n, a in added.items() if not a.kind.is_blob and built.columns.get(n) == a.kind]
    own = index_columns(spec, [name for name in names if name not in added] + beneath)
    found = _stored_index(folder, shard, own) if own or not added else {}
    for name in added:
        table = read_column_index(folder, manifest, number, name)
        cells = {column: table[column] for column in index_columns(spec, [name])}
        if name in beneath:  # rows that were given no value show the stored one
            both = pa.chunked_array(
                [*found[name].chunks, *table[name].cast(found[name].type).chunks]
            )
            given = np.asarray(table[inputs_column(name)].is_valid())
            cells[name] = both.take(np.arange(shard.rows) + shard.rows * given)
        found |= cells
    place = {SHARD: np.full(shard.rows, number, np.int32), ROW: np.arange(shard.rows)}
    return pa.table({**{name: found[name] for name in index_columns(spec, names)}, **place})


def _stored_index(folder: DatasetFolder, shard: Receipt, names: list[str]) -> dict[str, Any]:
    index = part(shard.number, ".parquet", INDEX)
    file = _checked(folder, shard, index, shard.index_sha256, f"the index of {shard.file}")
    stored = file.schema_arrow.names
    table = file.read([name for name in names if name in stored], use_threads=False)
    lacking = pa.nulls(shard.rows, pa.uint64())
    return {name: table[name] if name in stored else lacking for name in names}


def read_column_index(
    folder: DatasetFolder, manifest: Manifest, number: int, name: str, keys: bool = False
) -> pa.Table:
    """Read an annotated column's own part of a shard's index, with the digests of its inputs."""
    kind, shard = manifest.annotations[name].kind, manifest.shards[number]
    types = [pa.int64(), pa.int64(), pa.uint64()] if kind.is_blob else [kind.arrow_type]
    fields = dict(zip(index_columns(column_spec(name, kind), [name]), types, strict=True))
    fields |= {inputs_column(name): pa.uint64()} | ({KEY: pa.string()} if keys else {})
    if name not in shard.annotations:
        return pa.table({column: pa.nulls(shard.rows, of) for column, of in fields.items()})
    index = column_files(name, kind, number)[1]
    file = _checked(folder, shard, index, shard.annotations[name].index_sha256, index)
    return file.read(list(fields), use_threads=False).cast(pa.schema(fields))


def _checked(
    folder: DatasetFolder, shard: Receipt, name: str, sha256: str, what: str
) -> pq.ParquetFile:
    try:
        data = storage.read_bytes(folder.path(name))
    except FileNotFoundError as error:
        raise _unreadable(folder, shard, what, "it is missing") from error
    if hashlib.sha256(data).hexdigest() != sha256:
        raise _unreadable(folder, shard, what, _WRONG_CHECKSUM)
    return pq.ParquetFile(pa.BufferReader(data))


def index_columns(spec: ShardSpec, columns: Iterable[str]) -> list[str]:
    """Name the columns of the index that stand for these of the dataset."""
    groups = (blob_columns(spec, name) if name in spec.blobs else [name] for name in columns)
    return list(dict.fromkeys(name for group in groups for name in group))


def check_shard(folder: DatasetFolder, shard: Receipt) -> None:
    """Read a whole shard, and raise DamagedError unless it is what its receipt describes."""
    checksum = hashlib.sha256()
    with _blaming(folder, shard), storage.open_file(folder.path(shard.file)) as file:
        while chunk := file.read(4 << 20):
            checksum.update(chunk)
        if checksum.hexdigest() != shard.sha256:
            raise DamagedError(_WRONG_CHECKSUM)


def shard_rows(folder: DatasetFolder, spec: ShardSpec, receipt: Receipt) -> Iterator[Row]:
    """Yield a shard's rows in their stored form and order, from the shard alone, with no index.

    Raises DamagedError, before the first row, unless the shard has its receipt's checksum.
    """
    with contextlib.ExitStack() as cleanup:
        uri = folder.path(receipt.file)
        if folder.remote:
            copy = storage.scratch_folder() / uuid.uuid4().hex
            cleanup.callback(copy.unlink, missing_ok=True)
            with _blaming(folder, receipt):
                cache.download(uri, copy, receipt.sha256, receipt.bytes)
            uri = str(copy)
        else:
            check_shard(folder, receipt)
        try:
            if receipt.rows:
                yield from reader_for(spec.format)(uri, stored_spec(spec)).rows()
        except ValueError as error:
            message = f"{receipt.file} cannot be read without its index ({one_line(error)})."
            raise DamagedError(message) from error


def _unreadable(folder: DatasetFolder, shard: Receipt, what: str, why: str) -> DamagedError:
    """Tell a dataset that was replaced from one that is damaged."""
    if not folder.exists(MANIFEST):
        return DamagedError(
            f"Cannot read {what} ({why}): {folder.uri} is being replaced, or is gone."
        )
    if _is_superseded(folder, shard):
        return _replaced(folder)
    return DamagedError(f"Cannot read {what} ({why}): run `raydata verify {folder.uri}`.")


def _is_superseded(folder: DatasetFolder, shard: Receipt) -> bool:
    listed = _listed_now(folder)
    return listed is not None and listed.get(shard.number) != shard


def _replaced(folder: DatasetFolder) -> DamagedError:
    return DamagedError(f"{folder.uri} was replaced or changed after it was opened: open it again.")


def _listed_now(folder: DatasetFolder) -> dict[int, Receipt] | None:
    """Return the shards of the manifest that is there now, if one can be read."""
    try:
        stored = folder.read_json(MANIFEST)
        return {shard["number"]: Receipt.from_json(shard) for shard in stored["shards"]}
    except (ValueError, KeyError, TypeError):
        return None


@contextlib.contextmanager
def _blaming(folder: DatasetFolder, shard: Receipt, file: str = "") -> Iterator[None]:
    """Turn a missing shard, or a DamagedError that gives only the cause, into the full message."""
    try:
        yield
    except FileNotFoundError as error:
        raise _unreadable(folder, shard, file or shard.file, "it is missing") from error
    except DamagedError as error:
        raise _unreadable(folder, shard, file or shard.file, str(error)) from error


class BlobReader:
    """A reader fetches and checks index rows' blobs. It can be pickled, forked and shared.

    `shards` are the receipts of the manifest from which the rows' index was read. Remote shards
    are read by byte range, unless their format needs a file or `whole_shards` is set: those are
    copied to the cache.
    """

    def __init__(
        self,
        folder: DatasetFolder,
        spec: ShardSpec,
        shards: Iterable[Receipt],
        whole_shards: bool = False,
    ) -> None:
        self.folder, self.spec, self._whole_shards = folder, spec, whole_shards
        self._shards = {shard.number: shard for shard in shards}
        self._columns: dict[str, BlobColumns] = {n: blob_columns(spec, n) for n in spec.blobs}
        self._annotated = spec.annotated if isinstance(spec, AnnotatedSpec) else frozenset()
        self._listed: tuple[Any, dict[int, Receipt] | None] = None, None
        self._number = next(_reader_numbers)
        weakref.finalize(self, OPEN_SHARDS.close_all, self._number)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return BlobReader, (self.folder, self.spec, list(self._shards.values()), self._whole_shards)

    def only(self, numbers: Iterable[int]) -> "BlobReader":
        """Return a reader of these shards, which is quicker to send to a task."""
        shards = (self._shards[number] for number in numbers)
        return BlobReader(self.folder, self.spec, shards, self._whole_shards)

    @functools.cached_property
    def streaming(self) -> "BlobReader":
        """This is the same reader with `whole_shards`."""
        return BlobReader(self.folder, self.spec, self._shards.values(), True)

    @functools.cached_property
    def cached(self) -> bool:
        return self.folder.remote and (
            self._whole_shards or reader_for(self.spec.format).needs_local_file
        )

    def has_digests(self, row: Row, columns: Sequence[str] | None = None) -> bool:
        """Tell whether `read` can notice damage to any blob of this row. Where it cannot, which is
        in version 1 beside the picture, `check_shard` can."""
        places = [at for name, at in self._columns.items() if columns is None or name in columns]
        return all(not row[at.length] or row.get(at.digest) is not None for at in places)

    def read(self, row: Row, column: str) -> bytes | None:
        return self.read_all([row], [column])[0][column]

    def read_all(
        self, rows: Sequence[Row], columns: Sequence[str], map: Callable[..., Iterable[Row]] = map
    ) -> list[Row]:
        """Fetch these blobs of each row. `map` may be that of a thread pool."""
        unchecked: dict[int, OpenShard] = {}

        def blobs(row: Row) -> Row:
            return {column: self._blob(row, column, unchecked) for column in columns}

        found = list(map(blobs, rows))
        if unchecked:
            self._check_still_listed(unchecked)
        return found

    def _blob(self, row: Row, column: str, unchecked: dict[int, OpenShard]) -> bytes | None:
        if not (length := row[self._columns[column].length]):
            return None if length is None else b""
        shard = self._shards[row[SHARD]]
        if column in self._annotated and column not in shard.annotations:
            raise _replaced(self.folder)  # the row is from an earlier index
        try:
            return self._fetched(shard, row, column, unchecked)
        except (FileNotFoundError, DamagedError):
            # A copy in the cache may be the only one that is damaged.
            file = self._file(shard, column, row.get(SPANS, ()))
            OPEN_SHARDS.close(self._number, self._handle(shard, column, file.spans))
            if file.cached:
                cache.discard(file.sha256, file.spans)
            with _blaming(self.folder, shard, file.name):
                return self._fetched(shard, row, column, unchecked)

    def _fetched(
        self, shard: Receipt, row: Row, column: str, unchecked: dict[int, OpenShard]
    ) -> bytes:
        at = self._columns[column]
        try:
            opened = self._reader(shard, column, row.get(SPANS, ()))
            data = opened.reader.read(column, row[ROW], row[at.offset], row[at.length])
        except (FileNotFoundError, DamagedError):
            raise
        except OSError as error:
            # A store refuses a range of an object that has been replaced by a shorter one.
            with contextlib.suppress(OSError):
                if _is_superseded(self.folder, shard):
                    raise DamagedError(one_line(error)) from error
            raise
        if len(data) != row[at.length]:
            raise DamagedError("it is cut short")
        if (expected := row.get(at.digest)) is None:
            if not opened.trusted:
                unchecked[shard.number] = opened
        elif digest(data) != expected:
            raise DamagedError(f"the {column} of row {row[ROW]} is not what was stored")
        return data

    def _check_still_listed(self, opened: dict[int, OpenShard]) -> None:
        """A change removes the manifest before it replaces any shard, and writes it last."""
        info = storage.info(self.folder.path(MANIFEST))
        stamp = info.size, info.mtime_ns
        if stamp != self._listed[0]:
            self._listed = stamp, _listed_now(self.folder)
        listed = self._listed[1]
        for number, entry in opened.items():
            shard = self._shards[number]
            if listed is None:  # a change is under way, which may leave this shard alone
                check_shard(self.folder, shard)
            elif number not in listed or listed[number].sha256 != shard.sha256:
                raise _replaced(self.folder)
            entry.trusted = not self.folder.remote

    def _handle(self, shard: Receipt, column: str, spans: cache.Spans) -> Hashable:
        return shard.number, column if column in self._annotated else spans

    def _file(self, shard: Receipt, column: str, spans: cache.Spans) -> _File:
        if column not in self._annotated:
            spec = stored_spec(self.spec)
            return _File(shard.file, shard.sha256, shard.bytes, spec, self.cached, spans)
        kind, file = self.spec.columns[column], shard.annotations[column]
        cached = self.folder.remote and (self._whole_shards or file.bytes <= _SMALL_FILE)
        name = column_files(column, kind, shard.number)[0]
        return _File(name, file.sha256, file.bytes, column_spec(column, kind), cached)

    def _reader(self, shard: Receipt, column: str, spans: cache.Spans) -> OpenShard:
        handle = self._handle(shard, column, spans)
        if (entry := OPEN_SHARDS.get(self._number, handle)) is None:
            entry = self._opened(self._file(shard, column, spans))
            OPEN_SHARDS.add(self._number, handle, entry)
        return entry

    def _opened(self, file: _File) -> OpenShard:
        uri = self.folder.path(file.name)
        open_reader = functools.partial(reader_for(file.spec.format), spec=file.spec)
        if file.spans:
            reader, copy = cache.opened(uri, file.sha256, file.bytes, open_reader, file.spans)
            assert isinstance(reader, RangeReader)
            return OpenShard(reader.of_spans(uri, file.spans), copy)
        if file.cached:
            return OpenShard(*cache.opened(uri, file.sha256, file.bytes, open_reader), True)
        # LMDB maps its file: reading past the end of a cut one would kill the process.
        if not self.folder.remote and os.path.getsize(storage.local_path(uri)) != file.bytes:
            raise DamagedError("its size has changed")
        return OpenShard(open_reader(uri))
