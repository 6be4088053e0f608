"""A lock lets one run at a time write to a folder. A dead run never blocks its successor."""

import contextlib
import errno
import fcntl
import functools
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raydata.core import storage
from raydata.core.errors import OutageError, RaydataError, UsageError
from raydata.store.folder import LOCK, META, TEMP, DatasetFolder

_BEAT_SECONDS = 2.0
_DEAD_AFTER_SECONDS = 10.0
_CLOCKS_AGREE_SECONDS = 900  # S3 refuses a machine whose clock is further off
_PROBE_SECONDS = 0.05  # `is_held` has a file lock for less than this
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # some network file systems
_held: set[int] = set()  # the descriptors of this process's file locks
_no_fork = threading.RLock()


@dataclass(frozen=True)
class LockedFolder(DatasetFolder):
    """A locked folder checks before each write that this run still holds it.

    So a run that stalled, and was taken for dead, writes nothing when it wakes. Workers get a
    plain folder, and look for their run's marker instead.
    """

    check: Callable[[], None] = field(kw_only=True, compare=False)

    def write(self, name: str, data: Any) -> None:
        self.check()
        super().write(name, data)

    def publish(self, draft: Path, name: str) -> None:
        self.check()
        super().publish(draft, name)

    def move(self, old: str, new: str) -> None:
        self.check()
        super().move(old, new)

    def delete(self, name: str) -> None:
        self.check()
        super().delete(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return DatasetFolder, (self.uri, self.staging)


def check_lock(folder: DatasetFolder) -> None:
    """Raise if this run had locked the folder, and another has taken it over."""
    if isinstance(folder, LockedFolder):
        folder.check()


def is_held(folder: DatasetFolder) -> bool:
    """Say whether a live run holds the folder. This writes nothing, and may watch for seconds."""
    if not folder.remote:
        try:
            with open(folder.path(LOCK), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
    written = storage.info(folder.path(LOCK)).mtime_ns
    is_recent = written is not None and time.time() - written / 1e9 < _CLOCKS_AGREE_SECONDS
    return is_recent and _Lease(folder).is_renewed()


@contextlib.contextmanager
def locked(folder: DatasetFolder) -> Iterator[Callable[[], None]]:
    """Hold the folder, and yield a check that raises if another run has taken it over.

    Temporary files go on the way in and out. Actors that outlive their run find their marker
    gone, and publish nothing.
    """
    _prepare_for_forks()
    with (_lease if folder.remote else _file_lock)(folder) as check:
        folder.delete(TEMP)

        def tidy() -> None:
            check()
            folder.delete(TEMP)

        with _finally(tidy):
            yield check


@contextlib.contextmanager
def _finally(tidy: Callable[[], object]) -> Iterator[None]:
    """What cannot be tidied is left to the next run. A failed run does not wait for the store."""
    with contextlib.ExitStack() as stack:
        try:
            yield
        except BaseException:
            stack.enter_context(storage.single_try())
            raise
        finally:
            with contextlib.suppress(OSError, RaydataError):
                tidy()


@functools.cache
def _prepare_for_forks() -> None:
    """A forked worker must not keep the lock alive after its parent is killed, nor start with a
    copy of a library's lock that the heartbeat's thread holds."""

    def in_child() -> None:
        while _held:
            os.close(_held.pop())
        _no_fork.release()

    os.register_at_fork(
        before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=in_child
    )


def _busy(folder: DatasetFolder) -> UsageError:
    return UsageError(f"Another raydata run is writing to {folder.uri}; wait for it or stop it.")


@contextlib.contextmanager
def _file_lock(folder: DatasetFolder) -> Iterator[Callable[[], None]]:
    """The kernel releases this lock when its process dies."""
    new = not os.path.exists(folder.uri)
    try:
        os.makedirs(folder.path(META), exist_ok=True)
        with _no_fork:
            _held.add(descriptor := os.open(folder.path(LOCK), os.O_RDWR | os.O_CREAT, 0o666))
    except OSError as error:
        raise UsageError(f"Cannot write to {folder.uri}: {error.strerror}.") from error
    unused = False
    try:
        if _flock(folder, descriptor):
            try:
                yield lambda: None
            finally:
                if unused := folder.names(META) == ["lock"]:
                    folder.delete(LOCK)  # while it is still ours
        else:
            with _lease(folder) as check:
                yield check
    finally:
        with _no_fork:
            if descriptor in _held:
                _held.remove(descriptor)
                os.close(descriptor)
        if unused:  # a run refused while planning leaves no trace
            with contextlib.suppress(OSError):
                os.rmdir(folder.path(META))
                if new:
                    os.rmdir(folder.uri)


def _flock(folder: DatasetFolder, descriptor: int) -> bool:
    """Take the lock, or return False if this file system has no locks."""
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_PROBE_SECONDS)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), os.stat(folder.path(LOCK))):
            return True
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError as error:
        if error.errno in _NO_FLOCK:
            return False
        raise UsageError(f"Cannot lock {folder.uri}: {error.strerror}.") from error
    raise _busy(folder)  # it is held, or was until its holder deleted it just now


@contextlib.contextmanager
def _lease(folder: DatasetFolder) -> Iterator[Callable[[], None]]:
    lease = _Lease(folder)
    lease.acquire()
    with _finally(lease.release):
        yield lease.check


class _Lease:
    """Object stores have no locks. The holder keeps rewriting one object, and a newcomer watches
    whether it changes, so no two clocks need to agree."""

    def __init__(self, folder: DatasetFolder) -> None:
        self._folder, self._run = folder, uuid.uuid4().hex
        self._renewed = 0.0  # by the wall clock, which also runs while a laptop sleeps
        self._lost = False
        self._process = os.getpid()
        self._stop = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)

    def acquire(self) -> None:
        if self.is_renewed():
            raise _busy(self._folder)
        self._write()
        time.sleep(_BEAT_SECONDS / 2)  # of two runs that start together, the later write wins
        if not self._is_mine():
            raise _busy(self._folder)
        self._heartbeat.start()

    def check(self) -> None:
        if os.getpid() != self._process:  # a forked worker must not keep the lease alive
            return
        if time.time() - self._renewed > _DEAD_AFTER_SECONDS / 2:
            self._renew()  # a newcomer may have had time to take over
        if self._lost:
            raise RaydataError(
                f"Another raydata run took over {self._folder.uri}, so this one stops."
            )

    def release(self) -> None:
        self._stop.set()
        self._heartbeat.join()
        if self._is_mine():
            self._folder.delete(LOCK)

    def is_renewed(self) -> bool:
        """Watch for a live holder. One is dead if it is silent while the store answers, so an
        outage or a slow answer starts the watch again."""
        seen = self._read()
        silent_since = time.monotonic()
        while seen is not None and time.monotonic() - silent_since < _DEAD_AFTER_SECONDS:
            time.sleep(_BEAT_SECONDS / 4)
            asked = time.monotonic()
            try:
                with storage.single_try():
                    now, disturbed = self._read(), False
            except OutageError:
                now, disturbed = self._read(), True
            if now is not None and now != seen:
                return True
            if disturbed or time.monotonic() - asked > _DEAD_AFTER_SECONDS / 2:
                silent_since = time.monotonic()
            seen = now
        return False

    def _beat(self) -> None:
        """Renew the lease with no back-off, so that it beats as soon as the store is back."""
        pause = _BEAT_SECONDS
        while not self._lost and not self._stop.wait(pause):
            try:
                with _no_fork, storage.single_try():
                    self._renew()
                pause = _BEAT_SECONDS
            except (OSError, RaydataError):
                pause = _BEAT_SECONDS / 2

    def _renew(self) -> None:
        asked = time.time()
        mine = self._is_mine()
        if mine and time.time() - asked > _DEAD_AFTER_SECONDS / 2:
            mine = self._is_mine()  # the first answer is too old to act on
        if mine:
            self._write()
        else:
            self._lost = True

    def _write(self) -> None:
        started = time.time()
        self._folder.write_json(LOCK, {"run": self._run, "beat": uuid.uuid4().hex})
        self._renewed = started

    def _is_mine(self) -> bool:
        return (self._read() or {}).get("run") == self._run

    def _read(self) -> Any:
        try:
            return self._folder.read_json(LOCK)
        except ValueError:  # the empty file of a local lock
            return None
