"""YOLO has a text file for each image. A line holds a class, and a centre and size up to 1."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from raydata.core import storage
from raydata.core.errors import UsageError, one_line, opt
from raydata.sources.files import walk
from raydata.sources.files.contents import Content, path_of, read_all, text_of
from raydata.sources.metadata.boxes.annotation import Annotation, Box, corners

YAML = (".yaml", ".yml")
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
    return walk.suffix(base) in (".names", *YAML) or base == "classes.txt"


def find_names(folder: str, files: Iterable[walk.ListedFile]) -> tuple[dict[str, str], str | None]:
    """Return the classes by number, and their file: one of `files`, or up to two folders above."""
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


def yaml_in(folder: str) -> walk.ListedFile | None:
    """Return the folder's YAML file, if it has only one."""
    names = [] if storage.info(folder).is_file else _names_in(folder)
    uris = [f"{folder}/{name}" for name in names if walk.suffix(name) in YAML]
    return walk.ListedFile(uris[0], uris[0], None, None) if len(uris) == 1 else None


def _text(file: walk.ListedFile) -> str:
    try:
        return text_of(*read_all([file]))
    except ValueError as error:
        raise UsageError(f"{path_of(file)} cannot be read: {error}.") from None


def read_yaml(file: walk.ListedFile) -> dict[str, Any]:
    text = _text(file)
    try:
        document = yaml.load(text, yaml.BaseLoader)  # for which a class called "no" is not False
    except yaml.YAMLError as error:
        if not re.search(r"^\W*names\b", text, re.M):
            return {}
        raise UsageError(f"{path_of(file)} is not YAML ({one_line(error)}).") from None
    return document if isinstance(document, dict) else {}


def read_names(file: walk.ListedFile) -> dict[str, str]:
    """Read Darknet's list of classes, or the `names` of Ultralytics' YAML."""
    if walk.suffix(file.name) not in YAML:
        lines = filter(None, map(str.strip, _text(file).splitlines()))
        return {str(number): name for number, name in enumerate(lines)}
    names = read_yaml(file).get("names")
    if isinstance(names, list):
        return {str(number): str(name) for number, name in enumerate(names)}
    if isinstance(names, dict) and all(map(str.isdecimal, names)):
        return {str(int(number)): str(names[number]) for number in sorted(names, key=int)}
    return {}
