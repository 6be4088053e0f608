"""The producer decodes a plan's batches on threads, in processes, on Ray or on a GPU."""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from raydata.core import storage
from raydata.core.ahead import map_ahead
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media import kernel
from raydata.training.compat.pickles import LoadsOldPickles
from raydata.training.dataset.base import EpochDataset
from raydata.training.dataset.shards import ShardDataset
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.plan import EpochPlan
from raydata.training.loader import prefetch
from raydata.training.loader.device import Device
from raydata.training.loader.memory import BatchMemory
from raydata.training.loader.processes import WorkerProcesses

_MOST_WORKERS = 16


class BatchProducer(LoadsOldPickles):
    """A producer keeps its workers and its memory from pass to pass."""

    def __init__(self, data: EpochDataset, device: Any, decode: str, workers: int | None) -> None:
        if decode not in ("cpu", "ray", "gpu"):
            raise UsageError(f"decode must be one of cpu, ray, gpu, not {decode!r}.")
        if workers is not None and (not isinstance(workers, int) or workers < 0):
            raise UsageError(f"workers must be a whole number of at least 0, not {workers!r}.")
        if decode == "ray" and not isinstance(data, ShardDataset):
            raise UsageError("Ray decodes shards, and not video files or a wrapped dataset.")
        self._data, self._decode, self._workers = data, decode, workers
        self._device = Device("cuda" if device is None and decode == "gpu" else device)
        self._device_decoder: Any = None
        if decode == "gpu":
            from raydata.training.loader import gpu

            self._device_decoder = gpu.DeviceDecoder.of(data)
        self._processes: WorkerProcesses | None = None
        self._memory: BatchMemory | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_processes": None, "_memory": None}

    @property
    def workers(self) -> int:
        if self._workers is not None:
            return self._workers
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or _local_ranks())
        return max(1, min(_MOST_WORKERS, (cores or 1) // ranks))

    def batches(self, plan: EpochPlan) -> Generator[Row, None, None]:
        device = self._device.resolved()
        with contextlib.ExitStack() as cleanup:
            if self._decode == "ray":
                batches = self._on_ray(plan)
            else:
                kernel.warn_if_missing()
                requests = cleanup.enter_context(contextlib.closing(prefetch.requests(plan)))
                batches = self._on_this_machine(requests, device)
            cleanup.callback(batches.close)
            if self._device_decoder is None and device.is_host:
                yield from batches
                return
            finish = self._device_decoder and functools.partial(
                self._device_decoder.finish, device=device
            )
            moved = map_ahead(ThreadPoolExecutor(1), device.mover(finish), batches, 1)
            yield from map(device.handed_over, cleanup.enter_context(contextlib.closing(moved)))

    def _on_this_machine(
        self, requests: Iterable[BatchRequest], device: Device
    ) -> Generator[Row, None, None]:
        data, workers = self._data, self.workers
        if workers and data.runs_python:
            self._processes = self._processes or WorkerProcesses(data, workers)
            yield from self._processes.batches(requests)
            return
        self._memory = self._memory or BatchMemory(2 * workers + 4)
        allocate = device.pinned if device.is_cuda else self._memory.empty
        make: Callable[[BatchRequest], Row] = functools.partial(data.batch, allocate=allocate)
        if self._device_decoder is not None:
            make = self._device_decoder.fetch
        if workers:
            yield from map_ahead(storage.RequestPool(workers), make, requests, workers + 1)
        else:
            yield from map(make, requests)

    def _on_ray(self, plan: EpochPlan) -> Generator[Row, None, None]:
        from raydata.training.loader import ray_tasks

        assert isinstance(self._data, ShardDataset)
        return ray_tasks.batches(self._data, map(plan.request, range(len(plan))), self._workers)


def _local_ranks() -> int:
    """Count this machine's ranks where no launcher says: there is at most one for each GPU."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return 1
    world_size = torch.distributed.get_world_size()
    return min(world_size, torch.cuda.device_count() or world_size)
