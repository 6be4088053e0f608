"""This module says where everything lies in a dataset's folder, and the order in which it comes and
goes."""

import contextlib
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from raydata.columns import ColumnType
from raydata.columns.registry import columns_to_json
from raydata.core import storage
from raydata.core.errors import DamagedError, RaydataError, UsageError, one_line
from raydata.core.ledger import Ledger
from raydata.store.dataset_card import CARD, write_card
from raydata.store.formats import FORMATS, shard_endings
from raydata.store.job import FORMAT_VERSION, Job, Manifest, Receipt

META = "__raydata"  # pyarrow, Ray and Hugging Face all skip names with two underscores
MANIFEST = f"{META}/manifest.json"
JOB = f"{META}/job.json"
LOCK = f"{META}/lock"
TEMP = f"{META}/tmp"
PLAN = f"{META}/plan"
RECEIPTS = f"{META}/receipts"
INDEX = f"{META}/index"
FAILURES = f"{META}/failures"
LEDGER = f"{META}/ledger"
RETRIED = f"{META}/retried"  # only in datasets that began in format version 1
COLUMNS = f"{META}/columns"
CHANGES = f"{META}/changes"
COMMIT = f"{META}/commit.json"
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", CARD)  # nobody's files
T = TypeVar("T")


def part(number: int, ending: str = "", under: str = "") -> str:
    return f"{under}/part-{number:05d}{ending}".lstrip("/")


def shard_file(job: Job, number: int) -> str:
    return part(number, FORMATS[job.spec.format].suffix)


def column_folder(name: str, index: bool = False) -> str:
    """Name the folder of an annotated column. Whatever is not a small letter, a digit, `_` or `-`
    is written in hexadecimal, so that no name leads elsewhere, or meets another where letter case
    is ignored."""
    plain = re.sub("[^a-z0-9_-]+", lambda odd: f"+{odd[0].encode().hex()}+", name)
    return f"{COLUMNS}/{plain}" + ("/__index" if index else "")


def column_files(name: str, kind: ColumnType, number: int) -> tuple[str, str]:
    """Return a shard's values of an annotated column, and their index, which only a blob has
    apart."""
    values = part(number, ".parquet", column_folder(name))
    return values, part(number, ".parquet", column_folder(name, index=kind.is_blob))


def listed_column_files(manifest: Manifest) -> set[str]:
    return {
        file
        for shard in manifest.shards
        for name in shard.annotations
        for file in column_files(name, manifest.annotations[name].kind, shard.number)
    }


def is_shard_name(name: str) -> bool:
    """Say whether this is the name of a shard in a dataset's folder, in any format."""
    found = re.fullmatch(r"part-\d{5,}(\..*)", name)
    return found is not None and found[1] in shard_endings()


@dataclass(frozen=True)
class DatasetFolder(storage.Folder):
    staging: str = TEMP

    @classmethod
    def at(cls, path: storage.PathLike) -> "DatasetFolder":
        return cls(storage.locate(path))

    @property
    def dataset(self) -> "DatasetFolder":
        """This is the dataset's own folder, where this one is that of a change to it."""
        return replace(self, uri=self.uri.partition(f"/{CHANGES}/")[0])

    def check_ours(self) -> None:
        """Refuse to build in a place that holds someone else's files."""
        if self.remote:
            storage.check_bucket(self.uri)
        if storage.info(self.uri).is_file:
            raise UsageError(f"{self.uri} is a file; choose a new or empty folder for the output.")
        names = [name for name in self.names() if name not in _LITTER]
        if names and META not in names:
            raise UsageError(
                f"{self.uri} is not a raydata dataset and is not empty (it holds {names[0]}); "
                "choose a new or empty folder."
            )

    def _load(self, name: str, parse: Callable[[Any], T]) -> T | None:
        try:
            stored = self.read_json(name)
            if stored is None:
                return None
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise RaydataError(
                    f"{self.uri} has format version {version}, and this raydata reads up to "
                    f"{FORMAT_VERSION}: upgrade raydata."
                )
            if stored["options"]["format"] not in FORMATS:
                raise ValueError("unknown format")
            return parse(stored)
        except (ValueError, KeyError, TypeError) as error:
            how = f"; `raydata verify {self.uri} --repair` makes it again" * (name == MANIFEST)
            raise DamagedError(f"{self.path(name)} is damaged ({one_line(error)}){how}.") from error

    def manifest(self) -> Manifest | None:
        manifest = self._load(MANIFEST, Manifest.from_json)
        if manifest is not None:
            for number, shard in enumerate(manifest.shards):
                if (shard.number, shard.file) != (number, shard_file(manifest.job, number)):
                    raise RaydataError(
                        f"The manifest of {self.uri} gives {shard.file!r} as shard {number}; "
                        "only a dataset's own shard files are followed."
                    )
        return manifest

    def job(self) -> Job | None:
        return self._load(JOB, Job.from_json)

    def so_far(self) -> tuple[Manifest, bool]:
        """Return the shards that exist, and whether the dataset is finished."""
        if manifest := self.manifest():
            return manifest, True
        if self.exists(COMMIT):
            raise RaydataError(
                f"A change to {self.uri} is being committed. If its command was stopped, run it "
                f"again, or `raydata verify {self.uri} --repair`."
            )
        if job := self.job():
            return Manifest(job, self.receipts()), False
        if self.exists(META):
            raise RaydataError(f"{self.uri} is unfinished: run the command that began it again.")
        there = "is not a raydata dataset" if self.exists("") else "does not exist"
        raise UsageError(f"{self.uri} {there}.")

    def finished(self) -> Manifest:
        manifest, complete = self.so_far()
        if not complete:
            job = manifest.job
            how = f"`{job.command}`" if job.command else "the program that began it"
            raise RaydataError(
                f"{self.uri} is unfinished, with {len(manifest.shards)} of {job.shard_count} "
                f"shards: run {how} again to finish it, unless `raydata status` says that it is "
                "still running."
            )
        return manifest

    def receipt(self, number: int) -> Receipt | None:
        return self._receipt(part(number, ".json"))

    def _receipt(self, name: str) -> Receipt | None:
        try:
            return Receipt.from_json(self.read_json(f"{RECEIPTS}/{name}"))
        except (ValueError, TypeError):  # missing, or as good as: the shard is written again
            return None

    def receipts(self) -> list[Receipt]:
        found = storage.in_parallel(self._receipt, self.names(RECEIPTS))
        return sorted(filter(None, found), key=lambda receipt: receipt.number)

    def put_receipt(self, receipt: Receipt) -> None:
        self.write_json(part(receipt.number, ".json", RECEIPTS), receipt.to_json())

    def read_part(self, under: str, number: int, columns: list[str] | None = None) -> pa.Table:
        data = storage.read_bytes(self.path(part(number, ".parquet", under)))
        return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)

    def write_part(self, under: str, number: int, table: pa.Table) -> bytes:
        buffer = io.BytesIO()
        pq.write_table(table, buffer, compression="zstd")
        self.write(part(number, ".parquet", under), buffer.getvalue())
        return buffer.getvalue()

    def failure_examples(self, manifest: Manifest, most: int) -> dict[str, list[dict[str, Any]]]:
        """Return up to `most` failures of each reason, the commonest reason first, from few
        files."""
        totals = manifest.counts()["failures"]
        found: dict[str, list[dict[str, Any]]] = {
            r: [] for r in sorted(totals, key=totals.get)[::-1]
        }
        for shard in manifest.shards:
            if any(len(found[reason]) < most for reason in shard.failures):
                with contextlib.suppress(FileNotFoundError, pa.ArrowInvalid):  # for `verify` to say
                    for row in self.read_part(FAILURES, shard.number).to_pylist():
                        if len(rows := found.get(row["reason"], [row] * most)) < most:
                            rows.append(row)
        return {reason: rows for reason, rows in found.items() if rows}

    def clear(self) -> None:
        """Remove what is left of a dataset that has neither a job nor a manifest."""
        for name in (RECEIPTS, INDEX, FAILURES, LEDGER, RETRIED, PLAN, COLUMNS):
            self.delete(name)
        storage.in_parallel(self.delete, filter(is_shard_name, self.names()))

    def begin(self, job: Job) -> None:
        """Record a job whose plan is written. From now on it can be resumed."""
        self.write_json(JOB, job.to_json())

    def finish(self, manifest: Manifest) -> None:
        """End a first build. A dataset that exists changes through `store.change`."""
        self.check_adds_up(manifest)
        write_card(self, manifest.built)
        self.write_json(MANIFEST, manifest.to_json())
        self.delete(CHANGES)

    def check_adds_up(self, manifest: Manifest) -> None:
        job, counts = manifest.job, manifest.counts()
        numbered = [shard.number for shard in manifest.shards] == list(range(job.shard_count))
        if not numbered or counts["written"] + counts["failed"] != job.inputs:
            raise RaydataError(f"The receipts in {self.uri} do not add up to its inputs.")


def summary(
    manifest: Manifest, complete: bool = True, ledger: Ledger | None = None
) -> dict[str, Any]:
    """Return what `raydata inspect --json` prints, and what `build` and `write` return.

    `ledger` is that of a census, which adds what the index shows to the manifest's own.
    """
    job, ledger = manifest.job, ledger or manifest.ledger()
    return {
        "complete": complete,
        "format": job.spec.format,
        "kind": job.kind,
        **manifest.counts(),
        "shards": len(manifest.shards),
        "planned_shards": job.shard_count,
        "classes": job.classes,
        "columns": job.arrow_types,
        "column_types": columns_to_json(job.columns),
        "annotations": {
            name: {"made_by": each.made_by, "missing": manifest.missing(name)}
            for name, each in manifest.annotations.items()
        },
        "passed_over": job.passed_over,
        "understood": job.interpretation,
        "ledger": ledger.to_json(),
        "warnings": list(map(str, ledger)),
        "options": job.options,
        "built_by": job.built_by,
        "kernel": job.kernel,
    }
