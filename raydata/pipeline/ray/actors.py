"""These Ray Data actors run the shard runner's steps, and pass Arrow blocks between them.

Ray may cut a block between any two rows, and cannot send the parts of a shard to one actor. So a
shard travels as a block of one row, whose `entries` cell holds its record batches.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import ray

from raydata.pipeline.workers import runner
from raydata.pipeline.workers.entries import ShardEntry, from_batches, to_batches
from raydata.pipeline.workers.runner import BuildWork, Progress, Seconds, ShardWork
from raydata.pipeline.workers.stage_runner import StageRunner
from raydata.store.job import Receipt


def _node() -> str:
    return ray.get_runtime_context().get_node_id()


def _progress_block(progress: Progress) -> pa.Table:
    receipt = progress.receipt.to_json() if progress.receipt else None
    return pa.table({"progress": [json.dumps({**vars(progress), "receipt": receipt})]})


def read_progress(block: pa.Table) -> Iterator[Progress]:
    for text in block["progress"].to_pylist():
        fields = json.loads(text)
        receipt = fields.pop("receipt")
        yield Progress(**fields, receipt=receipt and Receipt.from_json(receipt))


def _shard_block(
    work: BuildWork, number: int, entries: Iterable[ShardEntry], seconds: Seconds
) -> pa.Table:
    batches, sink = to_batches(entries, work.job.columns), pa.BufferOutputStream()
    batch = next(batches)
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
        for batch in batches:
            writer.write_batch(batch)
    data = sink.getvalue()
    ends = pa.py_buffer(np.array([0, data.size], np.int64))
    cell = pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, data])
    return pa.table({"shard": [number], "entries": cell, "seconds": [json.dumps(seconds)]})


class BuildShards:
    """This actor takes shard numbers and does all their work, for `annotate` or for a build with
    no stages."""

    def __init__(self, work: ShardWork) -> None:
        self._runner = work.runner(_node())

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        for number in block["shard"].to_pylist():
            yield from map(_progress_block, self._runner(number))


class DecodeShards:
    """This actor takes shard numbers, and hands the decoded shards to the first stage."""

    def __init__(self, work: BuildWork) -> None:
        self._work = work

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        work = self._work
        for number in block["shard"].to_pylist():
            seconds: Seconds = defaultdict(float)
            entries = () if work.receipt(number) else runner.decode(work, number, seconds)
            yield _shard_block(work, number, entries, seconds)


class RunStage:
    """This actor runs one stage. The actors of the last stage publish the shards."""

    def __init__(self, work: BuildWork, step: int) -> None:
        self._work, self._step = work, step
        self._runner = StageRunner(work.stages[step - 1], work.job.columns)

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        work, last = self._work, self._step == len(self._work.stages)
        for number, cell, spent in zip(*block.columns, strict=True):
            number, seconds = number.as_py(), defaultdict(float, json.loads(spent.as_py()))
            if receipt := work.receipt(number):
                done = _progress_block(Progress.published(receipt))
                yield done if last else _shard_block(work, number, (), seconds)
                continue
            entries = from_batches(pa.ipc.open_stream(cell.as_buffer()), work.job.columns)
            entries = runner.run_stage(work, self._runner, self._step, number, entries, seconds)
            if last:
                *_, published = runner.write(work, number, entries, seconds, _node())
                yield _progress_block(published)
            else:
                yield _shard_block(work, number, entries, seconds)
