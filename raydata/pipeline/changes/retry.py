"""`--retry-failed`: transient failures leave their shards, and become the inputs of new ones.

The shards that they leave are not rewritten, only their plans, receipts and lists of failures.
"""

import dataclasses
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.errors import TRANSIENT
from raydata.store.folder import FAILURES, RETRIED, DatasetFolder, part
from raydata.store.job import Manifest, Receipt


def reasons(retrying: bool) -> tuple[str, ...]:
    return TRANSIENT if retrying else ()


def has_transient(receipt: Receipt) -> bool:
    return any(reason in TRANSIENT for reason in receipt.failures)


def _is_transient(failures: pa.Table) -> pa.ChunkedArray:
    return pc.is_in(failures["reason"], pa.array(TRANSIENT))


def split(folder: DatasetFolder, number: int, references: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return a shard's references that stay in it, and those to try again."""
    failures = folder.read_part(FAILURES, number)
    again = pc.is_in(references["key"], failures["key"].filter(_is_transient(failures)))
    return references.filter(pc.invert(again)), references.filter(again)


def forget_transient(old: DatasetFolder, new: DatasetFolder, receipt: Receipt) -> None:
    """Write a shard's failures and receipt into `new`, without the transient failures."""
    failures = old.read_part(FAILURES, receipt.number)
    left = failures.filter(pc.invert(_is_transient(failures)))
    new.write_part(FAILURES, receipt.number, left)
    counts = dict(sorted(Counter(left["reason"].to_pylist()).items()))
    new.put_receipt(dataclasses.replace(receipt, failures=counts))


def half_retried(unfinished: Manifest) -> list[Receipt]:
    """Return the shards that still hold failures which later shards answer for. Format version 1
    retried in place, and left such shards if it was killed."""
    below = unfinished.job.retried_below
    return [shard for shard in unfinished.shards if shard.number < below and has_transient(shard)]


def complete_version_1_retry(folder: DatasetFolder, receipt: Receipt) -> None:
    if not folder.exists(part(receipt.number, ".parquet", RETRIED)):
        failures = folder.read_part(FAILURES, receipt.number)
        moved = failures.filter(_is_transient(failures)).select(["key"])
        folder.write_part(RETRIED, receipt.number, moved)
    forget_transient(folder, folder, receipt)
