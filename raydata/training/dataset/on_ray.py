"""`read_dataset` gives training samples as a Ray Dataset."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.extensions import ArrowPythonObjectArray

from raydata.columns import Label, Tensor, first_of
from raydata.columns.array import Array
from raydata.columns.images import Images
from raydata.columns.value import Json
from raydata.core.api import implemented_by
from raydata.pipeline.ray import cluster
from raydata.ray_data.blocks import Origin, block_of
from raydata.ray_data.read import read_task
from raydata.training.augment.view import Normalize, Transform, View
from raydata.training.compat import call_stack
from raydata.training.dataset.options import Classes, Filter, Query
from raydata.training.dataset.samples import SampleReader, check_view, recipe_of
from raydata.training.dataset.selection import Paths, Selection
from raydata.training.dataset.split import Split
from raydata.training.epoch.batch_request import BatchRequest

# These count images, and a clip counts as several.
_TASK_ROWS = 256
_BLOCK_ROWS = 64
MakeBlock = Callable[[SampleReader, pa.Table, int], pa.Table]


def _cost(reader: SampleReader) -> int:
    return max(kind.cost for kind in reader.columns.values())


def _blocks(
    make: MakeBlock, reader: SampleReader, index_rows: pa.Table, epoch: int
) -> Iterator[pa.Table]:
    step = max(1, _BLOCK_ROWS // _cost(reader))
    for start in range(0, len(index_rows), step):
        yield make(reader, index_rows.slice(start, step), epoch)


def _samples(reader: SampleReader, index_rows: pa.Table, epoch: int) -> list[dict[str, Any]]:
    return reader.samples(index_rows, BatchRequest([], epoch, streams=True))


def _sample_block(reader: SampleReader, index_rows: pa.Table, epoch: int) -> pa.Table:
    def plain(value: Any) -> Any:
        return value.numpy() if hasattr(value, "detach") else value  # a transform's tensor

    def column(name: str) -> Any:
        values = [plain(sample[name]) for sample in samples]
        if isinstance(reader.columns.get(name), Images | Json):  # which Arrow would change
            return ArrowPythonObjectArray.from_objects(values)
        return values

    samples = _samples(reader, index_rows, epoch)
    return block_of({name: column(name) for name in samples[0]})


def _stored_block(reader: SampleReader, index_rows: pa.Table, epoch: int) -> pa.Table:
    """Small columns keep their Arrow types and their nulls, so that `write` loses nothing."""
    samples, cells = _samples(reader, index_rows, epoch), {}
    for name, kind in reader.columns.items():
        values = [sample[name] for sample in samples]
        if isinstance(kind, Tensor | Array):
            cells[name] = values
        elif kind.is_blob:
            cells[name] = kind.to_arrow(values)
        elif isinstance(kind, Label):
            cells[name] = pa.array(values)
        else:
            cells[name] = index_rows[name].combine_chunks()
    return block_of(cells)


class ShardDatasource(ray.data.Datasource):
    """The first execution reads `epoch`, and each further one the next."""

    def __init__(self, selection: Selection, view: View, epoch: int, shuffle: bool) -> None:
        super().__init__()
        self._selection, self._view, self._epoch, self._shuffle = selection, view, epoch, shuffle
        self._reader = SampleReader.of(selection, view)
        self._passes = 0
        self._make = _sample_block if view.decode or view.transform is not None else _stored_block
        self._rows = max(1, _TASK_ROWS // _cost(self._reader))

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(
        self, parallelism: int, data_context: Any = None, **_: Any
    ) -> list[ray.data.ReadTask]:
        """Ray gives a context when it runs the tasks, and none when it only counts them."""
        epoch = self._epoch + self._passes
        self._passes += data_context is not None and not call_stack.in_ray_preview()
        selection, seed = self._selection, self._view.seed
        places = selection.shuffled(seed, epoch) if self._shuffle else np.arange(len(selection))
        tasks = []
        for start in range(0, len(places), self._rows):
            numbers = selection.rows_at(places[start : start + self._rows], seed, epoch)
            rows = selection.take(numbers, seed, epoch)
            read = functools.partial(_blocks, self._make, self._reader.only(rows), rows, epoch)
            tasks.append(read_task(read, len(rows)))
        return tasks

    def dataset(self) -> ray.data.Dataset:
        cluster.connect()
        selection, count = self._selection, len(self._selection)
        # Fewer blocks than tasks are asked for, so that Ray does not cut the tasks' output up.
        dataset = ray.data.read_datasource(self, override_num_blocks=max(1, count // self._rows))
        dataset.context.execution_options.preserve_order = True
        label = first_of(selection.columns, Label)
        unlabelled = label is not None and selection.column(label)[1].null_count > 0
        columns = selection.common_columns if self._view.transform is None else {}
        Origin(selection.classes, columns, unlabelled).attach(dataset)
        return dataset


def _read_dataset(path: Paths, *, shuffle: bool, epoch: int, **options: Any) -> ray.data.Dataset:
    view, split, query = View.pick(options), Split.pick(options), Query.pick(options)
    selection = Selection(path, query, split, stored=not view.decode)
    check_view(selection, view)
    recipe_of(view, selection.columns)  # which refuses a transform that does not fit
    return ShardDatasource(selection, view, epoch, shuffle).dataset()


@implemented_by(_read_dataset)
def read_dataset(
    path: Paths,
    *,
    columns: Sequence[str] | None = None,
    filter: Filter = None,
    weights: Sequence[float] | None = None,
    shuffle: bool = False,
    epoch: int = 0,
    split: str | None = None,
    val_fraction: float | None = None,
    split_seed: int = Split.split_seed,
    stratify: bool = False,
    size: int | tuple[int, int] | None = None,
    augment: bool = False,
    scale: tuple[float, float] | None = None,
    ratio: tuple[float, float] | None = None,
    flip: bool = True,
    normalize: Normalize = False,
    clip_len: int | None = None,
    seed: int = View.seed,
    decode: bool = True,
    resize: int | tuple[int, int] | None = None,
    interpolation: str = View.interpolation,
    transform: Transform | None = None,
    classes: Classes = None,
    sample: str | None = None,
    one_caption: bool = False,
    frame_step: int | tuple[int, int] | str | None = None,
    fps: float | None = None,
    short: str | None = None,
) -> ray.data.Dataset:
    """Read the samples of `open_dataset` as a Ray Dataset, with its arguments but `buckets`.

    The first pass over it is `epoch`, and each further pass the next, with new augmentation
    and, if `shuffle` is set, in a new order. With `decode=False` the rows are as stored, nulls
    included, and `write` makes the same dataset of them; only a null label is still -1.
    """
