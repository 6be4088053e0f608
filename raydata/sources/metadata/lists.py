"""Tables that name files: those of `--list`, and Hugging Face's metadata files."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.errors import UsageError, opt
from raydata.sources import splits
from raydata.sources.files import contents
from raydata.sources.listing import BOX_NAMES, GIVEN_BY
from raydata.sources.metadata import lookup
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.tables import cells, headerless
from raydata.sources.tables.cells import PROBLEM
from raydata.sources.tables.read import MissingColumn, Table
from raydata.sources.tables.roles import END, LABEL, PATH, START, Rows

_FILE = (
    *("path", "file", "file_name", "file_path", "image", "image_path", "image_name", "video"),
    *("video_path", "key", "youtube_id", "image_id", "video_id", "name", "id"),
)
_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_ADVICE = f"; name the one that holds the files with {opt('path_col')}"


def apply_lists(inputs: Inputs, uris: Sequence[str], rows: Rows) -> None:
    """Take the files that the tables name, and no others."""
    files, named, bare = inputs.table, rows.roles.path_col, False
    for uri in uris:
        table = Table(
            uri, [named] if named else _FILE, advice=_ADVICE, whole=rows.listing_version > 1
        )
        found, path = _read(table), table.main
        if not table.has_header and rows.listing_version > 1:
            found, path, bare = _split_lines(found, inputs, rows, uri), "path", True
        rows.add(_given_by(found, uri) if rows.listing_version > 1 else found, uri, path, table)
    joined = rows.joined()
    inputs.table, joined = _chosen(files, joined, [[name] for name in joined[PATH].to_pylist()])
    if inputs.table["size"].null_count == len(joined):
        first = inputs.table["key"][0].as_py()
        advice = "" if named or bare else f" If another column names them, give {opt('path_col')}."
        raise UsageError(
            f"No file named in {', '.join(uris)} was found in the sources; the first is "
            f"{first!r}.{advice}"
        )
    inputs.passed_over["not in the list"] += len(_others(files, inputs.table))
    if bare and LABEL in joined.column_names:
        rows.taken[LABEL] = ""
        if not rows.roles.label_type and _numbers_the_folders(inputs, joined[LABEL], rows.where):
            joined = joined.drop_columns(LABEL)
    is_split = any(splits.in_file_name(uri.rpartition("/")[2]) for uri in uris)
    if not is_split and BOX_NAMES not in files.column_names:
        inputs.classes = []  # such a list may choose some of the classes
    if of_lists := splits.of_files(uris):
        names = pa.array(map(of_lists.get, joined[GIVEN_BY].to_pylist()), pa.string())
        inputs.set_splits(names, "the names of the lists")
    rows.describe(inputs, joined)


def apply_metadata(inputs: Inputs, rows: Rows) -> bool:
    """A metadata file describes the files below its folder. Those that it omits stay inputs."""
    folders, named = [], rows.roles.path_col
    for key in sorted(key for key in inputs.others if key.rpartition("/")[2] in _METADATA):
        file, where = inputs.others[key], contents.path_of(inputs.others[key])
        with tempfile.TemporaryDirectory() as scratch:
            uri = file.source
            if file.inside:
                (content,) = contents.read_all([file])
                uri = f"{scratch}/{key.rpartition('/')[2]}"
                Path(uri).write_bytes(content if isinstance(content, bytes) else b"")
            try:
                table = Table(uri, [named or "file_name"], whole=True)
            except MissingColumn:
                if named:
                    raise
                inputs.warnings.append(f"{where} has no file_name; --path-col names another column")
                continue
            if table.has_header:
                rows.add(_given_by(_read(table), where), where, table.main, table)
                folders += [key[: key.rfind("/") + 1]] * len(rows.parts[-1])
                inputs.used(key)
    if not folders:
        return False
    files, joined = inputs.table, rows.joined()
    names = map(lookup.normal, joined[PATH].to_pylist())
    paths = [[folder + name] for folder, name in zip(folders, names, strict=True)]
    chosen, joined = _chosen(files, joined, paths)
    if len(omitted := _others(files, chosen)):
        inputs.warnings.append(
            f"some files have no row in {rows.where}: {len(omitted):,}, such as {omitted['key'][0]}"
        )
    inputs.table = pa.concat_tables([chosen, omitted])
    rows.describe(inputs, pa.concat_tables([joined, joined.take(pa.nulls(len(omitted), "int64"))]))
    return True


def _read(table: Table) -> pa.Table:
    if not (batches := list(table.batches(table.schema.names))):
        raise UsageError(f"{table.uri} has no rows.")
    return pa.concat_tables(batches)


def _given_by(table: pa.Table, where: str) -> pa.Table:
    return table.append_column(GIVEN_BY, pa.repeat(where, len(table)))


def _others(files: pa.Table, chosen: pa.Table) -> pa.Table:
    return files.filter(pc.invert(pc.is_in(files["key"], chosen["key"])))


def _split_lines(lines: pa.Table, inputs: Inputs, rows: Rows, uri: str) -> pa.Table:
    lines = lines.filter(pc.match_substring_regex(lines[0], r"[^\s,;|]"))
    columns = headerless.columns(lines[0].to_pylist(), inputs.keys)
    if "path" not in columns:
        columns["path"] = inputs.keys
        inputs.warnings.append(
            f"{uri} names no file, so its lines were taken as the labels of the files in their "
            "sorted order"
        )
        if "ground_truth" in uri and columns["label"][0].isdigit() and not rows.class_numbers:
            raise UsageError(
                f"The numbers in {uri} are not in the order of the class folders: give "
                f"{opt('classes')} a file with lines such as `1 n02119789`, or list "
                "LOC_val_solution.csv instead."
            )
    several = (c for c in columns.get("label", ()) if re.fullmatch(r"[-0-9.]+( +[-0-9.]+)+", c))
    if not rows.roles.label_type and (example := next(several, None)):
        raise UsageError(
            f"{uri} has several numbers after a file, {example!r}: give {opt('label_type')} multi "
            "if all are its labels, or else a header that names the columns."
        )
    texts = {name: pa.array(values, pa.string()) for name, values in columns.items()}
    return pa.table({**texts, PROBLEM: lines[PROBLEM]})


def _chosen(files: pa.Table, rows: pa.Table, choices: list[list[str]]) -> tuple[pa.Table, pa.Table]:
    """The reference of each row. Kinetics' downloads are cut already, and named for their span,
    so the rows that find such a file lose theirs."""
    has_spans = {START, END} <= set(rows.column_names)
    if has_spans:
        for names, start, end in zip(
            choices, *(rows[n].to_pylist() for n in (START, END)), strict=True
        ):
            if start is not None and end is not None:
                names.insert(0, f"{names[0]}_{int(start):06d}_{int(end):06d}")
    chosen, used = lookup.find(files, choices)
    if has_spans:
        uncut = pa.array(at == len(names) - 1 for at, names in zip(used, choices, strict=True))
        for name in (START, END):
            rows = cells.with_column(rows, name, pc.if_else(uncut, rows[name], None))
    if rows[PROBLEM].null_count < len(rows):  # a row that cannot be read names no file
        for name in ("failure_reason", "failure_message"):
            chosen = cells.with_column(
                chosen, name, pc.if_else(rows[PROBLEM].is_valid(), None, chosen[name])
            )
    return chosen, rows


def _numbers_the_folders(inputs: Inputs, labels: pa.ChunkedArray, where: str) -> bool:
    """Whether the labels only count the class folders, from 0 or from 1 as UCF101's do. Then a
    list without labels gives the same ones."""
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
        inputs.warnings.append(
            f"the numbers in {where} are not in the order of the class folders, so a list without "
            "numbers gets other labels; --classes gives both one map"
        )
    return False
