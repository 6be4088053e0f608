"""Samplers and `Loader` also take a Subset, a ConcatDataset or a program's own Dataset."""

import functools
from typing import Any

import numpy as np
import torch
import xxhash

from raydata.core import seeds
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.augment.view import View
from raydata.training.compat.object_search import wrapped_datasets
from raydata.training.dataset import copies
from raydata.training.dataset.base import EpochDataset
from raydata.training.epoch.batch_request import BatchRequest, Indices


class WrappedDataset(EpochDataset):
    """A wrapper takes plain integers, so the raydata datasets inside it are told the epoch."""

    def __init__(self, outer: Any) -> None:
        if not (hasattr(outer, "__len__") and hasattr(outer, "__getitem__")) or isinstance(
            outer, str | bytes
        ):
            raise UsageError(f"Give what open_dataset returns, not {outer!r:.60}.")
        self.outer, self._inner = outer, wrapped_datasets(outer, EpochDataset)
        super().__init__(View(seed=self._inner[0].view.seed if self._inner else 0), [], False)

    def __len__(self) -> int:
        return len(self.outer)

    @functools.cached_property
    def fingerprint(self) -> str:
        chosen = self.outer.indices if type(self.outer) is torch.utils.data.Subset else ()
        places = xxhash.xxh3_64_hexdigest(np.asarray(chosen, np.int64).tobytes())
        return f"{seeds.hashed(places, *(inner.fingerprint for inner in self._inner)):016x}"

    def set_epoch(self, epoch: int) -> None:
        for dataset in self._inner:
            dataset.set_epoch(epoch)

    def begin_pass(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def indices_for(self, request: BatchRequest) -> Indices:
        return request.places

    def samples(self, request: BatchRequest) -> list[Row]:
        places = request.places
        repeats = np.array(request.repeats or [0] * len(places))
        if self._copies is not None:
            repeats = repeats * self._most_copies + self._copies[places]
        samples: dict[int, Row] = {}
        for repeat in np.unique(repeats).tolist():
            own = np.flatnonzero(repeats == repeat).tolist()
            with copies.repeating(repeat):
                samples.update(zip(own, self._fetched([places[at] for at in own]), strict=True))
        return [samples[at] for at in range(len(places))]

    def _fetched(self, places: list[int]) -> list[Row]:
        if batched := getattr(self.outer, "__getitems__", None):
            return batched(places)
        return [self.outer[place] for place in places]

    @functools.cached_property
    def _copies(self) -> np.ndarray | None:
        return copies.within(self.outer)

    @functools.cached_property
    def _most_copies(self) -> int:
        return 1 if self._copies is None else int(self._copies.max()) + 1


def as_epoch_dataset(dataset: Any) -> EpochDataset:
    return dataset if isinstance(dataset, EpochDataset) else WrappedDataset(dataset)
