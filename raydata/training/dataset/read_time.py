"""This module times a batch's reads, so that a wait for it can be laid to storage or decoding."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

Shares = dict[str, float]  # of the time that a batch took, under `network` and `disk`


class _Reads(threading.local):
    seconds: defaultdict[str, float] | None = None


_reads = _Reads()


@contextlib.contextmanager
def reading(remote: bool) -> Iterator[None]:
    """Count the block as a read of the batch that this thread is making."""
    start = time.perf_counter()
    yield
    if _reads.seconds is not None:
        _reads.seconds["network" if remote else "disk"] += time.perf_counter() - start


def with_shares(make: Callable[..., Any], *arguments: Any) -> tuple[Any, Shares]:
    """Return what `make` does, and which shares of its time went into reading."""
    start, _reads.seconds = time.perf_counter(), defaultdict(float)
    try:
        batch = make(*arguments)
        whole = time.perf_counter() - start
        return batch, {name: seconds / whole for name, seconds in _reads.seconds.items()}
    finally:
        _reads.seconds = None
