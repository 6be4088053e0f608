"""A collation makes a request's samples into one batch: as usual, padded, or in a user's way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from raydata.columns import Columns
from raydata.columns.base import Allocate
from raydata.core.errors import UsageError
from raydata.training.compat.object_search import wrapped_datasets
from raydata.training.dataset.base import EpochDataset
from raydata.training.dataset.collate import collate, collate_columns, with_tensors
from raydata.training.dataset.shards import ShardDataset
from raydata.training.dataset.wrapped import WrappedDataset
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.loader.padding import Padding
from raydata.training.loader.seeding import seeded


@dataclass(frozen=True)
class Collation:
    data: EpochDataset
    padding: Padding | None = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    types: Columns | None = None  # of the columns, as far as a wrapper lets them be known

    @classmethod
    def of(cls, data: EpochDataset, pad: Any, collate_fn: Any) -> Self:
        collate_fn = None if collate_fn is collate else collate_fn
        if collate_fn is not None and not callable(collate_fn):
            raise UsageError(f"collate_fn must be a function, not {collate_fn!r:.60}.")
        if type(collate_fn).__name__ == "FastCollateMixup":
            raise UsageError("Give timm's FastCollateMixup as batch_transform, not as collate_fn.")
        if pad is None:
            return cls(data, None, collate_fn)
        if collate_fn is not None:
            raise UsageError("pad and collate_fn both say how a batch is made: give one.")
        outer = data.outer if isinstance(data, WrappedDataset) else data
        sources = wrapped_datasets(outer, ShardDataset)
        types = {name: kind for each in sources for name, kind in each.selection.columns.items()}
        return cls(data, Padding.of(pad, sources), None, types)

    @property
    def is_usual(self) -> bool:
        return self.padding is None and self.collate_fn is None

    @property
    def runs_python(self) -> bool:
        """A user's function also needs generators that no other thread draws from."""
        return self.data.runs_python or self.collate_fn is not None

    def batch(self, request: BatchRequest, allocate: Allocate = np.empty) -> Any:
        if self.is_usual:
            return self.data.batch(request, allocate)
        return self.of_samples(self.data.samples(request), request, allocate)

    def of_samples(self, samples: list[Any], request: BatchRequest, allocate: Allocate) -> Any:
        if self.padding is None:
            assert self.collate_fn is not None
            for sample in samples if not isinstance(self.data, WrappedDataset) else ():
                sample |= {name: with_tensors(value) for name, value in sample.items()}
            with seeded("collate", self.data.order_seed, request):
                return self.collate_fn(samples)
        if not isinstance(samples[0], Mapping):
            raise UsageError("pad needs samples that are dicts. For others, give collate_fn.")
        columns = {name: [sample[name] for sample in samples] for name in samples[0]}
        types = self.types or {}
        return collate_columns(self.padding.columns(columns, types, allocate), types)
