"""Build a small sample of a job's inputs, and scale what it gave up to the whole.

Inputs are grouped by the decoder's guess at their work, and each group is sampled at even steps
through the plan. So a few huge files, or the last folder, count for what they are.
"""

import dataclasses
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raydata.core.cpus import cores
from raydata.pipeline.request import Request
from raydata.pipeline.scheduling import build_work
from raydata.pipeline.workers import local
from raydata.pipeline.workers.runner import BuildWork, Progress, Runner
from raydata.store import plan
from raydata.store.folder import DatasetFolder
from raydata.store.job import Job, Manifest, Receipt

_SECONDS = 10  # of guessed work
_FEWEST, _ENOUGH, _MOST = 12, 200, 2000  # inputs; past enough, at most a twentieth are taken
_MOST_WORKERS = 8
_LEAST_SHARD_SECONDS = 0.25  # or the cost of a shard as such would count for too much
_FAILED = -128  # the group of the inputs that the listing has failed already


@dataclass
class Estimate:
    rows: float = 0
    bytes: float = 0
    core_seconds: float = 0
    failures: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, receipt: Receipt, weight: float) -> None:
        self.rows += weight * receipt.rows
        self.bytes += weight * receipt.bytes * bool(receipt.rows)
        self.core_seconds += weight * receipt.seconds["cpu"]
        for reason, count in receipt.failures.items():
            self.failures[reason] += weight * count


class Population:
    """A population holds a byte for each input that is to be built: its group."""

    def __init__(self, request: Request, inputs_of: Callable[[int], pa.Table]) -> None:
        self._decoder, self._inputs_of = request.decoder, inputs_of
        self._in_stages = sum(stage.seconds_per_row for stage in request.stages)
        self._groups: dict[int, np.ndarray] = {}
        self.sizes: Counter[int] = Counter()
        self.seconds: defaultdict[int, float] = defaultdict(float)

    def add(self, shard: int, inputs: pa.Table) -> None:
        if not len(inputs):
            return
        seconds = self._decoder.seconds(inputs) + self._in_stages
        groups = np.floor(np.log2(np.maximum(seconds, 1e-9))).astype(np.int8)
        groups[inputs["failure_reason"].is_valid().to_numpy()] = _FAILED
        self._groups[shard] = groups
        for group in np.unique(groups).tolist():
            self.sizes[group] += int((groups == group).sum())
            self.seconds[group] += float(seconds[groups == group].sum())

    def sample(self) -> dict[int, pa.Table]:
        """Return the sample of each group. Half of it goes by inputs, and half by their work."""
        inputs, seconds = self.sizes.total(), sum(self.seconds.values())
        most = min(_MOST, max(_ENOUGH, inputs // 20))
        wanted = np.clip(_SECONDS * inputs / seconds, _FEWEST, most)
        random, ranks = np.random.default_rng(0), {}
        for group, size in sorted(self.sizes.items()):
            share = (size / inputs + self.seconds[group] / seconds) / 2
            count = size if inputs <= wanted else min(size, math.ceil(wanted * share))
            # A place of its own in each step, lest the steps fall in with a pattern of the inputs.
            edges = np.arange(count + 1) * size // count
            ranks[group] = random.integers(edges[:-1], edges[1:])
        taken: dict[int, list[pa.Table]] = {group: [] for group in ranks}
        passed: Counter[int] = Counter()
        for shard, groups in self._groups.items():
            table = None
            for group in np.unique(groups).tolist():
                rows, own = np.flatnonzero(groups == group), ranks[group] - passed[group]
                passed[group] += len(rows)
                if len(own := own[(own >= 0) & (own < len(rows))]):
                    table = self._inputs_of(shard) if table is None else table
                    taken[group].append(table.take(rows[own]))
        return {g: pa.concat_tables(t, promote_options="permissive") for g, t in taken.items()}


def estimate(
    request: Request, job: Job, population: Population, folder: DatasetFolder
) -> tuple[Estimate, Manifest]:
    """Build the sample in `folder`, and return the estimate for all, and the sample's manifest."""
    samples = population.sample()
    workers = min(request.run.workers or cores(), cores(), _MOST_WORKERS)
    weights = {group: population.sizes[group] / len(table) for group, table in samples.items()}
    seconds = {group: population.seconds[group] / weights[group] for group in samples}
    each = max(sum(seconds.values()) / (2 * workers), _LEAST_SHARD_SECONDS)
    pieces = [
        (group, piece)
        for group, table in reversed(samples.items())
        for piece in plan.regrouped(
            [table], math.ceil(len(table) * each / max(each, seconds[group]))
        )
    ]
    # Each worker first builds a quick input that is not counted, to load libraries and models.
    quickest = samples[min(samples, key=lambda group: (group == _FAILED, group))]
    warm_ups = [quickest.slice(0, 1)] * min(workers, len(pieces))
    empty = dataclasses.replace(
        job, plan=[], inputs=0, shard_count=0, shard_size=0, retried_below=0
    )
    job = plan.extend(folder, empty, itertools.chain(warm_ups, (piece for _, piece in pieces)))
    work = _TimedWork(**vars(build_work(folder, job, request.worker, request.run)))
    folder.write(work.marker(), b"")
    shards = list(range(job.shard_count))
    if request.run.workers == 0:
        reports = local.in_this_process(work, shards)
    else:
        reports = local.in_processes(work, shards, len(warm_ups))
    built = {report.shard: report.receipt for report in reports if report.receipt}
    receipts, total = [built[number] for number in shards[len(warm_ups) :]], Estimate()
    for (group, _), receipt in zip(pieces, receipts, strict=True):
        total.add(receipt, weights[group])
    inputs = sum(map(len, samples.values()))
    return total, Manifest(dataclasses.replace(job, inputs=inputs), receipts)


@dataclass(frozen=True)
class _TimedWork(BuildWork):
    def runner(self, node: str = "local", alarm: bool = True) -> Runner:
        return _TimedRunner(super().runner(node, alarm))


@dataclass(frozen=True)
class _TimedRunner:
    """This runner adds to each receipt the CPU time of its process, in all of its threads."""

    runner: Runner

    def __call__(self, number: int) -> Iterator[Progress]:
        start = time.process_time()
        for progress in self.runner(number):
            if progress.receipt:
                progress.receipt.seconds["cpu"] = time.process_time() - start
                yield progress
