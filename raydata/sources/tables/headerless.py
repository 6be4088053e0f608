"""Lists with no header: `path`, `path label`, `path caption`, or one label for each file."""

import re
from collections.abc import Callable, Sequence

from raydata.sources.files import suffixes, walk
from raydata.sources.tables import delimited

_EXTENSION = "|".join(re.escape(suffix) for suffix in suffixes.IMAGES | suffixes.VIDEOS)
_REST = r"(?: *(?P<mark>[\t,;|])| +)(?P<rest>.*)"
# A file's name may hold spaces and commas. Flickr8k puts a caption's number after it.
_AFTER_EXTENSION = re.compile(rf'"?(?P<path>.+?(?:{_EXTENSION}))(?:#[0-9]+)?"?{_REST}', re.I)
_AFTER_WORD = re.compile(rf'"?(?P<path>[^\s,;|"]+)"?{_REST}')
_CAPTION_WORDS = 4


def columns(lines: Sequence[str], keys: Sequence[str]) -> dict[str, list[str]]:
    """`keys` are those of the files. The result has `path`, unless the lines are labels alone."""
    lines = [line.strip() for line in lines]
    bases = {key.rpartition("/")[2].casefold() for key in keys}
    bases |= set(map(walk.stem, bases))

    def is_file(path: str) -> bool:
        return re.split(r"[/\\]", path)[-1].casefold() in bases

    def starts_with_file(line: str) -> bool:
        return bool((found := _AFTER_WORD.fullmatch(line)) and is_file(found["path"]))

    if _mostly(_AFTER_EXTENSION.fullmatch, lines):
        return _split(lines, _AFTER_EXTENSION)
    if not _mostly(is_file, lines) and _mostly(starts_with_file, lines):
        return _split(lines, _AFTER_WORD)
    if len(lines) == len(keys) and not any(
        is_file(line) or suffixes.is_media(line) for line in lines
    ):
        return {"label": lines}
    return {"path": [_unquoted(line) for line in lines]}


def _mostly(test: Callable[[str], object], texts: Sequence[str]) -> bool:
    return 2 * sum(1 for text in texts if test(text)) >= max(1, len(texts))


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text


def _split(lines: Sequence[str], pattern: re.Pattern[str]) -> dict[str, list[str]]:
    paths, rests = [], []
    for line in lines:
        found = pattern.fullmatch(line)
        paths.append(found["path"] if found else line)
        rest, mark = (found["rest"].strip(), found["mark"]) if found else ("", None)
        rests.append(delimited.cells(rest, mark) if mark and rest else [_unquoted(rest)])
    seconds = [rest[0] for rest in rests if rest[0]]
    if _mostly(suffixes.is_media, seconds):  # such as the image's mask
        second = "column_2"
    else:
        second = "caption" if _mostly(_is_prose, seconds) else "label"
    names = [second, *(f"column_{n}" for n in range(3, max(map(len, rests)) + 2))]
    found_columns = {
        name: [rest[at] if at < len(rest) else "" for rest in rests]
        for at, name in enumerate(names)
    }
    return {"path": paths, **{name: cells for name, cells in found_columns.items() if any(cells)}}


def _is_prose(text: str) -> bool:
    return sum(word.isalpha() for word in text.split()) >= _CAPTION_WORDS
