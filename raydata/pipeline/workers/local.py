"""A job that would not repay Ray's start-up runs without Ray, through the same shard runner."""

import contextlib
import math
from collections import deque
from collections.abc import Generator
from multiprocessing.connection import wait
from typing import Any

from raydata.core.cpus import cores
from raydata.pipeline.workers.child import Child, ChildDied, can_fork
from raydata.pipeline.workers.runner import BuildWork, Progress, ShardWork

_RAY_START_UP_SECONDS = 15
_LONG_JOB_SECONDS = 40 * _RAY_START_UP_SECONDS
_WORKER_SECONDS = 0.05  # the least work that is worth another process


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def repays_ray(work: ShardWork, shards: list[int]) -> bool:
    """Say whether to start Ray on this machine.

    Its pools size each stage apart and overlap downloads, which soon makes up for its start-up. A
    plain build is no quicker on it, and gains only a watch on its memory.
    """
    if any(stage.settings.num_gpus for stage in work.stages):  # only Ray hands out GPUs
        return True
    plain = isinstance(work, BuildWork) and not work.stages and work.decoder.shards_at_once == 1
    least = _LONG_JOB_SECONDS if plain else _RAY_START_UP_SECONDS
    return work.estimated_seconds(shards) >= least * cores()


def in_this_process(work: ShardWork, shards: list[int]) -> Generator[Progress, None, None]:
    """Build shards where a debugger can follow. An input that crashes or hangs ends the run."""
    runner = work.runner(alarm=False)
    for number in shards:
        yield from runner(number)


def in_processes(
    work: ShardWork, shards: list[int], most: int | None
) -> Generator[Progress, None, None]:
    """Build shards in a process for each core. One that dies starts its shard again, as on Ray."""
    worthwhile = math.ceil(work.estimated_seconds(shards) / _WORKER_SECONDS)
    count = max(1, min(most or cores(), cores(), len(shards), worthwhile))
    limits = [stage.settings.max_actors for stage in work.stages]
    count = min([count, *filter(None, limits)])
    if any(stage.takes_any_gpu for stage in work.stages) and _has_gpu():
        count = 1  # or each would put a model on the same GPU
    fork = can_fork() and work.may_fork()
    waiting = deque(shards)
    busy: dict[Any, int] = {}

    def assign(child: Child) -> None:
        if waiting:
            busy[child] = waiting.popleft()
            child.send(busy[child])

    with contextlib.ExitStack() as stack:
        for _ in range(count):
            assign(stack.enter_context(contextlib.closing(Child(work.runner(), fork))))
        while busy:
            child: Any = wait(list(busy))[0]
            try:
                if not child.started:
                    child.confirm_start()
                    continue
                progress = child.receive()
            except ChildDied:
                child.send(busy[child])
                continue
            if progress:
                yield progress
            else:
                del busy[child]
                assign(child)
