"""Every dataset that `open_dataset` returns is a map-style torch Dataset that knows its epoch."""

import bisect
import dataclasses
import functools
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from raydata.columns import ColumnType
from raydata.columns.base import Allocate
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.augment.view import View
from raydata.training.compat.inferred_epoch import InferredEpoch
from raydata.training.compat.pickles import LoadsOldPickles
from raydata.training.dataset import copies
from raydata.training.dataset.collate import collate, with_tensors
from raydata.training.dataset.notices import first_names
from raydata.training.epoch import balance
from raydata.training.epoch.batch_request import BatchRequest, EpochIndex, Indices
from raydata.training.epoch.schedule import Part, ShardSizes

if TYPE_CHECKING:
    from raydata.training.augment.recipe import Recipe

_VIEW_OPTIONS = {field.name for field in dataclasses.fields(View)}


class EpochDataset(torch.utils.data.Dataset[Row], LoadsOldPickles, ABC):
    """A sample is a function of the seed, the epoch and its key. `dataset[5]` gives one by its
    place, and `dataset["cat/1.jpg"]` by its key."""

    shard_groups = 1  # an epoch goes through this many, so that each fits the cache

    def __init__(self, view: View, classes: list[str], varies: bool) -> None:
        self.view, self.classes = view, classes
        self._inferred_epoch = InferredEpoch(len(self)) if varies else None
        self._epoch = 0
        self._weights: dict[str, np.ndarray] = {}
        self._sampler_epoch, self._resumed_epoch = 0, 0

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _VIEW_OPTIONS:
            raise AttributeError(
                f"A dataset's {name} cannot be set: call open_dataset again with {name}=, and give "
                "the new Loader the old one's state_dict() to go on from there."
            )
        super().__setattr__(name, value)

    @property
    def runs_python(self) -> bool:
        """Making a batch holds the GIL, so processes are quicker than threads."""
        return True

    def _recipe(self) -> "Recipe | None":
        return None

    def explain(self) -> str:
        """Return a line for each step of `transform`: "native", or "python" and why."""
        if (recipe := self._recipe()) is None:
            return "There is no transform."
        lines = recipe.explained()
        width = max((len(step) for step, verdict in lines if verdict), default=0)
        table = [f"{step:<{width}}  {verdict}".rstrip() for step, verdict in lines]
        where = "in worker processes" if self.runs_python else "on threads"
        return "\n".join([*table, f"Loader makes these batches {where}."])

    @property
    def epoch(self) -> int:
        """`dataset[i]` is from this epoch: what `set_epoch` last said, or 0."""
        return self._inferred_epoch.epoch if self._inferred_epoch else self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Fix the epoch, also in running workers. Until this is called, each pass of a DataLoader
        is the next epoch."""
        self._epoch = operator.index(epoch)
        if self._inferred_epoch:
            self._inferred_epoch.set(self._epoch)

    @property
    def order_seed(self) -> int:
        return self.view.seed

    @property
    def bucketing(self) -> str:
        """This text describes the buckets in a saved state. Without buckets it is empty."""
        size, step = self.view.size, self.view.bucket_step
        return f"buckets of {size[0]}x{size[1]} by {step}" if self.view.keeps_ratio else ""

    def begin_pass(self, epoch: int) -> None:
        """Hear of a training pass. Only a dataset whose indices bring no epoch needs to."""

    def indices_for(self, request: BatchRequest) -> Indices:
        """Return the indices with which a DataLoader fetches a request's samples."""
        return request.indices()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def samples(self, request: BatchRequest) -> list[Row]: ...

    def batch(self, request: BatchRequest, allocate: Allocate) -> Any:
        samples = self.samples(request)
        is_dict = isinstance(samples[0], Mapping)
        return collate(samples) if is_dict else torch.utils.data.default_collate(samples)

    def groups(self, epoch: int, count: int) -> np.ndarray | None:
        """Return for each place which of `count` random groups its shard is in."""
        return None

    @property
    def fingerprint(self) -> str:
        """This text differs, as far as can be known, if a place has another sample."""
        return ""

    @property
    def parts(self) -> list[Part]:
        return [Part(range(len(self)), len(self))]

    @property
    def shard_sizes(self) -> ShardSizes | None:
        return None

    def rows(self, epoch: int) -> np.ndarray | None:
        """Return the row at each place of an epoch, or None if places are rows."""
        return None

    def buckets(self) -> np.ndarray | None:
        """Return for each row the number of its bucket."""
        return None

    def weights(self, name: str) -> np.ndarray:
        """Return for each row its weight under `balance=name`."""
        if not isinstance(name, str):
            raise UsageError(f"balance must name a column, not {name!r:.60}.")
        if name not in self._weights:
            self._weights[name] = balance.row_weights(name, *self._column(name))
        return self._weights[name]

    def _column(self, name: str) -> tuple[ColumnType, pa.ChunkedArray]:
        raise UsageError("balance cannot see into a wrapper: choose the rows with filter instead.")

    def _keys(self) -> pa.ChunkedArray:
        """Return the key of every row."""
        raise UsageError("A key cannot be looked up through a wrapper.")

    def _place_of_row(self, row: int) -> int | None:
        """Return a row's place in this epoch, or None if the epoch leaves it out."""
        return row

    @functools.cached_property
    def _sorted_keys(self) -> tuple[pa.ChunkedArray, np.ndarray]:
        keys = self._keys()
        keys = keys if pa.types.is_string(keys.type) else keys.cast(pa.string())
        return keys, pc.sort_indices(keys).to_numpy()

    def _places_of_key(self, key: str) -> list[int]:
        keys, order = self._sorted_keys
        first = bisect.bisect_left(order, key, key=lambda row: keys[row].as_py())
        rows = itertools.takewhile(lambda row: keys[row].as_py() == key, order[first:])
        return [place for row in rows if (place := self._place_of_row(int(row))) is not None]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self._places_of_key(key))

    def __getitem__(self, index: int | str | EpochIndex) -> Row:
        if not isinstance(index, str):
            return self.__getitems__([index])[0]
        if not (places := self._places_of_key(index)):
            raise KeyError(f"no sample has the key {index!r}")
        if len(places) > 1:
            raise KeyError(f"{len(places)} samples have the key {index!r}: open one dataset")
        return self.__getitems__(places)[0]

    def _summary(self) -> dict[str, str]:
        view = self.view
        fields = (f for f in dataclasses.fields(view) if view.augment or f.name != "scale")
        given = (f.name for f in fields if getattr(view, f.name) != f.default)
        return {
            "classes": f"{len(self.classes):,}: {first_names(self.classes, 8)}"
            if self.classes
            else "",
            "options": ", ".join(f"{name}={getattr(view, name)!r:.60}" for name in given),
        }

    def __repr__(self) -> str:
        lines = (f"  {name:<9}{text}" for name, text in self._summary().items() if text)
        return "\n".join([f"raydata dataset of {len(self):,} samples", *lines])

    def __getitems__(self, indices: Sequence[int | EpochIndex]) -> list[Row]:
        samples = self.samples(self._request(indices))
        for sample in samples:
            sample |= {name: with_tensors(value) for name, value in sample.items()}
        return samples

    def _request(self, indices: Sequence[int | EpochIndex]) -> BatchRequest:
        by_row = bool(indices) and getattr(indices[0], "by_row", False)
        count = self.parts[-1].rows.stop if by_row else len(self)
        places = [operator.index(i.place if isinstance(i, EpochIndex) else i) for i in indices]
        if outside := [place for place in places if not -count <= place < count]:
            raise IndexError(f"index {outside[0]} is outside a dataset of {count} samples")
        places = [place % count for place in places]
        if indices and isinstance(first := indices[0], EpochIndex):
            self._check_resumed(first.epoch)
            repeats = [getattr(index, "repeat", 0) for index in indices]
            routes = [getattr(index, "streams", False) for index in indices]
            return BatchRequest(
                places, first.epoch, repeats, routes if by_row or any(routes) else False, by_row
            )
        numbers = copies.numbered(places)
        repeats = copies.apart_from_other_ranks(numbers)
        if not self._inferred_epoch:
            return BatchRequest(places, self._epoch, repeats)
        # A copy that comes again does not begin a pass.
        firsts = [place for place, number in zip(places, numbers, strict=True) if not number]
        return BatchRequest(places, self._inferred_epoch.epoch_for(firsts), repeats)

    def _check_resumed(self, epoch: int) -> None:
        """On several processes, Accelerate saves a sampler's count of batches but not its epoch."""
        if epoch < self._resumed_epoch:
            raise UsageError(
                f"The checkpoint is from epoch {self._resumed_epoch}, but the sampler is at "
                f"{epoch}. Call the DataLoader's set_epoch before each pass, or use raydata.Loader."
            )
        self._sampler_epoch, self._resumed_epoch = epoch, 0

    def state_dict(self) -> dict[str, int]:
        """Return the state that torchdata's StatefulDataLoader saves in each worker."""
        inferred = self._inferred_epoch.state() if self._inferred_epoch else {}
        return {"epoch": self._sampler_epoch, **inferred}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self._sampler_epoch = self._resumed_epoch = state["epoch"]
        if self._inferred_epoch and "pass" in state:
            self._inferred_epoch.load(state)
