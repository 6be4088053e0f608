"""faiss tells which vectors are near which. A vector is a hash or an embedding."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import faiss
import numpy as np

from raydata.curation.dedup.vectors import Vectors

NONE = -1  # in place of a vector's number
_BATCH = 2048
_SAMPLES_PER_LIST = 40  # to train an inverted index; faiss wants at least 39


@dataclass(frozen=True)
class Space(ABC):
    """Two vectors are near if faiss's distance between them is below `radius`."""

    radius: float
    dtype: ClassVar[type]  # of the vectors that faiss takes
    exact_up_to: ClassVar[int]  # vectors; among more, a search looks in the closest lists only

    @abstractmethod
    def exact_index(self, width: int) -> Any: ...

    @abstractmethod
    def inverted_index(self, width: int, lists: int) -> Any: ...

    def index(self, vectors: np.ndarray, rows: np.ndarray) -> Any:
        """Return an empty index that suits these rows of `vectors`."""
        if len(rows) <= self.exact_up_to:
            return self.exact_index(vectors.shape[1])
        lists = 2 * math.isqrt(len(rows))
        index = self.inverted_index(vectors.shape[1], lists)
        index.cp.niter, index.cp.min_points_per_centroid = 4, 1
        index.train(self.take(vectors, rows[:: max(1, len(rows) // (lists * _SAMPLES_PER_LIST))]))
        return index

    def take(self, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return vectors[rows].astype(self.dtype, copy=False)

    def nearest(self, index: Any, queries: np.ndarray) -> np.ndarray:
        """Return the place in `index` of the nearest vector to each, or NONE if none is near."""
        distances, places = index.search(queries, 1)
        return np.where(distances[:, 0] < self.radius, places[:, 0], NONE)


class Hashes(Space):
    """Hashes are packed bits, and their distance is the number of those that differ."""

    dtype, exact_up_to = np.uint8, 50_000

    def exact_index(self, width: int) -> Any:
        return faiss.IndexBinaryFlat(8 * width)

    def inverted_index(self, width: int, lists: int) -> Any:
        index = faiss.IndexBinaryIVF(self.exact_index(width), 8 * width, lists)
        index.nprobe = 64  # hashes hardly cluster, so a copy often lies in another list
        return index


class Embeddings(Space):
    """Embeddings have the length 1, and their distance is the squared Euclidean one: 2 - 2 cos."""

    dtype, exact_up_to = np.float32, 20_000

    def exact_index(self, width: int) -> Any:
        return faiss.IndexFlatL2(width)

    def inverted_index(self, width: int, lists: int) -> Any:
        half = faiss.ScalarQuantizer.QT_fp16
        coarse = self.exact_index(width)
        index = faiss.IndexIVFScalarQuantizer(coarse, width, lists, half, faiss.METRIC_L2, False)
        index.nprobe = 6
        return index


def _distinct(vectors: Vectors, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row in `order` of each identity, and for every row that first one."""
    order = order[vectors.present[order]]
    _, firsts, inverse = np.unique(vectors.identity[order], return_index=True, return_inverse=True)
    first = np.arange(len(vectors.present))
    first[order] = order[firsts][inverse]
    return order[np.sort(firsts)], first


def kept_rows(space: Space, vectors: Vectors, best_first: np.ndarray) -> np.ndarray:
    """Give each row the row that is kept in its place, which may be itself."""
    rows, first = _distinct(vectors, best_first)
    kept = np.arange(len(first))
    kept[rows] = originals(space, vectors.values, rows)
    return kept[first]


def matches_in(
    space: Space, ours: Vectors, kept: np.ndarray, theirs: Vectors, best_first: np.ndarray
) -> np.ndarray:
    """Give each of our rows one of theirs that is near it or near its `kept` row, or NONE."""
    asked, first = _distinct(ours, np.arange(len(ours.present)))
    found = np.full(len(first), NONE)
    rows = _distinct(theirs, best_first)[0]
    is_kept = originals(space, theirs.values, rows) == rows
    # Their originals come first, which spares a placeholder the search among its many copies.
    for some in (rows[is_kept], rows[~is_kept]):
        asked = asked[found[asked] == NONE]
        found[asked] = _nearest_rows(space, ours.values, asked, theirs.values, some)
    found = found[first]
    return np.where(found == NONE, found[kept], found)


def originals(space: Space, vectors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Give each of `rows`, which come best first, the kept row that it is near: an earlier one, or
    else itself.

    Only kept rows enter the index. So every copy is near its own original, and no chain of small
    steps joins two unlike pictures; and a picture with 100,000 copies costs a search for each, not
    one for each pair.
    """
    index = space.index(vectors, rows)
    kept, found = np.empty_like(rows), np.empty_like(rows)
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        places = space.nearest(index, space.take(vectors, batch))
        own = kept[places]
        new = batch[places == NONE]
        own[places == NONE] = new[_originals_in_batch(space, space.take(vectors, new))]
        found[start : start + _BATCH] = own
        if len(added := batch[own == batch]):
            kept[index.ntotal : index.ntotal + len(added)] = added
            index.add(space.take(vectors, added))
    return found


def _originals_in_batch(space: Space, vectors: np.ndarray) -> np.ndarray:
    found = np.arange(len(vectors))
    if not len(vectors):
        return found
    index = space.exact_index(vectors.shape[1])
    index.add(vectors)
    ends, distances, others = index.range_search(vectors, space.radius)
    for at in np.flatnonzero(np.diff(ends) > 1):
        near = slice(ends[at], ends[at + 1])
        usable = (others[near] < at) & (found[others[near]] == others[near])
        if usable.any():
            found[at] = others[near][usable][distances[near][usable].argmin()]
    return found


def _nearest_rows(
    space: Space, queries: np.ndarray, asked: np.ndarray, vectors: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Give each `asked` row of `queries` the nearest of `rows` of `vectors`, if that is near."""
    found = np.full(len(asked), NONE)
    if not len(rows):
        return found
    index = space.index(vectors, rows)
    for start in range(0, len(rows), _BATCH):
        index.add(space.take(vectors, rows[start : start + _BATCH]))
    for start in range(0, len(asked), _BATCH):
        places = space.nearest(index, space.take(queries, asked[start : start + _BATCH]))
        found[start : start + _BATCH] = np.where(places == NONE, NONE, rows[places])
    return found
