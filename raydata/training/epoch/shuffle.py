"""These functions give random orders that depend only on their arguments."""

import numpy as np

from raydata.core import seeds

_CHUNK = 1 << 16
# These are the inverses, modulo 2**64, of the three factors in `seeds.mixed`.
_INVERSES = [
    np.uint64(pow(factor, -1, 1 << 64))
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
]


def permutation(count: int, *parts: object) -> np.ndarray:
    """Compute `seeds.permutation` in less memory and time. The hash can be undone, so the hashes
    are sorted in place, with no array of their places."""
    seed, hashes = seeds.hashed(*parts), np.empty(count, np.uint64)
    chunks = [slice(start, min(count, start + _CHUNK)) for start in range(0, count, _CHUNK)]
    for chunk in chunks:
        hashes[chunk] = seeds.mixed(np.arange(chunk.start, chunk.stop), seed)
    hashes.sort()
    order = np.empty(count, np.int32 if count < 1 << 31 else np.int64)
    for chunk in chunks:
        x = _unshifted(hashes[chunk], 31) * _INVERSES[2]
        x = _unshifted(x, 27) * _INVERSES[1]
        order[chunk] = (_unshifted(x, 30) - np.uint64(seed)) * _INVERSES[0]
    return order


def shard_groups(shards: int, groups: int, seed: int, epoch: int) -> np.ndarray:
    """Draw a group for each shard. The groups differ in size by at most one."""
    return (permutation(shards, "windows", seed, epoch) % groups).astype(np.min_scalar_type(groups))


def grouped(order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sort an order by the group of each entry. Within a group it stays shuffled."""
    return order[np.argsort(groups, kind="stable")]


def _unshifted(x: np.ndarray, bits: int) -> np.ndarray:
    """Undo `x ^ (x >> bits)`, for more than a third of 64 bits."""
    return x ^ (x >> np.uint64(bits)) ^ (x >> np.uint64(2 * bits))
