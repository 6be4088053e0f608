"""`--mask-map` says which class each value or colour of a mask stands for."""

import itertools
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
_HOW = "write VALUE=CLASS, LOW-HIGH=CLASS, LOW-HIGH=FIRST-LAST, #RRGGBB=CLASS or R G B CLASS"


@dataclass(frozen=True)
class Masks(Options):
    """These options say how masks and other targets are read."""

    target: str = option("mask", "what the second folder holds", choices=("mask", "image", "depth"))
    mask_map: Any = option(
        None,
        "turn values or colours into classes: 0=0,255=1 or 0-127=0,128-255=1 or "
        "0=255,1-150=0-149 or #000000=0,#ff0000=1, or a file of these",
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
    for entry in map(_entry, entries):
        for key, index in entry.items():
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


def _entry(text: str) -> dict[str, int]:
    """Return the class of each value, or of the colour, that an entry names."""
    *keys, last = re.findall(_TOKEN, text) or [""]
    plain = not re.search(r"[^\s,;:=|()\[\]\"']", re.sub(_TOKEN, "", text))
    if plain and (classes := _numbers(last)) and classes[-1] <= 65535:
        names: list[str] = []
        if len(keys) == 1:
            names = [keys[0].lower()] if keys[0][0] == "#" else list(map(str, _numbers(keys[0])))
        elif len(keys) == 3 and all(key.isdigit() and int(key) < 256 for key in keys):
            names = [f"#{bytes(map(int, keys)).hex()}"]
        if names and len(classes) in (1, len(names)):
            return dict(zip(names, itertools.cycle(classes)))
        if names:
            raise UsageError(
                f"{opt('mask_map')} shifts {len(names):,} values to {len(classes):,} classes in "
                f"{text.strip(', ')!r}; give as many of each."
            )
    raise UsageError(f"{opt('mask_map')} cannot read {text.strip(', ')!r}: {_HOW}.")


def _numbers(token: str) -> range:
    """Read N or LOW-HIGH. Anything else, and a range longer than any mask's, is empty."""
    low, _, high = token.partition("-")
    found = range(int(low), int(high or low) + 1) if low.isdigit() else range(0)
    return found if found.stop - found.start <= 65536 else range(0)
