"""The remote shards behind a selection are copied to the cache, whole or in part."""

import functools
import math

import numpy as np

from raydata.columns import Columns
from raydata.store import cache
from raydata.store.job import Manifest, Receipt, stored_spec
from raydata.store.reader import SHARD, BlobReader
from raydata.store.shard import blob_columns
from raydata.training.dataset.index import Index, ShardedIndex
from raydata.training.epoch.schedule import ShardSizes
from raydata.training.epoch.shuffle import shard_groups

# Below this share of its shards' rows, a remote dataset is read by byte range.
_SPARSE = 0.01
_INDEX_BYTES = 200  # of a row in the cache, roughly
_GAP = 0.02  # of a shard's bytes: spans that are closer are downloaded as one


class SelectedShards:
    """These are the shards behind a selection, numbered across all its datasets."""

    def __init__(
        self,
        readers: list[BlobReader],
        manifests: list[Manifest],
        indexes: list[Index],
        columns: Columns,
    ) -> None:
        self._readers, self._manifests, self._indexes = readers, manifests, indexes
        self._firsts = np.cumsum([0, *(len(manifest.shards) for manifest in manifests)])
        self.bytes = [shard.bytes for manifest in manifests for shard in manifest.shards]
        # Empty shards have no part in the draw of the groups.
        self._draw_numbers = np.cumsum([s.rows > 0 for m in manifests for s in m.shards]) - 1
        self._blobs = tuple(name for name, kind in columns.items() if kind.is_blob)
        # The shards of these datasets are worth copying to the cache, or have to be copied.
        self.streamed = [number for number in self._dense if self._fits(number)]
        size = int(np.dot(self.bytes, self.is_streamed)) if self.streamed else 0
        # `read_dataset` goes through this many groups of shards, so that each stays in the cache.
        self.group_count = 1
        if size > cache.capacity():
            self.group_count = min(len(self.bytes), math.ceil(2 * size / max(1, cache.capacity())))

    @functools.cached_property
    def _dense(self) -> list[int]:
        """Of these datasets, enough is read that a machine with room would copy their shards."""
        found = []
        for number, (reader, manifest) in enumerate(
            zip(self._readers, self._manifests, strict=True)
        ):
            if reader.folder.remote and self._read_from(reader):
                counts = self.row_counts[self._firsts[number] :]
                rows = sum(shard.rows for shard in manifest.shards if counts[shard.number])
                found += [number] * (reader.cached or len(self._indexes[number]) >= _SPARSE * rows)
        return found

    def _read_from(self, reader: BlobReader) -> list[str]:
        return [n for n in stored_spec(reader.spec).blobs if n in self._blobs]

    def _fits(self, number: int) -> bool:
        largest = max(shard.bytes for shard in self._manifests[number].shards)
        return self._readers[number].cached or 2 * largest <= cache.capacity()

    @functools.cached_property
    def row_counts(self) -> np.ndarray:
        """Each shard has this many selected rows."""
        counts = np.zeros(len(self.bytes), np.int64)
        for first, index, manifest in zip(
            self._firsts, self._indexes, self._manifests, strict=False
        ):
            if len(index) == sum(stored := [shard.rows for shard in manifest.shards]):
                counts[first : first + len(stored)] = stored
                continue
            for chunk in index.column(SHARD).chunks:
                counts += np.bincount(first + chunk.to_numpy(), minlength=len(counts))
        return counts

    def _among(self, datasets: list[int]) -> np.ndarray:
        of_shard = np.repeat(np.arange(len(self._readers)), np.diff(self._firsts))
        return np.isin(of_shard, datasets) & (self.row_counts > 0)

    @functools.cached_property
    def is_streamed(self) -> np.ndarray:
        return self._among(self.streamed)

    @functools.cached_property
    def needs_copy(self) -> np.ndarray:
        """These shards' format cannot be read by byte range."""
        return self._among([n for n, reader in enumerate(self._readers) if reader.cached])

    @functools.cached_property
    def sizes(self) -> ShardSizes:
        sizes = (self.bytes + _INDEX_BYTES * self.row_counts) * self._among(self._dense)
        return ShardSizes(np.cumsum(self.row_counts), sizes, bool(self._dense), bool(self.streamed))

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.sizes.ends, rows, "right")

    def _located(self, shard: int) -> tuple[int, Receipt]:
        number = int(np.searchsorted(self._firsts, shard, "right")) - 1
        return number, self._manifests[number].shards[shard - int(self._firsts[number])]

    def spans(self, shard: int, rows: range) -> cache.Spans:
        """Return the bytes of a shard in which the blobs of these rows lie."""
        number, receipt = self._located(shard)
        before, reader = sum(map(len, self._indexes[:number])), self._readers[number]
        table = self._indexes[number].take(np.arange(rows.start, rows.stop) - before)
        blobs = [blob_columns(reader.spec, name) for name in self._read_from(reader)]
        columns = [(table[at.offset].to_pylist(), table[at.length].to_pylist()) for at in blobs]
        spans: list[tuple[int, int]] = []
        for start, length in sorted(p for own in columns for p in zip(*own, strict=True) if p[1]):
            is_near = spans and start - spans[-1][1] <= _GAP * receipt.bytes
            spans.append((spans.pop()[0] if is_near else start, start + length))
        return tuple(spans)

    def checksum(self, shard: int) -> str:
        return self._located(shard)[1].sha256

    def prefetch(self, shard: int, spans: cache.Spans) -> None:
        """Copy a shard and its part of the index to the cache, unless they are there."""
        number, receipt = self._located(shard)
        uri = self._readers[number].folder.path(receipt.file)
        cache.fetch(uri, receipt.sha256, receipt.bytes, spans)
        if isinstance(index := self._indexes[number], ShardedIndex):
            index.part(receipt.number)

    def groups(self, seed: int, epoch: int, count: int) -> np.ndarray:
        """Return for each row which of `count` random groups its shard is in."""
        used = self.row_counts > 0
        numbers = self._draw_numbers[used]
        of_shard = shard_groups(numbers.max(initial=0) + 1, count, seed, epoch)[numbers]
        return np.repeat(of_shard, self.row_counts[used])
