"""The producer decodes a plan's batches on threads, in processes, on Ray or on a GPU."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from raydata.core import storage
from raydata.core.ahead import map_ahead
from raydata.core.errors import UsageError
from raydata.media import kernel
from raydata.training.compat.pickles import LoadsOldPickles
from raydata.training.dataset.base import EpochDataset
from raydata.training.dataset.read_time import Shares, with_shares
from raydata.training.dataset.shards import ShardDataset
from raydata.training.epoch import launcher
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.plan import EpochPlan
from raydata.training.loader import batch_transform, prefetch
from raydata.training.loader.collation import Collation
from raydata.training.loader.device import Device
from raydata.training.loader.memory import BatchMemory
from raydata.training.loader.processes import WorkerProcesses
from raydata.training.loader.seeding import seeded

_MOST_WORKERS = 16


class BatchProducer(LoadsOldPickles):
    """A producer keeps its workers and its memory from pass to pass."""

    # Older pickles lack these.
    _collation: Collation | None = None
    _transform: Callable[..., Any] | None = None

    def __init__(
        self,
        data: EpochDataset,
        device: Any,
        decode: str,
        workers: int | None,
        collation: Collation | None = None,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        if transform is not None and not callable(transform):
            raise UsageError(f"batch_transform must be a function, not {transform!r:.60}.")
        if decode == "gpu" and not (collation is None or collation.is_usual):
            raise UsageError('pad and collate_fn need the pixels on the CPU: use decode="cpu".')
        if decode not in ("cpu", "ray", "gpu"):
            raise UsageError(f"decode must be one of cpu, ray, gpu, not {decode!r}.")
        if workers is not None and (not isinstance(workers, int) or workers < 0):
            raise UsageError(f"workers must be a whole number of at least 0, not {workers!r}.")
        if decode == "ray" and not isinstance(data, ShardDataset):
            raise UsageError("Ray decodes shards, and not video files or a wrapped dataset.")
        self._data, self._decode, self._workers = data, decode, workers
        self._collation, self._transform = collation, transform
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
        return min(_MOST_WORKERS, launcher.cores())

    @property
    def collation(self) -> Collation:
        return self._collation or Collation(self._data)

    @property
    def is_usual(self) -> bool:
        """Its batches are usual if `collate` alone makes them of the samples."""
        return self.collation.is_usual and self._transform is None

    def batch(self, request: BatchRequest) -> Any:
        """Make one batch on this thread and on the CPU."""
        return self._finished(self.collation.batch(request), request, None)

    def batches(self, plan: EpochPlan) -> Generator[tuple[Any, Shares], None, None]:
        """Yield each batch, with the shares of its making that went into reading."""
        device = self._device.resolved()
        under_way: deque[BatchRequest] = deque()

        shares: deque[Shares] = deque()

        def bare(made: tuple[Any, Shares]) -> Any:
            shares.append(made[1])
            return made[0]

        def noted(requests: Iterable[BatchRequest]) -> Iterator[BatchRequest]:
            for request in requests:
                under_way.append(request)
                yield request

        with contextlib.ExitStack() as cleanup:

            def closed(generator: Generator[Any, None, None]) -> Iterator[Any]:
                return cleanup.enter_context(contextlib.closing(generator))

            if self._decode == "ray":
                batches = closed(self._on_ray(noted(map(plan.request, range(len(plan))))))
            else:
                # Processes are given two batches each, and the other ranks are a step or two away.
                lag = self.workers * (1 + self.collation.runs_python) + 3
                requests = noted(closed(prefetch.requests(plan, lag)))
                kernel.warn_if_missing()
                batches = closed(self._on_this_machine(requests, device))
            batches = map(bare, batches)
            if self._device_decoder is not None or not device.is_host:
                finish = self._device_decoder and functools.partial(
                    self._device_decoder.finish, device=device
                )
                move = device.on_own_thread(device.mover(finish))
                moved = closed(map_ahead(ThreadPoolExecutor(1), move, batches, 1))
                batches = map(device.handed_over, moved)
            for batch in batches:
                request = under_way.popleft()
                if plan.schedule.equal_steps:
                    batch = _marked(batch, padding_of(request).to(device.torch))
                yield self._finished(batch, request, device.torch), shares.popleft()

    def _finished(self, batch: Any, request: BatchRequest, device: torch.device | None) -> Any:
        """The transform runs on the program's thread, as the generators belong to the process."""
        if self._transform is None:
            return batch
        with seeded("batch", self._data.order_seed, request, device):
            return batch_transform.transformed(self._transform, batch)

    def _on_this_machine(
        self, requests: Iterable[BatchRequest], device: Device
    ) -> Generator[Any, None, None]:
        collation, workers = self.collation, self.workers
        if workers and collation.runs_python:
            self._processes = self._processes or WorkerProcesses(collation, workers)
            yield from self._processes.batches(requests)
            return
        self._memory = self._memory or BatchMemory(2 * workers + 4)
        allocate = device.pinned if device.is_cuda else self._memory.empty
        make: Callable[[BatchRequest], Any] = functools.partial(collation.batch, allocate=allocate)
        if self._device_decoder is not None:
            make = self._device_decoder.fetch
        make = functools.partial(with_shares, make)
        if workers:
            pool = storage.RequestPool(workers)
            yield from map_ahead(pool, device.on_own_thread(make), requests, workers + 1)
        else:
            yield from map(make, requests)

    def _on_ray(self, requests: Iterable[BatchRequest]) -> Generator[Any, None, None]:
        from raydata.training.loader import ray_tasks

        return ray_tasks.batches(self.collation, requests, self._workers)


def padding_of(request: BatchRequest) -> torch.Tensor:
    """Tell for each sample whether it only fills a place."""
    return torch.arange(len(request.places)) >= len(request.places) - request.padding


def _marked(batch: Any, padding: torch.Tensor) -> dict[str, Any]:
    if not isinstance(batch, Mapping) or "padding" in batch:
        raise UsageError("equal_steps needs a batch that is a dict, to which it can add padding.")
    return {**batch, "padding": padding}
