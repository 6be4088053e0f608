"""The rows of JSON and JSON Lines files. The `json` module does the parsing."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from raydata.core.errors import UsageError, opt
from raydata.core.ledger import Ledger
from raydata.sources.files.text import open_text
from raydata.sources.tables.cells import PROBLEM

_MAX_ROW = 1 << 28  # characters; COCO's caption files are one value


def rows(
    uri: str, by_line: bool, bare: str, ledger: Ledger, multi: bool = False
) -> Iterator[dict[str, Any]]:
    """`bare` names the column of a list of plain values. A line that is not JSON has a PROBLEM.
    With `multi`, an item of a list or a line is one row, even if it holds nothing but lists."""
    with open_text(uri) as file:
        start = file.read(1 << 10).lstrip()
    with open_text(uri) as file:
        is_document = not by_line or re.match(r"\[|\{\s*[\r\n]", start)
        is_list = start.startswith("[")
        for number, value in enumerate(_values(file, uri) if is_document else _lines(file, uri)):
            is_item = isinstance(value, dict) and (is_list or number or by_line)
            for row in (value,) if multi and is_item else _unwrapped(value, uri):
                if row is not value and is_item and (is_list or number):
                    text = f"{uri} has items that hold only lists, which were cut into rows"
                    ledger.add("lists_zipped", text, remedy="--multi keeps each as one row")
                if row not in ({}, None):
                    yield row if isinstance(row, dict) else {bare: row}


def _lines(file: TextIO, uri: str) -> Iterator[Any]:
    for number, line in enumerate(file, 1):
        try:
            yield from json.loads(f"[{line.strip().rstrip(',')}]")
        except (ValueError, RecursionError) as error:
            yield {PROBLEM: f"line {number} of {uri} is not JSON ({getattr(error, 'msg', error)})"}


def _values(file: TextIO, uri: str) -> Iterator[Any]:
    """The items of a list, or values end to end, without holding the file."""
    decoder, between = json.JSONDecoder(), re.compile(r"[\s,\[\]]*")
    text, at, lines = "", 0, 1
    while True:
        at = between.match(text, at).end()  # type: ignore[union-attr]
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            more = file.read(max(1 << 20, 3 * (len(text) - at)))
            if not more and at == len(text):
                return
            if not more or len(text) - at > _MAX_ROW:
                line = lines + error.lineno - 1
                raise UsageError(f"Line {line} of {uri} is not JSON ({error.msg}).") from None
            text, at, lines = text[at:] + more, 0, lines + text.count("\n", 0, at)
        else:
            yield value


def _unwrapped(value: Any, uri: str) -> Iterable[Any]:
    """Rows out of COCO's captions, pandas' {column: {row: value}}, or {column: [values]}."""
    if not isinstance(value, dict) or not value:
        return value if isinstance(value, list) else (value,)
    if all(_are_objects(value.get(name)) for name in ("images", "annotations")):
        return _coco_captions(value, uri)
    columns = list(value.values())
    if all(isinstance(c, dict) and c and all(map(str.isdigit, c)) for c in columns):
        return ({name: column.get(row) for name, column in value.items()} for row in columns[0])
    if all(isinstance(c, list) and len(c) == len(columns[0]) for c in columns):
        if len(columns) == 1 and _are_objects(columns[0]):
            return columns[0]  # {"data": [rows]}
        return (dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True))
    return (value,)


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _coco_captions(document: dict[str, Any], uri: str) -> Iterator[dict[str, Any]]:
    """A row for each caption, and for each image that has none."""
    captions: dict[str, list[Any]] = {}
    for annotation in document["annotations"]:
        if "bbox" in annotation and "caption" not in annotation:
            raise UsageError(f"{uri} holds COCO's boxes, not captions: give it as {opt('boxes')}.")
        captions.setdefault(str(annotation.get("image_id")), []).append(annotation.get("caption"))
    for image in document["images"]:
        row = {name: image[name] for name in ("file_name", "coco_url") if name in image}
        for caption in captions.pop(str(image.get("id")), [None]):
            yield {**row, "caption": caption, "image_id": image.get("id")}
    for image_id in captions:
        yield {PROBLEM: f"{uri} has captions of the image {image_id}, which it does not list"}
