"""A selection is the rows that a filter, a split and a mixture leave. It opens no shard."""

import functools
import hashlib
import itertools
import json
import math
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from raydata.columns import Clip, Columns, ColumnType, Image, first_of
from raydata.columns.array import Array
from raydata.columns.conventions import KEY
from raydata.columns.images import Images
from raydata.columns.picture import Picture
from raydata.core import storage
from raydata.core.errors import UsageError, one_line
from raydata.core.log import warn_once
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.mapped import MappedTable
from raydata.store.matches import condition, warn_of_gaps
from raydata.store.reader import ROW, SHARD, BlobReader
from raydata.store.shard import blob_columns
from raydata.training.compat.pickles import LoadsOldPickles
from raydata.training.dataset import classes
from raydata.training.dataset.captions import ELSEWHERE, CaptionDraw
from raydata.training.dataset.index import Index, ShardedIndex, selected_rows
from raydata.training.dataset.notices import first_names, warn_of_missing_values
from raydata.training.dataset.options import Query
from raydata.training.dataset.small_values import SmallValues
from raydata.training.dataset.split import Split
from raydata.training.dataset.streaming import SelectedShards
from raydata.training.epoch.schedule import Part
from raydata.training.epoch.shuffle import grouped, permutation

Paths = storage.PathLike | Sequence[storage.PathLike]
DATASET = "__dataset"  # which of a mixture's datasets a row is from
# Raise this whenever the same arguments come to select other rows, or to give other columns.
_INDEX_VERSION = 2


class Selection(LoadsOldPickles):
    """A selection numbers its rows across all its datasets, and has an index for each."""

    _unlisted_classes: Sequence[str] = ()  # those of the datasets that `classes=` lacks
    _weights: Sequence[float] | None = None
    _draws: Sequence[CaptionDraw] = ()  # one for each dataset, with `one_caption`

    def __init__(
        self,
        paths: Paths,
        query: Query,
        split: Split,
        stored: bool = False,
        buckets: bool | str = False,
        pictures: bool = True,
    ) -> None:
        """`stored` says that by default the columns are all that it takes to write rows again.
        With `buckets=True`, the rows bring the size of their main picture. With buckets of an
        array's shape, the default columns have no pictures unless the reader wants `pictures`."""
        many = isinstance(paths, Sequence) and not isinstance(paths, str)
        folders = [DatasetFolder.at(path) for path in cast(Any, paths if many else [paths])]
        if not folders:
            raise UsageError("Name at least one dataset.")
        manifests, filter = [folder.finished() for folder in folders], query.filter
        self.readers = [
            BlobReader(f, m.job.spec, m.shards) for f, m in zip(folders, manifests, strict=True)
        ]
        own_classes = {f.uri: m.job.classes for f, m in zip(folders, manifests, strict=True)}
        self.classes, self._unlisted_classes = classes.numbering(own_classes, query.classes)
        chosen = _chosen_columns(manifests, query.columns, stored)
        by_shape = isinstance(manifests[0].job.columns.get(str(buckets)), Array)
        if by_shape and not (pictures or query.columns):
            chosen = {n: k for n, k in chosen.items() if not (k.is_encoded or k.is_overlay)}
        # Small columns that nobody named, such as statistics, are rarely what is trained on.
        relied_on = [name for name, kind in chosen.items() if query.columns or kind.is_blob]
        for folder, manifest in zip(folders, manifests, strict=True):
            used = []
            if isinstance(filter, str):
                used = condition(filter, manifest.job.columns, self._all_classes).columns
                warn_of_gaps(folder, manifest, used)
            warn_of_missing_values(folder.uri, manifest, [n for n in relied_on if n not in used])
        self.columns = {n: kind.with_classes(len(self.classes)) for n, kind in chosen.items()}
        # These have one type in all the datasets.
        self.common_columns: Columns = {
            name: kind
            for name, kind in self.columns.items()
            if all(manifest.job.columns[name] == kind for manifest in manifests)
        }
        self._manifests, self._filter, self._split = manifests, filter, split
        self.size_columns = _size_columns(manifests) if buckets is True else None
        needed = [_needed_columns(m.job.columns, chosen, self.size_columns) for m in manifests]
        if query.one_caption:
            self._every_row = [self._whole_index(at, names) for at, names in enumerate(needed)]
            self._draws = list(map(self._caption_draw, range(len(needed))))
        self._indexes = [self._index(number, names) for number, names in enumerate(needed)]
        self._weights = query.weights
        self._sizes = [len(index) for index in self._indexes]
        self._starts = np.cumsum([0, *self._sizes])
        self._shares = _shares(self._sizes, query.weights)
        self._no_rows = _concatenated([index.take(np.arange(0)) for index in self._indexes])
        self.small_values = SmallValues(self.columns, self._no_rows.schema, self._indexes)
        self._drawn: tuple[tuple[int, int], np.ndarray] | None = None
        if query.classes is not None or self.classes:
            self._check_labels(own_classes, query.classes is not None)

    @property
    def _all_classes(self) -> list[str]:
        return [*self.classes, *self._unlisted_classes]

    def _check_labels(self, own_classes: dict[str, list[str]], were_given: bool) -> None:
        """Make sure that every label in a sample stands for one of `classes`."""
        for reader, index in zip(self.readers, self._indexes, strict=True):
            where = reader.folder.uri
            for name in self.columns:
                kind = reader.spec.columns[name]
                is_named = classes.holds_classes(kind) and own_classes[where]
                if is_named and self._unlisted_classes:
                    classes.check_listed(where, index.column(name), self.classes, self._all_classes)
                is_unnamed = not is_named and self.classes and self._is_label(name)
                if is_unnamed and index.column(name).null_count < len(index):
                    classes.report_unnamed(where, name, were_given)
        if not were_given and len(own_classes) > 1 and any(map(self._is_label, self.columns)):
            classes.warn_of_mismatches(own_classes)

    def _is_label(self, name: str) -> bool:
        """Tell whether any of the datasets has classes in this column."""
        return any(classes.holds_classes(reader.spec.columns[name]) for reader in self.readers)

    def _caption_draw(self, number: int) -> CaptionDraw:
        spec = self._manifests[number].job.spec
        if not (picture := spec.picture or first_of(spec.columns, Images)):
            raise UsageError(
                "one_caption needs a column of pictures, by which it knows their rows."
            )
        index = self._whole_index(number, [picture])
        return CaptionDraw(index.column(blob_columns(spec, picture).digest))

    def _index(self, number: int, kept: list[str]) -> Index:
        """Return these columns of one dataset's selected rows."""
        index = self._whole_index(number, kept)
        if not self._draws:
            return index
        firsts = functools.partial(_taken, index, self._draws[number].firsts)
        return MappedTable(f"{self._index_key(number, kept)}-firsts", firsts)

    def _index_key(self, number: int, kept: list[str]) -> str:
        choice = self._all_classes, self._filter, self._split
        facts = _INDEX_VERSION, number, kept, choice, [m.to_json() for m in self._manifests]
        # A filter's text leaves out some of its values.
        text = json.dumps(facts, default=lambda value: pickle.dumps(value).hex())
        return hashlib.sha256(text.encode()).hexdigest()

    def _whole_index(self, number: int, kept: list[str]) -> Index:
        choice = self._all_classes, self._filter, self._split
        folders = [reader.folder for reader in self.readers]
        tables = functools.partial(selected_rows, folders, self._manifests, number, kept, *choice)
        key, manifest = self._index_key(number, kept), self._manifests[number]
        reads_shards = folders[number].remote and set(kept) & set(manifest.built.spec.blobs)
        if reads_shards and self._has_all_rows and any(shard.rows for shard in manifest.shards):
            return ShardedIndex(key, tables, manifest)
        return MappedTable(key, tables)

    @property
    def _has_all_rows(self) -> bool:
        return self._filter is None and not self._split.split and not self._draws

    @functools.cached_property
    def fingerprint(self) -> str:
        """This differs if any place has another row. Annotated columns play no part in it."""
        shards = [[shard.sha256 for shard in m.shards if shard.rows] for m in self._manifests]
        digest = xxhash.xxh3_64(json.dumps([shards, self._shares]).encode())
        for index in self._indexes if not self._has_all_rows else ():
            for chunk in (*index.column(SHARD).chunks, *index.column(ROW).chunks):
                digest.update(chunk.to_numpy().tobytes())
        return digest.hexdigest()

    @property
    def parts(self) -> list[Part]:
        if self._weights is None and not self.varies:
            return [Part(range(len(self)), len(self))]
        rows = itertools.starmap(range, itertools.pairwise(self._starts.tolist()))
        weights = map(float, self._shares if self._weights is None else self._weights)
        return list(map(Part, rows, self._shares, weights))

    def described(self) -> str:
        """Say what chose the rows, if they are not all of them."""
        ways = [f"split {self._split.split}"] if self._split.split else []
        ways += [" ".join(str(self._filter).split())[:200]] if self._filter is not None else []
        ways += ["weights"] * self.varies + ["one caption"] * bool(self._draws)
        total = sum(manifest.counts()["rows"] for manifest in self._manifests)
        return f"from {total:,} rows, by {'; '.join(ways)}" if ways else ""

    @property
    def varies(self) -> bool:
        """A weighted mixture varies: each epoch has other rows."""
        return self._shares != self._sizes

    def __len__(self) -> int:
        return sum(self._shares)

    def rows(self, seed: int, epoch: int) -> np.ndarray | None:
        """Return the rows of one epoch of a weighted mixture, or None if every epoch has all."""
        if not self.varies:
            return None
        if (drawn := self._drawn) is None or drawn[0] != (seed, epoch):
            rows = [
                self._starts[part] + np.sort(permutation(size, "mix", seed, epoch, part)[:share])
                for part, (size, share) in enumerate(zip(self._sizes, self._shares, strict=True))
            ]
            drawn = self._drawn = (seed, epoch), np.concatenate(rows)
        return drawn[1]

    def rows_at(self, places: Sequence[int] | np.ndarray, seed: int, epoch: int) -> np.ndarray:
        rows, places = self.rows(seed, epoch), np.asarray(places, np.int64)
        return places if rows is None else rows[places]

    def place_of(self, row: int, seed: int, epoch: int) -> int | None:
        """Return a row's place, or None if this epoch of a weighted mixture leaves it out."""
        if (rows := self.rows(seed, epoch)) is None:
            return row
        place = int(np.searchsorted(rows, row))
        return place if place < len(rows) and rows[place] == row else None

    @property
    def draws_captions(self) -> bool:
        return bool(self._draws)

    def take(self, rows: np.ndarray, seed: int = 0, epoch: int = 0) -> pa.Table:
        """Return rows of the index. The seed and the epoch choose among a picture's captions."""

        def of_dataset(number: int, rows: np.ndarray) -> pa.Table:
            first = self._indexes[number].take(rows)
            if not self._draws:
                return first
            drawn = self._every_row[number].take(self._draws[number].rows(rows, seed, epoch))
            return drawn.append_column(ELSEWHERE, pc.not_equal(drawn[SHARD], first[SHARD]))

        numbers = np.searchsorted(self._starts, rows, "right") - 1
        if len(self._indexes) == 1:
            table = of_dataset(0, rows)
        else:
            own = [of_dataset(n, rows[numbers == n] - self._starts[n]) for n in set(numbers)]
            asked = np.concatenate([np.flatnonzero(numbers == n) for n in set(numbers)] or [rows])
            table = _concatenated([self._no_rows, *own]).take(np.argsort(asked))
        return table.append_column(DATASET, pa.array(numbers))

    def type_of(self, name: str) -> ColumnType | None:
        return self._manifests[0].job.columns.get(name)

    def column(self, name: str) -> tuple[ColumnType, pa.ChunkedArray]:
        """Return a small column of every row, whether or not samples have it."""
        specs = [manifest.job.spec for manifest in self._manifests]
        have = [other for other in specs[0].small if all(other in spec.small for spec in specs)]
        if name not in have:
            raise UsageError(f"There is no small column {name!r}; there are {', '.join(have)}.")
        parts = [
            part if name in part.schema.names else self._index(number, [name])
            for number, part in enumerate(self._indexes)
        ]
        table = _concatenated([pa.table({name: part.column(name)}) for part in parts])
        return specs[0].columns[name], table[name]

    @functools.cached_property
    def shards(self) -> SelectedShards:
        return SelectedShards(self.readers, self._manifests, self._indexes, self.columns)

    def groups(self, seed: int, epoch: int, count: int) -> np.ndarray:
        """Return for each place which of `count` random groups its shard is in."""
        groups, rows = self.shards.groups(seed, epoch, count), self.rows(seed, epoch)
        return groups if rows is None else groups[rows]

    def shuffled(self, seed: int, epoch: int) -> np.ndarray:
        order = permutation(len(self), "order", seed, epoch)
        if self.shards.group_count == 1:
            return order
        return grouped(order, self.groups(seed, epoch, self.shards.group_count)[order])


def _taken(index: Index, rows: np.ndarray) -> Iterator[pa.Table]:
    return map(index.take, np.array_split(rows, 1 + len(rows) // 65_536))


def _needed_columns(
    own: Columns, chosen: Columns, size_columns: tuple[str, str] | None
) -> list[str]:
    """Return the columns of a dataset that it takes to make samples of the chosen ones."""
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


def _concatenated(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise UsageError(f"The datasets' columns do not agree ({one_line(error)}).") from error


def _chosen_columns(
    manifests: list[Manifest], asked: Sequence[str] | None, stored: bool
) -> Columns:
    """Return the columns that samples have, with their types in the first dataset."""
    first = manifests[0].job.columns
    shared = [name for name in first if all(name in m.job.columns for m in manifests)]
    for name in asked or ():
        if name not in shared:
            raise UsageError(f"There is no column {name!r}; the columns are {', '.join(shared)}.")
    hidden = [] if stored else [name for kind in first.values() for name in kind.internal_columns]
    columns = {name: first[name] for name in asked or shared if asked or name not in hidden}
    if not asked and len(manifests) > 1:
        _warn_of_unshared(manifests, shared)
    for name, kind in columns.items():
        if any(m.job.columns[name].is_blob != kind.is_blob for m in manifests):
            raise UsageError(
                f"The datasets' columns do not agree ({name} is a blob in only some of them): "
                "leave it out of columns."
            )
    return columns


def _warn_of_unshared(manifests: list[Manifest], shared: list[str]) -> None:
    every = {name: kind for m in manifests for name, kind in m.job.columns.items()}
    internal = {name for kind in every.values() for name in kind.internal_columns}
    if left_out := [name for name in every if name not in shared and name not in internal]:
        warn_once(
            f"The mixture leaves out {first_names(left_out, 8)}, which only some of its datasets "
            "have. Name the ones that you want in columns."
        )


def _shares(sizes: list[int], weights: Sequence[float] | None) -> list[int]:
    """Return each dataset's rows in the longest epoch with these weights that repeats none."""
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
