"""A forecast plans a request in a scratch folder, and says how it was read and what it costs."""

import bisect
import itertools
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from raydata.core.errors import flag
from raydata.core.ledger import Ledger
from raydata.core.records import same_columns, same_files
from raydata.core.storage.scratch import scratch_folder
from raydata.pipeline.changes.edit import Counts
from raydata.pipeline.driver import preview
from raydata.pipeline.dry_run.sample import Estimate, Population, estimate
from raydata.pipeline.request import Request
from raydata.pipeline.workers.reuse import PreviousDataset
from raydata.sources.listing import as_records
from raydata.store import plan
from raydata.store.census import Census, counted
from raydata.store.change import Change
from raydata.store.folder import PLAN, DatasetFolder, part
from raydata.store.job import Job, Manifest

_OF_THE_JOB = (
    *("format", "kind", "inputs", "planned_shards", "classes", "columns", "column_types"),
    *("passed_over", "understood", "ledger", "warnings", "options"),
)


@dataclass
class Forecast:
    job: Job
    census: Census
    action: str  # build, resume, change, replace or nothing
    changes: Counts | None
    to_build: int  # inputs
    estimate: Estimate = field(default_factory=Estimate)
    sample: Manifest | None = None
    failure_examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        summary, total = self.census.summary(Manifest(self.job, [])), self.estimate
        failures = {reason: round(count) for reason, count in sorted(total.failures.items())}
        noted = Ledger(
            e for shard in (self.sample.shards if self.sample else ()) for e in shard.ledger
        )
        return {
            "dry_run": True,
            "action": self.action,
            **{name: summary[name] for name in _OF_THE_JOB},
            "examples": self.census.classes,
            "splits": {name or "": count for name, count in self.census.splits.items()},
            "changes": self.changes and vars(self.changes),
            "to_build": self.to_build,
            "sample": self.sample and self.sample.counts() | {"warnings": list(map(str, noted))},
            "estimate": {
                "rows": round(total.rows),
                "bytes": round(total.bytes),
                "core_hours": total.core_seconds / 3600,
                "failed_share": sum(total.failures.values()) / max(1, self.to_build),
                "failures": failures,
            },
        }


def forecast(request: Request, folder: DatasetFolder) -> Forecast:
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as scratch:
        start = time.process_time()
        action, planned, changes = _plan(request, folder, DatasetFolder(f"{scratch}/plan"))
        listing_seconds, job = time.process_time() - start, planned.job
        population = Population(request, planned.to_build)
        for number, inputs in planned.shards(sorted(set(range(job.shard_count)) - planned.done)):
            population.add(number, planned.changed(number, inputs))
        census = counted(job, planned.scan) if job.kind != "convert" else Census()
        census.reviewed(Manifest(job, []))
        found = Forecast(job, census, action, changes, population.sizes.total())
        if found.to_build:
            built = DatasetFolder(f"{scratch}/sample")
            found.estimate, found.sample = estimate(request, job, population, built)
            found.estimate.core_seconds += listing_seconds
            found.failure_examples = built.failure_examples(found.sample, 1)
            _warn_of_failures(found, request.run.max_failures)
        return found


def _warn_of_failures(found: Forecast, allowed: float | None) -> None:
    if allowed is not None and sum(found.estimate.failures.values()) > allowed * found.job.inputs:
        text = f"more inputs are likely to fail than {flag('max_failures')} {allowed:g} allows"
        found.census.ledger.add("too_many_failures", text, count=0)


@dataclass(frozen=True)
class _Plan:
    """A plan lies in the scratch folder, and in the dataset where the request leaves it alone."""

    job: Job
    folders: tuple[DatasetFolder, DatasetFolder]
    done: set[int] = field(default_factory=set)
    previous: PreviousDataset | None = None

    def shards(self, wanted: Iterable[int]) -> Iterator[tuple[int, pa.Table]]:
        (scratch, dataset), firsts = self.folders, self.job.plan
        for index, group in itertools.groupby(wanted, lambda n: bisect.bisect_right(firsts, n) - 1):
            folder = scratch if scratch.exists(part(firsts[index], ".parquet", PLAN)) else dataset
            numbers = list(group)
            yield from zip(numbers, plan.of_shards(folder, self.job, numbers), strict=True)

    def scan(self, names: list[str], count: Callable[[pa.Table], Any]) -> Iterator[Any]:
        """Count the inputs as a census counts rows. A column that decoding makes is not there."""
        for _, inputs in self.shards(range(self.job.shard_count)):
            if set(names) <= set(inputs.column_names):
                yield count(inputs.filter(inputs["failure_reason"].is_null()).select(names))

    def to_build(self, number: int) -> pa.Table:
        return self.changed(*next(self.shards([number])))

    def changed(self, number: int, inputs: pa.Table) -> pa.Table:
        """Leave out the inputs whose rows a shard that is built again would copy."""
        old = self.previous
        if not old or number not in old.receipts or old.job.schema != self.job.schema:
            return inputs
        before = {
            each.key: each for each in as_records(plan.references(old.folder, old.job, number))
        }
        pairs = ((before.get(now.key), now) for now in as_records(inputs))
        kept = [was and same_files(was, now) and same_columns(was, now) for was, now in pairs]
        return inputs.filter(pa.array([not each for each in kept], pa.bool_()))


def _plan(
    request: Request, folder: DatasetFolder, scratch: DatasetFolder
) -> tuple[str, _Plan, Counts | None]:
    (state, edit), folders = preview(request, folder), (scratch, folder)
    if edit:
        job, begun = edit.prepare(scratch), Change(folder, edit.name).folder
        done = {each.number for each in (*edit.kept, *(begun.receipts() if edit.resumable else ()))}
        action = "replace" if not edit.previous else "change" if edit.is_news else "nothing"
        return action, _Plan(job, folders, done, edit.previous), edit.counts(job)
    if state.manifest:
        done = {shard.number for shard in state.manifest.shards}
        action = "nothing" if state.finished else "resume"
        return action, _Plan(state.manifest.built, folders, done), None
    return "build", _Plan(request.plan_all(scratch), folders), None
