"""A status says whether a job is alive, and how far it has come, from its folder alone.

The lock tells whether a run lives. Its figures come from a note that its driver keeps rewriting.
"""

import contextlib
import dataclasses
import socket
import time
from dataclasses import dataclass, field
from typing import Any

from raydata.core.errors import DamagedError, OutageError, RaydataError, UsageError
from raydata.store.change import Change
from raydata.store.folder import CHANGES, COMMIT, MANIFEST, META, TEMP, DatasetFolder
from raydata.store.job import Manifest, known_fields
from raydata.store.lock import is_held

NOTE = f"{TEMP}/progress.json"
_STALLED_SECONDS = 120
_STALLED_GAPS = 4  # times the longest silence that the run has come back from
_UNSEEN_LOCK_SECONDS = 60  # some shared disks keep each machine's locks to itself


@dataclass(frozen=True)
class Figures:
    """These figures say how far a run has come. The totals are None where nobody knows them."""

    shards: int = 0
    planned_shards: int | None = None
    done: int = 0
    total: int | None = None
    unit: str = "inputs"  # of `done`, `total` and the rate
    rows: int = 0
    bytes: int = 0
    failures: dict[str, int] = field(default_factory=dict)
    per_second: float | None = None

    @classmethod
    def of(cls, manifest: Manifest) -> "Figures":
        counts = manifest.counts()
        return cls(
            shards=len(manifest.shards),
            planned_shards=manifest.job.shard_count,
            done=counts["written"] + counts["failed"],
            total=counts["inputs"],
            **{name: counts[name] for name in ("rows", "bytes", "failures")},
        )


@dataclass(frozen=True)
class Status:
    state: str  # running, stalled, stopped or complete
    readable: bool  # a finished dataset is there, whatever is being done to it
    figures: Figures = field(default_factory=Figures)
    host: str | None = None  # of the run's driver
    quiet_seconds: float | None = None  # since a worker last reported
    command: str = ""  # that resumes a stopped run, where that is known

    @property
    def seconds_left(self) -> float | None:
        now = self.figures
        if self.state != "running" or not now.per_second or now.total is None:
            return None
        return round((now.total - now.done) / now.per_second, 1)

    def to_json(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        figures = values.pop("figures")
        failed = sum(self.figures.failures.values())
        return {**values, **figures, "failed": failed, "seconds_left": self.seconds_left}


def write_note(dataset: DatasetFolder, figures: Figures, longest_gap: float) -> None:
    own = {"host": socket.gethostname(), "time": time.time(), "longest_gap": longest_gap}
    dataset.write_json(NOTE, {**own, "figures": vars(figures)})


def live_status(folder: DatasetFolder) -> Status | None:
    """Return the status of the run that is writing to the folder, or None if there is none."""
    held, note = is_held(folder), None
    with contextlib.suppress(ValueError, NotADirectoryError):
        note = folder.read_json(NOTE)
    if not note:  # the run is planning, committing or comparing rows
        return Status("running", folder.exists(MANIFEST)) if held else None
    quiet = max(0.0, time.time() - note["time"])
    is_elsewhere = not folder.remote and note["host"] != socket.gethostname()
    if not (held or (is_elsewhere and quiet < _UNSEEN_LOCK_SECONDS)):
        return None
    stalled = quiet > max(_STALLED_SECONDS, _STALLED_GAPS * note["longest_gap"])
    figures = Figures(**known_fields(Figures, note["figures"]))
    if stalled:
        figures = dataclasses.replace(figures, per_second=None)
    state = "stalled" if stalled else "running"
    return Status(state, folder.exists(MANIFEST), figures, note["host"], round(quiet, 1))


def status(folder: DatasetFolder) -> Status:
    if live := live_status(folder):
        return live
    if not folder.exists(META):
        there = "holds no raydata job" if folder.exists("") else "does not exist"
        raise UsageError(f"{folder.uri} {there}. A build writes nothing until it has its inputs.")
    readable, changes = folder.exists(MANIFEST), folder.names(CHANGES)
    for name in changes:
        with contextlib.suppress(RaydataError):  # a change of columns has no job of its own
            return _stopped_change(Change(folder, name).folder, readable)
    if changes or folder.exists(COMMIT):
        return Status("stopped", readable)
    try:
        manifest, finished = folder.so_far()
    except (DamagedError, OutageError):
        raise
    except RaydataError:
        if readable:  # by a later raydata alone
            raise
        return Status("stopped", False)
    command = "" if finished else manifest.job.command
    return Status(
        "complete" if finished else "stopped", finished, Figures.of(manifest), command=command
    )


def _stopped_change(change: DatasetFolder, readable: bool) -> Status:
    """Count the shards that the change has built. Only its command knows how many it keeps."""
    manifest, _ = change.so_far()
    figures = dataclasses.replace(Figures.of(manifest), planned_shards=None, total=None)
    return Status("stopped", readable, figures, command=manifest.job.command)
