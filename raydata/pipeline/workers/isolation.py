"""A build survives an input that crashes or hangs a native decoder.

A shard's first attempt decodes in the worker, under an alarm that kills the worker if it hangs.
A dead worker is started again and retries its shard, and the retry decodes in a child process,
where a death can be pinned on one input. So the usual case pays nothing for the protection.
"""

import functools
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from raydata.core.errors import BadInput
from raydata.core.records import Reference, Row
from raydata.decoders.decoder import Decoder
from raydata.pipeline.workers.child import Child, ChildDied

_one_at_a_time = threading.Lock()  # a process has one alarm, and an actor one CPU


def rows_with_timeout(
    decoder: Decoder, timeout: float, reference: Reference, payload: Any
) -> Iterator[Row]:
    """Yield the decoder's rows, each under an alarm of its own."""
    rows = decoder.rows(reference, payload)
    while True:
        try:
            row = _under_alarm(timeout, next, rows, None)
        except MemoryError:
            raise BadInput("too_large", "decoding it ran out of memory") from None
        if row is None:
            return
        yield row


def prepare_with_timeout(decoder: Decoder, timeout: float, payloads: list[Any]) -> None:
    _under_alarm(timeout, decoder.prepare, payloads)


def _under_alarm(timeout: float, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function. SIGALRM ends the process if it hangs, even while it holds the GIL."""
    with _one_at_a_time:
        signal.setitimer(signal.ITIMER_REAL, timeout)
        try:
            return function(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


class IsolatedDecoder:
    """This runs a decoder in a child process, which is started again whenever it dies."""

    def __init__(self, decoder: Decoder, timeout: float) -> None:
        self._child = Child(functools.partial(rows_with_timeout, decoder, timeout))
        self._timeout = timeout

    def rows(self, reference: Reference, payload: Any) -> Iterator[Row]:
        given = 0
        for _ in range(2):  # one death may be chance: an operator's kill, a neighbour's memory
            try:
                for number, row in enumerate(self._child.call(reference, payload)):
                    if number == given:
                        given += 1
                        yield row
                return
            except ChildDied as error:
                death = error
        if death.status == -signal.SIGALRM:
            raise BadInput("hung", f"the decoder gave nothing for {self._timeout:g} seconds")
        raise BadInput("crashed", f"the decoder died with {death}")

    def close(self) -> None:
        self._child.close()
