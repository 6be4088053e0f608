"""YOLO text: a file for each image, with a class, a centre and a size from 0 to 1 on each line."""

import re
from collections.abc import Iterable, Mapping

import yaml

from raydata.core import storage
from raydata.core.errors import UsageError, one_line, opt
from raydata.sources.files import walk
from raydata.sources.files.contents import Content, path_of, read_all, text_of
from raydata.sources.metadata.boxes.annotation import Annotation, Box, corners

_MARGIN = 0.01  # for rounding


def parse(content: Content, file: str, names: Mapping[str, str]) -> Annotation:
    """Without `names`, a class is called by its number."""
    annotation, where = Annotation(file), ""
    try:
        for number, line in enumerate(text_of(content).splitlines(), 1):
            where = f"line {number}: "
            if words := line.split():
                annotation.boxes.append(_box(words, names))
    except ValueError as error:
        return Annotation(file, problem=f"{where}{error}")
    return annotation


def _box(words: list[str], names: Mapping[str, str]) -> Box:
    if len(words) != 5 or not re.fullmatch(r"[0-9]{1,5}(\.0*)?", words[0]):
        raise ValueError(f"{' '.join(words)!r:.60} is not a class's number and four more")
    number = str(int(float(words[0])))
    if names and number not in names:
        raise ValueError(f"there is no class {number} among the {len(names)} names")
    x, y, width, height = values = list(map(float, words[1:]))
    if not all(-_MARGIN <= value <= 1 + _MARGIN for value in values):
        raise ValueError("its centre and size are not shares of the image, from 0 to 1")
    sides = corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Box(sides, names.get(number, number))


def is_names_file(name: str) -> bool:
    base = name.rpartition("/")[2]
    return walk.suffix(base) in (".names", ".yaml", ".yml") or base == "classes.txt"


def find_names(folder: str, files: Iterable[walk.ListedFile]) -> tuple[dict[str, str], str | None]:
    """The classes by number, and their file: one of `files`, or one up to two folders above."""
    levels = [[file for file in files if is_names_file(file.name)]]
    for _ in range(2):
        folder = folder.rpartition("/")[0]
        if folder and not folder.endswith("/"):
            uris = {name: f"{folder}/{name}" for name in filter(is_names_file, _names_in(folder))}
            levels.append([walk.ListedFile(name, uri, None, None) for name, uri in uris.items()])
    for level in levels:
        found = {path_of(file): names for file in level if (names := read_names(file))}
        if len({tuple(names.items()) for names in found.values()}) > 1:
            raise UsageError(
                f"{' and '.join(list(found)[:3])} name different classes: choose with "
                f"{opt('classes')}."
            )
        if found:
            return next((names, path) for path, names in found.items())
    return {}, None


def _names_in(folder: str) -> list[str]:
    try:
        return storage.Folder(folder).names()
    except PermissionError:
        return []


def read_names(file: walk.ListedFile) -> dict[str, str]:
    """From Darknet's list, or from the `names` of Ultralytics' YAML."""
    uri = path_of(file)
    try:
        text = text_of(*read_all([file]))
    except ValueError as error:
        raise UsageError(f"{uri} cannot be read: {error}.") from None
    if walk.suffix(file.name) not in (".yaml", ".yml"):
        return {
            str(n): name for n, name in enumerate(filter(None, map(str.strip, text.splitlines())))
        }
    try:
        document = yaml.load(text, yaml.BaseLoader)  # for which a class called "no" is not False
    except yaml.YAMLError as error:
        if not re.search(r"^\W*names\b", text, re.M):
            return {}
        raise UsageError(f"{uri} is not YAML ({one_line(error)}).") from None
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, list):
        return {str(number): str(name) for number, name in enumerate(names)}
    if isinstance(names, dict) and all(map(str.isdecimal, names)):
        return {str(int(number)): str(names[number]) for number in sorted(names, key=int)}
    return {}
