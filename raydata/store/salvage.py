"""Read what can be trusted of a shard that is to be built again, and may be damaged."""

import contextlib
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from raydata.core import storage
from raydata.core.errors import DamagedError
from raydata.core.records import Failure, Row
from raydata.store.folder import FAILURES, DatasetFolder, part
from raydata.store.formats import reader_for
from raydata.store.formats.base import Reader, ShardSpec
from raydata.store.job import Job, Receipt
from raydata.store.reader import ROW, check_shard, read_index, shard_rows
from raydata.store.shard import blob_columns, digest


class SalvagedRow(NamedTuple):
    key: str
    values: Row | None  # None if the row is damaged, or was not asked for


def is_whole(folder: DatasetFolder, receipt: Receipt) -> bool:
    try:
        check_shard(folder, receipt)
    except DamagedError:
        return False
    return True


def failures(folder: DatasetFolder, receipt: Receipt) -> dict[str, Failure] | None:
    """Return a shard's failures by key, or None if their file is lost or is not the receipt's."""
    if not receipt.failures:
        return {}
    try:
        data = storage.read_bytes(folder.path(part(receipt.number, ".parquet", FAILURES)))
    except FileNotFoundError:
        return None
    try:
        found = [Failure(**row) for row in pq.ParquetFile(pa.BufferReader(data)).read().to_pylist()]
    except (OSError, ValueError, TypeError):
        return None
    counted = Counter(failure.reason for failure in found) == receipt.failures
    return {failure.key: failure for failure in found} if counted else None


def rows(
    folder: DatasetFolder, job: Job, receipt: Receipt, wanted: Callable[[str], bool] | None = None
) -> Iterator[SalvagedRow]:
    """Yield a shard's rows. A whole shard needs no index. In a damaged one, a row is sound if each
    of its blobs has the digest that the index gives, and `wanted` picks the keys to read."""
    if is_whole(folder, receipt):
        yield from (SalvagedRow(row["key"], row) for row in shard_rows(folder, job.spec, receipt))
        return
    with contextlib.ExitStack() as cleanup:
        try:
            index = read_index(folder, folder.finished().without_annotations(), receipt.number)
            path = folder.path(receipt.file)
            if folder.remote:
                path = cleanup.enter_context(_local_copy(path))
        except (DamagedError, FileNotFoundError):
            return
        try:
            reader = reader_for(job.spec.format)(path, job.spec)
        except Exception:  # each library has its own errors for a file that it cannot open
            return
        for entry in index.to_pylist():
            read = wanted is None or wanted(entry["key"])
            yield SalvagedRow(entry["key"], _sound_row(reader, job.spec, entry) if read else None)


@contextlib.contextmanager
def _local_copy(uri: str) -> Iterator[str]:
    copy = storage.scratch_folder() / uuid.uuid4().hex
    try:
        with storage.open_file(uri) as source, open(copy, "wb") as sink:
            shutil.copyfileobj(source, sink, 16 << 20)
        yield str(copy)
    finally:
        copy.unlink(missing_ok=True)


def _sound_row(reader: Reader, spec: ShardSpec, entry: Row) -> Row | None:
    row = {name: entry[name] for name in spec.small}
    for name in spec.blobs:
        at = blob_columns(spec, name)
        if not (length := entry[at.length]):
            row[name] = None if length is None else b""
            continue
        try:
            row[name] = reader.read(name, entry[ROW], entry[at.offset], length)
        except Exception:
            return None
        if digest(row[name]) != entry[at.digest]:  # format version 1 has one for the picture only
            return None
    return row
