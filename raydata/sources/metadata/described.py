"""Tables that are held in memory describe a source's files, row by row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Group, SplitName, first_of
from raydata.columns.boxes import BOX_IDS, IMAGE_ID
from raydata.sources.listing import BOX_NAMES, GIVEN_BY, object_columns
from raydata.sources.metadata import lookup
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.splits import SPLIT
from raydata.sources.tables import cells, numbers
from raydata.sources.tables.cells import PROBLEM, cell_text
from raydata.sources.tables.interpret import Interpreter, Part, finished, spans_origin
from raydata.sources.tables.labels import Labels, as_cell
from raydata.sources.tables.read import Table, find_column, no_column, plain_name
from raydata.sources.tables.roles import (
    CAPTION,
    END,
    LABEL,
    PATH,
    SPAN_COLUMNS,
    START,
    find_roles,
    without_listed_captions,
)

_BOXED = "PredictionString"  # ImageNet on Kaggle: "n01440764 x1 y1 x2 y2", for each object
_USUAL = {
    LABEL: ("label", "class", "class_name", "category", "labels", _BOXED),
    CAPTION: ("caption", "text", "captions"),
}


class Description:
    """A layout adds its tables, matches their `rows` to the inputs, and then calls `apply`.

    `spans` says whether `start` and `end` columns cut videos. `split_of` has the split that a
    table's name gives to its rows.
    """

    def __init__(
        self, inputs: Inputs, spans: bool = True, split_of: Mapping[str, str] | None = None
    ) -> None:
        self._inputs, self._split_of = inputs, split_of or {}
        options = inputs.options
        self._named = {LABEL: options.label_col, CAPTION: options.caption_col}
        self._has_boxes = BOX_NAMES in inputs.table.column_names
        has_labels = not self._has_boxes and options.label_type != "none"
        self._usual = {role: names for role, names in _USUAL.items() if role != LABEL or has_labels}
        if spans and not getattr(options, "no_spans", True):
            self._usual |= SPAN_COLUMNS
        self._parts: list[Part] = []
        self._seen: dict[str, None] = {}
        self.roles: dict[str, str] = {}  # each role's column, as the first table names it

    @property
    def where(self) -> str:
        names = list(dict.fromkeys(part.where.rpartition("/")[2] for part in self._parts))
        return ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")

    def add(self, table: pa.Table, where: str, path: str, file: Table | None = None) -> None:
        """Add a table, with PROBLEM, that was read from `file`. Its `path` names the inputs."""
        options = self._inputs.options
        names = [name for name in table.column_names if name not in (PROBLEM, GIVEN_BY)]
        roles = find_roles([name for name in names if name != path], self._usual, self._named)
        roles = without_listed_captions(roles, table.schema) if self._inputs.is_multi else roles
        columns = {role: table[name] for role, name in roles.items()}
        columns[PATH] = pa.array([cell_text(v) or "" for v in table[path].to_pylist()], pa.string())
        if GIVEN_BY in table.column_names or file:
            columns[GIVEN_BY] = pa.repeat(where, len(table)) if file else table[GIVEN_BY]
        used = {path, *roles.values()} - {find_column(names, filter(None, [options.group_col]))}
        if roles.get(LABEL) == _BOXED:
            columns[LABEL] = pc.replace_substring_regex(table[_BOXED], r"\s.*", "")
        elif LABEL not in roles and (flags := _flag_columns(names, options.label_col)):
            columns[LABEL], roles[LABEL] = _flagged(table, flags), ", ".join(flags)
        own = {name: table[name] for name in names if name not in used}
        if file and file.is_text:
            own = {
                name: numbers.if_plain(texts, file.as_numbers(texts)) for name, texts in own.items()
            }
        self._note_odd_cells(own, where, file)
        further = {name: f"={name}" for name in own}
        held = pa.table({**columns, **{further[n]: own[n] for n in own}, PROBLEM: table[PROBLEM]})

        def batches(wanted: list[str]) -> list[pa.Table]:
            return [held.select([*wanted, PROBLEM])]

        self._parts.append(Part(where, held.schema, batches, {r: r for r in columns}, further))
        self._seen |= dict.fromkeys(names)
        self.roles = roles | self.roles

    def _note_odd_cells(
        self, own: Mapping[str, cells.Column], where: str, file: Table | None
    ) -> None:
        ledger, table = self._inputs.ledger, where.rpartition("/")[2]
        for name, column in own.items():
            if column.type == pa.string():
                odd = numbers.odd_cells(
                    file.as_numbers(column) if file and file.is_text else column
                )
                if len(odd):
                    text = f"the column {name} of {table} is stored as text, for cells that are no"
                    shown = [f"{cell!r:.40}" for cell in odd[:3].to_pylist()]
                    ledger.add("numbers_as_text", f"{text} numbers", shown, count=len(odd))
        if file:
            ledger.extend(file.ledger)

    @cached_property
    def _interpreter(self) -> Interpreter:
        for role, named in self._named.items():
            if named and role not in self.roles:
                raise no_column(self.where, named, list(self._seen))
        inputs, spellings = self._inputs, {name for part in self._parts for name in part.further}
        misreading = "kept apart the columns that its tables spell in different ways"
        any_case = len(set(map(plain_name, spellings))) < len(spellings) and len(self._parts) > 1
        taken = [name for name in inputs.types if name != SPLIT]
        own = object_columns(inputs.table.schema)
        return Interpreter(
            self._parts,
            self._inputs.options,
            self.where,
            self._split_of,
            reserved=[*own, *([IMAGE_ID] if BOX_IDS in own else []), *taken],
            have_splits=SPLIT in self._inputs.types,
            any_case=any_case and inputs.corrects(misreading),
            streamed=False,
        )

    def rows(self) -> list[pa.Table]:
        """Return each table's rows, with the union of the columns. PATH names their inputs."""
        interpreter = self._interpreter
        schema = pa.schema(interpreter.arrow_types)
        return [finished(next(interpreter.batches(p)), schema, p.where) for p in self._parts]

    def apply(self, rows: pa.Table) -> None:
        """Give each input its row. An input may stand several times, in any order."""
        inputs, interpreter, names = self._inputs, self._interpreter, rows.column_names
        inputs.has_table = True
        if interpreter.split_of:
            inputs.set_splits(rows[SPLIT], "the names of the lists")
        inputs.fail("bad_row", rows[PROBLEM])
        if LABEL in names and not self._has_boxes:  # or the classes are those of the boxes
            self._label(rows[LABEL])
        for role in (role for role in (START, END) if role in names):
            inputs.set(role, rows[role])
            inputs.interpretation["spans"] = spans_origin(self.roles)
        if CAPTION in names:
            inputs.set(CAPTION, rows[CAPTION])
            inputs.interpretation["captions"] = self._column(self.roles[CAPTION])
        if interpreter.split and inputs.types.pop(SPLIT, None):  # the table overrules the folders
            inputs.table = inputs.table.drop_columns(SPLIT)
        for name in interpreter.stored.values():
            inputs.set(name, rows[name])
        inputs.types |= interpreter.types
        for what, column in (("splits", interpreter.split), ("groups", interpreter.group)):
            if column:
                inputs.interpretation[what] = self._column(column)
        own = ", ".join(list(interpreter.stored)[:8])
        if own and LABEL not in self.roles and not inputs.is_multi:
            inputs.interpretation.setdefault("labels", f"none; --label-col names one of {own}")
        if GIVEN_BY in names and not self._has_boxes:
            inputs.set(GIVEN_BY, rows[GIVEN_BY])
        _note_leaks(inputs)
        inputs.table = lookup.numbered(inputs.table, sort=not inputs.is_multi)

    def _column(self, name: str) -> str:
        return f"the column {name} of {self.where}" if name else self.where

    def _label(self, column: cells.Column) -> None:
        inputs, found = self._inputs, list(map(as_cell, column.to_pylist()))
        where = self._column(self.roles[LABEL])
        labels = Labels(set(found), where, inputs.options.label_type, inputs.class_numbers)
        values, faults = labels.read(found)
        inputs.drop_labels()
        inputs.set(labels.column, values)
        inputs.fail("bad_row", map(faults.get, range(len(found))))
        inputs.classes, inputs.interpretation["labels"] = labels.classes, str(labels)
        inputs.ledger.extend(labels.ledger)


def _note_leaks(inputs: Inputs) -> None:
    """Stored splits are kept as they came, even if a file or a group is in two of them."""
    if not (split := first_of(inputs.types, SplitName)):
        return
    name = first_of(inputs.types, Group)
    groups = map(cell_text, inputs.table[name or "key"].to_pylist())
    pairs = set(zip(groups, inputs.table[split].to_pylist(), strict=True))
    counts = Counter(group for group, side in pairs if group and side)
    if shared := [group for group, count in counts.items() if count > 1]:
        text = f"some {'groups' if name else 'files'} are in several splits"
        inputs.ledger.add("split_leak", text, shared)


def _flag_columns(names: Sequence[str], label_col: str | None) -> list[str]:
    """With `--label-col a,b,c`, each of these columns says whether a row has that class."""
    found = [find_column(names, [name.strip()]) for name in (label_col or "").split(",")]
    return list(filter(None, found)) if len(found) > 1 and all(found) else []


def _flagged(table: pa.Table, names: list[str]) -> pa.Array:
    marks = [map(cell_text, table[name].to_pylist()) for name in names]
    rows = [
        [name for name, mark in zip(names, row, strict=True) if _is_set(mark)]
        for row in zip(*marks, strict=True)
    ]
    return pa.array(rows, pa.list_(pa.string()))


def _is_set(mark: str | None) -> bool:
    return (mark or "").lower() in ("1", "1.0", "true", "yes", "y", "x")
