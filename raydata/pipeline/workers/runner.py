"""The shard runner turns a shard's references into its published files. It knows nothing of Ray.

A shard is decoded, passes through each stage, and is written. One process may do all of that, as
`ShardRunner` does, or each of the steps may run in an actor of its own.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
import socket
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from raydata.core import ledger, storage
from raydata.core.errors import BadInput, OutageError, RaydataError, one_line, opt
from raydata.decoders.decoder import Decoder
from raydata.pipeline import shard_sizes
from raydata.pipeline.workers.entries import ShardEntry, from_batches, to_batches
from raydata.pipeline.workers.isolation import (
    IsolatedDecoder,
    prepare_with_timeout,
    rows_with_timeout,
)
from raydata.pipeline.workers.outcomes import outcomes
from raydata.pipeline.workers.reuse import OldShard, PreviousDataset
from raydata.pipeline.workers.stage_runner import StageRunner
from raydata.sources.listing import as_records
from raydata.stages.stage import Stage
from raydata.store import plan
from raydata.store.folder import TEMP, DatasetFolder, part
from raydata.store.job import Job, Receipt
from raydata.store.shard import ShardDraft

Seconds = defaultdict[str, float]
_MAX_ATTEMPTS = 10
# With this many shards, receipts show progress well enough, and more events could swamp the driver.
MANY_SHARDS = 2000


@dataclass(frozen=True)
class Progress:
    """This report says how far a shard has come. A shard's last one carries its receipt."""

    shard: int
    done: int
    failures: dict[str, int] = field(default_factory=dict)
    receipt: Receipt | None = None

    @classmethod
    def published(cls, receipt: Receipt) -> "Progress":
        return cls(receipt.number, receipt.written + receipt.failed, receipt.failures, receipt)


Runner = Callable[[int], Iterator[Progress]]  # from a shard's number


class ShardWork(ABC):
    """The workers of one run share this, whether they build a dataset or annotate it."""

    folder: DatasetFolder  # a new dataset, or a change to one
    stages: tuple[Stage, ...]
    run: str  # tells this run's markers from those of workers that outlived an earlier one

    @abstractmethod
    def runner(self, node: str = "local", alarm: bool = True) -> Runner:
        """Return a runner of whole shards. An `alarm` kills its process if an input hangs."""

    @abstractmethod
    def estimated_seconds(self, shards: list[int]) -> float:
        """Estimate how long these shards take on one core."""

    @abstractmethod
    def may_fork(self) -> bool:
        """Say whether the workers run only raydata's code, and no bucket's client with threads."""

    def marker(self, number: int | None = None, step: int = 0) -> str:
        """Name the file that exists while the run lasts, or the one that shows that a step of a
        shard has begun. Step 0 decodes, and the others are the stages."""
        return f"{TEMP}/{self.run}" + ("" if number is None else f"-{step}-{part(number)}")

    def check_alive(self) -> None:
        with self.writing():
            if self.folder.exists(self.marker()):
                return
        raise RaydataError(
            f"The node {socket.gethostname()} cannot see {self.folder.dataset.uri}: "
            "on a cluster, use s3://, gs:// or a folder that every node mounts."
        )

    def begin(self, number: int, step: int) -> int:
        """Count an attempt at a step. Returns how many before it have died."""
        with self.writing():
            deaths = self.folder.read_json(self.marker(number, step)) or 0
            if deaths >= _MAX_ATTEMPTS:
                raise RaydataError(
                    f"Workers died {deaths} times on {part(number)}, and no input is to blame; if "
                    f"they ran out of memory, lower {opt('workers')}."
                )
            self.folder.write_json(self.marker(number, step), deaths + 1)
        return deaths

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Turn an error of the output's storage into an outage, which is no input's fault."""
        try:
            yield
        except OSError as error:
            raise self.outage(error) from error

    def outage(self, error: OSError) -> OutageError:
        return OutageError(f"Cannot write to {self.folder.dataset.uri} ({one_line(error)}).")


@dataclass(frozen=True)
class BuildWork(ShardWork):
    """This is the work of a build."""

    folder: DatasetFolder
    job: Job
    decoder: Decoder
    stages: tuple[Stage, ...]
    timeout: float | None  # None turns off the alarm, which would kill the process
    run: str
    previous: PreviousDataset | None = None

    def runner(self, node: str = "local", alarm: bool = True) -> Runner:
        return ShardRunner(self if alarm else dataclasses.replace(self, timeout=None), node)

    def estimated_seconds(self, shards: list[int]) -> float:
        """The estimate goes by the first few of the shards."""
        each = shard_sizes.seconds(self.folder, self.job, self.decoder, shards)
        inputs = min(self.job.inputs, self.job.shard_size * len(shards))
        in_stages = inputs * sum(stage.seconds_per_row for stage in self.stages)
        return sum(each) / len(each) * len(shards) + in_stages

    def may_fork(self) -> bool:
        remote = any(map(storage.is_remote, [self.folder.uri, *self.job.sources]))
        return not (remote or self.stages or self.decoder.transform)

    def receipt(self, number: int) -> Receipt | None:
        """Return the receipt of an attempt that died after its work was done. The driver may hold
        it already, and a server could answer a second download differently."""
        self.check_alive()
        with self.writing():
            return self.folder.receipt(number)

    def ticks(self, inputs: int) -> range:
        """Say after how many inputs a shard reports. Ray wants as many reports from a retry."""
        many = self.job.shard_count >= MANY_SHARDS
        return range(0) if many else range(self.decoder.tick, inputs, self.decoder.tick)


def decode(work: BuildWork, number: int, seconds: Seconds) -> Iterator[ShardEntry]:
    """Yield the shard's entries, in the order of its plan."""
    decoder, isolate = work.decoder, work.begin(number, 0) > 0
    with work.writing():
        references = as_records(plan.references(work.folder, work.job, number))
    old = OldShard(work.previous, number, work.job, decoder)
    fresh = [reference for reference in references if not old.has(reference)]
    encoding = decoder.encode_seconds
    with contextlib.ExitStack() as stack:
        rows = decoder.rows
        prepare: Callable[[list[Any]], None] | None = decoder.prepare
        if work.timeout and isolate:
            rows = stack.enter_context(
                contextlib.closing(IsolatedDecoder(decoder, work.timeout))
            ).rows
            prepare = None
        elif work.timeout:
            rows = functools.partial(rows_with_timeout, decoder, work.timeout)
            prepare = functools.partial(prepare_with_timeout, decoder, work.timeout)
        results = outcomes(decoder, fresh, rows, seconds, prepare)
        for position, reference in enumerate(references):
            key, source = reference.key, reference.file.source
            if old.has(reference):
                yield from old.entries(position, reference)
            elif isinstance(outcome := next(results)[1], BadInput):
                failure = old.as_recorded(reference, outcome)
                yield ShardEntry(position, key, source, None, failure.reason, failure.message)
            else:
                for row in outcome:
                    yield ShardEntry(position, key, source, row, notes=row.pop(ledger.NOTES, ()))
        next(results, None)  # a downloader's last check comes after its last result
    if decoder.shards_at_once == 1:
        seconds["encode"] = decoder.encode_seconds - encoding
        seconds["decode"] -= seconds["encode"]


def run_stage(
    work: BuildWork,
    runner: StageRunner,
    step: int,
    number: int,
    entries: Iterable[ShardEntry],
    seconds: Seconds,
) -> Iterator[ShardEntry]:
    # A second copy of a model is costly, and one death is usually a lost node or the decoder's.
    return runner.run(entries, seconds, isolate=work.begin(number, step) >= 2)


def write(
    work: BuildWork, number: int, entries: Iterable[ShardEntry], seconds: Seconds, node: str
) -> Iterator[Progress]:
    """Publish the shard, its receipt last. An input with any row counts as written."""
    with work.writing():
        draft = ShardDraft(work.folder, work.job.spec, number)
    failures: Counter[str] = Counter()
    ticks = work.ticks(work.job.shard_size)
    for position, group in itertools.groupby(entries, lambda entry: entry.input):
        if position in ticks:
            yield Progress(number, position, dict(failures))
        written = False
        notes: list[ledger.Entry] = []
        for entry in group:
            notes += entry.notes
            if entry.row is not None:
                start, written = time.perf_counter(), True
                try:
                    draft.add(entry.row)
                except OSError as error:
                    raise work.outage(error) from error
                seconds["write"] += time.perf_counter() - start
        if written:
            draft.written += 1
            draft.note(entry.key, notes)
        else:
            draft.fail(*entry.failure)
            failures[entry.reason] += 1
    start = time.perf_counter()
    work.check_alive()
    with work.writing():
        receipt = draft.publish()
        seconds["write"] += time.perf_counter() - start
        spent = {name: round(value, 4) for name, value in seconds.items()}
        receipt = dataclasses.replace(receipt, seconds=spent, worker=f"{node}:{os.getpid()}")
        work.folder.put_receipt(receipt)
        for step in range(len(work.stages) + 1):
            work.folder.delete(work.marker(number, step))
    yield Progress.published(receipt)


class ShardRunner:
    """A shard runner does all the steps of a shard in this process."""

    def __init__(self, work: BuildWork, node: str = "local") -> None:
        self._work, self._node = work, node
        self._stages = [StageRunner(stage, work.job.columns) for stage in work.stages]

    def __call__(self, number: int) -> Iterator[Progress]:
        work, columns = self._work, self._work.job.columns
        if receipt := work.receipt(number):
            for done in work.ticks(receipt.written + receipt.failed):
                yield Progress(number, done)
            yield Progress.published(receipt)
            return
        seconds: Seconds = defaultdict(float)
        entries = decode(work, number, seconds)
        for step, runner in enumerate(self._stages, 1):
            # Through Arrow, as between two actors, so that a stage sees the same values either way.
            entries = from_batches(to_batches(entries, columns), columns)
            entries = run_stage(work, runner, step, number, entries, seconds)
        yield from write(work, number, entries, seconds, self._node)
