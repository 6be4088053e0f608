"""Datasets that other programs wrote. Nothing in them is ever unpickled."""

import re
from collections.abc import Iterator

import pyarrow as pa

from raydata.core import storage
from raydata.core.errors import UsageError, one_line
from raydata.core.records import Member
from raydata.sources.files import archives, walk
from raydata.sources.listing import (
    FileListing,
    Listing,
    Source,
    StreamedListing,
    carried_name,
    reference_table,
)
from raydata.sources.tables.read import Table
from raydata.store.layout import Layout

_IMAGES = ("jpg", "png", "webp")


class _Foreign(Source):
    kind = "import"

    def __init__(self, uri: str) -> None:
        self.paths = [uri]


class ImageLmdb(_Foreign):
    """Every value is an input, but for the entries that count or list the others."""

    _BOOKKEEPING = (b"length", b"num-samples", b"num_samples", b"__len__", b"__keys__")

    def scan(self, layout: Layout) -> Listing:
        import lmdb

        from raydata.store.formats.lmdb import Database

        (uri,) = self.paths
        if storage.is_remote(uri):
            raise UsageError(f"LMDB needs a local file: copy {uri} to a disk first.")
        file = uri if storage.info(uri).is_file else f"{uri}/data.mdb"
        try:
            found = list(Database.at(file).keys())
        except lmdb.Error as error:
            raise UsageError(f"{uri} is not a whole LMDB ({one_line(error)}).") from error
        own = [key for key in found if key in self._BOOKKEEPING or key.startswith(b"__json/")]
        named = {key.decode(errors="backslashreplace"): key for key in set(found) - set(own)}
        names = sorted(named, key=walk.natural_order)
        table = reference_table(
            {
                "key": names,
                "source": [file] * len(names),
                "mtime": [walk.stamp(file)[1]] * len(names),
                "inside": [str(Member("lmdb", named[name].hex())) for name in names],
            }
        )
        return FileListing(table=table).arranged(layout)


class Img2Dataset(_Foreign):
    """Each NNNNN.parquet lists its rows. The images are in it, in NNNNN.tar or in NNNNN/."""

    TABLE = re.compile(r"[0-9]+\.parquet")
    _OURS = (
        "key",
        "status",
        "error_message",
        "width",
        "height",
        "original_width",
        "original_height",
    )

    def scan(self, layout: Layout) -> Listing:
        files = {file.name: file for file in walk.root(self.paths[0]).files}
        if any(name.endswith(".tfrecord") for name in files):
            raise UsageError("img2dataset's tfrecord output cannot be read; its other formats can.")
        listed = sorted(file for name, file in files.items() if self.TABLE.fullmatch(name))
        names = {file.source: file.name for file in listed}

        def read(sources: list[str], start: int) -> Iterator[pa.Table]:
            for source in sources:
                yield self._shard(files[names[source]], files)

        return StreamedListing(
            columns=self._shard(listed[0], files).schema,
            layout=layout,
            read=read,
            tables=[[file.source, file.size, file.mtime] for file in listed],
        )

    def _shard(self, file: walk.ListedFile, files: dict[str, walk.ListedFile]) -> pa.Table:
        table, number = Table(file.source, ["status"]), walk.stem(file.name)
        inline = next((name for name in _IMAGES if name in table.schema.names), None)
        names = [name for name in table.schema.names if name != inline]
        batches = [batch.select(names) for batch in table.batches(names)]
        rows = pa.concat_tables(batches) if batches else table.schema.empty_table().select(names)
        members: dict[str, walk.ListedFile] = {}
        if tar := files.get(f"{number}.tar"):
            for name, size, inside in archives.members(tar.source):
                members[f"{number}/{name}"] = tar._replace(size=size, inside=inside)
        keys, places = rows[table.column("key")].to_pylist(), []
        outcomes = rows.select([table.main, table.column("error_message")]).to_pylist()
        for at, (key, outcome) in enumerate(zip(keys, outcomes, strict=True)):
            status, message = outcome.values()
            stored = ((members or files).get(f"{number}/{key}.{ending}") for ending in _IMAGES)
            place = next(filter(None, stored), None)
            if status != "success":
                place = file._replace(problem=(str(status), message or ""))
            elif inline:
                place = file._replace(size=None, inside=str(Member("parquet", str(at), inline)))
            places.append(place or file._replace(problem=("missing", "its image is not there")))
        carried = {
            name if name in ("url", "caption", "sha256", "exif") else carried_name(name): rows[name]
            for name in names
            if name not in self._OURS
        }
        own = {
            name: [getattr(p, name) for p in places]
            for name in ("source", "size", "mtime", "inside")
        }
        own["failure_reason"] = [place.problem and place.problem[0] for place in places]
        own["failure_message"] = [place.problem and place.problem[1] for place in places]
        sizes = {f"__{n}": rows[n] for n in ("original_width", "original_height") if n in names}
        references = reference_table({"key": keys, **own, **carried, **sizes})
        return references if inline else references.sort_by("key")  # it wrote them as they came
