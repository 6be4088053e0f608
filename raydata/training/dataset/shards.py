"""A `ShardDataset` reads the selected rows of finished datasets, and needs no Ray."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import xxhash

from raydata.columns import Columns, ColumnType
from raydata.columns.base import Allocate, Batching
from raydata.columns.conventions import KEY, usual_type
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media.geometry import Size, Warp
from raydata.training.augment.view import View
from raydata.training.dataset.base import EpochDataset
from raydata.training.dataset.buckets import column_buckets
from raydata.training.dataset.coco import CocoResults
from raydata.training.dataset.collate import collate_columns
from raydata.training.dataset.notices import first_names
from raydata.training.dataset.row_preview import RowPreviewer, are_strips, contact_sheet, spread
from raydata.training.dataset.samples import SampleReader, TypedSample, recipe_of
from raydata.training.dataset.selection import DATASET, Selection
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.schedule import Part, ShardSizes

if TYPE_CHECKING:
    from raydata.training.augment.recipe import Recipe

_PREVIEWS = 24  # in a notebook


class ShardDataset(EpochDataset):
    """The selection chooses the rows, and the reader makes samples of them."""

    def __init__(
        self, selection: Selection, view: View, reader: type[SampleReader] = SampleReader
    ) -> None:
        self.selection, self.shard_groups = selection, selection.shards.group_count
        self.reader = reader.of(selection, view)
        # `collate` could not tell from their names how to batch these columns.
        self._types_for_collate: Columns = {
            name: kind
            for name, kind in selection.columns.items()
            if kind.batching not in (usual_type(name).batching, Batching.STACK_OR_LIST)
        }
        super().__init__(
            view, selection.classes, view.varies or selection.varies or selection.draws_captions
        )
        self._recipe()  # which refuses a transform that does not fit
        if view.bucket_column:
            self.buckets()  # which refuses a column that does not fit

    def __len__(self) -> int:
        return len(self.selection)

    def _recipe(self) -> "Recipe | None":
        return recipe_of(self.view, self.selection.columns)

    @property
    def runs_python(self) -> bool:
        return (recipe := self._recipe()) is not None and recipe.runs_python

    def groups(self, epoch: int, count: int) -> np.ndarray:
        return self.selection.groups(self.view.seed, epoch, count)

    @property
    def fingerprint(self) -> str:
        return self.selection.fingerprint

    @property
    def parts(self) -> list[Part]:
        return self.selection.parts

    @property
    def shard_sizes(self) -> ShardSizes:
        return self.selection.shards.sizes

    def rows(self, epoch: int) -> np.ndarray | None:
        return self.selection.rows(self.view.seed, epoch)

    def buckets(self) -> np.ndarray | None:
        return self._bucket_numbers if self.view.buckets else None

    @property
    def bucketing(self) -> str:
        if name := self.view.bucket_column:
            return f"buckets by {name} ({self._bucket_digest})"
        return super().bucketing

    @functools.cached_property
    def _bucket_digest(self) -> str:
        """A column may be annotated anew, and a saved state must then be refused."""
        return xxhash.xxh32_hexdigest(self._bucket_numbers.tobytes())

    @functools.cached_property
    def _bucket_numbers(self) -> np.ndarray:
        if name := self.view.bucket_column:
            return column_buckets(self.selection, name)
        sides = [self.selection.column(name)[1] for name in self.selection.size_columns or ()]
        if any(side.null_count for side in sides):
            raise UsageError("buckets needs the size of every row: filter out those that lack it.")
        return self.view.bucket_sizes.numbers(*(side.to_numpy() for side in sides))

    def _column(self, name: str) -> tuple[ColumnType, pa.ChunkedArray]:
        return self.selection.column(name)

    def _keys(self) -> pa.ChunkedArray:
        return self.selection.column(KEY)[1]

    def _place_of_row(self, row: int) -> int | None:
        return self.selection.place_of(row, self.view.seed, self.epoch)

    def _summary(self) -> dict[str, str]:
        readers = self.selection.readers
        columns = [
            f"{name} ({kind.name if kind.is_blob else kind.arrow_type})"
            for name, kind in self.selection.columns.items()
        ]
        return {
            "from": first_names([f"{r.folder.uri} ({r.spec.format})" for r in readers], 4),
            "chosen": self.selection.described(),
            "columns": first_names(columns, 40),
            **super()._summary(),
        }

    def _repr_html_(self) -> str:
        """A notebook shows this contact sheet: rows from first to last, as they are stored."""
        readers = self.selection.readers
        places = spread(len(self), _PREVIEWS)
        if any(reader.cached for reader in readers):  # each shard would be downloaded whole
            places = np.arange(len(places))
        rows = self.index_rows(BatchRequest(places.tolist(), self.epoch)).to_pylist()
        previewers = [RowPreviewer(reader, self.classes) for reader in readers]
        previews = (previewers[row[DATASET]].of(row) for row in rows)
        return contact_sheet(repr(self), previews, are_strips(self.selection.columns))

    def to_coco(self, key: str, prediction: Mapping[str, Any], first_label: int = 0) -> list[Row]:
        """Return a detector's output for one sample as COCO results, in the original photo.

        Args:
            key: The sample's.
            prediction: torchvision's dict of `boxes` and `labels`, and perhaps `scores`, `masks`
                and `keypoints`, in the pixels of the sample's image.
            first_label: The label of the first class: 1 if the model keeps 0 for the background.
        """
        return self._coco.results(key, prediction, first_label)

    @functools.cached_property
    def _coco(self) -> CocoResults:
        return CocoResults(self.selection, self._warps)

    def _warps(self, stored: Size) -> list[Warp] | None:
        """Return what the reader does to a stored picture, or None if that cannot be known."""
        if self.view.augment:
            return None
        window = self.view.viewport(0, "", stored if self.view.keeps_ratio else None).window(stored)
        recipe = self._recipe()
        later = recipe.fixed_warps(window.output_size) if recipe else []
        return None if later is None else [Warp.of(window), *later]

    def rows_of(self, request: BatchRequest) -> np.ndarray:
        if request.by_row:
            return np.asarray(request.places, np.int64)
        return self.selection.rows_at(request.places, self.view.seed, request.epoch)

    def index_rows(self, request: BatchRequest) -> pa.Table:
        return self.selection.take(self.rows_of(request), self.view.seed, request.epoch)

    def samples(self, request: BatchRequest) -> list[Row]:
        samples = self.reader.samples(self.index_rows(request), request)
        return list(map(self._typed, samples)) if self._types_for_collate else samples

    def batch(self, request: BatchRequest, allocate: Allocate) -> Row:
        columns = self.reader.batch(self.index_rows(request), request, allocate)
        return collate_columns(columns, self.selection.columns)

    def _typed(self, sample: Row) -> Row:
        typed = TypedSample(sample)
        typed.types = self._types_for_collate
        return typed
