"""The interpreter makes one table of several, whose columns have our names and their roles.

Lists, metadata files, the `.json` files of a tar and tables of URLs all pass through it.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from raydata.columns import Group, SplitName, Value
from raydata.sources.listing import carried_names
from raydata.sources.options import FolderOptions, UrlOptions
from raydata.sources.splits import SPLIT
from raydata.sources.tables import cells
from raydata.sources.tables.cells import PROBLEM
from raydata.sources.tables.read import Table, find_column
from raydata.sources.tables.roles import (
    CAPTION,
    SPAN_COLUMNS,
    named_column,
    seconds,
    split_column,
    split_names,
)


@dataclass(eq=False)
class Part:
    """A part is one table, whose columns have been given their roles."""

    where: str
    schema: pa.Schema
    batches: Callable[[list[str]], Iterable[pa.Table]]  # gives these columns, and PROBLEM
    roles: dict[str, str]  # each role's column
    further: dict[str, str]  # the columns to store as they are, by the user's names for them

    @classmethod
    def streamed(cls, table: Table, roles: dict[str, str], further: Iterable[str]) -> "Part":
        return cls(table.uri, table.schema, table.batches, roles, {n: n for n in further})


class Interpreter:
    """The interpreter joins the columns of its parts, and finds the split and the group.

    `reserved` names the columns that the build adds, and `split_of` has the split that a part's
    file name gives. If the inputs `have_splits` from elsewhere, only a column overrules those.
    With `any_case`, columns whose names differ only in letter case or spacing are one column.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        options: FolderOptions | UrlOptions,
        where: str,
        split_of: Mapping[str, str],
        *,
        reserved: Collection[str] = (),
        have_splits: bool = False,
        any_case: bool = True,
        streamed: bool = True,
    ) -> None:
        self.parts = parts
        further = _by_first_spelling(parts, any_case)
        names = list(dict.fromkeys(name for columns in further.values() for name in columns))

        def sample(name: str) -> cells.Column:
            """Return a column's cells. Of streamed tables, the first batch stands for all."""
            having = [(part, columns[name]) for part, columns in further.items() if name in columns]
            firsts = [
                next(iter(p.batches([n])), None) for p, n in having[: 1 if streamed else None]
            ]
            texts = (split_names(batch[0]) for batch in firsts if batch)
            return pa.chunked_array([chunk for each in texts for chunk in each.chunks], pa.string())

        # These two are the user's names for the columns, or None.
        self.split = split_column(names, sample, options.split_col, where)
        self.group = named_column(names, options.group_col, where)
        self.split_of = {} if self.split else split_of
        is_taken = not self.split and (self.split_of or have_splits)
        self.stored = carried_names(names, [*reserved, *[SPLIT] * bool(is_taken)])
        self._split = self.stored[self.split] if self.split else None
        self.types: dict[str, Value] = {}
        if self.split or self.split_of:
            self.types[self._split or SPLIT] = SplitName()
        if self.group:
            self.types[self.stored[self.group]] = Group()
        self._columns = {
            part: part.roles | {self.stored[name]: own for name, own in columns.items()}
            for part, columns in further.items()
        }

    @property
    def arrow_types(self) -> dict[str, pa.DataType]:
        """The union of the parts' columns, each in a type that holds all its cells."""
        union = cells.union(
            pa.schema({ours: part.schema.field(name).type for ours, name in columns.items()})
            for part, columns in self._columns.items()
        )
        types = {field.name: field.type for field in union}
        fixed = {CAPTION: pa.string(), **dict.fromkeys(SPAN_COLUMNS, pa.float64())}
        types |= {name: kind for name, kind in fixed.items() if name in types}
        if self._split or self.split_of:
            types[self._split or SPLIT] = pa.string()
        return types

    def batches(self, part: Part) -> Iterator[pa.Table]:
        """Yield a part's rows under our names, with PROBLEM. `finished` completes them."""
        names = self._columns[part]
        for batch in part.batches(list(dict.fromkeys(names.values()))):
            rows = pa.table(
                {**{ours: batch[n] for ours, n in names.items()}, PROBLEM: batch[PROBLEM]}
            )
            for role in (role for role in SPAN_COLUMNS if role in names):
                rows = cells.with_read(rows, role, *seconds(rows[role], part.where))
            if split := self.split_of.get(part.where):
                rows = rows.append_column(SPLIT, pa.repeat(split, len(rows)))
            elif self._split in names:
                rows = cells.with_column(rows, self._split, split_names(rows[self._split]))
            yield rows


def finished(rows: pa.Table, schema: pa.Schema, where: str) -> pa.Table:
    """Give each caption a row, and each row the columns of `schema`."""
    return cells.conformed(cells.one_caption_each(rows, where), schema, where)


def spans_origin(roles: Mapping[str, str]) -> str:
    """Say for the summary which columns gave the spans."""
    names = " and ".join(roles[role] for role in SPAN_COLUMNS if role in roles)
    return f"{names}, in seconds (--no-spans takes whole videos)"


def _by_first_spelling(parts: Sequence[Part], any_case: bool) -> dict[Part, dict[str, str]]:
    """Call each part's further columns as the first part that has them does."""
    known: dict[str, None] = {}
    further = {}
    for part in parts:
        others = [name for name in known if any_case and name not in part.further]
        further[part] = {find_column(others, [n]) or n: own for n, own in part.further.items()}
        known |= dict.fromkeys(further[part])
    return further
