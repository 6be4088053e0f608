"""This module lists the members of tar and zip files, with the places at which they lie."""

import posixpath
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator

from raydata.core import storage
from raydata.core.errors import UsageError, one_line
from raydata.core.records import Member

_COMPRESSED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_MAX_LINKS = 40
Place = tuple[int, str]  # a member's size, and where it is


def is_archive(name: str) -> bool:
    return name.lower().endswith((".tar", ".zip", *_COMPRESSED))


def members(
    source: str, all_links: bool = True, hidden: list[str] | None = None
) -> Iterator[tuple[str, int, str]]:
    """Yield each file's name, size and `inside` place. Of two with one name the later counts, and
    the name is added to `hidden`.

    Without `all_links`, a link to a later member is an empty file, as it was in format version 1.
    """
    if source.lower().endswith(_COMPRESSED):
        raise UsageError(
            f"{source} is compressed as a whole, so its members cannot be read in parallel; "
            "decompress it to a plain .tar first."
        )
    try:
        found = list(_zip(source) if source.lower().endswith(".zip") else _tar(source, all_links))
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise UsageError(f"{source} is a damaged archive ({one_line(error)}).") from error
    if hidden is not None:
        hidden += (Counter(name for name, _ in found) - Counter(dict(found).keys())).elements()
    for name, (size, inside) in dict(found).items():
        clean = posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
        yield storage.printable(clean), size, inside


def _zip(source: str) -> Iterator[tuple[str, Place]]:
    with storage.open_file(source) as file, zipfile.ZipFile(file) as archive:
        for number, member in enumerate(archive.infolist()):
            if not member.is_dir():
                yield member.filename, (member.file_size, str(Member("zip", str(number))))


def _range(offset: int) -> str:
    return str(Member("range", str(offset)))


def _tar(source: str, all_links: bool) -> Iterator[tuple[str, Place]]:
    with storage.open_file(source) as file, tarfile.open(fileobj=file, mode="r:") as archive:
        places: dict[str, Place] = {}
        links: dict[str, str] = {}
        for member in archive:
            links.pop(member.name, None)
            if member.isfile():
                if member.name in places:
                    yield member.name, places[member.name]
                places[member.name] = member.size, _range(member.offset_data)
            elif member.islnk() or member.issym():
                base = posixpath.dirname(member.name) if member.issym() else ""
                target = posixpath.normpath(posixpath.join(base, member.linkname))
                places[member.name] = (
                    places.get(target) or places.get(f"./{target}") or (0, _range(0))
                )
                if all_links and (member.issym() or not places[member.name][0]):
                    links[member.name] = target
        # tarfile takes a header that is cut off for the archive's end.
        if file.read_at(tarfile.BLOCKSIZE, archive.offset) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it is cut off")
        yield from (places | _followed(links, places)).items()


def _followed(links: dict[str, str], places: dict[str, Place]) -> dict[str, Place]:
    """Return the place at the end of each chain of links. One to a folder stands for its files."""
    names = {posixpath.normpath(name): name for name in places}
    found: dict[str, Place] = {}
    for link, target in links.items():
        for _ in range(_MAX_LINKS):
            if names.get(target) not in links:
                break
            target = links[names[target]]
        if target not in names and "." not in posixpath.basename(link):
            below = (name for name in names if name.startswith(f"{target}/"))
            found |= {link + name.removeprefix(target): places[names[name]] for name in below}
        elif target in names and names[target] not in links:
            found[link] = places[names[target]]
    return found
