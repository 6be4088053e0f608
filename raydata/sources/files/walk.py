"""Find the files under folders, globs, bucket prefixes and archives."""

import fnmatch
import functools
import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow.fs as pafs

from raydata.core import storage
from raydata.core.errors import UsageError
from raydata.sources.files import archives
from raydata.store.folder import META

Members = Callable[[str], Iterator[tuple[str, int, str]]]  # as `archives.members`


class ListedFile(NamedTuple):
    name: str  # below its source, with "/"
    source: str
    size: int | None
    mtime: int | None
    inside: str | None = None
    problem: tuple[str, str] | None = None  # a failure's reason and message

    @property
    def place(self) -> tuple[str, int | None, int | None, str | None]:
        """The file's source, size, time and place inside its source, as a plan holds them."""
        return self.source, self.size, self.mtime, self.inside

    @property
    def is_in_tar(self) -> bool:
        return bool(self.inside) and self.source.lower().endswith(".tar")


class Root(NamedTuple):
    """One of the user's sources, with everything in it."""

    folder: str  # what names are relative to
    files: Iterator[ListedFile]


def suffix(name: str) -> str:
    """The extension in lower case, with its dot."""
    base = name[name.rfind("/") + 1 :]
    dot = base.rfind(".")
    return base[dot:].lower() if dot > 0 else ""


def stem(name: str) -> str:
    return name[: len(name) - len(suffix(name))]


def natural_order(name: str) -> tuple[list[int | str], str]:
    """Return a key by which numbers in names sort as numbers, though they are not zero-filled."""
    parts = re.split("([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name


def is_hidden(name: str) -> bool:
    return any(p.startswith(".") or p in ("__MACOSX", META) for p in name.split("/"))


def root(uri: str, members: Members | None = None) -> Root:
    """A path that exists is taken literally, whatever brackets it holds; else it is a glob.
    Archives are opened only if there is a function that lists their `members`."""
    if storage.is_remote(uri):
        storage.check_bucket(uri)
    kind = _kind(uri)
    if kind == pafs.FileType.Directory:
        return Root(uri, _below(uri))
    if kind == pafs.FileType.File:
        folder, name = uri.rsplit("/", 1)
        file = _file(uri, storage.printable(name))
        if members and archives.is_archive(name):
            return Root(uri, unpacked(file, "", members))
        return Root(folder or "/", iter([file]))
    if not glob.has_magic(uri):
        raise UsageError(f"{storage.printable(uri)} does not exist.")
    parts = uri.split("/")
    literal = next(
        at
        for at in range(len(parts))
        if glob.has_magic(parts[at]) and _kind("/".join(parts[: at + 1])) != pafs.FileType.Directory
    )
    folder = "/".join(parts[:literal]) or "/"
    return Root(folder, _matches(folder, parts[literal:], members))


def _kind(uri: str) -> pafs.FileType:
    if storage.is_remote(uri):
        return storage.info(uri).type
    if os.path.isdir(uri):
        return pafs.FileType.Directory
    return pafs.FileType.File if os.path.exists(uri) else pafs.FileType.NotFound


def _below(folder: str) -> Iterator[ListedFile]:
    if storage.is_remote(folder):
        return _objects(folder)
    return _entries(folder, "", frozenset())


def _matches(folder: str, pattern: list[str], members: Members | None) -> Iterator[ListedFile]:
    """Files that match, and everything in folders that match."""
    if _kind(folder) != pafs.FileType.Directory:
        raise UsageError(f"{folder} does not exist.")
    tests = tuple(None if p == "**" else re.compile(fnmatch.translate(p)) for p in pattern)
    if storage.is_remote(folder) or tests[0] is None:
        files = _below(folder)
    else:  # do not walk folders that cannot match
        files = _entries(folder, "", frozenset(), tests[0])
    for file in files:
        if _fits(tests, file.name.split("/")):
            if members and archives.is_archive(file.name):
                yield from unpacked(file, f"{file.name}/", members)
            else:
                yield file


def _fits(tests: tuple[re.Pattern[str] | None, ...], parts: list[str]) -> bool:
    if not tests:
        return True
    if tests[0] is None:
        return any(_fits(tests[1:], parts[skip:]) for skip in range(len(parts) + 1))
    return bool(parts and tests[0].match(parts[0])) and _fits(tests[1:], parts[1:])


def _entries(
    folder: str, prefix: str, above: frozenset[tuple[int, int]], only: re.Pattern[str] | None = None
) -> Iterator[ListedFile]:
    try:
        status = os.stat(folder)
        with os.scandir(folder) as scan:
            entries = list(scan)
    except OSError as error:
        if not prefix:
            raise UsageError(f"Cannot list {folder}: {error.strerror}.") from error
        problem = "unreadable", f"cannot list this folder: {error.strerror}"
        yield ListedFile(prefix, storage.storable(folder), None, None, None, problem)
        return
    identity = status.st_dev, status.st_ino
    if identity in above:  # a symlink back up the tree
        return
    if prefix and any(entry.name == META for entry in entries):  # an output among the inputs
        return
    for entry in entries:
        if is_hidden(entry.name) or (only and not only.match(entry.name)):
            continue
        name = prefix + (entry.name if entry.name.isascii() else storage.printable(entry.name))
        if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
            yield from _entries(entry.path, f"{name}/", above | {identity})
        else:
            yield _file(entry.path, name)


def _file(uri: str, name: str) -> ListedFile:
    if storage.is_remote(uri):
        if not (found := storage.info(uri)).is_file:
            return ListedFile(name, uri, None, None, None, ("missing", "No such object"))
        return ListedFile(name, uri, found.size, found.mtime_ns)
    source = storage.storable(uri)
    try:
        status = os.stat(uri)
    except OSError as error:
        return ListedFile(name, source, None, None, None, ("unreadable", str(error.strerror)))
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would never end
        return ListedFile(name, source, None, None, None, ("unreadable", "not a regular file"))
    return ListedFile(name, source, status.st_size, status.st_mtime_ns)


def stamp(source: str) -> tuple[int | None, int | None]:
    """A file's size and time now, as a listing would record them."""
    found = _file(storage.local_path(source), "")
    return found.size, found.mtime


def _objects(prefix: str) -> Iterator[ListedFile]:
    files = list(storage.objects(prefix))
    outputs = tuple({name.split(META)[0] for name, _ in files if f"/{META}/" in name})
    for name, found in files:
        if not is_hidden(name) and not name.startswith(outputs):
            # Such a key gives no class, and other programs take it for another file's path.
            odd = "//" in f"/{name}"
            problem = ("unreadable", "its key has an empty part (//)") if odd else None
            yield ListedFile(name, f"{prefix}/{name}", found.size, found.mtime_ns, None, problem)


def unpacked(archive: ListedFile, prefix: str, members: Members) -> Iterator[ListedFile]:
    for name, size, inside in members(archive.source):
        if not is_hidden(name):
            yield ListedFile(prefix + name, archive.source, size, archive.mtime, inside)


def root_names(folders: list[str]) -> list[str]:
    """What starts each source's keys: nothing for one source, else the shortest end of its path
    that tells it from the others."""
    distinct = set(folders)
    if len(distinct) == 1:
        return [""] * len(folders)

    @functools.cache
    def endings(depth: int) -> Counter[str]:
        return Counter(ending(folder, depth) for folder in distinct)

    def ending(folder: str, depth: int) -> str:
        return "/".join(folder.split("/")[-depth:])

    names = []
    for folder in folders:
        depth = 1
        while endings(depth)[ending(folder, depth)] > 1:
            depth += 1
        names.append(storage.printable(ending(folder, depth)).lstrip("/") + "/")
    return names
