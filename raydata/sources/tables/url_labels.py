"""The labels of streamed tables, which take a pass of their own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.errors import UsageError
from raydata.sources.metadata.classes import label_names
from raydata.sources.tables import cells
from raydata.sources.tables.labels import Cell, Labels, as_cell
from raydata.sources.tables.read import Table

_MAX_CLASSES = 1_000_000


class TableLabels:
    """`columns` gives each table's label column. Each file may name its numbers differently."""

    def __init__(self, columns: Mapping[Table, str], wanted: str | None) -> None:
        alike: defaultdict[tuple[str, ...], dict[Table, str]] = defaultdict(dict)
        for table, column in columns.items():
            alike[tuple(table.class_names(column))][table] = column
        self._of_table: dict[Table, Labels] = {}
        for names, some in alike.items():
            where = f"the column {next(iter(some.values()))}"
            found = _distinct(some)
            numbers = {str(number): name for number, name in enumerate(names)}
            labels = Labels(found, where, wanted, numbers, are_indices=True)
            if len(found) > _MAX_CLASSES and labels.kind != "number":
                raise UsageError(f"The labels in {where} have over {_MAX_CLASSES:,} classes.")
            self._of_table |= dict.fromkeys(some, labels)
        first, *others = readings = list(dict.fromkeys(self._of_table.values()))
        if odd := next((other for other in others if other.kind != first.kind), None):
            raise UsageError(f"The tables' labels are of two types, {first.kind} and {odd.kind}.")
        self.classes = list(dict.fromkeys(name for each in readings for name in each.classes))
        self.field, self.origin = pa.field(first.column, first.arrow_type), str(first)
        self.warnings = [text for each in readings for text in each.warnings]

    def read(self, table: Table, column: cells.Column) -> tuple[cells.Column, cells.Faults]:
        return self._of_table[table].read(_cells(column))


class FirstTableLabels:
    """Reading 1: every label is a class, and the first table names them for all."""

    field = pa.field("class_name", pa.string())

    def __init__(self, columns: Mapping[Table, str]) -> None:
        self.warnings: list[str] = []
        self._names: dict[str, str | None]
        first, column = next(iter(columns.items()))
        if names := first.class_names(column):
            self.classes, self._names = names, {str(n): name for n, name in enumerate(names)}
            return
        texts = (_texts(pc.unique(values)) for values in _batches(columns))
        spellings = sorted({text for some in texts for text in some if text is not None})
        found, numbered = label_names(spellings)
        self.classes = numbered or sorted(set(filter(None, found)))
        self._names = dict(zip(spellings, found, strict=True))

    def read(self, table: Table, column: cells.Column) -> tuple[cells.Column, cells.Faults]:
        return pa.array(map(self._names.get, _texts(column)), pa.string()), {}


def _batches(columns: Mapping[Table, str]) -> Iterator[cells.Column]:
    return (batch[0] for table, name in columns.items() for batch in table.batches([name]))


def _texts(column: cells.Column) -> list[str]:
    return cells.converted(column, pa.string())[0].to_pylist()


def _cells(column: cells.Column) -> list[Cell]:
    return list(map(as_cell, column.to_pylist() if cells.is_list(column.type) else _texts(column)))


def _distinct(columns: Mapping[Table, str]) -> set[Cell]:
    """Past the most classes that there may be, the rest tells nothing new."""
    found: set[Cell] = set()
    for values in _batches(columns):
        found.update(_cells(values if pa.types.is_nested(values.type) else pc.unique(values)))
        if len(found) > _MAX_CLASSES:
            break
    return found
