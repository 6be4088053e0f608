"""A column's role is what it holds: a label, a caption, a span, a split or a group."""

import re
from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raydata.sources import splits
from raydata.sources.tables import cells
from raydata.sources.tables.read import find_column, no_column

PATH, LABEL, CAPTION = "__path", "__label", "caption"
START, END = "__start", "__end"  # seconds
HASH, BOXES = "__hash", "__boxes"  # to check a download, and to blur in it
SPAN_COLUMNS = {
    START: ("start", "time_start", "start_time", "start_seconds"),
    END: ("end", "time_end", "end_time", "end_seconds"),
}
# Not 1,200, which may be twelve hundred. NaN is an empty cell, as pandas writes one.
_TIME = re.compile(
    r"(?![1-9][0-9]{0,2},[0-9]{3}$)([0-9]+:){0,2}[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?"
    r"|(?i:nan)"
)


def find_roles(
    names: Sequence[str], usual: Mapping[str, Sequence[str]], named: Mapping[str, str | None]
) -> dict[str, str]:
    """Return each role's column: the one that the user `named`, or else a `usual` one."""
    wanted = {role: [name] if (name := named.get(role)) else usual[role] for role in usual}
    return {role: name for role in wanted if (name := find_column(names, wanted[role]))}


def without_listed_captions(roles: dict[str, str], schema: pa.Schema) -> dict[str, str]:
    """In a row with several pictures, a list of texts stays one, and makes no further rows."""
    kind = schema.field(roles[CAPTION]).type if CAPTION in roles else pa.null()
    is_list = pa.types.is_nested(kind) or kind == pa.json_()
    return {role: name for role, name in roles.items() if role != CAPTION or not is_list}


def named_column(names: Sequence[str], named: str | None, where: str) -> str | None:
    """Return the column that the user named, if any. It must be there."""
    if named and not find_column(names, [named]):
        raise no_column(where, named, names)
    return find_column(names, [named]) if named else None


def split_column(
    names: Sequence[str], read: Callable[[str], cells.Column], named: str | None, where: str
) -> str | None:
    """Return the column that the user named, or else `split` if it holds names such as val."""
    if named or not (name := find_column(names, [splits.SPLIT])):
        return named_column(names, named, where)
    values = pc.unique(split_names(read(name))).drop_null().to_pylist()
    return name if any(map(splits.usual_name, values)) else None


def split_names(column: cells.Column) -> cells.Column:
    texts = pc.utf8_trim_whitespace(cells.converted(column, pa.string())[0])
    return pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)


def seconds(
    column: cells.Column, where: str, pattern: re.Pattern[str] = _TIME
) -> tuple[pa.Array, cells.Faults]:
    """Read times that are written as 12.5, 12,5 or 0:00:12.5."""
    times: list[float | None] = [None] * len(column)
    faults = {}
    for row, text in enumerate(map(cells.cell_text, column.to_pylist())):
        if text and not pattern.fullmatch(text):
            faults[row] = f"{text!r} in {where} is not a time: write 12.5 or 0:00:12.5"
        elif text and text.lower() != "nan":
            parts = reversed(text.replace(",", ".").split(":"))
            times[row] = sum(float(part) * 60**place for place, part in enumerate(parts))
    return pa.array(times, pa.float64()), faults
