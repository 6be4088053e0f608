"""A table's cells must fit their columns. One that does not costs its row, and no more."""

import ast
import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.errors import one_line
from raydata.core.ledger import Ledger

PROBLEM = "__problem"  # a column that says what is wrong with a row, if anything is
Column: TypeAlias = pa.Array | pa.ChunkedArray
Faults = dict[int, str]  # by row
_MISFIT = (pa.ArrowException, OverflowError, ValueError, TypeError)


def cell_text(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else str(value).strip() or None


def type_of(values: Sequence[Any]) -> pa.DataType:
    """Return the values' type, or text if they differ or Parquet could not hold them."""
    try:
        kind = pa.array(values).type
    except _MISFIT:
        return pa.string()
    return pa.string() if _contains(kind, _is_empty_struct) else kind


def type_as_written(values: Sequence[Any]) -> pa.DataType:
    """Do as `type_of`, but keep as JSON what Arrow would not give back as it was written."""
    kind = type_of(values)
    is_mixed = kind == pa.string() and any(isinstance(value, list | dict) for value in values)
    return pa.json_() if is_mixed or _contains(kind, pa.types.is_struct) else kind


def _is_empty_struct(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and not kind.num_fields


def _contains(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    return test(kind) or any(_contains(kind.field(n).type, test) for n in range(kind.num_fields))


def widened(types: Iterable[pa.DataType]) -> pa.DataType:
    """Return the type that holds all of these, or else text. Categories become their values."""
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types]
    if pa.json_() in plain:
        return pa.json_()
    try:
        schemas = [pa.schema({"": kind}) for kind in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def union(schemas: Iterable[pa.Schema]) -> pa.Schema:
    types: dict[str, list[pa.DataType]] = {}
    for schema in schemas:
        for field in schema:
            types.setdefault(field.name, []).append(field.type)
    return pa.schema({name: widened(kinds) for name, kinds in types.items()})


def from_values(values: Sequence[Any], kind: pa.DataType) -> tuple[Column, Faults]:
    """Make a column. Where `kind` is text, other values become their JSON."""
    if kind == pa.string():
        values = [v if v is None or type(v) is str else json.dumps(v, default=str) for v in values]
    elif kind == pa.json_():
        values = [
            v if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in values
        ]

    def convert(start: int, count: int) -> pa.Array:
        # Given a type, Arrow would cut 0.5 to 0 without a word.
        some = values[start : start + count]
        return pa.array(some, kind) if kind == pa.json_() else pa.array(some).cast(kind)

    return _by_halves(convert, len(values), kind)


def converted(column: Column, kind: pa.DataType) -> tuple[Column, Faults]:
    if column.type == kind:
        return column, {}
    if kind == pa.json_() or (kind == pa.string() and pa.types.is_nested(column.type)):
        return from_values(column.to_pylist(), kind)
    return _by_halves(lambda at, count: column.slice(at, count).cast(kind), len(column), kind)


def checked(column: pa.Array) -> tuple[Column, Faults]:
    """Empty the cells that Python cannot hold: text that is not UTF-8, or dates past 9999."""
    if pa.types.is_dictionary(column.type):
        values, faults = checked(column.dictionary_decode())
        if faults:
            return pc.dictionary_encode(values).cast(column.type), faults
        return column, {}

    def convert(start: int, count: int) -> pa.Array:
        cells = column.slice(start, count)
        if count < len(column):  # a slice shares the values of the whole
            cells = pa.concat_arrays([cells])
        cells.validate(full=True)
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            pc.min_max(cells).as_py()
        elif _contains(cells.type, pa.types.is_temporal):
            cells.to_pylist()
        return cells

    return _by_halves(convert, len(column), column.type)


def _by_halves(
    convert: Callable[[int, int], Column], count: int, kind: pa.DataType
) -> tuple[Column, Faults]:
    """Convert all the cells at once. If that fails, narrow the fault down, and leave a null."""
    faults: Faults = {}

    def pieces(start: int, count: int) -> list[pa.Array]:
        try:
            done = convert(start, count)
            return done.chunks if isinstance(done, pa.ChunkedArray) else [done]
        except _MISFIT as error:
            if count > 1:
                return pieces(start, count // 2) + pieces(start + count // 2, count - count // 2)
            faults[start] = one_line(error).encode(errors="replace").decode()
            return [pa.nulls(1, kind)]

    return pa.chunked_array(pieces(0, count) if count else [], kind), faults


def table_of(columns: dict[str, tuple[Column, Faults]], problems: Column, where: str) -> pa.Table:
    """Make a table of the columns and PROBLEM, to which their faults are added."""
    table = pa.table({**{name: cells for name, (cells, _) in columns.items()}, PROBLEM: problems})
    for name, (_, faults) in columns.items():
        what = f"its {name.removeprefix('__')} in {where} cannot be read"
        table = with_problems(table, {row: f"{what} ({why})" for row, why in faults.items()})
    return table


def with_problems(table: pa.Table, problems: Faults) -> pa.Table:
    if not problems:
        return table
    added = pa.array(map(problems.get, range(len(table))), pa.string())
    return with_column(table, PROBLEM, pc.coalesce(table[PROBLEM], added))


def with_read(table: pa.Table, name: str, values: Column, faults: Faults) -> pa.Table:
    """Set a column that was read from cells, and fail the rows whose cells could not be."""
    return with_problems(with_column(table, name, values), faults)


def conformed(table: pa.Table, schema: pa.Schema, where: str) -> pa.Table:
    """Give a table the columns of `schema`, and PROBLEM. Those that it lacks are null."""
    columns = {
        field.name: converted(table[field.name], field.type)
        if field.name in table.column_names
        else (pa.nulls(len(table), field.type), {})
        for field in schema
        if field.name != PROBLEM
    }
    return table_of(columns, table[PROBLEM], where)


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def is_list(kind: pa.DataType) -> bool:
    lists = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in lists)


def names_in(cell: Any) -> list[str | None]:
    """Return the files or URLs that a cell names: none, one, a list, or a list as JSON or Python
    write it. A null in a list stays, as interleaved data has one for each text."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", '"')):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, RecursionError):
                cell = parse(cell.strip())
                break
    if not isinstance(cell, list):
        return [name for name in names_in([cell]) if name]
    named = (
        each.get("path") or each.get("url") or each if type(each) is dict else each for each in cell
    )
    return list(map(cell_text, named))


def note_lists(ledger: Ledger, names: Column) -> bool:
    """Say whether cells that should each name one picture hold lists, and record that."""
    has_lists = is_list(names.type) or (
        names.type == pa.string()
        and pc.any(pc.match_substring_regex(names, r"^\[['\"].*\]$")).as_py()
    )
    if has_lists:
        ledger.add(
            "picture_lists", "some rows name a list of pictures", remedy="--multi reads them"
        )
    return bool(has_lists)


def one_caption_each(table: pa.Table, where: str) -> pa.Table:
    """A row with a list of captions, or with such a list as JSON, becomes a row for each."""
    if "caption" not in table.column_names:
        return table
    column = table["caption"]
    if not is_list(column.type):
        is_text = column.type in (pa.string(), pa.large_string())
        if not (is_text and pc.any(pc.starts_with(column, '["')).as_py()):
            return table
    lists = [_captions(cell) or [None] for cell in column.to_pylist()]
    table = table.take([row for row, captions in enumerate(lists) for _ in captions])
    cells, faults = from_values([text for captions in lists for text in captions], pa.string())
    problems = {row: f"its caption in {where} cannot be read ({e})" for row, e in faults.items()}
    return with_read(table, "caption", cells, problems)


def _captions(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.startswith('["'):
        try:
            return json.loads(cell)
        except ValueError:
            return [cell]
    return cell if isinstance(cell, list) else [cell]
