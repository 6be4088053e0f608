"""The index of a reader holds the selected rows of a dataset, with their small columns."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.core import storage
from raydata.core.errors import UsageError
from raydata.core.log import warn_once
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.mapped import MappedTable
from raydata.store.matches import condition
from raydata.store.reader import ROW, SHARD, index_columns, read_index
from raydata.store.scan import scan
from raydata.training.dataset.classes import renumbered
from raydata.training.dataset.options import Filter
from raydata.training.dataset.split import Split, SplitAssignment, SplitInput

_OPEN_PARTS = 1 << 14  # each is a memory mapping, of which Linux allows 65,530


def selected_rows(
    folders: list[DatasetFolder],
    manifests: list[Manifest],
    number: int,
    kept: list[str],
    classes: list[str],
    filter: Filter,
    split: Split,
    shard: int | None = None,
) -> Iterator[pa.Table]:
    """Yield a table for each shard of dataset `number`, or for one. Pickled datasets hold these
    arguments."""
    assignment = SplitAssignment(split, list(map(SplitInput.of, folders, manifests)))
    for notice in assignment.notices:
        warn_once(notice)
    folder, manifest = folders[number], manifests[number]
    job = manifest.job
    where = condition(filter, job.columns, classes) if isinstance(filter, str) else None
    looked_at = where.columns if where else () if filter is None else job.spec.small
    wanted = [*kept, *assignment.needs(number), *looked_at]
    final = [*index_columns(job.spec, kept), SHARD, ROW]
    index = {name: at for at, name in enumerate(classes)}
    labels = pa.array([index[name] for name in job.classes], pa.int64())

    def select(table: pa.Table) -> pa.Table:
        table = assignment.taken(number, table)
        if job.classes != classes[: len(job.classes)]:
            for at, name in enumerate(table.column_names):
                if kind := job.columns.get(name):
                    column = renumbered(folder.uri, kind, table[name], labels)
                    table = table.set_column(at, name, column)
        if where:
            table = where.rows(table)
        elif filter is not None:
            try:
                table = table.filter(filter)
            except pa.ArrowException as error:
                have = ", ".join(job.spec.small)
                why = str(error).splitlines()[0][:120]
                raise UsageError(f"The filter does not fit the columns {have} ({why}).") from error
        return table.select(final)

    if shard is not None:
        return iter([select(read_index(folder, manifest, shard, wanted))])
    return scan(folder, manifest, wanted, select)


class ShardedIndex:
    """This index has all the rows of a remote dataset, and fetches each shard's part when a row of
    it is asked for. Only a look at a whole column fetches all."""

    def __init__(
        self, key: str, parts: Callable[..., Iterator[pa.Table]], manifest: Manifest
    ) -> None:
        self._key, self._parts, self._manifest = key, parts, manifest
        self._firsts = np.cumsum([0, *(shard.rows for shard in manifest.shards)])
        self.__setstate__({})
        self.schema = self.part(int(np.searchsorted(self._firsts, 0, "right")) - 1).schema

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_open", "_whole")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open: dict[int, MappedTable] = {}

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def part(self, shard: int) -> MappedTable:
        if (table := self._open.get(shard)) is None:
            if len(self._open) >= _OPEN_PARTS:
                self._open = {}
            rows = functools.partial(self._parts, shard=shard)
            table = self._open[shard] = MappedTable(f"{self._key}-{shard}", rows, shared=True)
        return table

    @functools.cached_property
    def _whole(self) -> MappedTable:
        return MappedTable(self._key, self._parts)

    def column(self, name: str) -> pa.ChunkedArray:
        return self._whole.column(name)

    def has_nulls(self, name: str) -> bool:
        """Tell whether a column of integers or booleans has a null."""
        listed = [shard.nulls for shard in self._manifest.shards if shard.rows]
        if None in listed or name in self._manifest.annotations:
            return self._whole.has_nulls(name)
        return any(name in (nulls or ()) for nulls in listed)

    def take(self, rows: np.ndarray) -> pa.Table:
        if "_whole" in vars(self):
            return self._whole.take(rows)
        shards = np.searchsorted(self._firsts, rows, "right") - 1
        distinct = set(shards.tolist())
        each = storage.request_threads().map if len(distinct - self._open.keys()) > 1 else map
        parts = dict(zip(distinct, each(self.part, distinct), strict=True))
        pairs = zip(shards.tolist(), (rows - self._firsts[shards]).tolist(), strict=True)
        slices = [parts[shard].row(row) for shard, row in pairs]
        table = pa.Table.from_batches(slices, self.schema)
        # A slice keeps its shard's whole buffers, which a Ray task would be sent.
        return table.combine_chunks() if len(slices) > 1 else table.take(np.arange(len(slices)))


Index = MappedTable | ShardedIndex
