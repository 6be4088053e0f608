"""Read, while listing, the small files that describe inputs."""

import functools
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from raydata.core import storage
from raydata.core.errors import one_line
from raydata.core.records import Member
from raydata.sources.files.walk import ListedFile

Content = bytes | str  # a file's bytes, or why they cannot be read


def read_all(files: Sequence[ListedFile]) -> list[Content]:
    """Each archive is opened once, and a bucket is asked for many files at a time."""
    in_archives: defaultdict[str, list[ListedFile]] = defaultdict(list)
    for file in files:
        if file.inside:
            in_archives[file.source].append(file)
    plain = [file for file in files if not file.inside]
    found = dict(zip(plain, _each(_plain, plain), strict=True))
    for source, members in in_archives.items():
        with storage.open_file(source) as archive:
            if source.lower().endswith(".zip"):
                read = functools.partial(_zipped, zipfile.ZipFile(archive))
                found.update(zip(members, map(read, members), strict=True))
            else:
                found.update(
                    zip(members, _each(functools.partial(_range, archive), members), strict=True)
                )
    return [found[file] for file in files]


def text_of(content: Content) -> str:
    """Raises ValueError."""
    if isinstance(content, str):
        raise ValueError(content)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None


def path_of(file: ListedFile) -> str:
    """For a message."""
    return f"{file.name} in {file.source}" if file.inside else file.source


def _each(read: Callable[[ListedFile], Content], files: list[ListedFile]) -> list[Content]:
    if any(storage.is_remote(file.source) for file in files):
        return storage.in_parallel(read, files, storage.REMOTE_REQUESTS)
    return list(map(read, files))


def _plain(file: ListedFile) -> Content:
    if file.problem:
        return file.problem[1]
    try:
        return storage.read_bytes(file.source)
    except (FileNotFoundError, PermissionError) as error:
        return one_line(error)


def _position(file: ListedFile) -> int:
    return int(Member.parse(file.inside or "").position)


def _range(archive: Any, file: ListedFile) -> Content:
    return archive.read_at(file.size, _position(file)) if file.size else b""


def _zipped(archive: zipfile.ZipFile, file: ListedFile) -> Content:
    try:
        return archive.read(archive.infolist()[_position(file)])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        return one_line(error)
