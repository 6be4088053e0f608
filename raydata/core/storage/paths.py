"""These functions spell local paths and the addresses of objects."""

import os
from urllib.parse import quote, unquote_to_bytes

from raydata.core.errors import UsageError

PathLike = str | os.PathLike[str]
_ESCAPED = "file://"


def locate(path: PathLike) -> str:
    """Return the one spelling of a path that jobs and plans record."""
    text = os.fspath(path)
    if not text:
        raise UsageError("A path is empty.")
    if is_remote(text):
        if not text.startswith(("s3://", "gs://", "hf://")):
            raise UsageError(
                f"{text} is not a local path, an s3:// path or a gs:// path, nor on hf://."
            )
        return text.rstrip("/")
    return os.path.abspath(os.path.expanduser(local_path(text)))


def is_remote(uri: str) -> bool:
    return "://" in uri and not uri.startswith(("/", _ESCAPED))


def storable(path: str) -> str:
    """Return `path` as text that Arrow can hold: a name that is not UTF-8 becomes a file:// URI."""
    if path.isascii() or printable(path) == path:
        return path
    return _ESCAPED + quote(os.fsencode(path))


def printable(name: str) -> str:
    return os.fsencode(name).decode("utf-8", "backslashreplace")


def local_path(uri: str) -> str:
    if uri.startswith(_ESCAPED):
        return os.fsdecode(unquote_to_bytes(uri.removeprefix(_ESCAPED)))
    return uri
