"""Groups of rows that show one picture are found with two passes over the index and ten bytes a
row."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from raydata.columns import Columns, first_of
from raydata.columns.conventions import KEY
from raydata.columns.roles import DuplicateIn, DuplicateOf
from raydata.store.reader import ROW, SHARD, Place
from raydata.store.shard import DIGEST

_MOST_GROUPS = 12
_MOST_SHOWN = 6


@dataclass
class DuplicateGroup:
    size: int
    kept: Place | None = None
    others: list[Place] = field(default_factory=list)
    original: str | None = None  # its key, if `dedup` has marked the group


class Duplicates:
    """This finds rows whose stored pictures are the same bytes. Give it every table through
    `survey`, and then again through `collect`."""

    columns = [DIGEST]

    def __init__(self) -> None:
        self._ids: list[np.ndarray] = [np.zeros(0, np.uint64)]
        self._splits: list[np.ndarray] = [np.zeros(0, np.int16)]
        self.extra_rows = self.group_count = self.across_splits = 0

    def _members(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that can be in a group, and a number for the group of each."""
        digests = table[DIGEST]
        return np.flatnonzero(digests.is_valid()), digests.drop_null().to_numpy()

    def survey(self, table: pa.Table, splits: np.ndarray) -> None:
        """Take a first look at a table. `splits` has the number of each row's split."""
        rows, ids = self._members(table)
        self._ids.append(ids.copy())
        self._splits.append(splits[rows].astype(np.int16))

    @cached_property
    def groups(self) -> dict[int, DuplicateGroup]:
        """Return the largest groups."""
        ids, splits = np.concatenate(self._ids), np.concatenate(self._splits)
        self._ids, self._splits = [], []
        order = np.argsort(ids)
        ids, splits = ids[order], splits[order]
        repeats = ids[1:] == ids[:-1]
        values, extra = np.unique(ids[1:][repeats], return_counts=True)
        self.extra_rows, self.group_count = int(extra.sum()), len(values)
        self.across_splits = len(np.unique(ids[1:][repeats & (splits[1:] != splits[:-1])]))
        largest = np.argsort(-extra, kind="stable")[:_MOST_GROUPS]
        return {int(values[at]): DuplicateGroup(int(extra[at]) + 1) for at in largest}

    def collect(self, table: pa.Table) -> None:
        if not self.groups:
            return
        rows, ids = self._members(table)
        for number, group in self.groups.items():
            self._show(group, table.take(rows[ids == np.uint64(number)]))

    def _show(self, group: DuplicateGroup, members: pa.Table) -> None:
        room = max(0, _MOST_SHOWN - len(group.others))
        group.others += map(Place.of, members.select([SHARD, ROW])[:room].to_pylist())


class MarkedDuplicates(Duplicates):
    """This finds the duplicates that `dedup` has marked. Copies of another dataset's pictures are
    counted apart."""

    def __init__(self, columns: Columns) -> None:
        super().__init__()
        self._of, self._in = first_of(columns, DuplicateOf) or "", first_of(columns, DuplicateIn)
        self.columns = [KEY, self._of, *filter(None, [self._in])]
        self.marked = self.foreign = 0
        self.foreign_examples: list[tuple[Place, str, str]] = []  # with the key and its dataset

    def _members(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        names = pc.coalesce(table[self._of], table[KEY].cast(pa.string()))
        ids = map(xxhash.xxh3_64_intdigest, names.cast(pa.binary()).to_pylist())
        rows = np.flatnonzero(table[self._in].is_null()) if self._in else np.arange(len(table))
        return rows, np.fromiter(ids, np.uint64, len(table))[rows]

    def survey(self, table: pa.Table, splits: np.ndarray) -> None:
        super().survey(table, splits)
        self.marked += len(table) - table[self._of].null_count
        if self._in:
            foreign = table.filter(table[self._in].is_valid())
            self.foreign += len(foreign)
            for row in foreign[: _MOST_GROUPS - len(self.foreign_examples)].to_pylist():
                self.foreign_examples.append((Place.of(row), row[self._of], row[self._in]))

    def _show(self, group: DuplicateGroup, members: pa.Table) -> None:
        is_copy = members[self._of].is_valid()
        for row in members.filter(pc.invert(is_copy))[:1].to_pylist():
            group.kept = Place.of(row)
        if len(copies := members.filter(is_copy)):
            group.original = copies[self._of][0].as_py()
        super()._show(group, copies)
