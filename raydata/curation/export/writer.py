"""The file writer gives each row its files, and passes its other columns on to the tables."""

import dataclasses
import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raydata.columns import Caption, Clip, ColumnType, Image, SplitName, first_of
from raydata.columns.boxes import Boxes
from raydata.columns.clip import FileClip
from raydata.columns.conventions import KEY
from raydata.columns.images import Images, files_of
from raydata.columns.picture import Picture
from raydata.core import storage
from raydata.core.ahead import map_ahead
from raydata.core.ledger import Ledger
from raydata.core.records import Row
from raydata.curation.export.coco import COCO, Coco
from raydata.curation.export.file_names import UniqueNames, safe_part, stem_of
from raydata.curation.export.metadata import CLASSES, METADATA, Metadata, table_names
from raydata.pipeline.progress_bar import ProgressBar
from raydata.store.matches import Matches
from raydata.store.originals import Originals
from raydata.store.reader import SHARD, BlobReader, check_shard

_FRAMES = "frames_folder"  # a column by which `raydata videos` finds a clip
_NO_SPLIT = "unsplit"
_BATCH = 32  # rows
_SPARSE = 0.01  # below this share of its rows, a remote dataset is read by byte range


@dataclass
class _PlacedRow:
    """A placed row knows where its files go: FOLDER/STEM[_COLUMN].EXTENSION."""

    row: Row
    folder: str  # its split's, with a slash; or "" if there are no splits
    stem: str
    files: Row = dataclasses.field(default_factory=dict)  # its cells in the folder's table


class FileWriter:
    def __init__(self, matches: Matches, out: storage.Folder, resumed: bool) -> None:
        self._matches, self._out, self._job = matches, out, matches.manifest.job
        self._present = set(out.files() if resumed else ())
        spec, shards = self._job.spec, matches.manifest.shards
        dense = matches.count >= _SPARSE * matches.total
        self._reader = BlobReader(matches.folder, spec, shards, whole_shards=dense)
        self._check_shard = functools.cache(lambda n: check_shard(matches.folder, shards[n]))
        self._main = spec.picture or first_of(spec.columns, Images) or ""
        self._caption = first_of(spec.columns, Caption)
        self._split = first_of(spec.columns, SplitName)
        self._pictures = {n: kind for n, kind in spec.columns.items() if kind.is_encoded}
        # What follows the stem in the names of a row's further pictures, as in `x_mask.png`.
        claim, others = UniqueNames().claim, [n for n in self._pictures if n != self._main]
        self._suffixes = {n: "_" + claim(safe_part(n)[:40].replace("_", "-")) for n in others}
        self._names = UniqueNames()
        self._originals, self._ledger = Originals(spec.columns), Ledger()
        if matches.text:
            self._originals.choose(matches.tables(self._originals.columns), self._ledger)
        for gap in matches.manifest.gaps():
            self._ledger.add("values_missing", gap)

    def run(self, check_lock: Callable[[], None]) -> dict[str, Any]:
        job, out = self._job, self._out
        tables: dict[str, Metadata] = {}
        schema = pa.schema(map(self._field, self._pictures))
        if _has_frames(main := self._pictures[self._main]) and isinstance(main, Clip):
            schema = schema.append(pa.field(_FRAMES, pa.string()))
        names = table_names(job.columns, schema.names)
        for name in (name for name in names if names[name] != name):
            self._ledger.add("renamed", f"{METADATA} holds the column {name} as {names[name]}")
        has_objects = first_of(job.columns, Boxes) and job.spec.image
        coco = Coco(out, self._matches, self._ledger) if has_objects else None
        threads = storage.REMOTE_REQUESTS if out.remote or self._reader.folder.remote else 8
        batches = map_ahead(storage.RequestPool(threads), self._written, self._batches(), threads)
        with ProgressBar(self._matches.count, 0) as bar:
            for batch in batches:
                check_lock()
                by_folder = defaultdict(list)
                for item in batch:
                    by_folder[item.folder].append(item)
                    self._note(item)
                for folder, items in by_folder.items():
                    if folder not in tables:
                        tables[folder] = Metadata(out, job, schema, names)
                    tables[folder].add([i.row for i in items], [i.files for i in items])
                if coco:
                    shown = [item for item in batch if item.files["file_name"]]
                    coco.add(
                        [i.row for i in shown], [i.folder + i.files["file_name"] for i in shown]
                    )
                bar.update(len(batch))
        if job.classes:
            self._put(CLASSES, json.dumps(job.classes, indent=1).encode())
        drafts: dict[str, Metadata | Coco] = {f + METADATA: table for f, table in tables.items()}
        for name, table in (drafts | ({COCO: coco} if coco else {})).items():
            table.close()
            if name not in self._present:
                out.publish(table.draft, name)
        rows = self._matches.count
        return {
            "rows": rows,
            "left_out": self._matches.total - rows,
            "renamed": self._names.changed,
            "warnings": list(map(str, self._ledger)),
        }

    def _note(self, item: _PlacedRow) -> None:
        key = [str(item.row[KEY])]
        if item.files[self._field(self._main).name] is None:
            self._ledger.add("no_picture", f"rows with no picture, only in {METADATA}", key)
        if self._split and not item.row[self._split]:
            self._ledger.add("no_split", f"rows in no split, put in {_NO_SPLIT}/", key)

    def _field(self, name: str) -> pa.Field:
        """Return the column that names a picture's file, as Hugging Face calls it."""
        prefix = "" if name == self._main else f"{name}_"
        if _has_frames(self._pictures[name]):
            return pa.field(f"{prefix}file_names", pa.list_(pa.string()))
        return pa.field(f"{prefix}file_name", pa.string())

    def _batches(self) -> Iterator[list[_PlacedRow]]:
        size = max(1, _BATCH // max(kind.cost for kind in self._pictures.values()))
        for table in self._matches.tables():
            for batch in self._originals.corrected(table).to_batches(size):
                yield list(map(self._placed, batch.to_pylist()))

    def _placed(self, row: Row) -> _PlacedRow:
        folder, stem = "", stem_of(str(row[KEY]))
        if self._split:
            folder = f"{safe_part(row[self._split] or _NO_SPLIT)}/"
            stem = stem.removeprefix(folder)
        if stem.casefold().endswith(tuple(map(str.casefold, self._suffixes.values()))):
            stem += "_"
        return _PlacedRow(row, folder, self._names.claim(folder + stem).removeprefix(folder))

    def _written(self, batch: list[_PlacedRow]) -> list[_PlacedRow]:
        rows = [item.row for item in batch]
        if not all(map(self._reader.has_digests, rows)):
            self._check_shard(rows[0][SHARD])
        for item, blobs in zip(
            batch, self._reader.read_all(rows, self._job.spec.blobs), strict=True
        ):
            row, item.files[_FRAMES] = item.row | blobs, item.stem
            for name, kind in self._pictures.items():
                paths = []
                for ending, data in _files(kind, row[name], row) if row[name] else ():
                    paths.append(item.stem + self._suffixes.get(name, "") + ending)
                    self._put(item.folder + paths[-1], data)
                is_listed = _has_frames(kind) and row[name] is not None
                item.files[self._field(name).name] = paths if is_listed else next(iter(paths), None)
            if self._caption and isinstance(text := row[self._caption], str):
                self._put(f"{item.folder}{item.stem}.txt", text.encode())
            item.row = row | dict.fromkeys(self._pictures)
        return batch

    def _put(self, name: str, data: bytes) -> None:
        if name not in self._present:
            self._out.write(name, data)


def _has_frames(kind: ColumnType) -> bool:
    """Tell whether a value is several files: a list of pictures, or a clip that is no video."""
    return isinstance(kind, Clip | Images) and not isinstance(kind, FileClip)


def _files(kind: ColumnType, stored: bytes, row: Row) -> Iterator[tuple[str, bytes]]:
    """Yield each file's ending and content: the stored bytes, or raw values losslessly."""
    if isinstance(kind, Clip) and _has_frames(kind):
        image = Image(mode=kind.mode)
        if kind.raw:
            frames = [image.store(frame) or b"" for frame in kind.load(stored, row)]
        else:
            ends = itertools.accumulate(row[kind.frame_bytes], initial=0)
            frames = [stored[start:end] for start, end in itertools.pairwise(ends)]
        for number, frame in enumerate(frames):
            yield f"/{number:05d}.{image.extension(frame)}", frame
        return
    if isinstance(kind, Images):
        for number, file in enumerate(files_of(stored)):
            yield f"/{number:05d}.{kind.each.extension(file)}", file
        return
    stored = kind.as_file(stored, row) if isinstance(kind, Picture) else stored
    yield f".{kind.extension(stored)}", stored
