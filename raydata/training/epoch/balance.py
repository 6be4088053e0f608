"""In a balanced epoch classes are equally frequent, or rows as frequent as their weights."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import ClassList, ColumnType, Label
from raydata.core import seeds
from raydata.core.errors import UsageError
from raydata.training.epoch.shuffle import permutation

logger = logging.getLogger("raydata")


def row_weights(name: str, kind: ColumnType, column: pa.ChunkedArray) -> np.ndarray:
    """Return each row's weight. Floats are weights, where null is 0. Other values are classes,
    and null is one of them."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_label = isinstance(kind, Label) or name == "label"
    if isinstance(kind, ClassList):
        return _weights_of_sets(column)
    if pa.types.is_nested(column.type) or (is_label and pa.types.is_floating(column.type)):
        raise UsageError(
            f"balance needs one class or one weight for each row, and {name} holds "
            f"{column.type} targets."
        )
    if pa.types.is_floating(column.type):
        weights = column.cast(pa.float64()).fill_null(0).to_numpy()
        if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
            raise UsageError(f"The weights in {name} must be finite, at least 0, and not all 0.")
        return weights
    if pa.types.is_integer(column.type) and not is_label:
        logger.warning("balance takes the integers in %r for classes. Weights are floats.", name)
    if 0 < column.null_count < len(column):
        logger.warning(
            "balance draws the %d rows with no %s as often as a class; filter can leave them out.",
            *(column.null_count, name),
        )
    classes = pc.index_in(column, pc.unique(column)).to_numpy()
    return 1 / np.bincount(classes)[classes]


def _weights_of_sets(column: pa.ChunkedArray) -> np.ndarray:
    """Weigh rows as if a class were drawn first, and then one of its rows. Those with no class
    count as one more."""
    rows, labels = (f(column).to_numpy() for f in (pc.list_parent_indices, pc.list_flatten))
    base = int(labels.max(initial=0)) + 1
    rows, labels = np.divmod(np.unique(rows * base + labels), base)
    weights = np.bincount(rows, 1 / np.bincount(labels)[labels], len(column)).astype(np.float64)
    if (bare := weights == 0).any():
        logger.warning("balance draws the %d rows with no class as often as a class.", bare.sum())
        weights[bare] = 1 / bare.sum()
    return weights


def draws(
    weights: np.ndarray, buckets: np.ndarray | None, seed: int, epoch: int, count: int
) -> np.ndarray:
    """Draw `count` rows, in their order. Each is drawn as often as its weight is due, rounded up or
    down at random, and its nth repeat is `row + n * len(weights)`.

    Each bucket gets the same number of draws in every epoch, so all epochs have equal steps.
    """
    rows_in_all = len(weights)
    if not weights.any():
        raise UsageError(f"No row of epoch {epoch} has a weight above 0.")
    buckets = np.zeros(rows_in_all, np.int16) if buckets is None else buckets
    totals = np.cumsum(np.bincount(buckets, weights))
    shares = np.diff(np.round(totals / totals[-1] * count).astype(np.int64), prepend=0)
    order = permutation(rows_in_all, "balance", seed, epoch)
    offset = seeds.Draws("balance", seed, epoch).uniform()
    times = np.zeros(rows_in_all, np.int64)
    for bucket in np.flatnonzero(shares):
        rows = order[buckets[order] == bucket]
        due = np.cumsum(weights[rows])
        marks = np.minimum(due / due[-1] * shares[bucket] + offset, shares[bucket])
        times[rows] = np.diff(marks.astype(np.int64), prepend=0)
    repeats = np.arange(count) - np.repeat(np.cumsum(times) - times, times)
    return np.repeat(np.arange(rows_in_all), times) + repeats * rows_in_all
