"""Remote shards are streamed through the cache, in groups if they do not all fit."""

import functools
import math

import numpy as np

from raydata.columns import Columns
from raydata.store import cache
from raydata.store.job import Manifest, stored_spec
from raydata.store.mapped import MappedTable
from raydata.store.reader import SHARD, BlobReader
from raydata.training.epoch.shuffle import shard_groups

# Below this share of its shards' rows, a remote dataset is read by byte range.
_SPARSE = 0.01


class SelectedShards:
    """These are the shards behind a selection, numbered across all its datasets."""

    def __init__(
        self,
        readers: list[BlobReader],
        manifests: list[Manifest],
        indexes: list[MappedTable],
        columns: Columns,
    ) -> None:
        self._readers, self._manifests, self._indexes = readers, manifests, indexes
        self._firsts = np.cumsum([0, *(len(manifest.shards) for manifest in manifests)])
        self.bytes = [shard.bytes for manifest in manifests for shard in manifest.shards]
        # Empty shards have no part in the draw of the groups.
        self._draw_numbers = np.cumsum([s.rows > 0 for m in manifests for s in m.shards]) - 1
        # The shards of these datasets are worth copying to the cache, or have to be copied.
        self.streamed = [n for n in range(len(readers)) if self._should_stream(n, columns)]
        size = int(np.dot(self.bytes, self._is_streamed)) if self.streamed else 0
        # An epoch goes through this many groups of shards, so that each stays in the cache.
        self.group_count = 1
        if size > cache.capacity():
            self.group_count = min(len(self.bytes), math.ceil(2 * size / max(1, cache.capacity())))

    def _should_stream(self, number: int, columns: Columns) -> bool:
        reader, shards = self._readers[number], self._manifests[number].shards
        blobs = stored_spec(reader.spec).blobs
        if not (reader.folder.remote and any(name in columns for name in blobs)):
            return False
        first = self._firsts[number]
        rows = sum(shard.rows for shard in shards if self._row_counts[first + shard.number])
        roomy = 2 * max(shard.bytes for shard in shards) <= cache.capacity()
        return reader.cached or (roomy and len(self._indexes[number]) >= _SPARSE * rows)

    @functools.cached_property
    def _row_counts(self) -> np.ndarray:
        """Each shard has this many selected rows."""
        counts = np.zeros(len(self.bytes), np.int64)
        for first, index in zip(self._firsts, self._indexes, strict=False):
            for chunk in index.column(SHARD).chunks:
                counts += np.bincount(first + chunk.to_numpy(), minlength=len(counts))
        return counts

    @functools.cached_property
    def _row_ends(self) -> np.ndarray:
        return np.cumsum(self._row_counts)

    @functools.cached_property
    def _is_streamed(self) -> np.ndarray:
        datasets = np.repeat(np.arange(len(self._readers)), np.diff(self._firsts))
        return np.isin(datasets, self.streamed) & (self._row_counts > 0)

    def streamed_for(self, rows: np.ndarray) -> np.ndarray:
        """Return those of these rows' shards that are streamed."""
        shards = np.searchsorted(self._row_ends, rows, "right")
        return shards[self._is_streamed[shards]]

    def prefetch(self, shard: int) -> None:
        number = int(np.searchsorted(self._firsts, shard, "right")) - 1
        self._readers[number].prefetch(shard - int(self._firsts[number]))

    def groups(self, seed: int, epoch: int, count: int) -> np.ndarray:
        """Return for each row which of `count` random groups its shard is in."""
        used = self._row_counts > 0
        numbers = self._draw_numbers[used]
        of_shard = shard_groups(numbers.max(initial=0) + 1, count, seed, epoch)[numbers]
        return np.repeat(of_shard, self._row_counts[used])
