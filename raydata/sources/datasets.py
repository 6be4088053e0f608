"""`raydata convert` reads one of raydata's datasets, or another program's."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from raydata.columns.picture import Picture
from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.sources.files import walk
from raydata.sources.foreign import ImageLmdb, Img2Dataset
from raydata.sources.listing import Listing, Source, StreamedListing, reference_table
from raydata.store.folder import FAILURES, MANIFEST, META, DatasetFolder
from raydata.store.formats import FORMATS
from raydata.store.layout import Layout
from raydata.store.matches import Matches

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
        kind = self._rows(0)[STORED].type
        own = {"where", *(field.name for field in dataclasses.fields(Layout))}
        options = {name: value for name, value in job.options.items() if name not in own}
        interpretation = job.interpretation
        if where := self._matches.text:
            options["where"] = where
            interpretation = interpretation | {"where": self._matches.described()}
        manifest = self._folder.path(MANIFEST)

        def read(_: list[str], start: int) -> Iterator[pa.Table]:
            for shard in self._manifest.shards:
                if shard.rows and len(rows := self._rows(shard.number, kind)):
                    yield rows
                if shard.failed:
                    failures = self._folder.read_part(FAILURES, shard.number)
                    names = ("key", "source", "failure_reason", "failure_message")
                    columns = dict(zip(names, failures.columns, strict=True))
                    yield reference_table({**columns, STORED: pa.nulls(shard.failed, kind)})

        return StreamedListing(
            columns=self._rows(0, kind).schema,
            layout=layout,
            read=read,
            tables=[[manifest, *walk.stamp(manifest)]],
            classes=job.classes,
            interpretation=interpretation,
            options=options,
        )

    def _rows(self, number: int, kind: pa.DataType | None = None) -> pa.Table:
        index = self._matches.read(number)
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
