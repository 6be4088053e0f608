"""Hugging Face's metadata file describes the files below its folder."""

import tempfile
from pathlib import Path

import pyarrow as pa

from raydata.sources.files import contents
from raydata.sources.metadata import lookup
from raydata.sources.metadata.described import Description
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import MetadataLayout
from raydata.sources.tables.read import MissingColumn, Table
from raydata.sources.tables.roles import PATH

METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def read(inputs: Inputs) -> None:
    if inputs.has_table:
        return
    description = Description(inputs)
    keys = sorted(key for key in inputs.others if key.rpartition("/")[2] in METADATA_FILES)
    if not (keys := [key for key in keys if _add(description, inputs, key)]):
        return
    files, tables = inputs.table, description.rows()
    paths = [
        [key[: key.rfind("/") + 1] + lookup.normal(name)]
        for key, table in zip(keys, tables, strict=True)
        for name in table[PATH].to_pylist()
    ]
    chosen, rows = lookup.of_rows(files, pa.concat_tables(tables), paths)
    if len(omitted := lookup.without(files, chosen)):  # they stay inputs
        text = f"some files have no row in {description.where}"
        inputs.ledger.add("files_without_rows", text, omitted["key"].to_pylist())
    inputs.table = pa.concat_tables([chosen, omitted])
    description.apply(pa.concat_tables([rows, rows.take(pa.nulls(len(omitted), "int64"))]))


LAYOUT = MetadataLayout(read, order=60, suffixes=(".jsonl", ".csv", ".parquet"))


def _add(description: Description, inputs: Inputs, key: str) -> bool:
    """Add one file to `description`, unless it is no such table."""
    file, named = inputs.others[key], inputs.options.path_col
    with tempfile.TemporaryDirectory() as scratch:
        uri = file.source
        if file.inside:
            (content,) = contents.read_all([file])
            uri = f"{scratch}/{key.rpartition('/')[2]}"
            Path(uri).write_bytes(content if isinstance(content, bytes) else b"")
        try:
            table = Table(uri, [named or "file_name"], whole=True)
        except MissingColumn as error:
            if named:
                raise
            table = None
            is_empty = not error.schema.names
        if table and table.has_header:
            description.add(table.whole(), contents.path_of(file), table.main, table)
            inputs.use([key])
            return True
    if not table and is_empty:
        inputs.ledger.add("unread_tables", "metadata files that are empty", [key])
    else:
        text, remedy = "metadata files with no file_name, not read", "--path-col names the column"
        inputs.ledger.add("unread_tables", text, [key], remedy=remedy)
    return False
