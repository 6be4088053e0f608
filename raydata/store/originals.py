"""When the original of some duplicates is left out, one of them takes its place."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Columns, first_of
from raydata.columns.conventions import KEY, ORIGINAL_SIZE
from raydata.columns.roles import DuplicateIn, DuplicateOf
from raydata.core.ledger import Ledger


class Originals:
    """This corrects `duplicate_of` for a part of a dataset's rows."""

    def __init__(self, columns: Columns) -> None:
        self._of, self._in = first_of(columns, DuplicateOf), first_of(columns, DuplicateIn)
        self._sides = [
            name
            for name in ORIGINAL_SIZE
            if name in columns and pa.types.is_integer(columns[name].arrow_type)
        ]
        # What `choose` needs, which is nothing if the dataset has no marks.
        self.columns = list(filter(None, [KEY, self._of, self._in, *self._sides] * bool(self._of)))
        self._gone = self._successors = pa.array([], pa.string())

    def choose(self, taken: Iterable[pa.Table], ledger: Ledger) -> None:
        """Look at all the rows that are taken, and choose the largest copy of each that is not."""
        if not self._of or not (tables := [table.select(self.columns) for table in taken]):
            return
        rows = pa.concat_tables(tables, promote_options="permissive")
        named = self._named(rows)
        is_gone = pc.and_not(named.is_valid(), pc.is_in(named, rows[KEY].cast(pa.large_string())))
        best: dict[str, tuple[int, str]] = {}
        for copy in rows.filter(is_gone).to_pylist():
            area, original = 1, copy[self._of]
            for side in self._sides:
                area *= copy[side] or 0
            if original not in best or area > best[original][0]:
                best[original] = area, str(copy[KEY])
        if best:
            keys = [key for _, key in best.values()]
            self._gone, self._successors = pa.array(list(best)), pa.array(keys)
            text = "duplicates that now count as the original, since theirs was left out"
            ledger.add("originals_left_out", text, keys)

    def corrected(self, index: pa.Table) -> pa.Table:
        if not self._of or not len(self._gone):
            return index
        successors = self._successors.take(pc.index_in(self._named(index), self._gone))
        is_original = pc.equal(successors, index[KEY].cast(pa.string())).fill_null(False)
        marks = pc.if_else(is_original, None, pc.coalesce(successors, index[self._of]))
        return index.set_column(index.column_names.index(self._of), self._of, marks)

    def _named(self, rows: pa.Table) -> pa.ChunkedArray:
        """Return the originals that are rows of this dataset, and not of another."""
        named = rows[self._of]
        return pc.if_else(rows[self._in].is_null(), named, None) if self._in else named
