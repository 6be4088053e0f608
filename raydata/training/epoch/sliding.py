"""The sliding order takes a machine through its shards with a few of them open at a time.

A *piece* is some neighbouring draws of one shard, which have a shuffle of their own. Each piece is
open for a span of time, over which its draws are spread evenly. The spans are staggered, so shards
arrive one by one. What has been seen of a piece is a prefix of its shuffle, so nothing is kept for
each row.

Machines must agree to the last bit, so this module uses no arithmetic but + - * /.
"""

import bisect
import math

import numpy as np

from raydata.core import seeds
from raydata.training.epoch.shuffle import permutation

# An array of pieces has these columns. Of the shuffle of the draws from LOW to HIGH, a piece has
# the part from DONE to END. Its SHARD is -1 where shards play no part.
SHARD, LOW, HIGH, DONE, END = range(5)
_CHUNK = 4096  # draws that are put in order at once
_GROWTH = 6  # in so many steps of a cold start, the open shards grow by a factor of e


def lengths(pieces: np.ndarray) -> np.ndarray:
    return pieces[:, END] - pieces[:, DONE]


def cut(pieces: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return the pieces that have the draws from `start` to `stop`, of all that are left.

    A piece that is not begun is cut into neighbouring draws, which are less to download.
    """
    sizes = lengths(pieces)
    firsts = np.cumsum(sizes) - sizes
    inside = (firsts < stop) & (firsts + np.maximum(sizes, 1) > start)
    own, sizes, firsts = pieces[inside], sizes[inside], firsts[inside]
    skipped, kept = np.clip(start - firsts, 0, sizes), np.clip(stop - firsts, 0, sizes)
    is_whole = sizes == own[:, HIGH] - own[:, LOW]
    low, done = own[:, LOW].copy(), own[:, DONE].copy()
    own[:, LOW] = np.where(is_whole, low + skipped, low)
    own[:, HIGH] = np.where(is_whole, low + kept, own[:, HIGH])
    own[:, DONE] = np.where(is_whole, 0, done + skipped)
    own[:, END] = np.where(is_whole, kept - skipped, done + kept)
    return own


def _fractions(values: np.ndarray, seed: int) -> np.ndarray:
    return (seeds.mixed(values, seed) >> np.uint64(11)) / (1 << 53)


class SlidingOrder:
    """This is one machine's order of its pieces, of which `width` are open at once.

    Args:
        seed: None leaves the pieces and their draws as they are stored.
        step: With so many draws in a step, the order begins with one open piece, so that the first
            batch waits for no more. 0 opens `width` at once.
    """

    def __init__(self, pieces: np.ndarray, width: int, seed: int | None, step: float) -> None:
        self.pieces, self._seed, count = pieces, seed, len(pieces)
        self.width = width = max(1, min(width, count))
        self._turn = np.arange(count)
        if seed is not None:
            self._turn = np.argsort(seeds.mixed(pieces[:, SHARD] + 1, seed), kind="stable")
        self._ordered = pieces[self._turn]
        self._sizes = lengths(self._ordered)
        self._length = int(self._sizes.sum())
        # Without a margin, the first and the last piece would fill most of some batches.
        margin = width / 4
        self._end = count - width + 1 + 2 * margin
        self._closes = np.arange(count) + 1 + margin
        self._closes[count - width :] = self._end
        self._opens = np.concatenate([np.zeros(width), self._closes[: count - width]])[:count]
        if step and self._length:
            closes, later = self._closes[:width], np.arange(1, width)
            rates = np.cumsum(self._length / count / closes)[:-1]
            delays = np.cumsum(step * np.minimum(1.25, _GROWTH / later) / rates)
            self._opens[1:width] = np.minimum(delays, closes[1:] / 4)
        self._rates = self._sizes / (self._closes - self._opens)
        self._phases = _fractions(np.arange(count), seed or 0)
        self._chunks = math.ceil(self._length / _CHUNK)
        self._held: tuple[int, np.ndarray] = 0, np.empty(0, np.int64)  # a chunk, after its start
        self._held_number = -1
        self._shuffles: dict[int, np.ndarray] = {}

    def _counts(self, chunk: int) -> np.ndarray:
        """Count each piece's draws before a chunk."""
        if chunk >= self._chunks:
            return self._sizes
        due = (self._end * chunk / self._chunks - self._opens) * self._rates + self._phases
        return np.clip(np.floor(due).astype(np.int64), 0, self._sizes)

    def _chunk_at(self, position: int) -> int:
        ends = range(1, self._chunks + 1)
        return bisect.bisect(ends, position, key=lambda end: self._counts(end).sum())

    def _turns(self, chunk: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the counts before and after a chunk, and the order of the draws between them."""
        before, after = self._counts(chunk), self._counts(chunk + 1)
        more = after - before
        piece = np.repeat(np.arange(len(more)), more)
        nth = np.arange(len(piece)) + (after - np.cumsum(more))[piece]
        jitter = _fractions((piece << 32) + nth, self._seed or 0)
        times = self._opens[piece] + (nth + jitter) / self._rates[piece]
        return before, after, np.argsort(times, kind="stable")

    def _hold(self, chunk: int) -> None:
        before, after, order = self._turns(chunk)
        found, shuffles = [np.empty(0, np.int64)], {}
        for at in np.flatnonzero((after > 0) & (before < self._sizes)).tolist():
            _, low, high, done, _ = self._ordered[at].tolist()
            start, stop = done + before[at], done + after[at]
            if self._seed is None:
                found.append(np.arange(low + start, low + stop))
                continue
            if (shuffle := self._shuffles.get(at)) is None:
                shuffle = permutation(high - low, "piece", self._seed, low)
            shuffles[at] = shuffle
            found.append(shuffle[start:stop].astype(np.int64) + low)
        self._held = int(before.sum()), np.concatenate(found)[order]
        self._held_number, self._shuffles = chunk, shuffles

    def draws(self, start: int, stop: int) -> np.ndarray:
        """Return the draws at these positions of the order."""
        assert stop <= self._length
        found = [np.empty(0, np.int64)]
        while start < stop:
            first, held = self._held
            if first <= start < first + len(held):
                found.append(held[start - first : stop - first])
                start += len(found[-1])
            else:
                is_next = start == first + len(held)
                self._hold(self._held_number + 1 if is_next else self._chunk_at(start))
        return np.concatenate(found)

    def rest(self, position: int) -> np.ndarray:
        """Return what is left of the pieces after so many draws, in the order given."""
        before, after, order = self._turns(self._chunk_at(position))
        piece = np.repeat(np.arange(len(before)), after - before)[order[: position - before.sum()]]
        pieces = self.pieces.copy()
        pieces[self._turn, DONE] += before + np.bincount(piece, minlength=len(before))
        return pieces[lengths(pieces) > 0]

    def spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the pieces, and about the positions at which each opens and closes."""
        times = np.concatenate([self._opens, self._closes])
        order = np.argsort(times, kind="stable")
        slopes = np.cumsum(np.concatenate([self._rates, -self._rates])[order])
        positions = np.zeros(len(times))
        positions[order[1:]] = np.cumsum(slopes[:-1] * np.diff(times[order]))
        return self._ordered, *np.split(positions, 2)  # type: ignore[return-value]
