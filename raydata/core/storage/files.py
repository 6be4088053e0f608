"""These functions read a file or an object by its address."""

import contextlib
import errno
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.fs as pafs

from raydata.core.errors import UsageError, one_line
from raydata.core.storage.paths import is_remote, local_path, printable
from raydata.core.storage.retries import PATIENCE
from raydata.core.storage.scratch import ScratchFile

if TYPE_CHECKING:
    from raydata.core.storage.bucket import Bucket, Object

_ACCESS = ("AWS_NO_SIGN_REQUEST", "AWS_REQUEST_PAYER", "GS_NO_SIGN_REQUEST", "GS_USER_PROJECT")
_HUB = "HF_ENDPOINT"
# A client is made again when one of these changes.
_SETTINGS = (
    *_ACCESS,
    "AWS_CONFIG_FILE",
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_PROFILE",
    "STORAGE_EMULATOR_HOST",
)
_buckets: dict[tuple[object, ...], "Bucket"] = {}
_GZIP_MAGIC = b"\x1f\x8b"
_PIECE_BYTES = 16 << 20


def worker_environment() -> dict[str, str]:
    """Return the settings that a cluster's workers need from this process. None is a secret."""
    return {name: os.environ[name] for name in (*_ACCESS, _HUB, PATIENCE) if name in os.environ}


def bucket_of(uri: str) -> tuple["Bucket", str]:
    """Return the client of an object's bucket, and its key."""
    # Not parsed as a URI: in an object's key, "%", "+", "?" and "#" are plain characters.
    scheme, path = uri.split("://", 1)
    name, _, key = path.partition("/")
    # One per process, as connections must not be shared across a fork.
    identity = (scheme, name, os.getpid(), *map(os.environ.get, _SETTINGS))
    if identity not in _buckets:
        _buckets.setdefault(identity, _new_bucket(scheme, name))  # threads that race get the same
    return _buckets[identity], key


def _new_bucket(scheme: str, name: str) -> "Bucket":
    """Import a store's library only now, so that local jobs start sooner."""
    if scheme == "s3":
        from raydata.core.storage.s3 import S3Bucket

        return S3Bucket(name)
    if scheme == "hf":
        from raydata.core.storage.hub import HubBucket

        return HubBucket(name)
    from raydata.core.storage.gcs import GcsBucket

    return GcsBucket(name)


class RemoteFile(io.RawIOBase):
    """This file reads an object's stored bytes. It holds no connection: each read is a request."""

    def __init__(self, uri: str, size: int) -> None:
        self._uri, self._size, self._position = uri, size, 0

    def size(self) -> int:
        return self._size

    def read_at(self, nbytes: int, offset: int) -> bytes:
        bucket, key = bucket_of(self._uri)
        return bucket.download(key, offset, min(nbytes, self._size - offset))[0]

    def read(self, size: int | None = -1) -> bytes:
        data = self.read_at(self._size if size is None or size < 0 else size, self._position)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(f"Cannot seek before the start of {self._uri}.")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class SizeChanged(Exception):
    """An object no longer has the size that it was listed with."""


def open_file(uri: str, listed_size: int | None = None) -> Any:
    """Open a seekable binary file with `size()`, whose `read_at(nbytes, offset)` several threads
    can call: a `pyarrow.OSFile` or a `RemoteFile`. An object must still have its `listed_size`."""
    if not is_remote(uri):
        return pa.OSFile(os.fsencode(local_path(uri)))
    bucket, key = bucket_of(uri)
    found = bucket.stat(key)
    if listed_size not in (None, found.size):
        raise SizeChanged
    file = RemoteFile(uri, found.size)
    if not (_says_gzip(uri, found.encoding) and file.read_at(2, 0) == _GZIP_MAGIC):
        return file
    copy = ScratchFile()  # gzip has no ranges
    for piece in _unpacked(uri, io.BufferedReader(file, _PIECE_BYTES)):
        copy.append(piece)
    return pa.OSFile(os.fsencode(copy.path))  # which outlives its name


def read_bytes(uri: str) -> bytes:
    """Read a whole file. An object takes one request, so it is never a mix of two versions."""
    if is_remote(uri):
        bucket, key = bucket_of(uri)
        return _content(uri, *bucket.download(key))
    with open_file(uri) as file:
        return file.read()


def read_sized(uri: str, size: int) -> bytes:
    """Read an object whose content should have `size` bytes, or `size + 1` if it has grown."""
    bucket, key = bucket_of(uri)
    data, encoding = bucket.download(key, 0, size + 1)
    if _says_gzip(uri, encoding) and len(data) > size:  # gzip has made it longer
        data, encoding = bucket.download(key)
    return _content(uri, data, encoding, size)


def read_listed(uri: str, listed_size: int, most: int) -> bytes:
    """Read an object that must still have its `listed_size`. Content that unpacks to more than
    `most` bytes is cut one byte after them."""
    bucket, key = bucket_of(uri)
    data, encoding = bucket.download(key, 0, listed_size + 1)
    if len(data) != listed_size:
        raise SizeChanged
    return _content(uri, data, encoding, most)


def _says_gzip(uri: str, encoding: str) -> bool:
    """Tell whether to unpack an object. One that is named .gz is left to whoever reads it."""
    return "gzip" in encoding.lower() and not uri.lower().endswith((".gz", ".tgz"))


def _content(uri: str, stored: bytes, encoding: str, most: int | None = None) -> bytes:
    if not (_says_gzip(uri, encoding) and stored.startswith(_GZIP_MAGIC)):
        return stored
    content = bytearray()
    for piece in _unpacked(uri, io.BytesIO(stored)):
        content += piece
        if most is not None and len(content) > most:
            return bytes(content[: most + 1])
    return bytes(content)


def _unpacked(uri: str, stored: io.BufferedIOBase) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=stored) as stream:
            yield from iter(lambda: stream.read(_PIECE_BYTES), b"")
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise OSError(errno.EIO, f"its gzip is damaged ({one_line(error)})", uri) from error


def info(uri: str) -> pafs.FileInfo:
    """Tell a file from a folder. An object's size is the stored one, as in a listing."""
    if not is_remote(uri):
        if printable(path := local_path(uri)) == path:
            return pafs.LocalFileSystem().get_file_info(path)
        # Arrow takes no name that is not UTF-8.
        kind = pafs.FileType.Directory if os.path.isdir(path) else pafs.FileType.File
        return pafs.FileInfo(
            printable(path), kind if os.path.exists(path) else pafs.FileType.NotFound
        )
    (bucket, key), path = bucket_of(uri), uri.partition("://")[2]
    found = None
    with contextlib.suppress(FileNotFoundError):
        found = bucket.stat(key)
    if not (found and (found.size or not _marks_folder(bucket, key))):
        is_folder = found or bucket.is_folder(key)
        return pafs.FileInfo(path, pafs.FileType.Directory if is_folder else pafs.FileType.NotFound)
    return pafs.FileInfo(path, pafs.FileType.File, size=found.size, mtime_ns=found.mtime_ns)


def _marks_folder(bucket: "Bucket", key: str) -> bool:
    """Some programs mark a folder by an empty object of its very name, with no slash."""
    try:
        return bucket.is_folder(key)
    except PermissionError:
        return False


def objects(uri: str) -> Iterator[tuple[str, "Object"]]:
    """Yield the objects at any depth below a bucket's prefix, each with its name below it."""
    bucket, key = bucket_of(uri)
    return ((found.key[len(key) + bool(key) :], found) for found in bucket.objects(key))


def check_bucket(uri: str) -> None:
    """Tell a missing bucket and wrong credentials from a prefix that is merely empty."""
    bucket, key = bucket_of(uri)
    try:
        bucket.check(key)
    except FileNotFoundError:
        raise UsageError(f"The bucket {bucket.name} does not exist.") from None
    except PermissionError as error:
        raise bucket.denied(uri, error) from error
