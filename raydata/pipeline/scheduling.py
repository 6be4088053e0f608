"""Build a job's missing shards, on Ray or without it, and watch the share that fails."""

import contextlib
import os
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping

from raydata.core import storage
from raydata.core.errors import OutageError, RaydataError, opt
from raydata.core.options import Pixels, Run
from raydata.decoders.decoder import Decoder
from raydata.media import kernel
from raydata.pipeline import shard_sizes
from raydata.pipeline.progress_bar import ProgressBar
from raydata.pipeline.ray import cluster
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
    done = {receipt.number: receipt for receipt in receipts}
    missing = [number for number in range(job.shard_count) if number not in done]
    latest = {number: Progress.published(receipt) for number, receipt in done.items()}
    failures = Counter(Manifest(job, receipts).counts()["failures"])
    check_bound(failures, job.inputs, run.max_failures)
    if missing:
        decoder, stages = worker(job)
        missing = shard_sizes.longest_first(folder, job, decoder, missing)
        if Pixels in decoder.option_groups:
            kernel.warn_if_missing()
        timeout = run.decode_timeout or decoder.hung_after
        work = BuildWork(folder, job, decoder, stages, timeout, uuid.uuid4().hex, previous)
        start = sum(progress.done for progress in latest.values())
        with (
            ProgressBar(job.inputs, start) as bar,
            running(work, missing, run) as reports,
        ):
            for now in reports:
                before, latest[now.shard] = latest.get(now.shard, Progress(now.shard, 0)), now
                failures += Counter(now.failures)
                failures -= Counter(before.failures)
                bar.advance(now.done - before.done, failures.total())
                if now.receipt:
                    done[now.shard] = now.receipt
                check_bound(failures, job.inputs, run.max_failures)
    return Manifest(job, [done[number] for number in sorted(done)])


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
