"""A Subset, a ConcatDataset or a program's own Dataset, as samplers and `Loader` need it."""

from typing import Any

import torch

from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.augment.view import View
from raydata.training.dataset.request import BatchRequest
from raydata.training.dataset.shards import EpochDataset


class Wrapped(EpochDataset):
    """It takes plain integers, so the epoch goes to the raydata datasets inside it directly."""

    def __init__(self, outer: Any) -> None:
        if not (hasattr(outer, "__len__") and hasattr(outer, "__getitem__")) or isinstance(
            outer, str | bytes
        ):
            raise UsageError(f"Give what open_dataset returns, not {outer!r:.60}.")
        self.outer, self._inner = outer, _inside(outer, depth=6)
        super().__init__(View(seed=self._inner[0].view.seed if self._inner else 0), [], False)

    def __len__(self) -> int:
        return len(self.outer)

    def set_epoch(self, epoch: int) -> None:
        for dataset in self._inner:
            dataset.set_epoch(epoch)

    def samples(self, request: BatchRequest) -> list[Row]:
        if batched := getattr(self.outer, "__getitems__", None):
            return batched(request.places)
        return [self.outer[place] for place in request.places]


def as_epoch_dataset(dataset: Any) -> EpochDataset:
    return dataset if isinstance(dataset, EpochDataset) else Wrapped(dataset)


def _inside(value: Any, depth: int) -> list[EpochDataset]:
    if isinstance(value, EpochDataset):
        return [value]
    held: Any = ()
    if isinstance(value, list | tuple | dict):
        held = value.values() if isinstance(value, dict) else value
        if not isinstance(next(iter(held), None), torch.utils.data.Dataset):
            return []  # such as a million indices
    elif hasattr(value, "__getitem__"):
        held = getattr(value, "__dict__", {}).values()
    return [found for item in held if depth for found in _inside(item, depth - 1)]
