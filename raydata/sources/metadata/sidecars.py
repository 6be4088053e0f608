"""Files that share an input's name: a caption in `.txt`, a label in `.cls`, columns in `.json`."""

import itertools
import json
import re
from typing import Any

import pyarrow as pa

from raydata.sources.files import contents, walk
from raydata.sources.listing import GIVEN_BY, REFERENCE
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.tables import cells
from raydata.sources.tables.cells import PROBLEM
from raydata.sources.tables.read import schema_of_rows, table_of_rows, without_null_types
from raydata.sources.tables.roles import LABEL, PATH, Rows

CAPTION_FILE = "__caption"
# A second file that belongs to an input: its caption or its mask.
COMPANION = pa.struct([REFERENCE.field(name) for name in ("source", "size", "mtime", "inside")])
_YOLO = re.compile(r"(\s*[0-9]+([ \t]+[-+0-9.eE]*[0-9][-+0-9.eE]*){4,}+[ \t]*(\r?\n|$))+\s*")
_SAMPLES = 8


def companions(files: list[walk.Found | None]) -> pa.Array:
    return pa.array([file and file[1:5] for file in files], COMPANION)


def _beside(inputs: Inputs, suffix: str) -> list[str | None]:
    """For each input, the key of its file with this suffix. Empty if no input has one."""
    stems = {
        walk.stem(key): key
        for key, file in inputs.others.items()
        if walk.suffix(key) == suffix and not file.problem
    }
    keys = [stems.get(k) or stems.get(walk.stem(k)) for k in inputs.keys] if stems else []
    return keys if any(keys) else []


def _take(inputs: Inputs, keys: list[str | None]) -> list[walk.Found | None]:
    files = {key: inputs.used(key) for key in set(keys) if key}
    return [files[key] if key else None for key in keys]


def add_captions(inputs: Inputs, beware_of_boxes: bool, noun: str = "images") -> None:
    """Decoders read them, so that listing a million files opens none."""
    if not (keys := _beside(inputs, ".txt")):
        return
    texts = (inputs.others[key] for key in keys if key and inputs.others[key].size)
    if beware_of_boxes and _are_boxes(list(itertools.islice(texts, _SAMPLES))):
        inputs.warnings.append(
            "the .txt files beside the images hold YOLO boxes, and were passed over; --boxes with "
            "their folder reads them"
        )
        return
    inputs.set(CAPTION_FILE, companions(_take(inputs, keys)))
    inputs.set("caption", pa.nulls(len(keys), pa.string()))
    inputs.interpretation["captions"] = f"the .txt files beside the {noun}"


def _are_boxes(files: list[walk.Found]) -> bool:
    texts = [c.decode("utf-8-sig", "replace") for c in contents.read_all(files) if type(c) is bytes]
    return 2 * sum(bool(_YOLO.fullmatch(text)) for text in texts) > sum(
        map(bool, map(str.strip, texts))
    )


def shard_archives(inputs: Inputs) -> set[str]:
    """The tars that describe their images as WebDataset does."""
    members = {key: file for key, file in inputs.others.items() if _is_in_tar(file)}
    stems = set(map(walk.stem, inputs.keys)) if members else set()
    return {file.source for key, file in members.items() if walk.stem(key) in stems}


def _is_in_tar(file: walk.Found) -> bool:
    return bool(file.inside) and file.source.lower().endswith(".tar")


def apply_sidecars(inputs: Inputs, rows: Rows) -> bool:
    """Labels from `.cls` files, and columns from the `.json` files of a tar."""
    objects = [
        key if key and _is_in_tar(inputs.others[key]) else None for key in _beside(inputs, ".json")
    ]
    files = {
        suffix: _take(inputs, keys)
        for suffix, keys in ((".json", objects), (".cls", _beside(inputs, ".cls")))
        if any(keys)
    }
    if not files:
        return False
    found: list[dict[str, Any]] = [{} for _ in range(len(inputs.table))]
    for suffix, beside in files.items():
        present = {row: file for row, file in enumerate(beside) if file}
        for row, content in zip(present, contents.read_all(list(present.values())), strict=True):
            where = contents.path_of(present[row])
            try:
                found[row] |= {**_parsed(suffix, contents.text_of(content)), GIVEN_BY: where}
            except (ValueError, RecursionError) as error:
                found[row][PROBLEM] = f"{where} cannot be read ({error})"
    where = f"the {' and '.join(sorted(files))} files"
    table = table_of_rows(found, without_null_types(schema_of_rows(found)), where)
    classes = table[LABEL] if LABEL in table.column_names else None
    table = table.select([name for name in table.column_names if name != LABEL])
    rows.spans = False  # a sample in a tar is cut already, and its times say from where
    rows.add(table.append_column(PATH, pa.array(range(len(table)))), where, PATH, None)
    joined = rows.joined()
    places = joined[PATH].cast(pa.int64())  # a list of captions repeats its input
    inputs.table = inputs.table.take(places)
    if classes is not None and not rows.roles.label_col:
        joined, rows.taken[LABEL] = cells.with_column(joined, LABEL, classes.take(places)), ""
    rows.describe(inputs, joined)
    return True


def _parsed(suffix: str, text: str) -> dict[str, Any]:
    if suffix == ".cls":
        return {LABEL: text.strip()}
    value = json.loads(text)
    return value if isinstance(value, dict) else {"json": value}
