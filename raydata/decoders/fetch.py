"""`Files` brings inputs' bytes to a decoder, and reads ahead when storage is slow."""

import contextlib
import errno
import functools
import lzma
import os
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raydata.core import storage
from raydata.core.ahead import map_ahead
from raydata.core.errors import BadInput, OutageError, UsageError, one_line
from raydata.core.limits import MAX_FILE_BYTES, MAX_VIDEO_BYTES
from raydata.core.records import File, Member, Reference
from raydata.core.storage.scratch import ScratchFile

Fetched = Iterator[tuple[int, Any]]  # a reference's position, and its payload or BadInput
_AHEAD_BYTES = 96 << 20
_COPIED_BYTES = 16 << 20
_SLOW_SECONDS = 0.0003
_ABOUT_ONE_FILE = (errno.EACCES, errno.EPERM, errno.EISDIR, errno.ELOOP, errno.ENOTDIR, errno.EIO)


def attempt(load: Callable[[Reference], Any], reference: Reference) -> Any:
    if reference.problem:
        return reference.problem
    try:
        return load(reference)
    except BadInput as failure:
        return failure


def _read_ahead(references: list[Reference], load: Callable[[Reference], Any]) -> Iterator[Any]:
    least = _AHEAD_BYTES // (2 * storage.REMOTE_REQUESTS)  # which bounds the count of small files
    return map_ahead(
        storage.RequestPool(storage.REMOTE_REQUESTS),
        functools.partial(attempt, load),
        references,
        _AHEAD_BYTES,
        lambda reference: max(reference.file.size or 0, least),
    )


def _check_size(file: File, size: int) -> None:
    if size != file.size:
        raise _changed()


def _changed() -> BadInput:
    return BadInput("changed", "the file changed after it was listed")


def _check_limit(size: int | None, most: int) -> None:
    if size is not None and size > most:
        raise BadInput("too_large", f"{size:,} bytes is past the limit of {most:,}")


def _read_range(file: Any, size: int, offset: int) -> bytes:
    """Read what was there when the file was listed, so that no part is taken for the whole."""
    if offset + size > file.size() or len(data := file.read_at(size, offset)) != size:
        raise _changed()
    return data


class Files:
    """This reads files, and members of archives, tables and databases."""

    def __init__(self, roots: list[str]) -> None:
        self._roots = roots
        self._lock = threading.Lock()
        self._opening = [threading.Lock() for _ in range(storage.REMOTE_REQUESTS)]
        self._open_file = functools.lru_cache(32)(storage.open_file)
        self._zip = functools.lru_cache(8)(lambda source: zipfile.ZipFile(self._file(source)))
        self._parquet = functools.lru_cache(16)(_ParquetCells)

    def _file(self, source: str) -> Any:
        """Open an archive once for all threads, since one that is stored gzipped is downloaded."""
        with self._opening[hash(source) % len(self._opening)]:
            return self._open_file(source)

    def fetch(self, references: list[Reference], load: Callable[[Reference], Any]) -> Fetched:
        """Load the references in order. Threads only cost time while files come from the page
        cache, so they start once reads have proved slow."""
        waits = 0  # most recent reads must have waited: one may just have lost its core
        for position, reference in enumerate(references):
            file = reference.file
            slow = waits >= 6 or storage.is_remote(file.source or "")
            if slow and not (file.member and file.member.container == "parquet"):
                yield from enumerate(_read_ahead(references[position:], load), position)
                return
            start, working = time.perf_counter(), time.thread_time()
            payload = attempt(load, reference)
            idle = time.perf_counter() - start - (time.thread_time() - working)
            waits = waits + 1 if idle > _SLOW_SECONDS else max(0, waits - 1)
            yield position, payload

    def read(self, file: File) -> bytes:
        """Return the bytes of a reference, or of its caption or mask."""
        size = file.size or 0
        _check_limit(size, MAX_FILE_BYTES)
        try:
            if file.member:
                return self._member(file.source, file.member, size)
            if storage.is_remote(file.source):
                data = storage.read_listed(file.source, size, MAX_FILE_BYTES)
                _check_limit(len(data), MAX_FILE_BYTES)  # it may have been stored gzipped
                return data
            with open(storage.local_path(file.source), "rb", buffering=0) as stream:
                self.check_unchanged(file, os.fstat(stream.fileno()))
                return stream.read()
        except storage.SizeChanged:
            raise _changed() from None
        except OSError as error:
            raise self.failure_or_outage(file.source, error) from error

    def copy(self, file: File) -> ScratchFile:
        """Copy a bucket's object, or a member of a tar or a zip, to a local file."""
        _check_limit(file.size, MAX_VIDEO_BYTES)
        copy = ScratchFile()
        try:
            for piece in self._pieces(file):
                copy.append(piece)
        except BaseException as error:
            copy.remove()
            if isinstance(error, storage.SizeChanged):
                raise _changed() from None
            if isinstance(error, OSError):
                raise self.failure_or_outage(file.source, error) from error
            raise
        return copy

    def _pieces(self, file: File) -> Iterator[bytes]:
        if not file.member:
            whole, start = storage.open_file(file.source, file.size), 0
            _check_limit(end := whole.size(), MAX_VIDEO_BYTES)
        elif file.member.container == "zip":
            with self._zipped(file.source, file.member, file.size or 0) as stream:
                yield from iter(lambda: stream.read(_COPIED_BYTES), b"")
            return
        else:
            whole, start = self._file(file.source), int(file.member.position)
            end = start + (file.size or 0)
        for offset in range(start, end, _COPIED_BYTES):
            yield _read_range(whole, min(_COPIED_BYTES, end - offset), offset)

    @staticmethod
    def check_unchanged(file: File, status: os.stat_result) -> None:
        _check_size(file, status.st_size)

    def _member(self, source: str, member: Member, size: int) -> bytes:
        container, place = member.container, member.position
        if container == "range":
            return _read_range(self._file(source), size, int(place))
        if container == "lmdb":
            from raydata.store.formats.lmdb import Database

            return Database.at(source).get(bytes.fromhex(place)) or b""
        if container == "parquet":
            return b"".join(self._cell(source, member))
        with self._zipped(source, member, size) as stream:
            return stream.read()

    def in_cell(self, file: File) -> list[bytes]:
        """Return the files in a cell of a Parquet table, of which a null has none."""
        assert file.member
        try:
            return self._cell(file.source, file.member)
        except OSError as error:
            raise self.failure_or_outage(file.source, error) from error

    def _cell(self, source: str, member: Member) -> list[bytes]:
        with self._lock:
            cell = self._parquet(source, member.column).at(int(member.position))
        items = (each for each in (cell if isinstance(cell, list) else [cell]) if each is not None)
        return [(each["bytes"] if isinstance(each, dict) else each) or b"" for each in items]

    @contextlib.contextmanager
    def _zipped(self, source: str, member: Member, size: int) -> Iterator[IO[bytes]]:
        with self._lock:
            archive = self._zip(source)
        entries, number = archive.infolist(), int(member.position)
        if number >= len(entries) or entries[number].file_size != size:
            raise _changed()
        try:
            with archive.open(entries[number]) as stream:
                yield stream
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
            raise BadInput("corrupt", one_line(error)) from error
        except RuntimeError as error:  # a password, or a method that zipfile lacks
            raise BadInput("unsupported", one_line(error)) from error

    def failure_or_outage(self, source: str, error: OSError) -> Exception:
        """Blame a file that cannot be read only if the storage around it still works."""
        missing, cause = isinstance(error, FileNotFoundError), one_line(error)
        try:
            if (missing or error.errno in _ABOUT_ONE_FILE) and self._storage_works(source):
                return BadInput("missing" if missing else "unreadable", error.strerror or cause)
        except UsageError as closed:
            return OutageError(closed.template)
        return OutageError(f"The storage of {source} does not answer ({cause}).")

    def _storage_works(self, source: str) -> bool:
        """Look for an unmounted disk, which has no entries. A bucket that cannot be listed, as
        with revoked credentials, raises `UsageError`."""
        path = storage.local_path(source)
        around = [os.path.commonprefix([root + "/", path]) for root in self._roots or [path]]
        folder = max(around, key=len).rpartition("/")[0] or "/"
        if storage.is_remote(source):
            storage.check_bucket(folder if folder.count("/") >= 2 else source)
            return True
        try:
            with os.scandir(folder) as entries:
                return any(entries)
        except (OSError, ValueError):
            return False


class _ParquetCells:
    """This reads a table's column of image bytes forward, in small batches."""

    def __init__(self, source: str, column: str) -> None:
        self._file = pq.ParquetFile(
            storage.open_file(source), buffer_size=1 << 22, pre_buffer=False
        )
        self._column = column
        groups = range(self._file.num_row_groups)
        self._starts = np.cumsum([0, *(self._file.metadata.row_group(g).num_rows for g in groups)])
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._cells: list[Any] = []
        self._first = self._end = 0  # of `_cells`, and of their row group

    def at(self, row: int) -> Any:
        if not self._first <= row < self._end:
            group = int(np.searchsorted(self._starts, row, "right")) - 1
            self._batches = self._file.iter_batches(32, [group], [self._column], use_threads=False)
            self._first, self._end, self._cells = self._starts[group], self._starts[group + 1], []
        while row >= self._first + len(self._cells):
            self._first += len(self._cells)
            self._cells = next(self._batches).column(0).to_pylist()
        return self._cells[row - self._first]
