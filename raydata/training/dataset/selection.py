"""Which rows of which datasets a reader gives: filters, splits and mixtures. No shard is opened."""

import functools
import hashlib
import json
import math
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Clip, Columns, ColumnType, Image, first_of
from raydata.columns.conventions import KEY
from raydata.columns.picture import Picture
from raydata.core import storage
from raydata.core.ahead import map_ahead
from raydata.core.errors import UsageError, one_line
from raydata.store import cache
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest, stored_spec
from raydata.store.mapped import MappedTable
from raydata.store.matches import condition, warn_of_gaps
from raydata.store.reader import ROW, SHARD, BlobReader, index_columns, read_index
from raydata.training.dataset.small_values import SmallCells
from raydata.training.dataset.split import Part, Sides, Split
from raydata.training.epoch.shuffle import grouped, permutation, shard_groups

Paths = storage.PathLike | Sequence[storage.PathLike]
Filter: TypeAlias = str | pc.Expression | None
DATASET = "__dataset"  # which of a mixture's datasets a row is from
# Raise this whenever the same arguments come to select other rows, or to give other columns.
_INDEX_VERSION = 1
# Below this share of its shards' rows, a remote dataset is read by byte range.
_SPARSE = 0.01


class Selection:
    def __init__(
        self,
        paths: Paths,
        columns: Sequence[str] | None,
        filter: Filter,
        weights: Sequence[float] | None,
        split: Split,
        stored: bool = False,
        buckets: bool = False,
    ) -> None:
        """`stored` says that by default the columns are all that it takes to write rows again.
        With `buckets`, the rows bring the size of their main picture."""
        many = isinstance(paths, Sequence) and not isinstance(paths, str)
        folders = [DatasetFolder.at(path) for path in cast(Any, paths if many else [paths])]
        if not folders:
            raise UsageError("Name at least one dataset.")
        if not isinstance(filter, Filter):
            raise UsageError(
                "filter must be a pyarrow expression, or text such as \"label = 'cat'\"."
            )
        manifests = [folder.finished() for folder in folders]
        self.readers = [
            BlobReader(f, m.job.spec, m.shards) for f, m in zip(folders, manifests, strict=True)
        ]
        self.classes = list(dict.fromkeys(name for m in manifests for name in m.job.classes))
        if isinstance(filter, str):
            for folder, manifest in zip(folders, manifests, strict=True):
                used = condition(filter, manifest.job.columns, self.classes).columns
                warn_of_gaps(folder, manifest, used)
        chosen = _columns(manifests, columns, stored)
        self.columns = {n: kind.with_classes(len(self.classes)) for n, kind in chosen.items()}
        # Those that have one type in all the datasets.
        self.common_columns: Columns = {
            name: kind
            for name, kind in self.columns.items()
            if all(manifest.job.columns[name] == kind for manifest in manifests)
        }
        self._manifests, self._filter, self._split = manifests, filter, split
        self.size_columns = _size_columns(manifests) if buckets else None
        self._parts = [
            self._index(number, _indexed(manifest.job.columns, self.columns, self.size_columns))
            for number, manifest in enumerate(manifests)
        ]
        self._sizes = [len(part) for part in self._parts]
        self._starts = np.cumsum([0, *self._sizes])
        self._shares = _shares(self._sizes, weights)
        self._no_rows = _joined([part.take(np.arange(0)) for part in self._parts])
        self.cells = SmallCells(self.columns, self._no_rows.schema, self._parts)
        # Shards are numbered across all the datasets.
        self._first_shards = np.cumsum([0, *(len(m.shards) for m in manifests)])
        self.shard_bytes = [shard.bytes for manifest in manifests for shard in manifest.shards]
        self._shard_ranks = np.cumsum([s.rows > 0 for m in manifests for s in m.shards]) - 1
        self._drawn: tuple[tuple[int, int], np.ndarray] | None = None

    def _index(self, number: int, kept: list[str]) -> MappedTable:
        """These columns of one dataset's selected rows."""
        choice = self.classes, self._filter, self._split
        facts = _INDEX_VERSION, number, kept, choice, [m.to_json() for m in self._manifests]
        # A filter's text leaves out some of its values.
        text = json.dumps(facts, default=lambda value: pickle.dumps(value).hex())
        folders = [reader.folder for reader in self.readers]
        tables = functools.partial(_index_tables, folders, self._manifests, number, kept, *choice)
        return MappedTable(hashlib.sha256(text.encode()).hexdigest(), tables)

    def described(self) -> str:
        """What chose the rows, if they are not all of them."""
        ways = [f"split {self._split.split}"] if self._split.split else []
        ways += [" ".join(str(self._filter).split())[:200]] if self._filter is not None else []
        ways += ["weights"] if self.varies else []
        total = sum(manifest.counts()["rows"] for manifest in self._manifests)
        return f"from {total:,} rows, by {'; '.join(ways)}" if ways else ""

    @property
    def varies(self) -> bool:
        """Whether each epoch has other rows."""
        return self._shares != self._sizes

    def __len__(self) -> int:
        return sum(self._shares)

    def _rows(self, seed: int, epoch: int) -> np.ndarray | None:
        """The rows of one epoch of a weighted mixture, which are other rows in the next."""
        if not self.varies:
            return None
        if (drawn := self._drawn) is None or drawn[0] != (seed, epoch):
            rows = [
                self._starts[part] + np.sort(permutation(size, "mix", seed, epoch, part)[:share])
                for part, (size, share) in enumerate(zip(self._sizes, self._shares, strict=True))
            ]
            drawn = self._drawn = (seed, epoch), np.concatenate(rows)
        return drawn[1]

    def _rows_at(self, places: Sequence[int] | np.ndarray, seed: int, epoch: int) -> np.ndarray:
        rows, places = self._rows(seed, epoch), np.asarray(places, np.int64)
        return places if rows is None else rows[places]

    def place_of(self, row: int, seed: int, epoch: int) -> int | None:
        """None if this epoch of a weighted mixture leaves the row out."""
        if (rows := self._rows(seed, epoch)) is None:
            return row
        place = int(np.searchsorted(rows, row))
        return place if place < len(rows) and rows[place] == row else None

    def in_epoch(self, values: np.ndarray, seed: int, epoch: int) -> np.ndarray:
        """From a value for each row, one for each place of an epoch."""
        rows = self._rows(seed, epoch)
        return values if rows is None else values[rows]

    def take(self, places: Sequence[int] | np.ndarray, seed: int, epoch: int) -> pa.Table:
        rows = self._rows_at(places, seed, epoch)
        numbers = np.searchsorted(self._starts, rows, "right") - 1
        if len(self._parts) == 1:
            table = self._parts[0].take(rows)
        else:
            own = [self._parts[n].take(rows[numbers == n] - self._starts[n]) for n in set(numbers)]
            asked = np.concatenate([np.flatnonzero(numbers == n) for n in set(numbers)] or [rows])
            table = _joined([self._no_rows, *own]).take(np.argsort(asked))
        return table.append_column(DATASET, pa.array(numbers))

    def column(self, name: str) -> tuple[ColumnType, pa.ChunkedArray]:
        """A small column of every row, whether or not it is among those that samples have."""
        specs = [manifest.job.spec for manifest in self._manifests]
        have = [other for other in specs[0].small if all(other in spec.small for spec in specs)]
        if name not in have:
            raise UsageError(f"There is no small column {name!r}; there are {', '.join(have)}.")
        parts = [
            part if name in part.schema.names else self._index(number, [name])
            for number, part in enumerate(self._parts)
        ]
        table = _joined([pa.table({name: part.column(name)}) for part in parts])
        return specs[0].columns[name], table[name]

    @functools.cached_property
    def _shard_rows(self) -> np.ndarray:
        """How many rows are selected from each shard."""
        counts = np.zeros(len(self.shard_bytes), np.int64)
        for first, part in zip(self._first_shards, self._parts, strict=False):
            for chunk in part.column(SHARD).chunks:
                counts += np.bincount(first + chunk.to_numpy(), minlength=len(counts))
        return counts

    @functools.cached_property
    def _shard_ends(self) -> np.ndarray:
        return np.cumsum(self._shard_rows)

    def shards_of(self, places: Sequence[int], seed: int, epoch: int) -> np.ndarray:
        """Those that are streamed, among the shards of these places."""
        shards = np.searchsorted(self._shard_ends, self._rows_at(places, seed, epoch), "right")
        return shards[self._is_streamed[shards]]

    @functools.cached_property
    def streamed(self) -> list[int]:
        """The datasets whose shards are worth copying to the cache, or must be."""
        found = []
        for number, reader in enumerate(self.readers):
            blobs = stored_spec(reader.spec).blobs
            if reader.folder.remote and any(name in self.columns for name in blobs):
                shards, first = self._manifests[number].shards, self._first_shards[number]
                rows = sum(shard.rows for shard in shards if self._shard_rows[first + shard.number])
                roomy = 2 * max(shard.bytes for shard in shards) <= cache.capacity()
                if reader.cached or (roomy and self._sizes[number] >= _SPARSE * rows):
                    found.append(number)
        return found

    @functools.cached_property
    def _is_streamed(self) -> np.ndarray:
        datasets = np.repeat(np.arange(len(self.readers)), np.diff(self._first_shards))
        return np.isin(datasets, self.streamed) & (self._shard_rows > 0)

    def prefetch(self, shard: int) -> None:
        number = int(np.searchsorted(self._first_shards, shard, "right")) - 1
        self.readers[number].prefetch(shard - int(self._first_shards[number]))

    @functools.cached_property
    def shard_groups(self) -> int:
        """Into how many groups of shards an epoch must be cut for each to stay in the cache."""
        size = int(np.dot(self.shard_bytes, self._is_streamed)) if self.streamed else 0
        if size <= cache.capacity():
            return 1
        return min(len(self.shard_bytes), math.ceil(2 * size / max(1, cache.capacity())))

    def groups(self, seed: int, epoch: int, count: int) -> np.ndarray:
        """For each place, which of `count` random groups its shard is in."""
        ranks = self._shard_ranks[self._shard_rows > 0]
        of_shard = shard_groups(ranks.max(initial=0) + 1, count, seed, epoch)[ranks]
        rows = self._shard_rows[self._shard_rows > 0]
        return self.in_epoch(np.repeat(of_shard, rows), seed, epoch)

    def shuffled(self, seed: int, epoch: int) -> np.ndarray:
        order = permutation(len(self), "order", seed, epoch)
        if self.shard_groups == 1:
            return order
        return grouped(order, self.groups(seed, epoch, self.shard_groups)[order])


def _index_tables(
    folders: list[DatasetFolder],
    manifests: list[Manifest],
    number: int,
    kept: list[str],
    classes: list[str],
    filter: Filter,
    split: Split,
) -> Iterator[pa.Table]:
    """The selected rows of each shard of one of the datasets."""
    sides = Sides(split, list(map(Part.of, folders, manifests)))
    folder, manifest = folders[number], manifests[number]
    job = manifest.job
    where = condition(filter, job.columns, classes) if isinstance(filter, str) else None
    looked_at = where.columns if where else () if filter is None else job.spec.small
    wanted = [*kept, *sides.needs(number), *looked_at]
    final = [*index_columns(job.spec, kept), SHARD, ROW]
    index = {name: at for at, name in enumerate(classes)}
    labels = pa.array([index[name] for name in job.classes], pa.int64())

    def read(shard: int) -> pa.Table:
        table = read_index(folder, manifest, shard, list(dict.fromkeys(wanted)))
        table = sides.taken(number, table)
        if job.classes != classes[: len(job.classes)]:
            for at, name in enumerate(table.column_names):
                if kind := job.columns.get(name):
                    table = table.set_column(at, name, kind.relabelled(table[name], labels))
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

    shards = [shard.number for shard in manifest.shards if shard.rows] or [0]
    threads = 16 if folder.remote else 2
    return map_ahead(storage.RequestPool(threads), read, shards, threads)


def _indexed(own: Columns, chosen: Columns, size_columns: tuple[str, str] | None) -> list[str]:
    """The columns of a dataset that it takes to make samples of the chosen ones."""
    needed = {KEY, *(size_columns or ()), *(n for name in chosen for n in own[name].index_columns)}
    return [name for name in own if name in chosen or name in needed]


def _size_columns(manifests: list[Manifest]) -> tuple[str, str]:
    columns = manifests[0].job.columns
    kind = columns.get(first_of(columns, Image, Clip) or "")
    if not isinstance(kind, Picture):
        raise UsageError("buckets needs a column of images or clips.")
    if not all({kind.width, kind.height} <= set(m.job.spec.small) for m in manifests):
        raise UsageError(f"buckets needs each picture's size, in {kind.width} and {kind.height}.")
    return kind.width, kind.height


def _joined(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise UsageError(f"The datasets' columns do not agree ({one_line(error)}).") from error


def _columns(manifests: list[Manifest], asked: Sequence[str] | None, stored: bool) -> Columns:
    """With the types that they have in the first dataset."""
    first = manifests[0].job.columns
    shared = [name for name in first if all(name in m.job.columns for m in manifests)]
    asked = [asked] if isinstance(asked, str) else asked
    for name in asked or ():
        if name not in shared:
            raise UsageError(f"There is no column {name!r}; the columns are {', '.join(shared)}.")
    hidden = [] if stored else [name for kind in first.values() for name in kind.internal_columns]
    columns = {name: first[name] for name in asked or shared if asked or name not in hidden}
    for name, kind in columns.items():
        if any(m.job.columns[name].is_blob != kind.is_blob for m in manifests):
            raise UsageError(
                f"The datasets' columns do not agree ({name} is a blob in only some of them): "
                "leave it out of columns."
            )
    return columns


def _shares(sizes: list[int], weights: Sequence[float] | None) -> list[int]:
    """The longest epoch with these weights in which no sample comes twice."""
    if weights is None:
        return sizes
    if (
        len(weights) != len(sizes)
        or not any(weights)
        or not all(0 <= w < math.inf for w in weights)
    ):
        raise UsageError(f"Give one weight of 0 or more for each of the {len(sizes)} datasets.")
    length = min(size / weight for size, weight in zip(sizes, weights, strict=True) if weight)
    if not length:
        raise UsageError("A dataset that has a weight has no rows left.")
    return [min(size, round(length * weight)) for size, weight in zip(sizes, weights, strict=True)]
