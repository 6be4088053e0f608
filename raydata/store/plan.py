"""The plan says which input belongs to which shard. It is Parquet, with a row group per shard."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raydata.core import storage
from raydata.store.folder import PLAN, RETRIED, DatasetFolder, part
from raydata.store.job import Job

SHARD = "shard"  # the column that gives each input's shard
_SHARDS_PER_FILE = 128


def regrouped(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Yield the same rows, `size` at a time."""
    held: list[pa.Table] = []
    count = 0
    for table in tables:
        held.append(table)
        count += len(table)
        if count >= size:
            joined = pa.concat_tables(held)
            for start in range(0, count - size + 1, size):
                yield joined.slice(start, size)
            count %= size
            held = [joined.slice(len(joined) - count)]
    if count:
        yield pa.concat_tables(held)


def extend(folder: DatasetFolder, job: Job, added: Iterable[pa.Table]) -> Job:
    """Stream the references of each further shard into `folder`, and return the longer job."""
    shards = enumerate(added, job.shard_count)
    files, count, inputs, most = list(job.plan), job.shard_count, job.inputs, job.shard_size
    for first in shards:
        rest = itertools.islice(shards, _SHARDS_PER_FILE - 1)
        sizes = _write(folder, first[0], itertools.chain([first], rest))
        files.append(first[0])
        count, inputs, most = count + len(sizes), inputs + sum(sizes), max(most, *sizes)
    return dataclasses.replace(job, plan=files, shard_count=count, inputs=inputs, shard_size=most)


def rewrite(
    old: DatasetFolder,
    new: DatasetFolder,
    job: Job,
    shards: Collection[int],
    edit: Callable[[int, pa.Table], pa.Table],
) -> Job:
    """Copy the plan's files that hold `shards` into `new`, with those shards' references edited.
    Return the job with its new count of inputs."""
    inputs = job.inputs

    def edited(number: int) -> tuple[int, pa.Table]:
        nonlocal inputs
        before = references(old, job, number)
        after = edit(number, before) if number in shards else before
        inputs += len(after) - len(before)
        return number, after

    for first, end in itertools.pairwise([*job.plan, job.shard_count]):
        if any(number in shards for number in range(first, end)):
            _write(new, first, map(edited, range(first, end)))
    return dataclasses.replace(job, inputs=inputs)


def _write(folder: DatasetFolder, first: int, shards: Iterator[tuple[int, pa.Table]]) -> list[int]:
    """Write one file of the plan, and return each shard's count of inputs."""
    draft, sizes, head = folder.draft("plan.parquet"), [], next(shards)
    schema = head[1].schema.append(pa.field(SHARD, pa.int64()))
    with pq.ParquetWriter(draft, schema, compression="zstd", write_statistics=False) as writer:
        for number, table in itertools.chain([head], shards):
            numbered = _numbered(table, number).cast(schema)
            writer.write_table(numbered, row_group_size=max(1, len(table)))
            sizes.append(len(table))
    folder.publish(draft, part(first, ".parquet", PLAN))
    return sizes


def _numbered(table: pa.Table, number: int) -> pa.Table:
    return table.append_column(SHARD, pa.array(np.full(len(table), number, np.int64)))


def references(folder: DatasetFolder, job: Job, number: int) -> pa.Table:
    """Return the inputs that one shard answers for."""
    (table,) = of_shards(folder, job, [number])
    return table


def of_shards(folder: DatasetFolder, job: Job, numbers: list[int]) -> Iterator[pa.Table]:
    """Yield the inputs of each of these shards."""
    by_file = itertools.groupby(numbers, lambda n: job.plan[bisect.bisect_right(job.plan, n) - 1])
    for first, group in by_file:
        with storage.open_file(folder.path(part(first, ".parquet", PLAN))) as file:
            wanted = list(group)
            # Of a bucket's file, one request for all is quicker than one for each shard.
            stored = pq.ParquetFile(pa.BufferReader(file.read()) if len(wanted) > 1 else file)
            for number in wanted:
                table = stored.read_row_group(number - first, use_threads=False)
                yield _without_retried(folder, job, number, table).drop_columns(SHARD)


def files(folder: DatasetFolder, job: Job, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield all the inputs in order, each with its SHARD. `columns` must have that and the key."""
    for first, end in itertools.pairwise([*job.plan, job.shard_count]):
        table = folder.read_part(PLAN, first, columns)
        if first < job.retried_below:
            shards = {n: table.filter(pc.equal(table[SHARD], n)) for n in range(first, end)}
            table = pa.concat_tables(_without_retried(folder, job, *s) for s in shards.items())
        yield table


def _without_retried(folder: DatasetFolder, job: Job, number: int, table: pa.Table) -> pa.Table:
    """Format version 1 left a retried input in its first shard's plan, and listed it apart."""
    if number < job.retried_below and folder.exists(part(number, ".parquet", RETRIED)):
        moved = folder.read_part(RETRIED, number)["key"]
        return table.filter(pc.invert(pc.is_in(table["key"], moved)))
    return table
