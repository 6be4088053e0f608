"""A `.cls` file with an input's name holds its label. In a tar, a `.json` holds further columns."""

import json
from typing import Any

import pyarrow as pa

from raydata.sources.files import contents
from raydata.sources.listing import GIVEN_BY
from raydata.sources.metadata.described import Description
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import MetadataLayout
from raydata.sources.tables import cells
from raydata.sources.tables.cells import PROBLEM
from raydata.sources.tables.read import schema_of_rows, table_of_rows, without_null_types
from raydata.sources.tables.roles import LABEL, PATH


def read(inputs: Inputs) -> None:
    if inputs.has_table:
        return
    objects = inputs.beside(".json")
    if not inputs.is_multi:
        objects = [key if key and inputs.others[key].is_in_tar else None for key in objects]
    keys = {".json": objects, ".cls": inputs.beside(".cls")}
    files = {
        suffix: inputs.use_sidecars(suffix, some) for suffix, some in keys.items() if any(some)
    }
    if not files:
        return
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
    schema = without_null_types(schema_of_rows(found, as_written=inputs.is_multi))
    table = table_of_rows(found, schema, where)
    has_classes = LABEL in table.column_names and inputs.options.label_type != "none"
    classes = table[LABEL] if has_classes else None
    table = table.select([name for name in table.column_names if name != LABEL])
    description = Description(inputs, spans=False)  # a sample in a tar is cut already
    description.add(table.append_column(PATH, pa.array(range(len(table)))), where, PATH)
    (rows,) = description.rows()
    places = rows[PATH].cast(pa.int64())  # a list of captions repeats its input
    inputs.table = inputs.table.take(places)
    if classes is not None and not inputs.options.label_col:
        rows, description.roles[LABEL] = cells.with_column(rows, LABEL, classes.take(places)), ""
    description.apply(rows)


LAYOUT = MetadataLayout(read, order=70, suffixes=(".cls", ".json"))


def _parsed(suffix: str, text: str) -> dict[str, Any]:
    if suffix == ".cls":
        return {LABEL: text.strip()}
    value = json.loads(text)
    return value if isinstance(value, dict) else {"json": value}
