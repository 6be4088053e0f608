"""YOLO has a text file for each image. A line holds a class and then, as shares of the image, a
box's centre and size, those and keypoints, or the corners of an outline."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import yaml

from raydata.core import storage
from raydata.core.errors import UsageError, one_line, opt
from raydata.media import outlines
from raydata.sources.files import walk
from raydata.sources.files.contents import Content, path_of, read_all, text_of
from raydata.sources.metadata.boxes.annotation import Annotation, Box, corners

YAML = (".yaml", ".yml")
_MARGIN = 0.01  # for rounding
_SAMPLE, _MOST = 1000, 0.8  # lines that decide their form, and the share that must agree
_VISIBILITY = re.compile(rb"[012](\.0*)?")


class LineForm(NamedTuple):
    """A form says what a line of more than five numbers holds."""

    outlines: bool = False  # the corners of a polygon, in place of the box
    points: int = 0  # or so many keypoints after the box,
    values: int = 3  # with this many numbers each


def line_form(
    texts: Iterable[Content], document: Mapping[str, Any], wants_points: bool
) -> LineForm:
    """Take the form from `kpt_shape` in the YAML, or else from the lines. Poses all have one
    length, and every third of their numbers is a visibility."""
    if shape := document.get("kpt_shape"):
        if not re.fullmatch(r"[1-9][0-9]{0,8} [23]", " ".join(map(str, shape))):
            raise UsageError(
                f"kpt_shape must be a number of points, and 2 or 3, not {shape!r:.60}."
            )
        return LineForm(False, int(shape[0]), int(shape[1]))
    lines = (line.split() for t in texts if isinstance(t, bytes) for line in t.splitlines())
    long = list(itertools.islice((words for words in lines if len(words) > 6), _SAMPLE))
    if not long:
        return LineForm()
    length = Counter(map(len, long)).most_common(1)[0][0]
    alike = [words for words in long if len(words) == length]
    poses = sum(all(map(_VISIBILITY.fullmatch, words[7::3])) for words in alike)
    if (length - 5) % 3 == 0 and poses >= _MOST * len(long):
        return LineForm(False, (length - 5) // 3)
    if wants_points and length % 2 and len(alike) >= _MOST * len(long):
        return LineForm(False, (length - 5) // 2, 2)
    return LineForm(outlines=True)


def parse(content: Content, file: str, names: Mapping[str, str], form: LineForm) -> Annotation:
    """Without `names`, a class is called by its number."""
    annotation = Annotation(file)
    try:
        lines = text_of(content).splitlines()
    except ValueError as error:
        return Annotation(file, problem=str(error))
    for number, line in enumerate(lines, 1):
        if words := line.split():
            annotation.add(f"line {number}: ", _box, words, names, form)
    return annotation


def _box(words: list[str], names: Mapping[str, str], form: LineForm) -> Box:
    is_outline = form.outlines and len(words) >= 7 and len(words) % 2
    fits = is_outline or len(words) in (5, 5 + form.points * form.values)
    if not fits or not re.fullmatch(r"[0-9]{1,5}(\.0*)?", words[0]):
        more = "an outline" if form.outlines else "four more"
        more = f"a box with {form.points} keypoints" if form.points else more
        raise ValueError(f"{' '.join(words)!r:.60} is not a class's number and {more}")
    number = str(int(float(words[0])))
    if names and number not in names:
        raise ValueError(f"there is no class {number} among the {len(names)} names")
    name, values = names.get(number, number), list(map(float, words[1:]))
    if not all(-_MARGIN <= value <= 1 + _MARGIN for value in values[: None if is_outline else 4]):
        what = "corners" if is_outline else "centre and size"
        raise ValueError(f"its {what} are not shares of the image, from 0 to 1")
    if is_outline:
        xs, ys = values[::2], values[1::2]
        sides = corners(min(xs), min(ys), max(xs), max(ys))
        return Box(sides, name, outline=outlines.of_polygons([values]))
    x, y, width, height = values[:4]
    sides = corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Box(sides, name, points=_points(values[4:], form) if values[4:] else b"")


def _points(values: list[float], form: LineForm) -> bytes:
    """Without a visibility, a point at 0, 0 or below it is not labelled."""
    points = np.array(values).reshape(form.points, form.values)
    if not (np.abs(points[:, :2]) <= 2).all():
        raise ValueError("its keypoints are not shares of the image, from 0 to 1")
    if form.values == 2:
        points = np.column_stack([points, 2 * ((points >= 0).all(axis=1) & points.any(axis=1))])
    return points.tobytes()


def is_names_file(name: str) -> bool:
    base = name.rpartition("/")[2]
    return walk.suffix(base) in (".names", *YAML) or base == "classes.txt"


def find_names(
    folder: str, files: Iterable[walk.ListedFile]
) -> tuple[dict[str, str], walk.ListedFile | None]:
    """Return the classes by number, and their file: one of `files`, or up to two folders above."""
    levels = [[file for file in files if is_names_file(file.name)]]
    for _ in range(2):
        folder = folder.rpartition("/")[0]
        if folder and not folder.endswith("/"):
            uris = {name: f"{folder}/{name}" for name in filter(is_names_file, _names_in(folder))}
            levels.append([walk.ListedFile(name, uri, None, None) for name, uri in uris.items()])
    for level in levels:
        found = {file: names for file in level if (names := read_names(file))}
        if len({tuple(names.items()) for names in found.values()}) > 1:
            raise UsageError(
                f"{' and '.join(map(path_of, list(found)[:3]))} name different classes: "
                f"choose with {opt('classes')}."
            )
        if found:
            return next((names, file) for file, names in found.items())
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
