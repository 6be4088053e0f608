"""A machine's processes share a large table as a memory-mapped file in the cache."""

import bisect
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from raydata.store import cache

# Chunks are far below the 2 GiB that Arrow's strings can address, and few enough to search.
_CHUNK_BYTES = 32 << 20


class MappedTable:
    """`parts` gives the rows, and is not called if the cache has them under `key`. A table of one
    chunk stays in this process's memory, unless it is to be `shared`."""

    def __init__(
        self, key: str, parts: Callable[[], Iterable[pa.Table]], shared: bool = False
    ) -> None:
        self._key, self._parts = key, parts
        self._chunks = self._load(shared)
        self._firsts = np.cumsum([0, *map(len, self._chunks)])
        self.schema = self._chunks[0].schema

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_chunks": None} if len(self._chunks) > 1 else vars(self)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._chunks = self._chunks or self._load()

    def _load(self, shared: bool = False) -> list[pa.RecordBatch]:
        name = f"{self._key}.index"
        with contextlib.suppress(OSError, pa.ArrowInvalid):
            return _mapped(cache.used(name))
        chunks = _chunked(self._parts)
        first = [] if shared else list(itertools.islice(chunks, 2))
        if len(first) == 1:
            return first
        with cache.making(name):  # the machine's other ranks wait, and then find the file
            with contextlib.suppress(OSError, pa.ArrowInvalid):
                return _mapped(cache.used(name))
            first = first or [next(chunks)]
            with cache.draft(name) as draft:
                schema = first[0].schema
                with pa.OSFile(str(draft), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
                    for chunk in itertools.chain(_emptied(first), chunks):
                        writer.write_batch(chunk if chunk.schema == schema else chunk.cast(schema))
                pa.default_memory_pool().release_unused()
                return _mapped(draft)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def column(self, name: str) -> pa.ChunkedArray:
        arrays = [chunk[name] for chunk in self._chunks]
        return pa.chunked_array(arrays, self.schema.field(name).type)

    def has_nulls(self, name: str) -> bool:
        return self.column(name).null_count > 0

    def row(self, row: int) -> pa.RecordBatch:
        at = bisect.bisect(self._firsts, row) - 1 if len(self._chunks) > 1 else 0
        return self._chunks[at].slice(row - int(self._firsts[at]), 1)

    def take(self, rows: np.ndarray) -> pa.Table:
        """Take rows chunk by chunk: Arrow's own `take` would first join whole columns."""
        if len(self._chunks) == 1 or not len(rows):
            return pa.Table.from_batches([self._chunks[0].take(rows)])
        order = np.argsort(rows)
        ascending = rows[order]
        cuts = np.searchsorted(ascending, self._firsts)
        pieces = [
            self._chunks[at].take(ascending[cuts[at] : cuts[at + 1]] - self._firsts[at])
            for at in np.flatnonzero(np.diff(cuts))
        ]
        return pa.Table.from_batches(pieces).take(np.argsort(order))


def _emptied(chunks: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while chunks:
        yield chunks.pop(0)


def _mapped(path: Path) -> list[pa.RecordBatch]:
    """The mapping outlives the file's descriptor, and its name."""
    with pa.memory_map(str(path)) as file:
        return list(pa.ipc.open_stream(file.read_buffer()))


def _chunked(parts: Callable[[], Iterable[pa.Table]]) -> Iterator[pa.RecordBatch]:
    """Yield at least one chunk, if there is a part."""
    held: list[pa.Table] = []
    size = 0
    for part in parts():
        if held and size + part.nbytes > _CHUNK_BYTES:
            yield from _joined(held)
            held, size = [], 0
        held.append(part)
        size += part.nbytes
    yield from _joined(held)


def _joined(parts: list[pa.Table]) -> list[pa.RecordBatch]:
    table = pa.concat_tables(parts, promote_options="permissive")
    batches = table.unify_dictionaries().combine_chunks().to_batches()
    return batches or [pa.RecordBatch.from_pylist([], table.schema)]
