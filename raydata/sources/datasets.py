"""`raydata convert` reads one of raydata's datasets, or another program's."""

import dataclasses
import functools
import shlex
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns.conventions import KEY
from raydata.columns.picture import Picture
from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.core.ledger import Ledger
from raydata.sources.files import walk
from raydata.sources.foreign import ImageLmdb, Img2Dataset
from raydata.sources.listing import Listing, Source, StreamedListing, reference_table
from raydata.store.folder import FAILURES, MANIFEST, META, DatasetFolder
from raydata.store.formats import FORMATS
from raydata.store.formats.base import LMDB_KEY
from raydata.store.job import Manifest
from raydata.store.layout import Layout
from raydata.store.matches import Matches
from raydata.store.originals import Originals
from raydata.store.shard import read_notes

STORED = "__stored"  # a row of the index


def any_dataset(path: storage.PathLike, where: str | None = None) -> Source:
    uri = storage.locate(path)
    if DatasetFolder(uri).exists(META):
        return OwnDataset(uri, where)
    if where is not None:
        raise UsageError(f"{opt('where')} needs a raydata dataset: convert {uri} without it first.")
    files = [file.name for file in walk.root(uri).files]
    if "data.mdb" in files or (len(files) == 1 and files[0].endswith((".mdb", ".lmdb"))):
        return ImageLmdb(uri)
    if any(map(Img2Dataset.TABLE.fullmatch, files)):
        return Img2Dataset(uri)
    raise UsageError(f"{uri} is not a raydata dataset, an img2dataset output or an image LMDB.")


class OwnDataset(Source):
    """Each row that matches `where` is an input, and so is each failure, which stays one."""

    kind = "convert"
    fixes_classes = True  # labels are copied as the numbers that they are

    def __init__(self, uri: str, where: str | None = None) -> None:
        self.paths = [uri]
        self._folder = DatasetFolder(uri)
        self._manifest = self._folder.finished()
        self._matches = Matches(self._folder, self._manifest, where)

    def defaults(self) -> dict[str, Any]:
        return {"format": self._manifest.job.spec.format}

    def scan(self, layout: Layout) -> Listing:
        job = self._manifest.job
        if FORMATS[layout.format].stacks_pixels:
            for column in job.columns.values():
                if isinstance(column, Picture) and column.raw:
                    self._check_one_size(layout.format, [column.width, column.height])
        originals = Originals(job.columns)
        kind = self._rows(0, originals)[STORED].type
        own = {"where", *(field.name for field in dataclasses.fields(Layout))}
        options = {name: value for name, value in job.options.items() if name not in own}
        interpretation = job.interpretation
        if where := self._matches.text:
            options["where"] = where
            interpretation = interpretation | {"where": self._matches.described()}
        manifest = self._folder.path(MANIFEST)

        def read(_: list[str], start: int) -> Iterator[pa.Table]:
            for shard in self._manifest.shards:
                if shard.rows and len(rows := self._rows(shard.number, originals, kind)):
                    yield rows
                if shard.failed:
                    failures = self._folder.read_part(FAILURES, shard.number)
                    names = ("key", "source", "failure_reason", "failure_message")
                    columns = dict(zip(names, failures.columns, strict=True))
                    yield reference_table({**columns, STORED: pa.nulls(shard.failed, kind)})

        listing = StreamedListing(
            columns=self._rows(0, originals, kind).schema,
            layout=layout,
            read=read,
            tables=[[manifest, *walk.stamp(manifest)]],
            classes=job.classes,
            interpretation=interpretation,
            options=options,
        )
        taken = None  # all the rows
        has_notes = any(shard.ledger for shard in self._manifest.shards)
        if (where or layout.limit) and (originals.columns or has_notes):
            taken = list(self._taken(listing, originals.columns or [KEY]))
            originals.choose(taken, listing.ledger)
        self._copy_ledger(listing.ledger, taken)
        had = self._manifest.built.spec
        if had.format == layout.format == "lmdb" and had.lmdb_key != layout.lmdb_key == LMDB_KEY:
            text = f"the images' LMDB keys are now {LMDB_KEY}"
            remedy = f"--lmdb-key {shlex.quote(had.lmdb_key)} keeps the source's"
            listing.ledger.add("lmdb_key_changed", text, remedy=remedy)
        return listing

    def _taken(self, listing: StreamedListing, names: list[str]) -> Iterator[pa.Table]:
        """Yield these columns of the rows that the listing takes."""
        if not listing.layout.limit:
            yield from self._matches.tables(names)
            return
        for references in listing.references():
            stored = references[STORED].drop_null()
            yield pa.table({name: pc.struct_field(stored, [name]) for name in names})

    def _copy_ledger(self, ledger: Ledger, taken: list[pa.Table] | None) -> None:
        """What the first build left out of a row is missing from its copy too."""
        manifest = self._manifest
        for gap in manifest.gaps():
            text = f"{gap.partition(';')[0]} in the source"
            ledger.add("nulls_copied", text, remedy="annotate it, and convert it again")
        if taken is None:
            ledger.extend(manifest.without_annotations().ledger())
            return
        ledger.extend(Manifest(manifest.built, []).ledger())
        noted = [shard for shard in manifest.shards if shard.ledger]
        keys = {str(key) for table in taken if noted for key in table[KEY].to_pylist()}
        keys |= {key.rpartition("#")[0] for key in keys}  # a clip's input is its video
        for notes in storage.in_parallel(functools.partial(read_notes, self._folder), noted):
            ledger.extend(entry for key in notes if key in keys for entry in notes[key])

    def _rows(self, number: int, originals: Originals, kind: pa.DataType | None = None) -> pa.Table:
        index = originals.corrected(self._matches.read(number))
        given = {field.name: field for field in self._manifest.job.schema}
        fields = (given.get(f.name, f) for f in index.schema)
        index = index.cast(pa.schema(fields))
        stored = pa.chunked_array(
            [b.to_struct_array() for b in index.to_batches()], kind or pa.struct(index.schema)
        )
        sources = [self._folder.path(self._manifest.shards[number].file)] * len(index)
        return reference_table({"key": index["key"], "source": sources, STORED: stored})

    def _check_one_size(self, format: str, sides: list[str]) -> None:
        sizes: set[tuple[int, int]] = set()
        for index in self._matches.tables(sides):
            sizes.update(zip(*(index[side].to_pylist() for side in sides), strict=True))
            if len(sizes) > 1:
                raise UsageError(
                    f"Raw {format.upper()} needs one size, and {self._folder.uri} has several."
                )
