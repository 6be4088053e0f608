"""The labels of streamed tables take a pass of their own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.errors import UsageError
from raydata.core.ledger import Ledger
from raydata.sources.tables import cells
from raydata.sources.tables.labels import Cell, Labels, as_cell
from raydata.sources.tables.read import Table
from raydata.sources.tables.roles import LABEL

_MAX_CLASSES = 1_000_000


class StreamedLabels:
    """`columns` gives each table's label column. Each file may name its numbers differently."""

    def __init__(self, columns: Mapping[Table, str], wanted: str | None) -> None:
        alike: defaultdict[tuple[str, ...], dict[Table, str]] = defaultdict(dict)
        for table, column in columns.items():
            alike[tuple(table.class_names(column))][table] = column
        self._of_table: dict[str, Labels] = {}
        for names, some in alike.items():
            where = f"the column {next(iter(some.values()))}"
            found = _distinct(some)
            numbers = {str(number): name for number, name in enumerate(names)}
            labels = Labels(found, where, wanted, numbers, are_indices=True)
            if len(found) > _MAX_CLASSES and labels.kind != "number":
                raise UsageError(f"The labels in {where} have over {_MAX_CLASSES:,} classes.")
            self._of_table |= {table.uri: labels for table in some}
        first, *others = every = list(dict.fromkeys(self._of_table.values()))
        if odd := next((other for other in others if other.kind != first.kind), None):
            raise UsageError(f"The tables' labels are of two types, {first.kind} and {odd.kind}.")
        self.classes = list(dict.fromkeys(name for each in every for name in each.classes))
        self._column, self.origin = first.column, str(first)
        self.arrow_types = {first.column: first.arrow_type}
        self.ledger = Ledger(entry for each in every for entry in each.ledger)

    def applied(self, rows: pa.Table, uri: str) -> pa.Table:
        """Add the labels to some rows of one table."""
        if LABEL not in rows.column_names:
            return rows
        values, faults = self._of_table[uri].read(_cells(rows[LABEL]))
        return cells.with_read(rows.drop_columns(LABEL), self._column, values, faults)


def batches_of(columns: Mapping[Table, str]) -> Iterator[cells.Column]:
    return (batch[0] for table, name in columns.items() for batch in table.batches([name]))


def as_texts(column: cells.Column) -> list[str]:
    return cells.converted(column, pa.string())[0].to_pylist()


def _cells(column: cells.Column) -> list[Cell]:
    values = column.to_pylist() if cells.is_list(column.type) else as_texts(column)
    return list(map(as_cell, values))


def _distinct(columns: Mapping[Table, str]) -> set[Cell]:
    """Past the most classes that there may be, the rest tells nothing new."""
    found: set[Cell] = set()
    for values in batches_of(columns):
        found.update(_cells(values if pa.types.is_nested(values.type) else pc.unique(values)))
        if len(found) > _MAX_CLASSES:
            break
    return found
