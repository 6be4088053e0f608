"""A machine's processes share one bounded cache of remote shards and large indexes.

Each file has a lock for whoever is making it. The lock of the whole cache is held only to make
room, so no process waits for a download that it does not need.
"""

import contextlib
import fcntl
import hashlib
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import filelock

from raydata.core import storage
from raydata.core.errors import DamagedError, UsageError

T = TypeVar("T")
Spans = tuple[tuple[int, int], ...]  # the start and the stop of some of a file's bytes, in order
DEFAULT_BYTES = 20 * 10**9
_REQUEST_BYTES = 128 << 20


def capacity() -> int:
    text = os.environ.get("RAYDATA_CACHE_GB", str(DEFAULT_BYTES / 1e9))
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise UsageError(f"RAYDATA_CACHE_GB must be a number, not {text!r}.") from None


def _root() -> Path:
    default = Path(tempfile.gettempdir(), f"raydata-cache-{os.getuid()}")
    root = Path(os.environ.get("RAYDATA_CACHE_DIR") or default)
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return root


def _shard_name(sha256: str, spans: Spans = ()) -> str:
    if spans:
        return hashlib.sha256(repr((sha256, spans)).encode()).hexdigest() + ".spans.shard"
    # Earlier releases share the folder, and their `SHA.shard` may hold anything.
    return f"{bytes.fromhex(sha256).hex()}.checked.shard"


def download(uri: str, target: Path, sha256: str, size: int) -> None:
    """Copy a file. Raise DamagedError, and leave no copy, unless it has this checksum."""
    digest = hashlib.sha256()
    # Not truncated first: a draft in the cache holds its room by its length.
    with open(target, "r+b" if target.exists() else "wb") as sink:
        for chunk in _chunks(uri, size):
            digest.update(chunk)
            sink.write(chunk)
        sink.truncate()
    if digest.hexdigest() != sha256:
        target.unlink()
        raise DamagedError("its checksum differs from the manifest's")


def _chunks(uri: str, size: int) -> Iterator[bytes]:
    if size <= _REQUEST_BYTES:
        yield storage.read_sized(uri, size)  # in one request
        return
    with storage.open_file(uri) as source:
        while chunk := source.read(_REQUEST_BYTES):
            yield chunk


def _download_spans(uri: str, target: Path, spans: Spans) -> None:
    """No checksum covers these, so their reader has to check each blob."""
    with open(target, "r+b") as sink:
        for start, stop in spans:
            source = storage.RemoteFile(uri, stop)
            for at in range(start, stop, _REQUEST_BYTES):
                sink.write(source.read_at(min(_REQUEST_BYTES, stop - at), at))


def fetch(uri: str, sha256: str, size: int, spans: Spans = ()) -> Path:
    """Return a local copy of a shard, or of its `spans` end to end. One shard larger than the whole
    cache is still held, alone."""
    name = _shard_name(sha256, spans)
    size = sum(stop - start for start, stop in spans) or size
    if path := _whole(name, size):
        return path
    with making(name):
        if not _whole(name, size):
            with draft(name, size) as target:
                if spans:
                    _download_spans(uri, target, spans)
                else:
                    download(uri, target, sha256, size)
    return _root() / name


def _whole(name: str, size: int) -> Path | None:
    with contextlib.suppress(FileNotFoundError):
        if (path := used(name)).stat().st_size == size:
            return path
    return None


def opened(
    uri: str, sha256: str, size: int, open_local: Callable[[str], T], spans: Spans = ()
) -> tuple[T, Path]:
    while True:
        path = fetch(uri, sha256, size, spans)
        with filelock.FileLock(_root() / "lock"):  # keeps the copy from going before it is open
            if path.exists():
                return open_local(str(path)), path


def discard(sha256: str, spans: Spans = ()) -> None:
    """Forget a copy that was damaged on the local disk."""
    with filelock.FileLock(_root() / "lock"):
        (_root() / _shard_name(sha256, spans)).unlink(missing_ok=True)


def holds(sha256: str, spans: Spans = ()) -> bool:
    return (_root() / _shard_name(sha256, spans)).exists()


def release(sha256: str, spans: Spans = ()) -> None:
    """Make a copy the first to go."""
    with contextlib.suppress(FileNotFoundError):
        os.utime(_root() / _shard_name(sha256, spans), (0, 0))


def used(name: str) -> Path:
    """Return a file of the cache, which now is the last to go. Raise FileNotFoundError."""
    os.utime(path := _root() / name)
    return path


@contextlib.contextmanager
def making(name: str) -> Iterator[None]:
    """Wait for any other process that is making this file."""
    path = _root() / f"{name}.lock"
    with filelock.FileLock(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)  # at worst two waiters both make it, each in its own draft


@contextlib.contextmanager
def draft(name: str, size: int = 0) -> Iterator[Path]:
    """Yield a file to fill, under `making`. It counts as `size` bytes at once, and takes its name
    at the end."""
    root = _root()
    path = root / f"{name}.{uuid.uuid4().hex}.draft"
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(path.unlink, missing_ok=True)
        with filelock.FileLock(root / "lock"):
            _make_room(root, capacity() - size)
            file = cleanup.enter_context(open(path, "wb"))
            fcntl.flock(file, fcntl.LOCK_EX)
            file.truncate(size)
        yield path
        with filelock.FileLock(root / "lock"):
            _make_room(root, capacity())
            os.replace(path, root / name)


def _make_room(root: Path, allowed: int) -> None:
    """The least recently used files go first."""
    held, total = [], 0
    for entry in os.scandir(root):
        with contextlib.suppress(FileNotFoundError):
            if entry.name.endswith((".shard", ".index")):
                held.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
                total += entry.stat().st_size
            elif entry.name.endswith(".draft"):
                if _is_abandoned(Path(entry.path)):
                    os.unlink(entry.path)
                else:
                    total += entry.stat().st_size
    for _, size, path in sorted(held):
        if total <= allowed:
            break
        Path(path).unlink(missing_ok=True)
        total -= size


def _is_abandoned(draft: Path) -> bool:
    """Its maker holds a lock on it for as long as it lives."""
    with open(draft, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
