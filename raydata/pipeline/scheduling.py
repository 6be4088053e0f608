"""Build a job's missing shards, on Ray or without it, and watch the share that fails."""

import contextlib
import os
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping

from raydata.core import storage
from raydata.core.errors import OutageError, RaydataError, opt
from raydata.core.options import Pixels, Run
from raydata.decoders.decoder import Decoder
from raydata.media import kernel
from raydata.pipeline import shard_sizes
from raydata.pipeline.ray import cluster
from raydata.pipeline.tracker import Tracker
from raydata.pipeline.workers import local
from raydata.pipeline.workers.reuse import PreviousDataset
from raydata.pipeline.workers.runner import BuildWork, Progress, ShardWork
from raydata.stages.stage import Stage
from raydata.store.folder import TEMP, DatasetFolder
from raydata.store.job import Job, Manifest, Receipt
from raydata.store.lock import check_lock

Worker = Callable[[Job], tuple[Decoder, tuple[Stage, ...]]]  # gives a job's decoder and stages


class TooManyFailures(RaydataError):
    """More inputs failed than the user allows."""


def listed(failures: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in sorted(failures.items()))


def build_shards(
    folder: DatasetFolder,
    job: Job,
    receipts: list[Receipt],
    worker: Worker,
    run: Run,
    previous: PreviousDataset | None = None,
) -> Manifest:
    """Build the shards that have no receipt, and return the manifest, which is not yet written."""
    tracker = Tracker(folder, job.shard_count, job.inputs, map(Progress.published, receipts))
    check_bound(tracker.failures, job.inputs, run.max_failures)
    if missing := [number for number in range(job.shard_count) if number not in tracker.receipts]:
        if (signed := job.signed(has_shards=bool(receipts))) is not job:
            folder.begin(job := signed)
        work = build_work(folder, job, worker, run, previous)
        missing = shard_sizes.longest_first(folder, job, work.decoder, missing)
        with running(work, missing, run) as reports, tracker:
            for progress in reports:
                tracker.update(progress)
                check_bound(tracker.failures, job.inputs, run.max_failures)
    return Manifest(job, [receipt for _, receipt in sorted(tracker.receipts.items())])


def build_work(
    folder: DatasetFolder,
    job: Job,
    worker: Worker,
    run: Run,
    previous: PreviousDataset | None = None,
) -> BuildWork:
    decoder, stages = worker(job)
    if Pixels in decoder.option_groups:
        kernel.warn_if_missing()
    timeout = run.decode_timeout or decoder.hung_after
    return BuildWork(folder, job, decoder, stages, timeout, uuid.uuid4().hex, previous)


def check_bound(failures: Mapping[str, int], inputs: int, allowed: float | None) -> None:
    failed = sum(failures.values())
    if allowed is not None and failed / max(1, inputs) > allowed:
        raise TooManyFailures(
            f"{failed:,} of {inputs:,} inputs failed ({listed(failures)}), more than "
            f"{opt('max_failures')} {allowed:g} allows. With a higher bound, the same command goes "
            "on."
        )


@contextlib.contextmanager
def running(work: ShardWork, shards: list[int], run: Run) -> Iterator[Iterator[Progress]]:
    """Yield the workers' reports on these shards. After the block, no worker publishes anything."""

    def checked(progress: Progress) -> Progress:
        check_lock(work.folder)
        return progress

    work.folder.delete(TEMP)  # nor do those that outlived an earlier run
    work.folder.write(work.marker(), b"")
    try:
        with contextlib.closing(_progress(work, shards, run)) as reports:
            yield map(checked, reports)
    except RaydataError:
        with contextlib.suppress(OutageError), storage.single_try():
            check_lock(work.folder)  # a takeover explains why a worker found no marker
        raise
    finally:
        with contextlib.suppress(OSError, RaydataError):  # else the next run does it
            work.folder.delete(TEMP)


def _progress(work: ShardWork, shards: list[int], run: Run) -> Generator[Progress, None, None]:
    wants_ray = cluster.is_connected() or run.address or os.environ.get("RAY_ADDRESS")
    if run.workers == 0:
        yield from local.in_this_process(work, shards)
    elif not (wants_ray or local.repays_ray(work, shards)):
        yield from local.in_processes(work, shards, run.workers)
    else:
        with cluster.session(run.address, run.verbose):
            from raydata.pipeline.ray.pools import on_ray  # importing Ray takes seconds

            yield from on_ray(work, shards, run.workers)
