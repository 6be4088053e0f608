"""Run a decoder over references: each ends as rows or as a failure, in the references' order."""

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
    """`decode` and `prepare` stand for the decoder's `rows` and `prepare`, perhaps under guard."""
    early: dict[int, Outcome] = {}
    due = 0
    start = time.perf_counter()
    for batch in decoder.batches(decoder.fetch(references)):
        fetched = time.perf_counter()
        loaded = {at: payload for at, payload in batch if not isinstance(payload, BadInput)}
        early.update(batch)
        if prepare:
            prepare(list(loaded.values()))
        for position, payload in loaded.items():
            try:
                early[position] = _all_or_none(decode(references[position], payload))
            except BadInput as failure:
                early[position] = failure.with_traceback(None)  # which would hold the pixels
        seconds["read"] += fetched - start
        seconds["decode"] += time.perf_counter() - fetched
        while due in early:
            yield references[due], early.pop(due)
            due += 1
        start = time.perf_counter()


def _all_or_none(rows: Iterator[Row]) -> Iterable[Row]:
    """An input gives all its rows or none. Those of a long video wait on disk."""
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
