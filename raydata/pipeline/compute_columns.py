"""Run a stage over the rows of a finished dataset that lack its columns.

The stage's own actors read the shards, so no picture crosses Ray's object store. Each leaves a note
for every shard that it has done, by which a run that was stopped resumes.
"""

import contextlib
import functools
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from raydata.columns.conventions import KEY
from raydata.core import storage
from raydata.core.fingerprint import fingerprint
from raydata.core.ledger import Ledger
from raydata.core.options import Run
from raydata.pipeline.scheduling import running
from raydata.pipeline.tracker import Tracker
from raydata.pipeline.workers.entries import ShardEntry
from raydata.pipeline.workers.runner import MANY_SHARDS, Progress, Runner, ShardWork
from raydata.pipeline.workers.stage_runner import UNWANTED, StageRunner
from raydata.stages.stage import Stage
from raydata.store.annotations import (
    ColumnChange,
    Inputs,
    held_values,
    is_current,
    places_of,
    write_column,
)
from raydata.store.change import PROGRESS
from raydata.store.folder import DatasetFolder, part
from raydata.store.job import Manifest, Receipt
from raydata.store.matches import condition
from raydata.store.reader import ROW, BlobReader, check_shard, read_column_index, read_index
from raydata.store.shard import inputs_column

_TICK_SECONDS = 2  # of work between two reports, roughly
_SPARSE = 0.05  # below this share of a remote shard's rows, they are read by byte range


@dataclass
class Computed:
    """These counts say what a stage did."""

    rows: int = 0  # that got values in this run
    resumed: int = 0  # that got them in a run that was stopped
    unwanted: int = 0  # whose `keep` was False
    failures: Counter[str] = field(default_factory=Counter)  # rows that still have no value
    example: str = ""  # of a failure
    ledger: Ledger = field(default_factory=Ledger)  # what the stage left out or assumed


@dataclass(frozen=True)
class ColumnWork(ShardWork):
    folder: DatasetFolder  # the change
    stages: tuple[Stage, ...]  # just one
    run: str
    dataset: DatasetFolder
    manifest: Manifest  # in which the stage's columns are declared
    where: str | None = None  # only the rows that meet this are computed

    @property
    def names(self) -> list[str]:
        return list(self.stages[0].columns)

    @functools.cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.dataset, self.manifest, self.names[0])

    def runner(self, node: str = "local", alarm: bool = True) -> Runner:
        return ColumnRunner(self)

    def estimated_seconds(self, shards: list[int]) -> float:
        return self.stages[0].seconds_per_row * sum(self.manifest.shards[n].rows for n in shards)

    def may_fork(self) -> bool:
        built_in = bool(self.manifest.annotations[self.names[0]].options)
        return built_in and not (self.stages[0].takes_any_gpu or self.folder.remote)

    def note(self, number: int) -> str:
        return part(number, ".json", f"{PROGRESS}/{fingerprint(self.names)}")

    def state(self, number: int) -> str:
        """Return a digest of all that decides a shard's new files, which its note must have."""
        shard, annotation = self.manifest.shards[number], self.manifest.annotations[self.names[0]]
        files = [shard.annotations.get(name) for name in (*self.names, *annotation.inputs)]
        checksums = [file and (file.sha256, file.index_sha256) for file in files]
        own: list[object] = [annotation.made_by, shard.sha256, shard.index_sha256, checksums]
        if self.where:
            chosen = _wanted(self.dataset, self.manifest, number, self.where)
            own.append(np.packbits(chosen).tobytes())
        return fingerprint(own)

    def receipt(self, number: int) -> Receipt | None:
        """Read a shard's note. Its `annotations` are the new files, and `written` the new rows."""
        with contextlib.suppress(ValueError):
            note = self.folder.read_json(self.note(number))
            if note and note["state"] == self.state(number):
                return Receipt.from_json(note)
        return None

    def ticks(self, number: int) -> range:
        """Say after how many rows a shard reports. Ray wants as many reports from a retry."""
        step = max(1, int(_TICK_SECONDS / self.stages[0].seconds_per_row))
        many = len(self.manifest.shards) >= MANY_SHARDS
        return range(0) if many else range(step, self.manifest.shards[number].rows, step)


class ColumnRunner:
    def __init__(self, work: ColumnWork) -> None:
        self._work, (stage,) = work, work.stages
        made = {name: work.manifest.annotations[name].kind for name in work.names}
        self._stage = StageRunner(stage, work.inputs.manifest.job.columns | made, drops=False)

    def __call__(self, number: int) -> Iterator[Progress]:
        work, ticks = self._work, deque(self._work.ticks(number))
        work.check_alive()
        if not work.receipt(number):
            for position in self._compute(number):
                while ticks and ticks[0] <= position:
                    yield Progress(number, ticks.popleft())
        yield from (Progress(number, done) for done in ticks)
        receipt = work.receipt(number)
        assert receipt
        yield _finished(receipt)

    def _compute(self, number: int) -> Iterator[int]:
        """Write a shard's files and then its note, yielding how far the work has come."""
        work, dataset, manifest = self._work, self._work.dataset, self._work.manifest
        # A second copy of a model is costly, and one death is usually a lost node.
        isolate = work.begin(number, 0) >= 2
        digests = work.inputs.digests(number)
        valid = {n: is_current(dataset, manifest, number, n, digests) for n in work.names}
        values = {n: held_values(dataset, manifest, number, n, places_of(valid[n])) for n in valid}
        wanted = _wanted(dataset, manifest, number, work.where)
        due = np.flatnonzero(wanted & ~np.all(list(valid.values()), axis=0))
        failures: Counter[str] = Counter()
        unwanted, example, ledger = 0, "", Ledger()
        for entry in self._stage.run(self._entries(number, due), defaultdict(float), isolate):
            if entry.row is None:
                failures[entry.reason] += 1
                example = f"{entry.key}: {entry.message}"
                continue
            unwanted += UNWANTED in entry.row
            ledger.extend(replace(each, keys=(entry.key,)) for each in entry.notes)
            for name, has in valid.items():
                if not has[entry.input]:
                    values[name][entry.input], has[entry.input] = entry.row[name], True
            yield entry.input
        keys, files = read_index(dataset, manifest, number, [KEY])[KEY], {}
        work.check_alive()
        with work.writing():
            work.folder.delete(work.note(number))  # that of another stage, whose files now go
            for name, has in valid.items():
                kind, inputs = manifest.annotations[name].kind, pc.if_else(has, digests, None)
                own = write_column(work.folder, name, kind, number, keys, values[name], inputs)
                files[name] = own
            counts = {"written": len(due) - failures.total(), "failures": dict(failures)}
            receipt = replace(manifest.shards[number], annotations=files).to_json() | counts
            more = {"state": work.state(number), "unwanted": unwanted, "example": example}
            more["stage_ledger"] = ledger.to_json()
            work.folder.write_json(work.note(number), receipt | more)
            work.folder.delete(work.marker(number))

    def _entries(self, number: int, due: np.ndarray) -> Iterator[ShardEntry]:
        inputs = self._work.inputs
        spec, shard = inputs.manifest.job.spec, inputs.manifest.shards[number]
        beside = (n for name in inputs.names for n in spec.columns[name].index_columns)
        names = [name for name in (KEY, *inputs.names, *beside) if name in spec.columns]
        rows = read_index(inputs.folder, inputs.manifest, number, names).take(due).to_pylist()
        blobs = [name for name in inputs.names if name in spec.blobs]
        reader = BlobReader(inputs.folder, spec, [shard], len(due) >= _SPARSE * shard.rows)
        if rows and not reader.has_digests(rows[0], blobs):
            check_shard(inputs.folder, shard)
        for position, row in zip(due.tolist(), rows, strict=True):
            yield ShardEntry(position, row[KEY], shard.file, row | reader.read_all([row], blobs)[0])


def _finished(note: Receipt) -> Progress:
    """Return a shard's last report, which counts the rows and bytes that the stage gave."""
    own = replace(note, rows=note.written, bytes=sum(f.bytes for f in note.annotations.values()))
    return Progress(note.number, note.rows, note.failures, own)


def _wanted(
    folder: DatasetFolder, manifest: Manifest, number: int, where: str | None
) -> np.ndarray:
    """Tell which rows of a shard meet a condition."""
    chosen = np.full(manifest.shards[number].rows, not where)
    if where:
        test = condition(where, manifest.job.columns, manifest.job.classes)
        chosen[test.rows(read_index(folder, manifest, number, test.columns))[ROW].to_numpy()] = True
    return chosen


def shards_to_compute(columns: ColumnChange, stage: Stage, where: str | None = None) -> list[int]:
    """Return the shards in which a wanted row may lack one of the stage's declared columns."""
    folder, manifest = columns.preview, columns.manifest

    def may_lack(shard: Receipt, name: str) -> bool:
        file = shard.annotations.get(name)
        return not file or file.filled < shard.rows or columns.inputs_changed(name, shard.number)

    def missing(number: int, name: str) -> np.ndarray:
        inputs = read_column_index(folder, manifest, number, name)[inputs_column(name)]
        return np.asarray(inputs.is_null()) | columns.inputs_changed(name, number)

    def is_due(shard: Receipt) -> bool:
        names = [name for name in stage.columns if shard.rows and may_lack(shard, name)]
        if not (where and names):
            return bool(names)
        wanted = _wanted(folder, manifest, shard.number, where)
        return any((missing(shard.number, name) & wanted).any() for name in names)

    due = storage.in_parallel(is_due, manifest.shards) if where else map(is_due, manifest.shards)
    return np.flatnonzero(list(due)).tolist()


def compute_columns(
    columns: ColumnChange,
    stage: Stage,
    run: Run,
    only: Collection[int] | None = None,
    where: str | None = None,
) -> Computed:
    """Compute the stage's declared columns where they are missing, in all shards or `only` some."""
    shards = [
        number
        for number in shards_to_compute(columns, stage, where)
        if only is None or number in only
    ]
    manifest = columns.manifest
    work = ColumnWork(
        columns.change.folder, (stage,), uuid.uuid4().hex, columns.preview, manifest, where
    )
    done = {r.number: r for r in storage.in_parallel(work.receipt, shards) if r}
    computed = Computed(resumed=sum(receipt.written for receipt in done.values()))
    if missing := [number for number in shards if number not in done]:
        total = sum(manifest.shards[number].rows for number in shards)
        earlier = [_finished(receipt) for receipt in done.values()]
        tracker = Tracker(work.folder, len(shards), total, earlier, "rows")
        with running(work, missing, run) as reports, tracker:
            for progress in reports:
                tracker.update(progress)
        done = tracker.receipts
    for note in storage.in_parallel(work.folder.read_json, map(work.note, shards)):
        computed.rows += note["written"]
        computed.unwanted += note["unwanted"]
        computed.failures.update(note["failures"])
        computed.ledger.extend(Ledger.from_json(note.get("stage_ledger", [])))
        computed.example = computed.example or note["example"]
    computed.rows -= computed.resumed
    for name in work.names:
        columns.record(name, {number: done[number].annotations[name] for number in shards})
    return computed
