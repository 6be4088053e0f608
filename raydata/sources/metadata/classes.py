"""`--classes` fixes the label map."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable

from raydata.core import storage
from raydata.core.errors import UsageError, one_line
from raydata.sources.files.text import read_text
from raydata.store.folder import DatasetFolder


def class_map(given: storage.PathLike | Iterable[str] | None, found: list[str]) -> list[str] | None:
    """Return the names in a list, a file or a dataset. They must cover the classes `found`."""
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        where = storage.locate(given)
        names = _read(where, set(found))
    else:
        where, names = "the given classes", [str(name) for name in given]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"The class {twice[0]!r} stands twice in {where}.")
    if unknown := sorted(set(found) - set(names)):
        more = f" (nor are {len(unknown) - 1} more)" if len(unknown) > 1 else ""
        raise UsageError(f"The class {unknown[0]!r} is not in {where}{more}.")
    return names


def class_numbers(given: storage.PathLike | Iterable[str] | None) -> dict[str, str]:
    """Return the name that each number stands for: as in "1 Archery", or else by its place."""
    if given is None:
        return {}
    if isinstance(given, str | os.PathLike):
        given = _read(storage.locate(given), set())
    names = [str(name) for name in given]
    pairs = [re.fullmatch(r"([0-9]+)\s+(.+)", name) for name in names]
    numbered = {str(int(pair[1])): pair[2] for pair in pairs if pair}
    if len(numbered) == len(names):
        return numbered
    return {str(place): name for place, name in enumerate(names)}


def _read(uri: str, found: set[str]) -> list[str]:
    if not storage.info(uri).is_file:
        return DatasetFolder(uri).so_far()[0].job.classes
    text = read_text(uri)
    if uri.lower().endswith(".json"):
        return _from_json(text, uri)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    # "n01440764 tench" (ImageNet) and "1 Archery" (UCF101) name the folder in one of two fields.
    pairs = [line.split(None, 1) for line in lines]
    if not found & set(lines) and all(len(pair) == 2 for pair in pairs):
        for side in (0, 1):
            if found & (set(names := [pair[side] for pair in pairs])):
                return names
    return lines


def _from_json(text: str, uri: str) -> list[str]:
    """Read a list of names, or a map from name to index or from index to name."""
    try:
        stored = json.loads(text)
        if isinstance(stored, dict):
            by_name = all(isinstance(value, int) for value in stored.values())
            places = {v: k for k, v in stored.items()} if by_name else stored
            places = {int(place): name for place, name in places.items()}
            stored = [places[place] for place in range(len(stored))]
        if not isinstance(stored, list):
            raise ValueError("it is neither a list nor a map")
        return [str(name[0] if isinstance(name, list) else name) for name in stored]
    except (ValueError, LookupError) as error:
        message = f"{uri} does not number its classes from 0 without gaps ({one_line(error)})."
        raise UsageError(message) from error
