"""An entry is a listed file with its key and its folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from raydata.sources.files import walk


@dataclass(frozen=True, eq=False)
class Folder:
    """All the entries in one folder share this object."""

    source: int  # which of the user's sources it lies in
    parts: tuple[str, ...]  # below that source
    archive: str | None = None  # the file that holds it


class Entry(NamedTuple):
    key: str
    file: walk.ListedFile
    folder: Folder


def entries(paths: list[str], members: walk.Members | None = None) -> Iterator[Entry]:
    """Yield every file of the user's sources."""
    roots = [walk.root(path, members) for path in paths]
    prefixes = walk.root_names([root.folder for root in roots])
    for number, (root, prefix) in enumerate(zip(roots, prefixes, strict=True)):
        yield from _in_folders(root.files, number, prefix)


def members_of(archive: Entry, members: walk.Members) -> Iterator[Entry]:
    """Yield an archive's members, as `entries` does if a glob names the archive."""
    files = walk.unpacked(archive.file, f"{archive.file.name}/", members)
    return _in_folders(files, archive.folder.source, archive.key.removesuffix(archive.file.name))


def _in_folders(files: Iterator[walk.ListedFile], source: int, prefix: str) -> Iterator[Entry]:
    folders: dict[str, Folder] = {}
    for file in files:
        path = file.name.rpartition("/")[0]
        if (folder := folders.get(path)) is None:
            parts = tuple(path.split("/")) if path else ()
            folder = folders[path] = Folder(source, parts, file.source if file.inside else None)
        yield Entry(prefix + file.name, file, folder)
