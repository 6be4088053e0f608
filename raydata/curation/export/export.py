"""`export`: a dataset's rows as ordinary files.

It begins only in an empty folder, and never replaces a file. Each file appears whole, and names
follow from the rows alone, so the same call after a kill writes just those that are missing.
"""

import dataclasses
import functools
import hashlib
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raydata.columns import Caption, Clip, H264Clip, Image, SplitName, first_of
from raydata.columns.boxes import Boxes
from raydata.columns.conventions import KEY
from raydata.columns.picture import Picture
from raydata.core import storage
from raydata.core.ahead import map_ahead
from raydata.core.api import public
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.curation.export.file_names import UniqueNames, safe_part, stem_of
from raydata.curation.export.metadata import CLASSES, COCO, METADATA, Coco, Metadata
from raydata.pipeline.progress_bar import ProgressBar
from raydata.store.folder import TEMP, DatasetFolder
from raydata.store.lock import locked
from raydata.store.matches import Matches
from raydata.store.reader import SHARD, BlobReader, check_shard

_STATE = ".raydata"  # a hidden folder in the output, with the lock and the record
_RECORD = "export.json"
_FRAMES = "frames_folder"  # a column by which `raydata videos` finds a clip
_NO_SPLIT = "unsplit"
_LITTER = (".DS_Store", "lost+found")
_BATCH = 32  # rows
_SPARSE = 0.01  # below this share of its rows, a remote dataset is read by byte range


@public
def export(
    path: storage.PathLike, out: storage.PathLike, *, where: str | None = None
) -> dict[str, Any]:
    """Write a dataset's pictures and captions as files, and its other columns as a table.

    Args:
        path: A finished dataset, local or in a bucket.
        out: A new or empty folder, or the one of this same export, which is then finished.
        where: A condition such as `"label = 'cat'"`, to export only the rows that match.

    Returns the counts of `rows` exported, of rows `left_out` by `where`, and of rows `renamed`
    because another had their file's name; and whether it was `already` complete.
    """
    folder, target = DatasetFolder.at(path), storage.locate(out)
    matches = Matches(folder, folder.finished(), where)
    if not matches.manifest.job.spec.picture:
        raise UsageError(f"{folder.uri} has no images or clips to export.")
    if f"{_real(target)}/".startswith(f"{_real(folder.uri)}/"):
        raise UsageError(f"{target} is inside the dataset; choose a folder outside it.")
    state = DatasetFolder(f"{target}/{_STATE}")
    files = storage.Folder(target, f"{_STATE}/{TEMP}")
    facts = json.dumps(matches.manifest.to_json(), sort_keys=True).encode()
    request = {"dataset": hashlib.sha256(facts).hexdigest(), "where": matches.text}
    _earlier(files, state, request)  # before the lock leaves a trace in someone's folder
    with locked(state) as check_lock:
        record = _earlier(files, state, request)
        if record and "counts" in record:
            return {**record["counts"], "already": True}
        state.write_json(_RECORD, request)
        counts = _Export(matches, files, resumed=bool(record)).run(check_lock)
        state.write_json(_RECORD, {**request, "counts": counts})
    return {**counts, "already": False}


def _real(uri: str) -> str:
    return uri if storage.is_remote(uri) else os.path.realpath(uri)


def _earlier(out: storage.Folder, state: DatasetFolder, request: Row) -> Row | None:
    """The record of this same export, if it has begun. Refuses a folder with anything else."""
    advice = "choose a new or empty folder."
    if out.remote:
        storage.check_bucket(out.uri)
    if storage.info(out.uri).is_file:
        raise UsageError(f"{out.uri} is a file; {advice}")
    try:
        record = state.read_json(_RECORD)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        if names := [name for name in out.names() if name not in (_STATE, *_LITTER)]:
            raise UsageError(f"{out.uri} is not empty (it holds {names[0]}); {advice}")
        return None
    if record.get("dataset") != request["dataset"]:
        raise UsageError(f"{out.uri} holds an export of another or an earlier dataset; {advice}")
    if (where := record.get("where")) != request["where"]:
        raise UsageError(f"{out.uri} holds an export of {where or 'every row':.200}; {advice}")
    return record


@dataclass
class _Item:
    """A row, and where its files go: FOLDER/STEM[_COLUMN].EXTENSION."""

    row: Row
    folder: str  # its split's, with a slash; or "" if there are no splits
    stem: str
    files: Row = dataclasses.field(default_factory=dict)  # its cells in the folder's table


class _Export:
    def __init__(self, matches: Matches, out: storage.Folder, resumed: bool) -> None:
        self._matches, self._out, self._job = matches, out, matches.manifest.job
        self._present = set(out.files() if resumed else ())
        spec, shards = self._job.spec, matches.manifest.shards
        dense = matches.count >= _SPARSE * matches.total
        self._reader = BlobReader(matches.folder, spec, shards, whole_shards=dense)
        self._check_shard = functools.cache(lambda n: check_shard(matches.folder, shards[n]))
        self._main, self._caption = spec.picture or "", first_of(spec.columns, Caption)
        self._split = first_of(spec.columns, SplitName)
        self._pictures = {n: kind for n, kind in spec.columns.items() if isinstance(kind, Picture)}
        # What follows the stem in the names of a row's further pictures, as in `x_mask.png`.
        claim, others = UniqueNames().claim, [n for n in self._pictures if n != self._main]
        self._suffixes = {n: "_" + claim(safe_part(n)[:40].replace("_", "-")) for n in others}
        self._names = UniqueNames()

    def run(self, check_lock: Callable[[], None]) -> dict[str, int]:
        job, out = self._job, self._out
        tables: dict[str, Metadata] = {}
        schema = pa.schema(map(self._field, self._pictures))
        if _has_frames(self._pictures[self._main]):
            schema = schema.append(pa.field(_FRAMES, pa.string()))
        coco = Coco(out, job) if first_of(job.columns, Boxes) and job.spec.image else None
        threads = storage.REMOTE_REQUESTS if out.remote or self._reader.folder.remote else 8
        batches = map_ahead(storage.RequestPool(threads), self._written, self._batches(), threads)
        with ProgressBar(self._matches.count, 0) as bar:
            for batch in batches:
                check_lock()
                by_folder = defaultdict(list)
                for item in batch:
                    by_folder[item.folder].append(item)
                for folder, items in by_folder.items():
                    if folder not in tables:
                        tables[folder] = Metadata(out, job, schema)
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
        }

    def _field(self, name: str) -> pa.Field:
        """The column that names a picture's file, as Hugging Face calls it."""
        prefix = "" if name == self._main else f"{name}_"
        if _has_frames(self._pictures[name]):
            return pa.field(f"{prefix}file_names", pa.list_(pa.string()))
        return pa.field(f"{prefix}file_name", pa.string())

    def _batches(self) -> Iterator[list[_Item]]:
        size = max(1, _BATCH // max(kind.cost for kind in self._pictures.values()))
        for table in self._matches.tables():
            for batch in table.to_batches(size):
                yield list(map(self._placed, batch.to_pylist()))

    def _placed(self, row: Row) -> _Item:
        folder, stem = "", stem_of(str(row[KEY]))
        if self._split:
            folder = f"{safe_part(row[self._split] or _NO_SPLIT)}/"
            stem = stem.removeprefix(folder)
        if stem.casefold().endswith(tuple(map(str.casefold, self._suffixes.values()))):
            stem += "_"
        return _Item(row, folder, self._names.claim(folder + stem).removeprefix(folder))

    def _written(self, batch: list[_Item]) -> list[_Item]:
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
                item.files[self._field(name).name] = (
                    (paths if _has_frames(kind) else paths[0]) if paths else None
                )
            if self._caption and isinstance(text := row[self._caption], str):
                self._put(f"{item.folder}{item.stem}.txt", text.encode())
            item.row = row | dict.fromkeys(self._pictures)
        return batch

    def _put(self, name: str, data: bytes) -> None:
        if name not in self._present:
            self._out.write(name, data)


def _has_frames(kind: Picture) -> bool:
    """Whether it is a clip that is no video file."""
    return isinstance(kind, Clip) and not isinstance(kind, H264Clip)


def _files(kind: Picture, stored: bytes, row: Row) -> Iterator[tuple[str, bytes]]:
    """Each file's ending and content: the stored bytes, or raw values in a lossless format."""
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
    if kind.raw:
        stored = dataclasses.replace(kind, raw=False).store(kind.load(stored, row))
    yield f".{kind.extension(stored)}", stored
