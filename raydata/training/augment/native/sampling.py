"""These distributions are made from uniform numbers, the only ones that Python keeps the same in
every release."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

from raydata.training.augment.native.program import Random

T = TypeVar("T")


def normal(random: Random) -> float:
    return math.sqrt(-2 * math.log(1 - random())) * math.cos(math.tau * random())


def weighted(weights: Sequence[float], random: Random) -> int:
    """Return an index, with a chance in proportion to its weight."""
    ends = list(itertools.accumulate(weights))
    return bisect.bisect(ends, random() * ends[-1], hi=len(ends) - 1)


def shuffled(items: Sequence[T], random: Random) -> list[T]:
    return sorted(items, key=lambda _: random())
