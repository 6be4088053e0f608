"""A downloader fetches many URLs at once, on an event loop in a thread of its own."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor

from raydata.core.errors import BadInput
from raydata.core.options import Download
from raydata.web.client import Body, Client
from raydata.web.outage import OutageWatch
from raydata.web.scheduler import Batch, Link, Result, Scheduler

_HELD_BYTES = 256 << 20
_HOSTS_FOR_AN_OUTAGE = 3
_BURST_AT = 32  # downloads that wait for their consumer


class Downloader:
    """Several threads may use one, and then share its limits. With `to_disk`, bodies are files,
    and a consumer has at most `connections` of them waiting or on their way."""

    def __init__(self, options: Download, to_disk: bool = False) -> None:
        self._options, self._to_disk = options, to_disk
        self.outage = OutageWatch(options.timeout, _HOSTS_FOR_AN_OUTAGE if to_disk else 1)
        self._client = Client(options, self.outage, to_disk)
        self._loop = asyncio.new_event_loop()
        # getaddrinfo blocks, and a dead domain can hold a thread for many seconds.
        self._loop.set_default_executor(ThreadPoolExecutor(options.connections))
        self._loop.set_exception_handler(lambda *_: None)  # chatter about dropped connections
        self._scheduler = Scheduler(options, self._client, self._loop)
        self._singles = Batch()
        self._thread = threading.Thread(target=self._run, name="downloads", daemon=True)
        self._thread.start()

    def submit(self, url: str) -> Future[bytes | BadInput]:
        """Start one download, for a caller that bounds its own memory."""
        future: Future[bytes | BadInput] = Future()

        def deliver(_: int, result: Result) -> None:
            with contextlib.suppress(InvalidStateError):  # it was cancelled
                if isinstance(result, bytes | BadInput):
                    future.set_result(result)
                elif isinstance(result, Exception):
                    future.set_exception(result)

        self._loop.call_soon_threadsafe(self._scheduler.add, self._singles, [Link(url, 0, deliver)])
        return future

    def fetch(self, urls: Sequence[str]) -> Iterator[tuple[int, Body | BadInput]]:
        """Yield each URL's position and result as they arrive, so that a slow link holds up no
        other. They come near enough to their order for the consumer to put them back into it.
        OutageError is raised if the failures are this machine's."""
        arrived: queue.SimpleQueue[tuple[int, Result]] = queue.SimpleQueue()

        def deliver(position: int, result: Result) -> None:
            arrived.put((position, result))

        batch, watching = Batch(most_results=0, horizon=0), not self._options.ignore_outage
        links = [Link(url, position, deliver) for position, url in enumerate(urls)]
        self._loop.call_soon_threadsafe(self._scheduler.add, batch, links)
        done, oldest, mean_bytes = bytearray(len(urls)), 0, 100_000.0
        try:
            for taken in range(len(urls)):
                # While the consumer is behind, requests go out in bursts: waking the event loop
                # for each one costs as much as the request itself.
                if arrived.qsize() <= _BURST_AT:
                    oldest, budget = done.find(0, oldest), max(1, int(_HELD_BYTES / mean_bytes))
                    budget = self._options.connections if self._to_disk else budget
                    batch.most_results = taken + min(self._options.connections, budget)
                    batch.horizon = oldest + 4 * budget
                    if batch.held_back:
                        batch.held_back = False
                        self._loop.call_soon_threadsafe(self._scheduler.dispatch)
                position, result = arrived.get()
                done[position] = 1
                if isinstance(result, bytes):
                    mean_bytes += (max(len(result), 10_000) - mean_bytes) / 32
                elif isinstance(result, BadInput):
                    if watching:
                        self.outage.check(final=False)
                elif isinstance(result, Exception):
                    raise result
                yield position, result
            if watching:
                self.outage.check(final=True)
        finally:
            with contextlib.suppress(RuntimeError):  # the downloader is closed
                self._loop.call_soon_threadsafe(self._scheduler.remove, batch)

    def stop(self) -> None:
        """Stop, from any thread and at any time. The connections close soon after."""
        with contextlib.suppress(RuntimeError):  # it has stopped already
            self._loop.call_soon_threadsafe(self._loop.stop)

    def close(self) -> None:
        self.stop()
        self._thread.join()

    def _run(self) -> None:
        self._loop.run_forever()
        self._scheduler.remove(self._singles)
        with contextlib.closing(self._loop), contextlib.suppress(RuntimeError):  # stopped twice
            self._loop.run_until_complete(self._client.close())
