"""Requests wait for a store that throttles or is down, until nobody wants their result."""

import contextlib
import functools
import logging
import math
import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from raydata.core.errors import OutageError, UsageError

REMOTE_REQUESTS = 64  # in flight at once, per process
PATIENCE = "RAYDATA_STORE_RETRY_SECONDS"
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 10.0
_WARN_AFTER = 10.0
_jitter = random.SystemRandom()  # seeded or forked workers must not retry in step
T = TypeVar("T")
R = TypeVar("R")


class Unavailable(Exception):
    """A request failed in a way that may pass."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.give_up = threading.Event()  # once it is set, this thread's requests are not retried


_thread = _Thread()


def patience() -> float:
    text = os.environ.get(PATIENCE) or "300"
    with contextlib.suppress(ValueError):
        if (seconds := float(text)) >= 0:
            return seconds
    raise UsageError(f"{PATIENCE} must be a number of seconds, not {text!r}.")


class Retries:
    """This retries the requests to one bucket. They share its outage, so that once one has waited
    in vain, those that follow it do not each wait as long again."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._down_since = math.inf
        self._given_up_at = self._warned_at = -math.inf

    def call(self, request: Callable[[], R]) -> R:
        start, wait = time.monotonic(), _FIRST_WAIT
        if start - self._given_up_at < _LONGEST_WAIT:
            start = min(start, self._down_since)
        while True:
            try:
                result = request()
            except Unavailable as error:
                self._pause(start, wait, error)
                wait = min(2 * wait, _LONGEST_WAIT)
            else:
                self._down_since = math.inf
                return result

    def _pause(self, start: float, wait: float, error: Unavailable) -> None:
        now, limit = time.monotonic(), patience()
        if _thread.give_up.is_set():
            raise OutageError(f"{self._uri} does not answer ({error}).") from error
        if now - start >= limit:
            self._down_since, self._given_up_at = start, now
            raise OutageError(
                f"{self._uri} still does not answer after {limit:g} seconds ({error}); "
                f"{PATIENCE} sets how long to wait."
            ) from error
        if now - start >= _WARN_AFTER and now - self._warned_at >= limit:
            self._warned_at = now
            logging.getLogger("raydata").warning(
                "%s does not answer (%s); trying for up to %g seconds.", self._uri, error, limit
            )
        _thread.give_up.wait(min(_jitter.uniform(wait / 2, wait), start + limit - now))


@contextlib.contextmanager
def single_try() -> Iterator[None]:
    """Let this thread's requests fail at once, for work that can wait or be left undone."""
    before, _thread.give_up = _thread.give_up, threading.Event()
    _thread.give_up.set()
    try:
        yield
    finally:
        _thread.give_up = before


class RequestPool(ThreadPoolExecutor):
    """These threads send requests. Shutting them down also ends their retries, so that Ctrl-C or
    an error does not have to sit out an outage."""

    def __init__(self, threads: int) -> None:
        self._give_up = give_up = threading.Event()
        if _thread.give_up.is_set():
            give_up.set()
        super().__init__(threads, initializer=lambda: setattr(_thread, "give_up", give_up))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._give_up.set()
        super().shutdown(wait, cancel_futures=cancel_futures)


def request_threads() -> RequestPool:
    """Return the pool that this process keeps for the requests of training reads."""
    return _pool_of(os.getpid())


@functools.cache
def _pool_of(pid: int) -> RequestPool:
    return RequestPool(REMOTE_REQUESTS)


def in_parallel(function: Callable[[T], R], items: Iterable[T], threads: int = 16) -> list[R]:
    """Map a function that makes small storage requests over many items."""
    with RequestPool(threads) as pool:
        return list(pool.map(function, items))
