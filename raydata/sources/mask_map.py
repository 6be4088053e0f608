"""`--mask-map` says which class each value or colour of a mask stands for."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.core.options import Options, option
from raydata.sources.files.text import read_text

_TOKEN = r"#[0-9a-fA-F]{6}|[0-9]+-[0-9]+|[0-9]+"
_HOW = "write VALUE=CLASS, LOW-HIGH=CLASS, #RRGGBB=CLASS or R G B CLASS"


@dataclass(frozen=True)
class Masks(Options):
    """These options say how masks and other targets are read."""

    target: str = option("mask", "what the second folder holds", choices=("mask", "image", "depth"))
    mask_map: Any = option(
        None,
        "turn values or colours into classes: 0=0,255=1 or 0-127=0,128-255=1 or "
        "#000000=0,#ff0000=1, or a file of these",
        object,
        metavar="MAP|FILE",
    )
    mask_ignore: int = option(255, "the mask value of padding", low=0, high=65535)

    def _validate(self) -> None:
        if self.target != "mask" and (self.mask_map is not None or self.mask_ignore != 255):
            raise UsageError(
                f"{opt('mask_map')} and {opt('mask_ignore')} are not for {opt('target')} "
                f"{self.target}."
            )
        if self.mask_map is not None:
            self._set("mask_map", mask_map(self.mask_map))


def mask_map(given: Any) -> dict[str, int]:
    """Turn a dict, its text or a file into {"255": 1} or {"#ff0000": 1}."""
    if isinstance(given, Mapping):
        entries: Iterable[str] = (f"{key} = {value}" for key, value in given.items())
    elif isinstance(given, str) and "=" in given and not os.path.exists(given):
        entries = re.findall(r"[^=]*=\s*[^,;\s]*", given)
    else:
        entries = _lines(storage.locate(given))
    found: dict[str, int] = {}
    for keys, index in map(_entry, entries):
        for key in keys:
            if found.setdefault(key, index) != index:
                raise UsageError(f"{opt('mask_map')} gives {key} two classes.")
    if len({key.startswith("#") for key in found}) != 1:
        raise UsageError(f"{opt('mask_map')} needs either values or colours: {_HOW}.")
    return found


def _lines(uri: str) -> list[str]:
    text = read_text(uri)
    if text.lstrip().startswith("{"):
        try:
            return [f"{key} = {value}" for key, value in json.loads(text).items()]
        except ValueError as error:
            raise UsageError(f"{uri} is not JSON ({error}).") from error
    lines = [line for line in text.splitlines() if re.search(r"\w", line)]
    # A title and a header may stand above the entries.
    first = next((at for at, line in enumerate(lines) if re.match(rf"\W*({_TOKEN})\b", line)), 0)
    return lines[first:]


def _entry(text: str) -> tuple[list[str], int]:
    """Return the values or the colour that an entry names, and their class."""
    *keys, index = re.findall(_TOKEN, text) or [""]
    plain = not re.search(r"[^\s,;:=|()\[\]\"']", re.sub(_TOKEN, "", text))
    if plain and index.isdigit() and int(index) <= 65535:
        if len(keys) == 1 and keys[0][0] == "#":
            return [keys[0].lower()], int(index)
        if len(keys) == 1:
            low, _, high = keys[0].partition("-")
            first, last = int(low), int(high or low)
            if 0 <= last - first <= 65535:
                return list(map(str, range(first, last + 1))), int(index)
        if len(keys) == 3 and all(key.isdigit() and int(key) < 256 for key in keys):
            return [f"#{bytes(map(int, keys)).hex()}"], int(index)
    raise UsageError(f"{opt('mask_map')} cannot read {text.strip(', ')!r}: {_HOW}.")
