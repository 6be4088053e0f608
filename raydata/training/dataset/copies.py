"""Copies of one index are numbered, so that each gets its own draws."""

import contextlib
import contextvars
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch

from raydata.training.compat import call_stack

# A wrapper's indices are plain integers, so their repeat goes around it.
_repeat_in_wrapper = contextvars.ContextVar("repeat_in_wrapper", default=0)
_APART = 1 << 32  # keeps two kinds of repeat from giving the same number


def numbered(places: Sequence[int]) -> list[int]:
    """Count for each place of a request the copies before it.

    A sampler that repeats each index in a row may have begun the first run in the batch before.
    That run so goes on from the copies that it lacks.
    """
    totals, around = Counter(places), _repeat_in_wrapper.get() * _APART
    if len(totals) == len(places):
        return [around] * len(places)
    seen = Counter({places[0]: max(totals.values()) - totals[places[0]]})
    numbers = []
    for place in places:
        numbers.append(around + seen[place])
        seen[place] += 1
    return numbers


def apart_from_other_ranks(numbers: list[int]) -> list[int]:
    offset = call_stack.rank_of_repeating_sampler() * _APART**2
    return [offset + number for number in numbers] if offset else numbers


@contextlib.contextmanager
def repeating(repeat: int) -> Iterator[None]:
    """Make the samples that are asked for by plain integers this repeat."""
    token = _repeat_in_wrapper.set(repeat)
    try:
        yield
    finally:
        _repeat_in_wrapper.reset(token)


def within(wrapper: Any) -> np.ndarray | None:
    """Count for each place of a Subset or a ConcatDataset the copies before it. None says that
    there are no copies."""
    if not isinstance(wrapper, torch.utils.data.Subset | torch.utils.data.ConcatDataset):
        return None
    origins = _origins(wrapper, {})
    order = np.argsort(origins, kind="stable")
    ranked = origins[order]
    if not (ranked[1:] == ranked[:-1]).any():
        return None
    numbers = np.empty(len(origins), np.int32)
    numbers[order] = np.arange(len(origins)) - np.searchsorted(ranked, ranked)
    return numbers


def _origins(dataset: Any, starts: dict[int, int]) -> np.ndarray:
    """Return a number for each place, which two share if they lead to the same sample."""
    if type(dataset) is torch.utils.data.Subset:
        places, inner = np.asarray(dataset.indices, np.int64), cast(Any, dataset.dataset)
        if type(inner) in (torch.utils.data.Subset, torch.utils.data.ConcatDataset):
            return _origins(inner, starts)[places]
        return _start(inner, starts) + places % max(1, len(inner))
    if type(dataset) is torch.utils.data.ConcatDataset:
        return np.concatenate([_origins(each, starts) for each in dataset.datasets])
    return _start(dataset, starts) + np.arange(len(dataset))


def _start(dataset: Any, starts: dict[int, int]) -> int:
    return starts.setdefault(id(dataset), len(starts) << 40)
