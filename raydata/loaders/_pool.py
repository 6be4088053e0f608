"""These iterators go over any indexable dataset with a pool of processes, in order."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from raydata.core.ahead import map_ahead
from raydata.core.errors import UsageError
from raydata.training.loader.start_method import default_context

_dataset: Any = None  # in a worker, which receives it once
_END = object()


def _adopt(dataset: Any) -> None:
    global _dataset
    _dataset = dataset
    if "torch" in sys.modules:  # its thread pool does not survive a fork
        sys.modules["torch"].set_num_threads(1)


def _load(wanted: int | range) -> Any:
    if isinstance(wanted, int):
        return _dataset[wanted]
    from torch.utils.data import default_collate

    return default_collate([_dataset[index] for index in wanted])


class _Items:
    """Each loop has a pool of its own, which ends with it, also after a `break`."""

    def __init__(self, dataset: Any, preload: int, num_workers: int) -> None:
        if preload < 1 or num_workers < 1:
            raise UsageError(
                f"preload and num_workers must be at least 1: {preload}, {num_workers}."
            )
        self.dataset, self.preload, self.num_workers = dataset, preload, num_workers
        self._current: Any = None

    def __len__(self) -> int:
        return len(self.dataset)

    def _wanted(self, number: int) -> int | range:
        return number

    def _results(self) -> Generator[Any, None, None]:
        context = default_context()
        pool = ProcessPoolExecutor(self.num_workers, context, _adopt, (self.dataset,))
        if context.get_start_method() == "fork":
            # Fork now, in the caller's thread. A child forked from another one frees the caller's
            # thread-local objects, and waits for ever on those that own threads, as PyAV's do.
            pool.submit(int)
        return map_ahead(pool, _load, map(self._wanted, range(len(self))), self.preload)


class _Batches(_Items):
    def __init__(
        self, dataset: Any, batch_size: int, num_workers: int = 4, drop_last: bool = False
    ) -> None:
        import torch  # noqa: F401  (before the fork, so that each worker need not import it)

        if batch_size < 1:
            raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
        super().__init__(dataset, 2 * num_workers, num_workers)
        self.batch_size, self.drop_last = batch_size, drop_last

    def __len__(self) -> int:
        return (
            len(self.dataset) + (0 if self.drop_last else self.batch_size - 1)
        ) // self.batch_size

    def _wanted(self, number: int) -> range:
        start = number * self.batch_size
        return range(start, min(start + self.batch_size, len(self.dataset)))


class _Blocking(_Items):
    def __iter__(self) -> Generator[Any, None, None]:
        return self._results()

    def __next__(self) -> Any:
        self._current = self._current or self._results()
        return next(self._current)


class _Async(_Items):
    def __aiter__(self) -> AsyncGenerator[Any, None]:
        return _in_a_thread(self._results())

    async def __anext__(self) -> Any:
        self._current = self._current or _in_a_thread(self._results())
        return await anext(self._current)


async def _in_a_thread(results: Generator[Any, None, None]) -> AsyncGenerator[Any, None]:
    """Waiting for the workers and ending them both happen off the event loop."""
    thread, loop = ThreadPoolExecutor(1), asyncio.get_running_loop()
    try:
        while (item := await loop.run_in_executor(thread, next, results, _END)) is not _END:
            yield item
    finally:
        await loop.run_in_executor(thread, results.close)
        thread.shutdown(wait=False)


class ProcessPoolIterator(_Blocking):
    """This gives a dataset's items, in order, `preload` ahead."""

    def __init__(self, dataset: Any, preload: int = 8, num_workers: int = 2) -> None:
        super().__init__(dataset, preload, num_workers)


class ProcessPoolBatchIterator(_Batches, _Blocking):
    """This gives a dataset's items, in order, in batches made by torch's `default_collate`."""


class AsyncProcessPoolIterator(_Async):
    """This is ProcessPoolIterator for `async for`."""

    def __init__(self, dataset: Any, preload: int = 8, num_workers: int = 4) -> None:
        super().__init__(dataset, preload, num_workers)


class AsyncProcessPoolBatchIterator(_Batches, _Async):
    """This is ProcessPoolBatchIterator for `async for`."""
