"""A picture with several captions is a row for each. A reader may take them in turn."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.core import seeds

# True in a row that is read in place of one in another shard, for which no download was planned.
ELSEWHERE = "__elsewhere"


class CaptionDraw:
    """Rows have the same picture if their blobs have one digest. The first stands for them all."""

    def __init__(self, digests: pa.ChunkedArray) -> None:
        codes = pc.dictionary_encode(digests).combine_chunks().indices.fill_null(-1).to_numpy()
        codes = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)  # no picture
        self._rows = np.argsort(codes, kind="stable")
        _, starts, counts = np.unique(codes[self._rows], return_index=True, return_counts=True)
        order = np.argsort(self._rows[starts])
        self._starts, self._counts = starts[order], counts[order]

    @property
    def firsts(self) -> np.ndarray:
        return self._rows[self._starts]

    def rows(self, pictures: np.ndarray, seed: int, epoch: int) -> np.ndarray:
        """Return the row that each picture has in an epoch. It goes round its rows, from a random
        one, so that all its captions come equally often."""
        counts = self._counts[pictures]
        first = seeds.mixed(pictures, seeds.hashed("caption", seed)) % counts.astype(np.uint64)
        return self._rows[self._starts[pictures] + (first.astype(np.int64) + epoch) % counts]
