"""The reader makes samples of NumPy arrays from index rows, in any process or Ray task."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, ColumnType, Viewport, first_of, objects
from raydata.columns.base import Allocate
from raydata.columns.boxes import Boxes
from raydata.columns.conventions import KEY
from raydata.columns.video import Video
from raydata.core import storage
from raydata.core.errors import BadInput, DamagedError, UsageError
from raydata.core.log import warn_once
from raydata.core.records import Row
from raydata.store.reader import SHARD, SPANS, BlobReader
from raydata.training.augment.view import View
from raydata.training.dataset.captions import ELSEWHERE
from raydata.training.dataset.read_time import reading
from raydata.training.dataset.selection import DATASET, Selection
from raydata.training.dataset.small_values import SmallValues
from raydata.training.epoch.batch_request import BatchRequest, Route

if TYPE_CHECKING:
    from raydata.training.augment.recipe import Recipe

# Samples that share one array. The allocator reuses one this small, and maps a large one afresh.
_AT_ONCE = 16


class TypedSample(Row):
    """This sample tells `collate` the types of columns that their names do not give away."""

    types: Columns


def check_view(selection: Selection, view: View) -> None:
    """Refuse options that cannot apply. Tell of those that change nothing, and of a fixed crop
    that may cost boxes."""
    columns = selection.columns
    if first_of(columns, Video):
        _ = view.stored_clips  # which checks them
    elif view.video_options:
        name = min(view.video_options)
        raise UsageError(
            f"{name} is for a VideoFolder or whole videos: stored clips are cut already."
        )
    if not view.decode:
        unused = ["size"] * (not view.keeps_ratio) + ["resize", "augment", "clip_len"]
        unused += ["normalize"] * (view.transform is None)
        if given := [name for name in unused if getattr(view, name)]:
            warn_once(f"decode=False gives pictures as stored, without {' or '.join(given)}.")
    elif first_of(columns, Boxes) and view.size and not (view.augment or view.keeps_ratio):
        widths, heights = (selection.column(name)[1].to_numpy() for name in ("width", "height"))
        width, height = view.resize or view.size
        scale = np.maximum(width / widths, height / heights)
        cut = (widths * scale >= view.size[0] + 1) | (heights * scale >= view.size[1] + 1)
        if cut.any():
            warn_once(
                f"size crops {cut.sum():,} of {len(cut):,} pictures, and drops the boxes outside. "
                "To evaluate on all boxes, leave size out or build with --fit pad."
            )


def recipe_of(view: View, columns: Columns) -> "Recipe | None":
    if view.transform is None:
        return None
    # Without a transform, Ray tasks need not import torch.
    from raydata.training.augment.recipe import Recipe

    return Recipe(view, columns)


def finished(
    samples: list[Row], rows: list[Row], keys: list[str], epoch: int, recipe: "Recipe | None"
) -> list[Row]:
    """Run the steps that a recipe leaves to Python."""
    if recipe is None or not recipe.has_rest:
        return samples
    from raydata.training.augment.transform import transformed

    return transformed(samples, rows, keys, epoch, recipe)


@dataclass(frozen=True)
class SampleReader:
    readers: list[BlobReader]  # one for each dataset of a mixture
    columns: Columns
    view: View
    small: SmallValues
    size_columns: tuple[str, str] | None  # that choose a row's bucket
    streamed: list[int]  # the datasets whose shards may go through the cache
    all_fit: bool  # in the cache, so that they go there whatever the order

    @classmethod
    def of(cls, selection: Selection, view: View) -> Self:
        return cls(
            selection.readers,
            selection.columns,
            view,
            selection.small_values,
            selection.size_columns,
            selection.shards.streamed,
            all_fit=selection.shards.group_count == 1,
        )

    def only(self, index_rows: pa.Table) -> Self:
        """Return a reader of these rows alone, so that a task is not sent every receipt."""
        datasets, shards = index_rows[DATASET].to_numpy(), index_rows[SHARD].to_numpy()
        readers = [
            reader.only(np.unique(shards[datasets == number]).tolist())
            for number, reader in enumerate(self.readers)
        ]
        return dataclasses.replace(self, readers=readers)

    def stored_rows(self, index_rows: pa.Table, streams: bool | list[Route]) -> list[Row]:
        """Return the rows of the index, with the blobs that are among the columns."""
        rows = index_rows.to_pylist()
        routes = streams if isinstance(streams, list) else [streams or self.all_fit] * len(rows)
        by_reader: dict[BlobReader, list[Row]] = {}
        for row, route in zip(rows, routes, strict=True):
            reader = self.readers[row[DATASET]]
            is_planned = route and not row.get(ELSEWHERE)
            if is_planned and row[DATASET] in self.streamed and not reader.cached:
                reader, row[SPANS] = reader.streaming, () if route is True else route
            by_reader.setdefault(reader, []).append(row)
        for reader, own in by_reader.items():
            names = [name for name in reader.spec.blobs if name in self.columns]
            by_range = reader.folder.remote and not reader.cached
            each = storage.request_threads().map if by_range else map
            with reading(reader.folder.remote):
                found = reader.read_all(own, names, each)
            for row, blobs in zip(own, found, strict=True):
                row |= blobs
        return rows

    def _viewports(self, rows: list[Row], request: BatchRequest) -> list[Viewport]:
        keys, epoch = request.seed_keys([row[KEY] for row in rows]), request.epoch
        if self.size_columns is None:
            return [self.view.viewport(epoch, key) for key in keys]
        width, height = self.size_columns
        pairs = zip(keys, rows, strict=True)
        return [self.view.viewport(epoch, key, (row[width], row[height])) for key, row in pairs]

    def samples(self, index_rows: pa.Table, request: BatchRequest) -> list[Row]:
        rows = self.stored_rows(index_rows, request.streams)
        return self._with_recipe(rows, request, recipe_of(self.view, self.columns))

    def _with_recipe(
        self, rows: list[Row], request: BatchRequest, recipe: "Recipe | None"
    ) -> list[Row]:
        keys, viewports = (
            request.seed_keys([row[KEY] for row in rows]),
            self._viewports(rows, request),
        )
        if recipe is None or not recipe.is_compiled:
            return finished(
                self._samples(rows, viewports, self.columns), rows, keys, request.epoch, recipe
            )
        samples = []
        for start in range(0, len(rows), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            made = self._compiled(
                recipe, rows[some], keys[some], viewports[some], request, np.empty
            )
            samples += [{n: made[n][at] for n in made} for at in range(len(rows[some]))]
        return finished(samples, rows, keys, request.epoch, recipe)

    def _compiled(
        self,
        recipe: "Recipe",
        rows: list[Row],
        keys: list[str],
        viewports: list[Viewport],
        request: BatchRequest,
        allocate: Allocate,
    ) -> Row:
        """Return the columns of these rows after the recipe's native steps."""
        from raydata.training.augment import stored

        main = recipe.picture or ""
        types = [reader.spec.columns[main] for reader in self.readers]
        given = list(zip([types[row[DATASET]] for row in rows], rows, keys, viewports, strict=True))
        try:
            made, operations = stored.rendered(recipe, given, request.epoch, allocate)
        except BadInput:
            for each in given:
                with self._naming(each[1]):
                    stored.rendered(recipe, [each], request.epoch, np.empty)
            raise
        if recipe.followers:
            viewports = list(map(stored.followed, viewports, operations))
        rest = {n: kind for n, kind in self.columns.items() if n != main and n not in made}
        samples = self._samples(rows, viewports, rest)
        for sample, own in zip(samples, operations, strict=True) if recipe.followers else ():
            stored.move_maps(sample, recipe, own)
        names = [each for n in self.columns for each in (recipe.outputs if n == main else [n])]
        return {n: [sample[n] for sample in samples] if n in rest else made[n] for n in names}

    def batch(self, index_rows: pa.Table, request: BatchRequest, allocate: Allocate) -> Row:
        """Return the samples as columns: a list each, or one array where the type can fill one."""
        rows = self.stored_rows(index_rows, request.streams)
        recipe = recipe_of(self.view, self.columns)
        if recipe is not None and recipe.has_rest:
            samples = self._with_recipe(rows, request, recipe)
            return {name: [sample[name] for sample in samples] for name in samples[0]}
        viewports = self._viewports(rows, request)
        if recipe is not None:
            keys = request.seed_keys([row[KEY] for row in rows])
            return self._compiled(recipe, rows, keys, viewports, request, allocate)
        made: Row = {}
        for name in self.columns if self.view.decode else ():
            made |= self._whole_column(name, rows, viewports, allocate) or {}
        rest = {name: kind for name, kind in self.columns.items() if name not in made}
        samples = self._samples(rows, viewports, rest)
        return {n: [s[n] for s in samples] if n in rest else made[n] for n in self.columns}

    def _whole_column(
        self, name: str, rows: list[Row], viewports: list[Viewport], allocate: Allocate
    ) -> Row | None:
        kind = self.columns[name]
        # A subclass may decode in its own way, so it does not inherit this shortcut.
        if "for_batch" not in vars(type(kind)) or viewports[0].size is None:
            return None
        kinds = [self.readers[n].spec.columns[name] for n in {row[DATASET] for row in rows}]
        if any(other != kinds[0] for other in kinds) or any(row[name] is None for row in rows):
            return None
        try:
            return kinds[0].for_batch(name, rows, viewports, allocate)
        except BadInput:
            return None  # the other way names the row

    def _samples(self, rows: list[Row], viewports: list[Viewport], columns: Columns) -> list[Row]:
        samples = self.small.samples(rows, columns)
        for number, reader in enumerate(self.readers):
            own = [at for at, row in enumerate(rows) if row[DATASET] == number]
            per_object = {name: reader.spec.columns[name] for name in objects.per_object(columns)}
            for at in own if per_object else ():
                with self._naming(rows[at]):
                    samples[at] |= objects.for_sample(rows[at], per_object, viewports[at])
            for name in reader.spec.blobs:
                kind = reader.spec.columns[name]
                if name not in columns or isinstance(kind, objects.Shapes):
                    continue
                if kind.is_encoded and not self.view.decode:
                    continue
                by_size: dict[Any, list[int]] = {}
                for at in own:
                    if rows[at][name] is not None:
                        by_size.setdefault(viewports[at].size, []).append(at)
                for present in by_size.values():
                    made = self._decoded(
                        reader,
                        name,
                        [rows[at] for at in present],
                        [viewports[at] for at in present],
                    )
                    for at, cells in zip(present, made, strict=True):
                        samples[at] |= {n: value for n, value in cells.items() if n in columns}
        return samples

    def cells(
        self, name: str, kind: ColumnType, rows: list[Row], viewports: list[Viewport]
    ) -> list[Row]:
        return kind.for_training(name, rows, viewports)

    def _decoded(
        self, reader: BlobReader, name: str, rows: list[Row], viewports: list[Viewport]
    ) -> list[Row]:
        kind = reader.spec.columns[name]
        try:
            return self.cells(name, kind, rows, viewports)
        except BadInput:
            for row, viewport in zip(rows, viewports, strict=True):
                with self._naming(row):
                    self.cells(name, kind, [row], [viewport])
            raise

    @contextlib.contextmanager
    def _naming(self, row: Row) -> Iterator[None]:
        """Say which row is at fault, if one cannot be decoded."""
        try:
            yield
        except BadInput as error:
            uri = self.readers[row[DATASET]].folder.uri
            raise DamagedError(
                f"Cannot decode {row[KEY]} ({error}): run `raydata verify {uri}`."
            ) from error
