"""Run shards on Ray Data, with an actor pool for the decoders and one for each stage."""

import contextlib
import dataclasses
import gc
import logging
import math
import sys
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
import ray.data

from raydata.pipeline.progress_bar import ProgressBar
from raydata.pipeline.ray import cluster
from raydata.pipeline.ray.actors import BuildShards, DecodeShards, RunStage, read_progress
from raydata.pipeline.workers.runner import BuildWork, Progress, ShardWork
from raydata.store import plan
from raydata.store.folder import TEMP

_FIRST_CHECK_SECONDS = 5
_PATIENCE_SECONDS = 30  # before resources that are taken count as those of another job
_REMINDER_SECONDS = 120


@dataclass(frozen=True)
class Pool:
    name: str
    cpus: float  # of each actor
    gpus: float
    most: int
    first: int = 1  # actors to start with
    at_once: int = 1  # shards in an actor
    queues: bool = True  # not where shards are uneven: a long one would wait behind another

    def arguments(self, shards: int) -> dict[str, Any]:
        """Return the pool's arguments for `map_batches`."""
        at_once = min(self.at_once, -(-shards // self.first))
        # A queued shard hides the driver's latency, but must not wait while another actor idles.
        queued = 1 if self.queues and at_once == 1 and shards >= 4 * self.first else 0
        strategy = ray.data.ActorPoolStrategy(
            min_size=1,
            initial_size=self.first,
            max_size=self.most,
            max_tasks_in_flight_per_actor=at_once + queued,
            max_concurrent_calls_per_actor=at_once,
            enable_true_multi_threading=at_once > 1,
        )
        resources = {"num_cpus": self.cpus, "num_gpus": self.gpus}
        # A block is one row. Ray refuses to leave the batch size open for actors with GPUs.
        batches = {"batch_size": 1 if self.gpus else None, "batch_format": "pyarrow"}
        return {"compute": strategy, **batches, **resources, **cluster.worker_settings()}

    def fits(self, resources: dict[str, float]) -> bool:
        return self.cpus <= resources.get("CPU", 0) and self.gpus <= resources.get("GPU", 0)


def _pools(work: ShardWork, shards: int, workers: int | None) -> list[Pool]:
    """Size the pool of decoders and that of each stage, to start within today's resources."""
    total = ray.cluster_resources()
    cpus, gpus = total.get("CPU", 0), total.get("GPU", 0)
    most = min(workers or shards, shards)
    pools = []
    if isinstance(work, BuildWork):
        at_once, queues = work.decoder.shards_at_once, not work.decoder.uneven
        pools.append(Pool("decoding", 1, 0, most, at_once=at_once, queues=queues))
    for stage in work.stages:
        settings = stage.settings
        needs = (0, 1) if stage.takes_any_gpu and gpus else (settings.num_cpus, settings.num_gpus)
        most = min(settings.max_actors or shards, shards if pools else most)
        pools.append(Pool(f"the stage {stage.name}", needs[0] or 0, needs[1], most))
    pools = _sharing_gpus(pools, int(gpus))
    least = sum(pool.cpus for pool in pools)
    if max(pool.cpus for pool in pools) <= cpus < least:  # else one pool would never get an actor
        share = int(100 * cpus / least) / 100
        return [dataclasses.replace(pool, cpus=pool.cpus * share) for pool in pools]
    room = [have / each for have, each in ((cpus, least), (gpus, pools[0].gpus)) if each]
    first = max(1, int(min([pools[0].most, *room])))
    return [dataclasses.replace(pools[0], first=first), *pools[1:]]


def _sharing_gpus(pools: list[Pool], gpus: int) -> list[Pool]:
    """Let stages share the GPUs that there are, if one of them would never get an actor."""
    small = sorted((pool.gpus for pool in pools if 0 < pool.gpus <= 1), reverse=True)
    spare = gpus - int(sum(pool.gpus for pool in pools if pool.gpus > 1))  # Ray splits only one GPU
    if spare < 1:
        return pools
    free = [1.0] * spare
    for needed in small:
        free[free.index(max(free))] -= needed
    if min(free) > -1e-6:
        return pools
    share = 100 // math.ceil(len(small) / spare) / 100
    logging.getLogger("raydata").warning(
        "The stages want more than the cluster's %d GPU(s), so they share; all their models must "
        "fit in memory together.",
        gpus,
    )
    return [dataclasses.replace(p, gpus=share) if share < p.gpus <= 1 else p for p in pools]


def on_ray(
    work: ShardWork, shards: list[int], workers: int | None
) -> Generator[Progress, None, None]:
    """Ray ends an actor once nothing refers to it. After an error, tracebacks and cycles still do,
    and the next job in this process would wait for ever for the actor's CPU or GPU."""
    try:
        yield from _through_pools(work, shards, workers)
    except BaseException as error:
        _drop_tracebacks(error)  # a worker's own is part of the message
        gc.collect()
        raise


def _drop_tracebacks(error: BaseException) -> None:
    error.__traceback__ = None
    for earlier in {error.__cause__, error.__context__}:
        if earlier and earlier.__traceback__:
            _drop_tracebacks(earlier)


def _through_pools(work: ShardWork, shards: list[int], workers: int | None) -> Iterator[Progress]:
    files = []
    if isinstance(work, BuildWork):
        first = plan.references(work.folder, work.job, shards[0])
        files = first["source"].filter(first["size"].is_valid())[:1].to_pylist()
    cluster.check_visible([work.folder.path(work.marker()), *files])

    # One block for each shard. Read tasks would need worker processes, and CPUs, of their own.
    blocks = ray.data.from_blocks([pa.table({"shard": [number]}) for number in shards])
    context = blocks.context
    context.enable_progress_bars = False
    context.target_max_block_size = 1  # hand on each block at once
    context.execution_no_progress_timeout_s = -1  # our own per-input timeout detects hangs
    # By default a pool grows only at 1.75 shards for each slot, which ours never have.
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0
    pools = _pools(work, len(shards), workers)
    for step, pool in enumerate(pools):
        actor = RunStage if step else DecodeShards if len(pools) > 1 else BuildShards
        arguments = (work, step) if step else (work,)
        blocks = blocks.map_batches(
            actor, fn_constructor_args=arguments, **pool.arguments(len(shards))
        )
    with _explaining_waits(work, pools) as reported, cluster.plain_errors():
        for block in blocks.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            reported.set()
            yield from read_progress(block)


@contextlib.contextmanager
def _explaining_waits(work: ShardWork, pools: list[Pool]) -> Iterator[threading.Event]:
    """Say what a pool waits for, and yield an event to set once shards pass through every pool."""
    reported, ended, start = threading.Event(), threading.Event(), time.monotonic()

    def waiting() -> str | None:
        total, free = ray.cluster_resources(), ray.available_resources()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        suspect = not reported.is_set() and time.monotonic() - start > _PATIENCE_SECONDS
        markers = work.folder.names(TEMP) if suspect else []
        for step, pool in enumerate(pools):
            wanted = {"CPU": pool.cpus, "GPU": pool.gpus}
            needs = " and ".join(f"{count:g} {name}" for name, count in wanted.items() if count)
            have = ", ".join(
                f"{total.get(name, 0):g} {name}s with {free.get(name, 0):g} free"
                for name in wanted
                if wanted[name]
            )
            begun = any(name.startswith(f"{work.run}-{step}-") for name in markers)
            if not any(map(pool.fits, nodes)):
                return f"Waiting for a node with {needs} for {pool.name}; the cluster has {have}."
            if suspect and not begun and not pool.fits(free):
                return (
                    f"Waiting for an actor for {pool.name}, with {needs}; the cluster has {have}."
                )
            suspect = suspect and begun  # a later pool has had nothing to do yet
        return None

    def watch() -> None:
        pause = _FIRST_CHECK_SECONDS
        while not ended.wait(pause):
            with contextlib.suppress(Exception):  # the run itself reports a lost cluster or store
                if message := waiting():
                    ProgressBar.write(f"raydata: {message}", file=sys.stderr)
                pause = _REMINDER_SECONDS if message else 2 * _FIRST_CHECK_SECONDS

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield reported
    finally:
        ended.set()
