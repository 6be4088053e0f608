"""A folder of numbered images as one video."""

import fnmatch
import itertools
import re
from collections import Counter, defaultdict

from raydata.sources.files import suffixes, walk
from raydata.sources.files.entries import Entry, Folder

_SHOWN = 4
_NUMBER = re.compile("[0-9]+")
_AFTER_A_WORD = re.compile(r"(.*[^\W\d_][0-9]+[^0-9]+)([0-9]+)[^0-9]*")  # as in cam2_0001


def _name(entry: Entry) -> str:
    return entry.key.rpartition("/")[2]


def _numbers(entry: Entry) -> list[int]:
    return [int(digits) for digits in _NUMBER.findall(walk.stem(_name(entry)))]


def is_frame(entry: Entry) -> bool:
    return walk.suffix(entry.key) in suffixes.IMAGES and bool(_numbers(entry))


def matches(entry: Entry, pattern: str | None) -> bool:
    return pattern is None or fnmatch.fnmatchcase(_name(entry), pattern)


def as_video(key: str, frames: list[Entry], one_sequence: bool) -> Entry:
    """Sorts `frames` by their numbers, so that 2.png comes before 10.png. With `one_sequence`,
    only two frames with the same number count as a sign of several."""
    frames.sort(key=lambda entry: (_numbers(entry), entry.key))
    problem = next((entry.file.problem for entry in frames if entry.file.problem), None)
    pairs = itertools.pairwise(frames)
    twins = next(((a, b) for a, b in pairs if _numbers(a) == _numbers(b)), None)
    if (twins or not one_sequence) and (patterns := _sequences(list(map(_name, frames)))):
        shown = ", ".join(f"'{pattern}'" for pattern in patterns)
        advice = "" if twins else ", or take all as one with '*'"
        problem = (
            "ambiguous",
            (
                f"it holds several sequences of frames, such as {shown}; choose one with "
                f"--frame-pattern{advice}"
            ),
        )
    elif twins:
        problem = (
            "ambiguous",
            (
                f"{twins[0].key} and {twins[1].key} have the same number; --frame-pattern chooses "
                "which files are frames"
            ),
        )
    file, folder = frames[0].file, frames[0].folder
    source = file.source if file.inside else file.source.rpartition("/")[0]
    size = sum(entry.file.size or 0 for entry in frames)
    return Entry(
        key or source.rpartition("/")[2],
        walk.ListedFile(key, source, size, None, file.inside, problem),
        Folder(folder.source, folder.parts[:-1], folder.archive),
    )


def _sequences(names: list[str]) -> list[str]:
    """Patterns for the longest sequences among these files, or none if they are one sequence."""
    shape_of = {name: _pattern(name) for name in names}
    shapes = Counter(shape_of.values())
    stems = {_NUMBER.sub("0", walk.stem(name)) for name in names}
    has_twins = len(set(map(walk.stem, names))) < len(names)  # such as 1.jpg and 1.png
    # Where most names differ in their words, those are hashes or the like.
    if 1 < len(shapes) <= len(names) / 2 and (len(stems) > 1 or has_twins):
        return [
            _narrowed(shape, [name for name in names if shape_of[name] != shape])
            for shape, _ in shapes.most_common(_SHOWN)
        ]
    counted: defaultdict[str, set[str]] = defaultdict(set)
    for name in names:
        if found := _AFTER_A_WORD.fullmatch(walk.stem(name)):
            counted[found[1]].add(found[2])
    if len(counted) > 1 and len(set.intersection(*counted.values())) > 1:
        return [f"{_escaped(start)}*" for start in counted][:_SHOWN]
    return []


def _escaped(text: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", text)


def _pattern(name: str) -> str:
    stem = walk.stem(name)
    return _NUMBER.sub("*", _escaped(stem)) + name[len(stem) :]


def _narrowed(pattern: str, others: list[str]) -> str:
    """`*.png` fits 1_mask.png and mask_1.png too, so it must say where the digits are."""
    for form in (pattern, pattern.replace("*", "*[0-9]"), pattern.replace("*", "[0-9]*")):
        if not fnmatch.filter(others, form):
            return form
    return pattern
