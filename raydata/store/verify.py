"""`verify` checks every checksum and count of a finished dataset."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raydata.core import storage
from raydata.store import plan
from raydata.store.folder import (
    COLUMNS,
    FAILURES,
    INDEX,
    MANIFEST,
    DatasetFolder,
    column_files,
    listed_column_files,
    part,
)
from raydata.store.formats import shard_endings
from raydata.store.job import Manifest, Receipt

_STRAY = "a stray file that the manifest lacks"


class Problem(NamedTuple):
    name: str
    what: str
    shard: int | None = None  # the one to rebuild
    stray: bool = False
    repairable: bool = True
    column: tuple[str, int] | None = None  # an annotated column, and its shard

    def __str__(self) -> str:
        return f"{self.name}: {self.what}"


def verify(folder: DatasetFolder, manifest: Manifest) -> list[Problem]:
    def check(shard: Receipt) -> Problem | None:
        what = _fault(folder, manifest, shard)
        return Problem(shard.file.split("/")[0], what, shard.number) if what else None

    problems = list(filter(None, storage.in_parallel(check, manifest.shards)))
    for found in storage.in_parallel(partial(_column_problems, folder, manifest), manifest.shards):
        problems += found
    problems += _stray_columns(folder, manifest)
    own = {shard.file.split("/")[0] for shard in manifest.shards}
    for name in folder.names():
        # Other programs would read these as part of the dataset.
        like_shard = name.startswith("part-") and any(e in name for e in shard_endings())
        if name not in own and (like_shard or name.endswith(shard_endings())):
            problems.append(Problem(name, _STRAY, stray=True))
    if len(manifest.shards) < manifest.job.shard_count:
        for number in range(len(manifest.shards), manifest.job.shard_count):
            problems.append(Problem(part(number), "planned, but not in the manifest", number))
    stored, counts = folder.read_json(MANIFEST), manifest.counts()
    for name, count in counts.items():
        if not problems and stored.get(name) != count:
            what = f"gives {name} as {stored.get(name)}, but its shards add up to {count}"
            problems.append(Problem("manifest.json", what))
    if not problems and counts["written"] + counts["failed"] != counts["inputs"]:
        what = f"has {counts['inputs']} inputs, but not as many written or failed"
        problems.append(Problem("manifest.json", what, repairable=False))
    if not problems and (key := _repeated_key(folder, manifest)) is not None:
        problems.append(Problem("plan", f"two inputs have the key {key}", repairable=False))
    return problems


def _column_problems(folder: DatasetFolder, manifest: Manifest, shard: Receipt) -> list[Problem]:
    def fault(file: str, sha256: str) -> str | None:
        try:
            same = _sha256(folder.path(file))[0] == sha256
        except FileNotFoundError:
            return "it is missing"
        return None if same else "its checksum differs from the manifest's"

    problems = []
    for name, own in shard.annotations.items():
        values, index = column_files(name, manifest.annotations[name].kind, shard.number)
        for file, sha256 in {values: own.sha256, index: own.index_sha256}.items():
            if what := fault(file, sha256):
                problems.append(Problem(file, what, column=(name, shard.number)))
    return problems


def _stray_columns(folder: DatasetFolder, manifest: Manifest) -> list[Problem]:
    """Other programs would join these to the dataset."""
    found = {f"{COLUMNS}/{name}" for name in folder.files(COLUMNS) if name.endswith(".parquet")}
    strays = sorted(found - listed_column_files(manifest))
    return [Problem(name, _STRAY, stray=True) for name in strays]


def _repeated_key(folder: DatasetFolder, manifest: Manifest) -> str | None:
    """Look for a repeated key by hashes first, which take 8 bytes for each input."""

    def keys() -> Iterator[str]:
        for table in plan.files(folder, manifest.job, ["key", plan.SHARD]):
            yield from table["key"].to_pylist()

    hashes = np.sort(np.fromiter(map(hash, keys()), np.int64))
    suspects = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
    counts = Counter(key for key in (keys() if suspects else ()) if hash(key) in suspects)
    return next((key for key, count in counts.items() if count > 1), None)


def _sha256(uri: str) -> tuple[str, int]:
    digest, size = hashlib.sha256(), 0
    with storage.open_file(uri) as file:
        while chunk := file.read(4 << 20):
            digest.update(chunk)
            size += len(chunk)
    return digest.hexdigest(), size


def _fault(folder: DatasetFolder, manifest: Manifest, shard: Receipt) -> str | None:
    what = "it"
    try:
        checksum, size = _sha256(folder.path(shard.file))
        if size != shard.bytes:
            return f"{size:,} bytes, where the manifest has {shard.bytes:,}"
        if checksum != shard.sha256:
            return "its checksum differs from the manifest's"
        what = "its index"
        index = storage.read_bytes(folder.path(part(shard.number, ".parquet", INDEX)))
        if hashlib.sha256(index).hexdigest() != shard.index_sha256:
            return "the checksum of its index differs from the manifest's"
        if (rows := pq.read_metadata(pa.BufferReader(index)).num_rows) != shard.rows:
            return f"{rows} rows, where the manifest has {shard.rows}"
        what = "its list of failures"
        reasons: Counter[str] = Counter()
        if shard.failures or folder.exists(part(shard.number, ".parquet", FAILURES)):
            reasons.update(folder.read_part(FAILURES, shard.number)["reason"].to_pylist())
        if reasons != Counter(shard.failures):
            return f"its failures are {dict(reasons)}, where the manifest has {shard.failures}"
        what = "its plan"
        job = manifest.job
        planned = len(plan.references(folder, job, shard.number)) if job.plan else None
        if planned not in (None, shard.written + shard.failed):
            return f"{planned} inputs planned, but {shard.written + shard.failed} accounted for"
    except FileNotFoundError:
        return f"{what} is missing"
    except (pa.ArrowException, KeyError, OSError) as error:
        if what == "it" or isinstance(error, PermissionError):
            raise  # the storage failed, not the file
        return f"{what} is damaged"
    return None
