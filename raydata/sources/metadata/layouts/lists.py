"""`--list` names tables of files. Only those files are inputs."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.errors import UsageError, opt
from raydata.sources import splits
from raydata.sources.listing import BOX_NAMES
from raydata.sources.metadata import lookup
from raydata.sources.metadata.described import Description
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import MetadataLayout
from raydata.sources.tables import headerless
from raydata.sources.tables.cells import PROBLEM, note_lists
from raydata.sources.tables.read import Table
from raydata.sources.tables.roles import CAPTION, LABEL, PATH

PATH_COLUMNS = (
    *("path", "file", "file_name", "file_path", "image", "image_path", "image_name", "video"),
    *("video_path", "key", "youtube_id", "image_id", "video_id", "name", "id"),
)
_ADVICE = f"; name the one that holds the files with {opt('path_col')}"
_LISTS = f" Its cells hold lists: {opt('multi')} reads a row with several pictures."


def read(inputs: Inputs) -> None:
    if not (uris := inputs.options.list):
        return
    named, bare = inputs.options.path_col, False
    description = Description(inputs, split_of=splits.of_files(uris))
    for uri in uris:
        table = Table(uri, [named] if named else PATH_COLUMNS, advice=_ADVICE, whole=True)
        rows, path = table.whole(), table.main
        if not table.has_header:
            rows, path, bare = _split_lines(rows, inputs, uri), "path", True
        description.add(rows, uri, path, table)
    advice = "" if named or bare else f" If another column names them, give {opt('path_col')}."
    rows = pa.concat_tables(description.rows())
    if inputs.source.kind == "images" and note_lists(inputs.ledger, rows[PATH]):
        advice = _LISTS
    rows = take_listed(inputs, rows, ", ".join(uris), advice)
    if bare and LABEL in rows.column_names:
        description.roles[LABEL], where = "", description.where
        if not inputs.options.label_type and _numbers_the_folders(inputs, rows[LABEL], where):
            rows = rows.drop_columns(LABEL)
    has_prose = bare and CAPTION in rows.column_names and LABEL not in rows.column_names
    is_split = any(splits.in_file_name(uri.rpartition("/")[2]) for uri in uris)
    if not is_split and BOX_NAMES not in inputs.table.column_names:
        inputs.classes = []  # such a list may choose some of the classes
    description.apply(rows)
    if has_prose:
        remedy = "--label-col caption makes it a class"
        inputs.interpretation["captions"] = f"the text after each file ({remedy})"
        if len(pc.unique(rows[CAPTION])) <= 0.8 * len(rows):
            text = f"the text in {description.where} repeats, and was taken as captions"
            inputs.ledger.add("captions_or_labels", text, remedy=remedy)


LAYOUT = MetadataLayout(read, order=50)


def take_listed(inputs: Inputs, rows: pa.Table, where: str, advice: str = "") -> pa.Table:
    """Make each row's file an input, and pass over the others. Return the rows."""
    files = inputs.table
    inputs.table, rows = lookup.of_rows(files, rows, [[name] for name in rows[PATH].to_pylist()])
    if inputs.table["size"].null_count == len(rows):
        first = inputs.table["key"][0].as_py()
        raise UsageError(
            f"No file named in {where} was found in the sources; the first is {first!r}.{advice}"
        )
    inputs.passed_over["not in the list"] += len(lookup.without(files, inputs.table))
    return rows


def _split_lines(lines: pa.Table, inputs: Inputs, uri: str) -> pa.Table:
    lines = lines.filter(pc.match_substring_regex(lines[0], r"[^\s,;|]"))
    columns = headerless.columns(lines[0].to_pylist(), inputs.keys)
    if "path" not in columns:
        columns["path"] = inputs.keys
        text = f"{uri} names no file, so its lines were taken as the labels of the files in their"
        inputs.ledger.add("labels_by_order", f"{text} sorted order")
        if "ground_truth" in uri and columns["label"][0].isdigit() and not inputs.class_numbers:
            raise UsageError(
                f"The numbers in {uri} are not in the order of the class folders: give "
                f"{opt('classes')} a file with lines such as `1 n02119789`, or list "
                "LOC_val_solution.csv instead."
            )
    several = (c for c in columns.get("label", ()) if re.fullmatch(r"[-0-9.]+( +[-0-9.]+)+", c))
    if not inputs.options.label_type and (example := next(several, None)):
        raise UsageError(
            f"{uri} has several numbers after a file, {example!r}: give {opt('label_type')} multi "
            "if all are its labels, or else a header that names the columns."
        )
    texts = {name: pa.array(values, pa.string()) for name, values in columns.items()}
    return pa.table({**texts, PROBLEM: lines[PROBLEM]})


def _numbers_the_folders(inputs: Inputs, labels: pa.ChunkedArray, where: str) -> bool:
    """Say whether the labels only count the class folders, from 0 or from 1 as UCF101's do. Then
    a list without labels gives the same ones."""
    pairs = set(zip(inputs.table["class_name"].to_pylist(), labels.to_pylist(), strict=True))
    numbers = {(name, int(n)) for name, n in pairs if name and str(n).isdecimal()}
    if not numbers or len(numbers) < sum(1 for name, label in pairs if name and label):
        return False
    places = {name: place for place, name in enumerate(inputs.classes)}
    if {number - places[name] for name, number in numbers} in ({0}, {1}):
        inputs.interpretation["labels"] = (
            f"the folders, which the numbers in {where} count (--label-type class keeps those)"
        )
        return True
    if len(numbers) == len(dict(numbers)) > 1:
        inputs.ledger.add(
            "class_order",
            f"the numbers in {where} are not in the order of the class folders, so a list without "
            "numbers gets other labels",
            remedy="--classes gives both one map",
        )
    return False
