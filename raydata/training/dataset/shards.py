"""Map-style torch Datasets that need no Ray."""

import bisect
import dataclasses
import functools
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from raydata.columns import Columns, ColumnType
from raydata.columns.base import Allocate, Batching
from raydata.columns.conventions import KEY, usual_type
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.augment.view import View
from raydata.training.compat import frameworks
from raydata.training.compat.passes import PassCounter
from raydata.training.dataset.collate import collate, collate_columns
from raydata.training.dataset.request import BatchRequest, EpochIndex
from raydata.training.dataset.row_preview import Cards, are_strips, contact_sheet, spread
from raydata.training.dataset.samples import SampleReader, TypedSample
from raydata.training.dataset.selection import DATASET, Selection
from raydata.training.epoch import balance

_SHEET = 24  # pictures in a notebook


class EpochDataset(torch.utils.data.Dataset[Row], ABC):
    """Samples that are a function of the seed, the epoch and their key. `dataset[5]` gives one
    by its place, and `dataset["cat/1.jpg"]` by its key."""

    shard_groups = 1  # an epoch goes through this many, so that each fits the cache
    runs_python = True  # making a batch holds the GIL, so processes are quicker than threads

    def __init__(self, view: View, classes: list[str], varies: bool) -> None:
        self.view, self.classes = view, classes
        self._passes = PassCounter(len(self)) if varies else None
        self._epoch = 0
        self._weights: dict[str, np.ndarray] = {}
        self._sampler_epoch, self._resumed_epoch = 0, 0

    @property
    def epoch(self) -> int:
        """That of `dataset[i]`: what `set_epoch` last said, or 0."""
        return self._passes.epoch if self._passes else self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Fix the epoch, also in running workers. Until this is called, each pass of a DataLoader
        is the next epoch."""
        self._epoch = operator.index(epoch)
        if self._passes:
            self._passes.set(self._epoch)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def samples(self, request: BatchRequest) -> list[Row]: ...

    def batch(self, request: BatchRequest, allocate: Allocate) -> Any:
        samples = self.samples(request)
        is_dict = isinstance(samples[0], Mapping)
        return collate(samples) if is_dict else torch.utils.data.default_collate(samples)

    def groups(self, epoch: int, count: int) -> np.ndarray | None:
        """For each place, which of `count` random groups its shard is in."""
        return None

    def buckets(self, epoch: int) -> np.ndarray | None:
        """For each place, the number of its bucket."""
        return None

    def weights(self, name: str, epoch: int) -> np.ndarray:
        """For each place, its weight under `balance=name`."""
        if not isinstance(name, str):
            raise UsageError(f"balance must name a column, not {name!r:.60}.")
        if name not in self._weights:
            self._weights[name] = balance.row_weights(name, *self._column(name))
        return self._weights[name]

    def _column(self, name: str) -> tuple[ColumnType, pa.ChunkedArray]:
        raise UsageError("balance cannot see into a wrapper: choose the rows with filter instead.")

    def _keys(self) -> pa.ChunkedArray:
        """Of every row."""
        raise UsageError("A key cannot be looked up through a wrapper.")

    def _place_of(self, row: int) -> int | None:
        """In this epoch."""
        return row

    @functools.cached_property
    def _sorted_keys(self) -> tuple[pa.ChunkedArray, np.ndarray]:
        keys = self._keys()
        keys = keys if pa.types.is_string(keys.type) else keys.cast(pa.string())
        return keys, pc.sort_indices(keys).to_numpy()

    def _places(self, key: str) -> list[int]:
        keys, order = self._sorted_keys
        first = bisect.bisect_left(order, key, key=lambda row: keys[row].as_py())
        rows = itertools.takewhile(lambda row: keys[row].as_py() == key, order[first:])
        return [place for row in rows if (place := self._place_of(int(row))) is not None]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self._places(key))

    def __getitem__(self, index: int | str | EpochIndex) -> Row:
        if not isinstance(index, str):
            return self.__getitems__([index])[0]
        if not (places := self._places(index)):
            raise KeyError(f"no sample has the key {index!r}")
        if len(places) > 1:
            raise KeyError(f"{len(places)} samples have the key {index!r}: open one dataset")
        return self.__getitems__(places)[0]

    def _facts(self) -> dict[str, str]:
        view = self.view
        fields = (f for f in dataclasses.fields(view) if view.augment or f.name != "scale")
        given = (f.name for f in fields if getattr(view, f.name) != f.default)
        return {
            "classes": f"{len(self.classes):,}: {_some(self.classes, 8)}" if self.classes else "",
            "options": ", ".join(f"{name}={getattr(view, name)!r:.60}" for name in given),
        }

    def __repr__(self) -> str:
        lines = (f"  {name:<9}{text}" for name, text in self._facts().items() if text)
        return "\n".join([f"raydata dataset of {len(self):,} samples", *lines])

    def __getitems__(self, indices: Sequence[int | EpochIndex]) -> list[Row]:
        samples = self.samples(self._request(indices))
        for sample in samples:
            sample |= {n: torch.from_numpy(v) for n, v in sample.items() if type(v) is np.ndarray}
        return samples

    def _request(self, indices: Sequence[int | EpochIndex]) -> BatchRequest:
        count = len(self)
        places = [operator.index(i.place if isinstance(i, EpochIndex) else i) for i in indices]
        if outside := [place for place in places if not -count <= place < count]:
            raise IndexError(f"index {outside[0]} is outside a dataset of {count} samples")
        places = [place % count for place in places]
        if indices and isinstance(first := indices[0], EpochIndex):
            self._check_resumed(first.epoch)
            repeats = [getattr(index, "repeat", 0) for index in indices]
            return BatchRequest(places, first.epoch, repeats, first.streams)
        if self._passes and frameworks.in_data_loader():
            return BatchRequest(places, self._passes.epoch_for(places))
        return BatchRequest(places, self.epoch)

    def _check_resumed(self, epoch: int) -> None:
        """On several processes, Accelerate saves a sampler's count of batches but not its epoch."""
        if epoch < self._resumed_epoch:
            raise UsageError(
                f"The checkpoint is from epoch {self._resumed_epoch}, but the sampler is at "
                f"{epoch}. Call the DataLoader's set_epoch before each pass, or use raydata.Loader."
            )
        self._sampler_epoch, self._resumed_epoch = epoch, 0

    def state_dict(self) -> dict[str, int]:
        """For torchdata's StatefulDataLoader, which calls it in each worker."""
        return {"epoch": self._sampler_epoch, **(self._passes.state() if self._passes else {})}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self._sampler_epoch = self._resumed_epoch = state["epoch"]
        if self._passes and "pass" in state:
            self._passes.load(state)


class ShardDataset(EpochDataset):
    def __init__(
        self, selection: Selection, view: View, reader: type[SampleReader] = SampleReader
    ) -> None:
        self.selection, self.shard_groups = selection, selection.shard_groups
        self.reader = reader.of(selection, view)
        self.runs_python = view.transform is not None
        self._unusual: Columns = {
            name: kind
            for name, kind in selection.columns.items()
            if kind.batching not in (usual_type(name).batching, Batching.STACK_OR_LIST)
        }
        super().__init__(view, selection.classes, view.varies or selection.varies)

    def __len__(self) -> int:
        return len(self.selection)

    def groups(self, epoch: int, count: int) -> np.ndarray:
        return self.selection.groups(self.view.seed, epoch, count)

    def buckets(self, epoch: int) -> np.ndarray | None:
        if not self.view.buckets:
            return None
        return self.selection.in_epoch(self._bucket_numbers, self.view.seed, epoch)

    @functools.cached_property
    def _bucket_numbers(self) -> np.ndarray:
        sides = [self.selection.column(name)[1] for name in self.selection.size_columns or ()]
        if any(side.null_count for side in sides):
            raise UsageError("buckets needs the size of every row: filter out those that lack it.")
        return self.view.bucket_sizes.numbers(*(side.to_numpy() for side in sides))

    def weights(self, name: str, epoch: int) -> np.ndarray:
        return self.selection.in_epoch(super().weights(name, epoch), self.view.seed, epoch)

    def _column(self, name: str) -> tuple[ColumnType, pa.ChunkedArray]:
        return self.selection.column(name)

    def _keys(self) -> pa.ChunkedArray:
        return self.selection.column(KEY)[1]

    def _place_of(self, row: int) -> int | None:
        return self.selection.place_of(row, self.view.seed, self.epoch)

    def _facts(self) -> dict[str, str]:
        readers = self.selection.readers
        columns = [
            f"{name} ({kind.name if kind.is_blob else kind.arrow_type})"
            for name, kind in self.selection.columns.items()
        ]
        return {
            "from": _some([f"{r.folder.uri} ({r.spec.format})" for r in readers], 4),
            "chosen": self.selection.described(),
            "columns": _some(columns, 40),
            **super()._facts(),
        }

    def _repr_html_(self) -> str:
        """A notebook shows this contact sheet: rows from first to last, as they are stored."""
        readers = self.selection.readers
        places = spread(len(self), _SHEET)
        if any(reader.cached for reader in readers):  # each shard would be downloaded whole
            places = np.arange(len(places))
        rows = self.index_rows(BatchRequest(places.tolist(), self.epoch)).to_pylist()
        makers = [Cards(reader, self.classes) for reader in readers]
        cards = (makers[row[DATASET]].of(row) for row in rows)
        return contact_sheet(repr(self), cards, are_strips(self.selection.columns))

    def index_rows(self, request: BatchRequest) -> pa.Table:
        return self.selection.take(request.places, self.view.seed, request.epoch)

    def samples(self, request: BatchRequest) -> list[Row]:
        samples = self.reader.samples(self.index_rows(request), request)
        return list(map(self._typed, samples)) if self._unusual else samples

    def batch(self, request: BatchRequest, allocate: Allocate) -> Row:
        columns = self.reader.batch(self.index_rows(request), request, allocate)
        return collate_columns(columns, self.selection.columns)

    def _typed(self, sample: Row) -> Row:
        typed = TypedSample(sample)
        typed.types = self._unusual
        return typed


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
