"""These functions turn rows in their stored form to Arrow, and back."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from raydata.columns.base import Columns, schema_of
from raydata.core.records import Row


def rows_to_table(rows: Sequence[Row], columns: Columns) -> pa.Table:
    arrays = [kind.to_arrow([row[name] for row in rows]) for name, kind in columns.items()]
    return pa.Table.from_arrays(arrays, schema=schema_of(columns))


def table_to_rows(table: pa.Table, columns: Columns) -> Iterator[Row]:
    """Yield the rows. A few rows are copied out at a time."""
    for batch in table.to_batches(16):
        values = [kind.from_arrow(batch[name]) for name, kind in columns.items()]
        for cells in zip(*values, strict=True):
            yield dict(zip(columns, cells, strict=True))
