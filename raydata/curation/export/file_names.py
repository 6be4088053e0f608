"""Keys become relative paths that are safe on every file system, and that no two rows share."""

import re
import unicodedata
from collections import Counter

import xxhash

from raydata.sources.files import suffixes

_ODD = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"|?*#/\\]')
_HIDDEN = re.compile(r"^[\s._]{2,}|^[\s.]")  # readers of folders pass over .name and __name
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)  # on Windows
_EXTENSION = re.compile(r"\.\w+(?=([#~]\d+)*$)")  # a clip's or a repeat's number may follow it
_FILE_ENDINGS = (*suffixes.IMAGES, *suffixes.VIDEOS, ".txt", ".bin", ".json", ".parquet")
_PART_BYTES = 180
_PATH_BYTES = 700


def safe_part(text: str) -> str:
    """Return a name for a folder, or for a file before its extension. It never looks like a whole
    file's name, so a folder cannot take a file's place."""
    part = _HIDDEN.sub("_", _ODD.sub("_", unicodedata.normalize("NFC", text)))
    part = part.encode()[:_PART_BYTES].decode(errors="ignore").rstrip(". ").rstrip() or "_"
    if _DEVICE.fullmatch(part):
        return f"_{part}"
    return f"{part}_" if part.casefold().endswith(_FILE_ENDINGS) else part


def stem_of(key: str) -> str:
    """Return a key's path without the extension, since the stored picture may have another."""
    key = _EXTENSION.sub(lambda found: "" if suffixes.is_media(found[0]) else found[0], key)
    parts = [safe_part(part) for part in re.split(r"[/\\]", key) if part not in ("", ".", "..")]
    path = "/".join(parts or ["_"])
    return path if len(path.encode()) <= _PATH_BYTES else parts[-1]


class UniqueNames:
    """A name that was given out before, in any letter case, comes back with `~2`, `~3` and on."""

    def __init__(self) -> None:
        self._taken: set[int] = set()
        self._repeats: Counter[int] = Counter()
        self.changed = 0

    def claim(self, wanted: str) -> str:
        name, first = wanted, _folded(wanted)
        while (folded := _folded(name)) in self._taken:
            self._repeats[first] += 1
            name = f"{wanted}~{self._repeats[first] + 1}"
        self._taken.add(folded)
        self.changed += name != wanted
        return name


def _folded(name: str) -> int:
    return xxhash.xxh3_64_intdigest(unicodedata.normalize("NFD", name.upper().casefold()).encode())
