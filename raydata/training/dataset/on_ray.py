"""`read_dataset`: training samples as a Ray Dataset."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from raydata.columns import Label, Tensor, first_of
from raydata.core.api import public
from raydata.pipeline.ray import cluster
from raydata.ray_data.blocks import Origin, block_of
from raydata.ray_data.read import read_task
from raydata.training.augment.view import Normalize, Transform, View
from raydata.training.compat import frameworks
from raydata.training.dataset.request import BatchRequest
from raydata.training.dataset.samples import SampleReader
from raydata.training.dataset.selection import Filter, Paths, Selection
from raydata.training.dataset.split import Split

# In images:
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

    samples = _samples(reader, index_rows, epoch)
    return block_of({name: [plain(sample[name]) for sample in samples] for name in samples[0]})


def _stored_block(reader: SampleReader, index_rows: pa.Table, epoch: int) -> pa.Table:
    """Small columns keep their Arrow types and their nulls, so that `write` loses nothing."""
    samples, cells = _samples(reader, index_rows, epoch), {}
    for name, kind in reader.columns.items():
        values = [sample[name] for sample in samples]
        if isinstance(kind, Tensor):
            cells[name] = values
        elif kind.is_blob:
            cells[name] = kind.to_arrow(values)
        elif isinstance(kind, Label):
            cells[name] = pa.array(values)
        else:
            cells[name] = index_rows[name].combine_chunks()
    return block_of(cells)


class Shards(ray.data.Datasource):
    """`order` gives the places to read in an epoch. Each execution is the next epoch."""

    def __init__(
        self,
        selection: Selection,
        view: View,
        epoch: int,
        order: Callable[[int], np.ndarray],
        make: MakeBlock = _sample_block,
    ) -> None:
        super().__init__()
        self._selection, self._view, self._epoch, self._order = selection, view, epoch, order
        self._reader = SampleReader.of(selection, view)
        self._passes = 0
        self._make, self._rows = make, max(1, _TASK_ROWS // _cost(self._reader))

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(
        self, parallelism: int, data_context: Any = None, **_: Any
    ) -> list[ray.data.ReadTask]:
        """Ray gives a context when it runs the tasks, and none when it only counts them."""
        epoch = self._epoch + self._passes
        self._passes += data_context is not None and not frameworks.in_ray_preview()
        places = self._order(epoch)
        tasks = []
        for start in range(0, len(places), self._rows):
            rows = self._selection.take(places[start : start + self._rows], self._view.seed, epoch)
            read = functools.partial(_blocks, self._make, self._reader.only(rows), rows, epoch)
            tasks.append(read_task(read, len(rows)))
        return tasks

    def dataset(self, count: int) -> ray.data.Dataset:
        cluster.connect()
        # Fewer blocks than tasks are asked for, so that Ray does not cut the tasks' output up.
        dataset = ray.data.read_datasource(self, override_num_blocks=max(1, count // self._rows))
        dataset.context.execution_options.preserve_order = True
        selection = self._selection
        label = first_of(selection.columns, Label)
        unlabelled = label is not None and selection.column(label)[1].null_count > 0
        columns = selection.common_columns if self._view.transform is None else {}
        Origin(selection.classes, columns, unlabelled).attach(dataset)
        return dataset


def _order(selection: Selection, seed: int, shuffle: bool, epoch: int) -> np.ndarray:
    return selection.shuffled(seed, epoch) if shuffle else np.arange(len(selection))


@public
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
    flip: bool = True,
    normalize: Normalize = False,
    clip_len: int | None = None,
    seed: int = View.seed,
    decode: bool = True,
    resize: int | tuple[int, int] | None = None,
    interpolation: str = View.interpolation,
    transform: Transform | None = None,
) -> ray.data.Dataset:
    """The samples of `open_dataset`, with the same arguments but `buckets`, as a Ray Dataset.

    The first pass over it is `epoch`, and each further pass the next, with new augmentation
    and, if `shuffle` is set, in a new order. With `decode=False` the rows are as stored, nulls
    included, and `write` makes the same dataset of them; only a null label is still -1.
    """
    view = View.pick(locals())
    sides = Split(split, val_fraction, split_seed, stratify)
    selection = Selection(path, columns, filter, weights, sides, stored=not decode)
    order = functools.partial(_order, selection, view.seed, shuffle)
    make = _sample_block if decode or transform is not None else _stored_block
    return Shards(selection, view, epoch, order, make).dataset(len(selection))
