"""Which columns of a table are the label, the caption, the split and the group."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import BOX_LABELS, Group, SplitName, first_of
from raydata.core.errors import UsageError, opt
from raydata.sources import splits
from raydata.sources.listing import BOX_NAMES, GIVEN_BY, carried_name, carried_names
from raydata.sources.metadata import lookup
from raydata.sources.metadata.classes import cell_text, label_names
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.tables import cells
from raydata.sources.tables.cells import PROBLEM
from raydata.sources.tables.labels import Cell, Labels, as_cell, check_label_type
from raydata.sources.tables.read import Table, find_column, no_column

PATH, LABEL = "__path", "__label"
START, END = "__start", "__end"  # seconds
_BOXED = "PredictionString"  # ImageNet on Kaggle: "n01440764 x1 y1 x2 y2", for each object
_FIRST_TIME = re.compile(r"([0-9]+:){0,2}[0-9]+(\.[0-9]*|,[0-9]{1,2})?")  # of reading 1
# Not 1,200, which may be twelve hundred.
_TIME = re.compile(
    r"(?![1-9][0-9]{0,2},[0-9]{3}$)([0-9]+:){0,2}[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?"
)
SPAN_COLUMNS = {
    START: ("start", "time_start", "start_time", "start_seconds"),
    END: ("end", "time_end", "end_time", "end_seconds"),
}
_USUAL = {
    LABEL: ("label", "class", "class_name", "category"),
    "caption": ("caption", "text"),
    **SPAN_COLUMNS,
}


@dataclass(frozen=True)
class Roles:
    """What the user said about the tables that describe the inputs."""

    path_col: str | None = None
    label_col: str | None = None
    caption_col: str | None = None
    group_col: str | None = None
    split_col: str | None = None
    label_type: str | None = None

    def __post_init__(self) -> None:
        check_label_type(self.label_type)

    def given(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass
class Rows:
    """Some tables' rows, in which PATH, LABEL, the caption and the span have our names."""

    roles: Roles
    spans: bool = False
    listing_version: int = 2
    reserved: Collection[str] = ()  # columns that the build adds
    class_numbers: Mapping[str, str] = field(default_factory=dict)  # from --classes
    parts: list[pa.Table] = field(default_factory=list)
    taken: dict[str, str] = field(default_factory=dict)  # each role's column, as it was named
    files: list[str] = field(default_factory=list)
    _seen: dict[str, None] = field(default_factory=dict)

    @property
    def where(self) -> str:
        names = list(dict.fromkeys(file.rpartition("/")[2] for file in self.files))
        return ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")

    def add(self, table: pa.Table, where: str, path: str | None, file: Table | None) -> None:
        """`table` has PROBLEM, and was read from `file`. Its column `path` names the inputs."""
        names = [name for name in table.column_names if name not in (PROBLEM, GIVEN_BY)]
        taken = self._taken([name for name in names if name != path])
        self._seen |= dict.fromkeys(names)
        columns = {name: table[name] for name in (PROBLEM, GIVEN_BY) if name in table.column_names}
        if path:
            columns[PATH] = pa.array(
                [cell_text(v) or "" for v in table[path].to_pylist()], pa.string()
            )
        for role, name in taken.items():
            columns[role] = table[name]
            if role in (START, END):
                columns[role], faults = seconds(
                    table[name].to_pylist(), where, self.listing_version
                )
                columns[PROBLEM] = cells.with_problems(pa.table(columns), faults)[PROBLEM]
            elif role == LABEL and name == _BOXED:
                columns[role] = pc.replace_substring_regex(table[name], r"\s.*", "")
        used = {path, *taken.values()} - {find_column(names, filter(None, [self.roles.group_col]))}
        if LABEL not in taken and (flags := self._flag_columns(names)):
            columns[LABEL], taken[LABEL] = _flagged(table, flags), ", ".join(flags)
        for name in names:
            if name not in used:
                column = table[name]
                if file and file.is_text:
                    tidied = file.as_numbers(column) if self.listing_version > 1 else column
                    column = _numeric(column, tidied)
                columns[f"={name}"] = column
        part = pa.table(columns)
        self.parts.append(
            part if self.listing_version == 1 else cells.one_caption_each(part, where)
        )
        self.taken = taken | self.taken
        self.files.append(where)

    def _taken(self, names: list[str]) -> dict[str, str]:
        usual = dict(_USUAL) if self.spans else {r: _USUAL[r] for r in (LABEL, "caption")}
        if self.listing_version > 1:
            usual[LABEL] += ("labels", _BOXED)
            usual["caption"] += ("captions",)
        for role, named in ((LABEL, self.roles.label_col), ("caption", self.roles.caption_col)):
            usual[role] = (named,) if named else usual[role]
        if BOX_LABELS in self.reserved:
            del usual[LABEL]
        return {role: name for role in usual if (name := find_column(names, usual[role]))}

    def _flag_columns(self, names: list[str]) -> list[str]:
        """With `--label-col a,b,c`, each of these columns says whether a row has that class."""
        wanted = [name.strip() for name in (self.roles.label_col or "").split(",")]
        found = [find_column(names, [name]) for name in wanted]
        return list(filter(None, found)) if len(found) > 1 and all(found) else []

    def joined(self) -> pa.Table:
        """With the union of the tables' columns. The user's own have "=" before their names."""
        for role, named in ((LABEL, self.roles.label_col), ("caption", self.roles.caption_col)):
            if named and role not in self.taken:
                raise no_column(self.where, named, list(self._seen))
        if self.listing_version == 1:
            return self.parts[0]
        schema = cells.union(part.schema for part in self.parts)
        if "caption" in schema.names:
            schema = schema.set(schema.get_field_index("caption"), pa.field("caption", pa.string()))
        pairs = zip(self.parts, self.files, strict=True)
        return pa.concat_tables(cells.conformed(part, schema, where) for part, where in pairs)

    def describe(self, inputs: Inputs, rows: pa.Table) -> None:
        """Give each input its row of `rows`. An input may stand several times, in any order."""
        inputs.fail("bad_row", rows[PROBLEM])
        if LABEL in rows.column_names:
            self._label(inputs, rows[LABEL].to_pylist())
        for role in (START, END):
            if role in rows.column_names:
                inputs.set(role, rows[role])
                inputs.interpretation["spans"] = spans_origin(self.taken)
        if "caption" in rows.column_names:
            inputs.set("caption", rows["caption"].cast(pa.string()))
            inputs.interpretation["captions"] = self._column("caption")
        own = {name[1:]: rows[name] for name in rows.column_names if name.startswith("=")}
        if self.listing_version == 1:
            for name, values in own.items():
                inputs.set(carried_name(name), values)
        else:
            self._carry(inputs, own)
        if GIVEN_BY in rows.column_names and BOX_NAMES not in inputs.table.column_names:
            inputs.set(GIVEN_BY, rows[GIVEN_BY])
        inputs.warnings += _leaks(inputs)
        inputs.table = lookup.numbered(inputs.table)

    def _column(self, role: str) -> str:
        name = self.taken[role]
        return f"the column {name} of {self.where}" if name else self.where

    def _label(self, inputs: Inputs, values: list[object]) -> None:
        if BOX_NAMES in inputs.table.column_names:  # the classes are those of the boxes
            return
        inputs.drop_labels()
        if self.listing_version == 1:
            names, classes = label_names(values)
            inputs.set("class_name", pa.array(names, pa.string()))
            inputs.classes = classes or []
            return
        found: list[Cell] = list(map(as_cell, values))
        labels = Labels(set(found), self._column(LABEL), self.roles.label_type, self.class_numbers)
        column, faults = labels.read(found)
        inputs.set(labels.column, column)
        inputs.fail("bad_row", map(faults.get, range(len(found))))
        inputs.classes, inputs.interpretation["labels"] = labels.classes, str(labels)
        inputs.warnings += labels.warnings

    def _carry(self, inputs: Inputs, own: dict[str, pa.ChunkedArray]) -> None:
        split = split_column(list(own), own.__getitem__, self.roles.split_col, self.where)
        group = group_column(list(own), self.roles.group_col, self.where)
        if split and inputs.types.pop(splits.SPLIT, None):  # the table overrules the folders
            inputs.table = inputs.table.drop_columns(splits.SPLIT)
        stored = carried_names(own, {*self.reserved, *inputs.types})
        for name, values in own.items():
            inputs.set(stored[name], split_names(values) if name == split else values)
        if split:
            inputs.types[stored[split]] = SplitName()
            inputs.interpretation["splits"] = f"the column {split} of {self.where}"
        if group:
            inputs.types[stored[group]] = Group()
            inputs.interpretation["groups"] = f"the column {group} of {self.where}"
        if LABEL not in self.taken and own and "labels" not in inputs.interpretation:
            inputs.interpretation["labels"] = (
                f"none; --label-col names one of {', '.join(list(own)[:8])}"
            )


def spans_origin(columns: Mapping[str, str]) -> str:
    """For the summary. `columns` has the name of each role's column."""
    names = " and ".join(columns[role] for role in SPAN_COLUMNS if role in columns)
    return f"{names}, in seconds (--no-spans takes whole videos)"


def _leaks(inputs: Inputs) -> list[str]:
    """Stored splits are kept as they came, even if a file or a group is in two of them."""
    if not (split := first_of(inputs.types, SplitName)):
        return []
    name = first_of(inputs.types, Group)
    groups = map(cell_text, inputs.table[name or "key"].to_pylist())
    pairs = set(zip(groups, inputs.table[split].to_pylist(), strict=True))
    counts = Counter(group for group, side in pairs if group and side)
    if shared := [group for group, count in counts.items() if count > 1]:
        noun = "groups" if name else "files"
        return [f"some {noun} are in several splits: {len(shared):,}, such as {min(shared)}"]
    return []


def split_column(
    names: Sequence[str], read: Callable[[str], cells.Column], named: str | None, where: str
) -> str | None:
    """The one that the user named, or else `split` if it holds names such as train and val."""
    name = find_column(names, [named or splits.SPLIT])
    if named and not name:
        raise no_column(where, named, names)
    if name and not named:
        values = pc.unique(split_names(read(name))).drop_null().to_pylist()
        return name if any(map(splits.usual_name, values)) else None
    return name


def split_names(column: cells.Column) -> cells.Column:
    texts = pc.utf8_trim_whitespace(cells.converted(column, pa.string())[0])
    return pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)


def group_column(names: Sequence[str], named: str | None, where: str) -> str | None:
    if named and not find_column(names, [named]):
        raise no_column(where, named, names)
    return find_column(names, [named]) if named else None


def needs_a_table(roles: Roles) -> None:
    for name in roles.given():
        raise UsageError(
            f"{opt(name)} is about a table's columns: name the table with {opt('list')}."
        )


def _flagged(table: pa.Table, names: list[str]) -> pa.Array:
    marks = [map(cell_text, table[name].to_pylist()) for name in names]
    rows = [
        [name for name, mark in zip(names, row, strict=True) if _is_set(mark)]
        for row in zip(*marks, strict=True)
    ]
    return pa.array(rows, pa.list_(pa.string()))


def _is_set(mark: str | None) -> bool:
    return (mark or "").lower() in ("1", "1.0", "true", "yes", "y", "x")


def _numeric(column: pa.ChunkedArray, tidied: pa.ChunkedArray) -> pa.ChunkedArray:
    """A text column as numbers, if its `tidied` cells are all plain numbers. `007` stays text."""
    texts = pc.utf8_trim_whitespace(tidied)
    texts = pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)
    whole = "-?(0|[1-9][0-9]{0,14})"
    for pattern, kind in ((whole, "int64"), (whole + r"(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?", "f8")):
        if pc.all(pc.match_substring_regex(texts, f"^{pattern}$")).as_py():
            return texts.cast(kind)
    return column


def seconds(
    values: list[object], where: str, listing_version: int
) -> tuple[pa.Array, cells.Faults]:
    """12.5, 12,5 or 0:00:12.5. NaN is an empty cell, as pandas writes one."""
    pattern = _TIME if listing_version > 1 else _FIRST_TIME
    times: list[float | None] = [None] * len(values)
    faults = {}
    for row, text in enumerate(map(cell_text, values)):
        if text and pattern.fullmatch(text):
            parts = reversed(text.replace(",", ".").split(":"))
            times[row] = sum(float(part) * 60**place for place, part in enumerate(parts))
        elif text and (listing_version == 1 or text.lower() != "nan"):
            faults[row] = f"{text!r} in {where} is not a time: write 12.5 or 0:00:12.5"
    return pa.array(times, pa.float64()), faults
