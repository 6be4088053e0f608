"""COCO's run-length encoding counts a mask's zeros and ones in turn, column by column.

Its text has each count in groups of five bits, the lowest first, one to a character from "0" on.
A sixth bit says that more follow. From the fourth on, a count is given as its difference from the
one two before it.
"""

import itertools
from collections.abc import Sequence

import numpy as np

_FIRST, _MORE, _SIGN, _BITS = 48, 32, 16, 31
_LONGEST = 7  # characters of one count


def decode(texts: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts of all the texts in one array, and where those of each begin and end.
    Raises ValueError."""
    codes = np.frombuffer(b"".join(texts), np.uint8).astype(np.int64) - _FIRST
    text_ends = np.cumsum([0, *map(len, texts)])
    if not texts:
        return codes, text_ends
    if not all(texts) or (codes >> 6).any() or (codes[text_ends[1:] - 1] & _MORE).any():
        raise ValueError("its counts are not COCO's run-length text")
    lasts = np.flatnonzero(codes < _MORE)
    lengths = np.diff(lasts, prepend=-1)
    if lengths.max() > _LONGEST:
        raise ValueError("one of its counts is too large")
    firsts = lasts - lengths + 1
    places = np.arange(len(codes)) - np.repeat(firsts, lengths)
    counts = np.add.reduceat((codes & _BITS) << 5 * places, firsts)
    counts -= (codes[lasts] & _SIGN) << 5 * lengths - 4
    bounds = np.searchsorted(lasts, text_ends)
    for start, end in itertools.pairwise(bounds.tolist()):
        for every_other in (counts[start + 1 : end : 2], counts[start + 2 : end : 2]):
            np.add.accumulate(every_other, out=every_other)
    return counts, bounds


def encode(counts: np.ndarray) -> bytes:
    values = counts.astype(np.int64)
    values[3:] -= counts[1:-2]
    rest = values[:, None] >> 5 * np.arange(_LONGEST)
    more = (rest < -_SIGN) | (rest >= _SIGN)
    used = np.ones_like(more)
    used[:, 1:] = more[:, :-1]
    return ((rest & _BITS) + _MORE * more + _FIRST)[used].astype(np.uint8).tobytes()
