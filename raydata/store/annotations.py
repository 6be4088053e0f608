"""Annotated columns are files beside the shards, one for each column and shard.

A file has a row for each row of its shard. Beside each value stands a digest of the cells that it
was made from, or null if the row has been given none. Every commit compares these digests wherever
a shard or an input has changed, so a committed value is never stale and readers need not check.
"""

import functools
import graphlib
import hashlib
import io
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raydata.columns import Bytes, ColumnType, Tensor
from raydata.columns.boxes import ToOriginal
from raydata.columns.conventions import KEY
from raydata.columns.objects import PerObject
from raydata.columns.picture import Picture
from raydata.core import storage
from raydata.core.errors import UsageError
from raydata.store.change import PROGRESS, Change, transaction
from raydata.store.folder import COLUMNS, DatasetFolder, column_files, column_folder
from raydata.store.formats import writer_for
from raydata.store.formats.base import check_column_name
from raydata.store.job import Annotation, ColumnFile, Job, Manifest, Receipt
from raydata.store.reader import BlobReader, read_column_index, read_index
from raydata.store.shard import blob_columns, column_spec, digest, inputs_column

_THREADS = 4  # each may hold a shard's embeddings
_LONGEST_FOLDER = 250


@dataclass(frozen=True)
class Preview(DatasetFolder):
    """A preview shows a dataset as it will be: it reads the `prepared` files from `change`."""

    change: str = ""
    prepared: frozenset[str] = frozenset()

    def path(self, name: str) -> str:
        return f"{self.change}/{name}" if name in self.prepared else super().path(name)


class Inputs:
    """The inputs are the columns that an annotated one is made from, as they are now."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest, name: str) -> None:
        own = manifest.annotations[name]
        # A stage that replaces a stored column reads the stored one, and not its own result.
        made = {
            other: each
            for other, each in manifest.annotations.items()
            if other != name
            and other in own.inputs
            and (own.partial or each.made_by != own.made_by)
        }
        self.folder, self.names = folder, own.inputs
        self.manifest = Manifest(manifest.built, manifest.shards, made)

    def digests(self, number: int) -> pa.Array:
        """Return a digest for each row of a shard. An input that is not there counts as null."""
        spec, count, cells = self.manifest.job.spec, self.manifest.shards[number].rows, []
        present = [name for name in self.names if name in spec.columns]
        index = read_index(self.folder, self.manifest, number, present)
        for name in self.names:
            if name in spec.blobs:
                at = blob_columns(spec, name)
                cells += [index[at.length].to_pylist(), index[at.digest].to_pylist()]
            else:
                cells.append(index[name].to_pylist() if name in present else [None] * count)
        rows = zip(*cells, strict=True) if cells else [()] * count
        return pa.array([digest(ascii(row).encode()) for row in rows], pa.uint64())


def is_current(
    folder: DatasetFolder, manifest: Manifest, number: int, name: str, digests: pa.Array
) -> np.ndarray:
    """Tell which rows of a shard have a value of this column that was made from these inputs."""
    had = read_column_index(folder, manifest, number, name)[inputs_column(name)]
    return np.asarray(pc.equal(had, digests).fill_null(False))


def check_replaceable(job: Job, name: str, kind: ColumnType) -> None:
    """Refuse an annotated column over one of the shards' that other columns depend on."""
    if len(column_folder(name)) > _LONGEST_FOLDER:
        raise UsageError(f"The column name {name[:40]!r}... is too long to name a folder.")
    if (stored := job.columns.get(name)) is None:
        return
    pictures = [each for each in job.columns.values() if isinstance(each, Picture)]
    fixed = {KEY, *(n for each in pictures for n in (each.width, each.height, *each.index_columns))}
    if stored.is_blob:
        replaceable = type(stored) in (Tensor, Bytes)
    else:
        replaceable = name not in fixed and not isinstance(stored, PerObject | ToOriginal)
    if not replaceable:
        raise UsageError(f"The column {name} belongs to the stored rows, and cannot be replaced.")
    if stored.is_blob != kind.is_blob or (not stored.is_blob and stored != kind):
        raise UsageError(f"The column {name} holds {stored.arrow_type}, not {kind.arrow_type}.")


def write_column(
    folder: DatasetFolder,
    name: str,
    kind: ColumnType,
    number: int,
    keys: pa.ChunkedArray,
    values: Any,
    inputs: pa.Array | pa.ChunkedArray,
) -> ColumnFile:
    """Write one shard's part of a column.

    `values` are a list in their stored form, or for a small column an Arrow array. `inputs` are
    the digests of what they were made from.
    """
    if isinstance(values, list) and not kind.is_blob:
        values = kind.to_arrow(values)
    target, index_target = column_files(name, kind, number)
    filled, cells = len(inputs) - inputs.null_count, {name: values}
    if kind.is_blob:
        spec, draft = column_spec(name, kind), folder.draft(uuid.uuid4().hex)
        writer = writer_for(spec.format)(draft, spec, number)
        for key, value in zip(keys.to_pylist(), values, strict=True):
            writer.add({KEY: key, name: value})
        writer.close()
        with open(draft, "rb") as file:
            checksum, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        folder.publish(draft, target)
        at = blob_columns(spec, name)
        cells = {
            at.offset: pa.array(writer.offsets[name], pa.int64()),
            at.length: pa.array([None if v is None else len(v) for v in values], pa.int64()),
            at.digest: pa.array([digest(v) if v else None for v in values], pa.uint64()),
        }
    buffer = io.BytesIO()
    index = pa.table({KEY: keys.cast(pa.string()), **cells, inputs_column(name): inputs})
    pq.write_table(index.combine_chunks(), buffer, compression="zstd")
    folder.write(index_target, data := buffer.getvalue())
    index_checksum = hashlib.sha256(data).hexdigest()
    if kind.is_blob:
        return ColumnFile(filled, size, checksum, index_checksum)
    return ColumnFile(filled, len(data), index_checksum, index_checksum)


def held_values(
    folder: DatasetFolder, manifest: Manifest, number: int, name: str, places: Iterable[int | None]
) -> list[Any]:
    """Return an annotated column's values in these rows of a shard, in their stored form."""
    if not manifest.annotations[name].kind.is_blob:
        own = read_column_index(folder, manifest, number, name)[name]
        return own.take(pa.array(list(places), pa.int64())).to_pylist()
    reader = BlobReader(folder, manifest.job.spec, [manifest.shards[number]], whole_shards=True)
    rows = read_index(folder, manifest, number, [name]).to_pylist()
    return [None if at is None else reader.read(rows[at], name) for at in places]


class ColumnChange:
    """A column change prepares the annotated columns of a change, inside a `transaction`."""

    def __init__(self, change: Change, old: Manifest, built: Manifest | None = None) -> None:
        """`built` gives the dataset's shards, if some of them lie in the change."""
        self.change, self._old = change, old
        self.manifest = old  # as it will be committed
        self._prepared: set[str] = set()
        if built:
            had = {shard.number: shard.annotations for shard in old.shards}
            shards = [replace(s, annotations=had.get(s.number, {})) for s in built.shards]
            self.manifest = Manifest(built.built, shards, old.annotations)
            self._prepared = {n for n in change.folder.files() if not n.startswith(f"{COLUMNS}/")}

    @property
    def preview(self) -> Preview:
        """`manifest` is to be read in this folder."""
        uri = self.change.dataset.uri
        return Preview(uri, change=self.change.folder.uri, prepared=frozenset(self._prepared))

    def declare(self, annotations: Mapping[str, Annotation]) -> None:
        """Add columns, or describe them anew. The values that they have stay."""
        for name in annotations.keys() - self.manifest.job.columns.keys():
            check_column_name(name)
        annotations = {**self.manifest.annotations, **annotations}
        self.manifest = replace(self.manifest, annotations=annotations)
        self._in_order()

    def drop(self, names: Collection[str]) -> None:
        def kept(items: dict[str, Any]) -> dict[str, Any]:
            return {name: item for name, item in items.items() if name not in names}

        now = self.manifest
        shards = [replace(s, annotations=kept(s.annotations)) for s in now.shards]
        self.manifest = Manifest(now.built, shards, kept(now.annotations))

    def record(self, name: str, files: Mapping[int, ColumnFile | None]) -> None:
        """Take in the files of a column that were written to the change. None is no values."""
        shards, kind = list(self.manifest.shards), self.manifest.annotations[name].kind
        for number, file in files.items():
            own = {n: f for n, f in shards[number].annotations.items() if n != name}
            own |= {name: file} if file and file.filled else {}
            shards[number] = replace(shards[number], annotations=own)
            self._prepared.update(column_files(name, kind, number))
        self.manifest = replace(self.manifest, shards=shards)

    def put(self, name: str, values: pa.ChunkedArray, given: np.ndarray | None = None) -> None:
        """Write a declared column from a value for each row of the dataset. With `given`, the
        rows in which that is False keep what they have."""
        folder, now = self.preview, self.manifest
        kind, starts = now.annotations[name].kind, np.cumsum([0, *(s.rows for s in now.shards)])
        made_from = Inputs(folder, now, name)
        assert len(values) == starts[-1]

        def write(number: int) -> ColumnFile:
            start, end = starts[number : number + 2]
            own, inputs = values[start:end], made_from.digests(number)
            if kind.is_blob:
                own = [value for chunk in own.chunks for value in kind.from_arrow(chunk)]
            if given is not None:
                new = given[start:end]
                stays = is_current(folder, now, number, name, inputs) & ~new
                old = held_values(folder, now, number, name, places_of(stays))
                cells = zip(new, own if kind.is_blob else own.to_pylist(), old, strict=True)
                own = [value if is_new else held for is_new, value, held in cells]
                inputs = pc.if_else(new | stays, inputs, None)
            keys = read_index(folder, now, number, [KEY])[KEY]
            return write_column(self.change.folder, name, kind, number, keys, own, inputs)

        numbers = [
            shard.number
            for shard, start in zip(now.shards, starts, strict=False)
            if shard.rows and (given is None or given[start : start + shard.rows].any())
        ]
        files = storage.in_parallel(write, numbers, _THREADS)
        self.record(name, dict(zip(numbers, files, strict=True)))

    def inputs_changed(self, name: str, number: int) -> bool:
        """Tell whether some row of a shard may have other inputs for this column than it had."""
        now = self.manifest.shards[number]
        old = self._old.shards[number] if number < len(self._old.shards) else None
        if old is None or _content(old) != _content(now):
            return True
        inputs = set(self.manifest.annotations[name].inputs) & set(self.manifest.job.columns)
        return any(old.annotations.get(n) != now.annotations.get(n) for n in inputs - {name})

    def resolve(self, repair: Callable[[str], None] = lambda _: None) -> Manifest:
        """Take away the values whose inputs have changed. Returns the manifest to commit.

        `repair` is called with each column once its inputs are as they will be.
        """
        for name in self._in_order():
            repair(name)
            having = [s.number for s in self.manifest.shards if name in s.annotations]
            gone = self._revise(name, [n for n in having if self.inputs_changed(name, n)])
            if gone and self.manifest.annotations[name].holds_keys:
                self._revise(name, having, gone)
        folder = self.change.folder
        written = {f"{COLUMNS}/{name}" for name in folder.files(COLUMNS)}
        storage.in_parallel(folder.delete, written - self._prepared)  # by an earlier attempt
        return self.manifest

    def commit(self) -> Manifest:
        if (manifest := self.resolve()) == self._old:
            self.change.discard()
        else:
            self.change.commit(manifest)
        return manifest

    def _in_order(self) -> list[str]:
        """Return the annotated columns, each after its inputs."""
        folder, now = self.change.dataset, self.manifest
        needs = {name: Inputs(folder, now, name).manifest.annotations for name in now.annotations}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            first, second = error.args[1][:2]
            raise UsageError(f"{first} and {second} would each be made from the other.") from None

    def _revise(self, name: str, numbers: list[int], gone: Collection[str] = ()) -> list[str]:
        """Fit a column's files to these shards as they will be, without the values in `gone`.
        Returns the keys of the rows that had a value, and have changed or left."""
        made_from = Inputs(self.preview, self.manifest, name)
        annotation, keys = self.manifest.annotations[name], pa.array(list(gone), pa.string())
        revise = functools.partial(self._revised, made_from, name, keys)
        results = dict(zip(numbers, storage.in_parallel(revise, numbers, _THREADS), strict=True))
        changed = {number: result for number, result in results.items() if result}
        self.record(name, {number: file for number, (file, _, _) in changed.items()})
        if annotation.partial:
            outdated = annotation.outdated + sum(count for _, _, count in changed.values())
            self.declare({name: replace(annotation, outdated=outdated)})
        return [key for _, keys, _ in changed.values() for key in keys]

    def _revised(
        self, made_from: Inputs, name: str, gone: pa.Array, number: int
    ) -> tuple[ColumnFile, list[str], int] | None:
        """Return the new file, the keys that lost their value, and how many of them are left."""
        folder, now, kind = made_from.folder, self.manifest, self.manifest.annotations[name].kind
        if name not in now.shards[number].annotations:
            return None
        rewritten = column_files(name, kind, number)[0] in self._prepared
        source = (folder, now) if rewritten else (self.change.dataset, self._old)
        held = read_column_index(*source, number, name, keys=True)
        keys, had = read_index(folder, now, number, [KEY])[KEY], held[inputs_column(name)]
        same_rows = keys.cast(pa.string()).equals(held[KEY])
        at = pa.array(range(len(keys))) if same_rows else pc.index_in(keys, held[KEY])
        inputs, before = made_from.digests(number), had.take(at)
        stays = pc.equal(before, inputs).fill_null(False)
        if len(gone):
            stays = pc.and_not(stays, pc.is_in(held[name].take(at), gone))
        outdated = len(before) - before.null_count - (pc.sum(stays).as_py() or 0)
        if same_rows and not outdated:
            return None
        if rewritten:  # what a stage has noted of this file is no longer true
            self.change.folder.delete(PROGRESS)
        places = pc.if_else(stays, at, None).to_pylist()
        values = held_values(*source, number, name, places)
        inputs = pc.if_else(stays, inputs, None)
        file = write_column(self.change.folder, name, kind, number, keys, values, inputs)
        lost = pc.and_not(had.is_valid(), pc.is_in(held[KEY], keys.filter(stays)))
        return file, held[KEY].filter(lost).to_pylist(), outdated


def _content(shard: Receipt) -> tuple[str, str]:
    return shard.sha256, shard.index_sha256


def places_of(chosen: np.ndarray) -> list[int | None]:
    """Turn a mask of rows into the places that `held_values` takes."""
    return [at if is_chosen else None for at, is_chosen in enumerate(chosen)]


def commit_columns(
    folder: DatasetFolder,
    manifest: Manifest,
    table: pa.Table,
    annotations: Mapping[str, Annotation],
) -> Manifest:
    """Add or replace whole columns. `table` has a row for each row of `manifest`, in its order."""
    with transaction(folder, manifest) as held:
        columns = ColumnChange(Change(held, "columns", keeps_shards=True), manifest)
        columns.declare(annotations)
        for name, annotation in annotations.items():
            columns.put(name, table[name].cast(annotation.kind.arrow_type))
        return columns.commit()
