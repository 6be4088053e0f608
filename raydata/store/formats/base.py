"""Every shard format has this interface.

Readers fetch blobs one at a time from the shard, and take every other column from the shard's
index (see `store.shard`).
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pyarrow as pa

from raydata.columns import Clip, Columns, Image, first_of, schema_of
from raydata.core import storage
from raydata.core.errors import UsageError
from raydata.core.records import Row

LMDB_KEY = "{:07d}"


def check_column_name(name: object) -> None:
    """Refuse a name for a new column, unless every format can hold it."""
    if not isinstance(name, str) or not name or re.search("[\0\ud800-\udfff]", name):
        raise UsageError(f"{name!r} cannot name a column: a name is some text.")
    if name.startswith("__"):
        raise UsageError(f"{name!r} cannot name a column: names with __ are raydata's own.")


@dataclass(frozen=True)
class ShardSpec:
    """A spec holds what writers and readers need to know about a dataset's shards."""

    format: str
    columns: Columns
    lmdb_key: str = LMDB_KEY
    # What lets other tools find the same files in every sample:
    encode: str | None = None  # the build's; with None, each picture is named for its content
    has_classes: bool = False

    @cached_property
    def schema(self) -> pa.Schema:
        return schema_of(self.columns)

    @cached_property
    def blobs(self) -> list[str]:
        return [name for name, kind in self.columns.items() if kind.is_blob]

    @cached_property
    def small(self) -> list[str]:
        return [name for name, kind in self.columns.items() if not kind.is_blob]

    @cached_property
    def image(self) -> str | None:
        """Other tools take this column for a row's image."""
        return first_of(self.columns, Image)

    @cached_property
    def picture(self) -> str | None:
        """This column holds the row's main image or clip."""
        return first_of(self.columns, Image, Clip)


def _check_free(spec: ShardSpec) -> None:
    """`write` keeps names such as pandas' `__index_level_0__`, unless raydata needs them."""
    taken = {"__shard", "__row", "__dataset", "__digest"}
    taken |= {f"__{part}_{blob}" for blob in spec.blobs for part in ("offset", "length", "digest")}
    if spec.format in ("hdf5", "lmdb"):
        taken |= {"__json", "__null", "__empty"} & set(spec.blobs)
    for name in sorted(taken & set(spec.columns)):
        check_column_name(name)


class Writer(ABC):
    """A writer writes one shard to a local file, holding only a few rows in memory."""

    def __init__(self, path: Path, spec: ShardSpec, number: int) -> None:
        _check_free(spec)
        self.path = path
        self.spec = spec
        self.number = number
        self.rows = 0
        # Where each blob starts, in formats whose reader takes ranges of bytes.
        self.offsets: dict[str, list[int]] = {}

    def add(self, row: Row) -> None:
        self._add(row)
        self.rows += 1

    @abstractmethod
    def _add(self, row: Row) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Reader(ABC):
    """A reader fetches any blob of one shard. A file that is not sound raises DamagedError."""

    needs_local_file: ClassVar[bool] = True

    def __init__(self, uri: str, spec: ShardSpec) -> None:
        self.spec = spec

    @abstractmethod
    def read(self, column: str, row: int, offset: int, length: int) -> bytes: ...

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Yield every row as it was added, from a local shard alone."""


class RangeReader(Reader):
    """Where blobs lie verbatim in the file, each takes one system call or one ranged request."""

    needs_local_file = False

    def __init__(self, uri: str, spec: ShardSpec) -> None:
        super().__init__(uri, spec)
        self._file = storage.open_file(uri)

    def read(self, column: str, row: int, offset: int, length: int) -> bytes:
        return self._file.read_at(length, offset)

    def of_spans(self, uri: str, spans: Sequence[tuple[int, int]]) -> Self:
        """Take this reader's file for a copy of some spans of the shard at `uri`."""
        self._file = _SpanFile(self._file, uri, spans)
        return self


class _SpanFile:
    """This reads from a copy of some spans of a remote file, and the rest from the file itself."""

    def __init__(self, copy: Any, uri: str, spans: Sequence[tuple[int, int]]) -> None:
        self._copy, self._uri, self._spans = copy, uri, spans

    def read_at(self, length: int, offset: int) -> bytes:
        before = 0
        for start, stop in self._spans:
            if start <= offset and offset + length <= stop:
                return self._copy.read_at(length, before + offset - start)
            before += stop - start
        return storage.RemoteFile(self._uri, offset + length).read_at(length, offset)
