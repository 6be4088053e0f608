"""A decoder runs over references, and each of them ends as rows or as a failure."""

import pickle
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from raydata.core.errors import BadInput
from raydata.core.records import Reference, Row
from raydata.decoders.decoder import Decoder

Outcome = Iterable[Row] | BadInput
_HELD_BYTES = 32 << 20


def outcomes(
    decoder: Decoder,
    references: list[Reference],
    decode: Callable[[Reference, Any], Iterator[Row]],
    seconds: defaultdict[str, float],
    prepare: Callable[[list[Any]], None] | None = None,
) -> Iterator[tuple[Reference, Outcome]]:
    """Yield each reference with its outcome, in their order, whatever order they are fetched in.

    `decode` and `prepare` stand for the decoder's `rows` and `prepare`, perhaps under an alarm.
    """
    finished: dict[int, Outcome] = {}
    next_position = 0
    start = time.perf_counter()
    for batch in decoder.batches(decoder.fetch(references)):
        fetched = time.perf_counter()
        loaded = {at: payload for at, payload in batch if not isinstance(payload, BadInput)}
        finished.update(batch)
        if prepare:
            prepare(list(loaded.values()))
        for position, payload in loaded.items():
            try:
                finished[position] = _all_or_none(decode(references[position], payload))
            except BadInput as failure:
                finished[position] = failure.with_traceback(None)  # which would hold the pixels
        seconds["read"] += fetched - start
        seconds["decode"] += time.perf_counter() - fetched
        while next_position in finished:
            yield references[next_position], finished.pop(next_position)
            next_position += 1
        start = time.perf_counter()


def _all_or_none(rows: Iterator[Row]) -> Iterable[Row]:
    """Collect an input's rows, since it gives all or none. Those of a long video wait on disk."""
    held: list[Row] = []
    size = 0
    for row in rows:
        if size > _HELD_BYTES:
            spill = tempfile.TemporaryFile()  # noqa: SIM115
            for source in (held, [row], rows):
                for each in source:
                    pickle.dump(each, spill)
            return _read_back(spill)
        held.append(row)
        size += sum(len(value) for value in row.values() if type(value) is bytes)
    return held


def _read_back(spill: IO[bytes]) -> Iterator[Row]:
    with spill:
        end = spill.tell()
        spill.seek(0)
        while spill.tell() < end:
            yield pickle.load(spill)
