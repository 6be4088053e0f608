"""An LMDB shard is a folder with `data.mdb`, as `lmdb.open(path)` expects."""

import hashlib
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import lmdb

from raydata.core.errors import DamagedError, one_line
from raydata.store.formats import json_rows
from raydata.store.formats.base import Reader, Row, ShardSpec, Writer

_COMMIT_BYTES = 16 << 20
_LONGEST_NAME = 511 - len("/0000000")  # in bytes
LENGTH = b"length"


class Database:
    """All readers share a read-only LMDB file, as the library opens it once per process."""

    _open: weakref.WeakValueDictionary[tuple[int, int], "Database"] = weakref.WeakValueDictionary()
    _opening = threading.Lock()

    def __init__(self, file: str) -> None:
        # With no lock table, a handle stays valid in a forked child.
        self._env = lmdb.open(file, subdir=False, readonly=True, lock=False, readahead=False)

    @classmethod
    def at(cls, path: str) -> "Database":
        file = os.path.join(path, "data.mdb") if os.path.isdir(path) else path
        status = os.stat(file)
        identity = status.st_dev, status.st_ino
        with cls._opening:
            database = cls._open.get(identity)
            if database is None:
                database = cls._open[identity] = cls(file)
            return database

    def get(self, key: bytes) -> bytes | None:
        with self._env.begin() as transaction:
            return transaction.get(key)

    def keys(self) -> Iterator[bytes]:
        with self._env.begin() as transaction:
            yield from transaction.cursor().iternext(values=False)


class GrowingDatabase:
    """The map of a new LMDB file grows with its content."""

    def __init__(self, file: Path) -> None:
        self._env = lmdb.open(str(file), subdir=False, lock=False, sync=False, mode=0o666)
        self._pending: list[tuple[bytes, bytes]] = []
        self._bytes = 0

    def put(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        for key, value in items:
            self._pending.append((key, value))
            self._bytes += len(value)
        if self._bytes >= _COMMIT_BYTES:
            self._commit()

    def _commit(self) -> None:
        while True:
            try:
                with self._env.begin(write=True) as transaction:
                    transaction.cursor().putmulti(self._pending)
                break
            except lmdb.MapFullError:
                self._env.set_mapsize(2 * self._env.info()["map_size"] + 2 * self._bytes)
            except lmdb.Error as error:  # a full disk, for one
                raise OSError(str(error)) from error
        self._pending, self._bytes = [], 0

    def close(self, length: int) -> None:
        self.put([(LENGTH, str(length).encode())])
        self._commit()
        self._env.close()


def _patterns(spec: ShardSpec) -> dict[str, str]:
    """Give each blob, and `__json`, the pattern of its keys.

    A name that is too long for a key, or that the images' keys start with, gives way to its digest.
    """
    patterns = {}
    for name in (*spec.blobs, "__json"):
        fits = len(name.encode()) <= _LONGEST_NAME
        if not fits or (spec.image and spec.lmdb_key.format(0) == f"{name}/0000000"):
            prefix = f"__{hashlib.sha256(name.encode()).hexdigest()}"
        else:
            prefix = name.replace("{", "{{").replace("}", "}}")
        patterns[name] = spec.lmdb_key if name == spec.image else prefix + "/{:07d}"
    return patterns


class LmdbWriter(Writer):
    def __init__(self, path: Path, spec: ShardSpec, number: int) -> None:
        super().__init__(path, spec, number)
        self._database = GrowingDatabase(path)
        self._patterns = _patterns(spec)

    def _add(self, row: Row) -> None:
        keys = {n: pattern.format(self.rows).encode() for n, pattern in self._patterns.items()}
        self._database.put((keys[n], row[n]) for n in self.spec.blobs if row[n] is not None)
        self._database.put([(keys["__json"], json_rows.dumps(self.spec, row))])

    def close(self) -> None:
        self._database.close(self.rows)


class LmdbReader(Reader):
    def __init__(self, uri: str, spec: ShardSpec) -> None:
        super().__init__(uri, spec)
        self._patterns = _patterns(spec)
        try:
            self._database = Database.at(uri)
        except (lmdb.InvalidError, lmdb.VersionMismatchError, lmdb.CorruptedError) as error:
            raise DamagedError(one_line(error)) from error

    def read(self, column: str, row: int, offset: int, length: int) -> bytes:
        try:
            return self._get(column, row) or b""
        except lmdb.Error as error:
            raise DamagedError(one_line(error)) from error

    def _get(self, column: str, row: int) -> bytes | None:
        return self._database.get(self._patterns[column].format(row).encode())

    def rows(self) -> Iterator[Row]:
        for row in range(int(self._database.get(LENGTH) or 0)):
            small = json_rows.loads(self.spec, self._get("__json", row) or b"")
            yield small | {name: self._get(name, row) for name in self.spec.blobs}


WRITER, READER = LmdbWriter, LmdbReader
