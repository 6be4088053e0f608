"""The user's text files, local or remote, gzipped or not."""

import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from typing import TextIO

from raydata.core import storage
from raydata.core.errors import UsageError, one_line


@contextlib.contextmanager
def open_text(uri: str) -> Iterator[TextIO]:
    if not storage.is_remote(uri) and os.path.isdir(uri):
        raise UsageError(f"{uri} is a folder, not a file.")
    try:
        with io.BufferedReader(storage.open_file(uri), 1 << 20) as file:
            stream = gzip.GzipFile(fileobj=file) if uri.lower().endswith(".gz") else file
            yield io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
    except FileNotFoundError:
        raise UsageError(f"{uri} does not exist.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{uri} is not UTF-8 text; save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{uri} is a damaged gzip file ({one_line(error)}).") from error


def read_text(uri: str) -> str:
    with open_text(uri) as file:
        return file.read()
