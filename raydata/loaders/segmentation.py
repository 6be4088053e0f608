"""`Dataset` caches photos and masks of the Carvana layout in HDF5, and reads them in batches."""

import functools
import operator
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from raydata.columns import Image, Key, Mask
from raydata.core import storage
from raydata.core.ahead import map_ahead
from raydata.core.errors import UsageError
from raydata.core.ledger import escaped
from raydata.loaders._plain import logger, read_pixels
from raydata.media.pixels import packed
from raydata.sources.pairs import MASK_FILE, PairFolders
from raydata.store.formats.base import Row, ShardSpec
from raydata.store.formats.hdf5 import Hdf5Writer
from raydata.store.layout import Layout

__all__ = ["Dataset"]
_COLUMNS = {"key": Key(), "image": Image(raw=True), "mask": Mask(raw=True)}


def _pair(reference: Row) -> Row:
    photo = read_pixels(storage.local_path(reference["source"]), "RGB")
    mask = read_pixels(storage.local_path(reference[MASK_FILE]["source"]), "L")
    if photo.shape[:2] != mask.shape[:2]:
        raise UsageError(f"{reference['key']} and its mask differ in size.")
    blobs = {"image": packed(photo).tobytes(), "mask": mask.tobytes()}
    return {"key": reference["key"], "height": len(photo), "width": photo.shape[1], **blobs}


def _build(file: Path, source: Path) -> None:
    pairs = PairFolders(source / "train", source / "train_masks", mask_suffix="_mask")
    listing = pairs.scan(Layout())
    for entry in listing.ledger:
        logger.warning("In %s, %s.", source, escaped(str(entry)))
    references = next(listing.references()).to_pylist()
    for reference in references:
        if reference["failure_reason"]:
            raise UsageError(f"Cannot use {reference['key']}: {reference['failure_message']}.")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        writer = Hdf5Writer(draft, ShardSpec("hdf5", _COLUMNS), 0)
        try:
            threads = os.cpu_count() or 1
            for row in map_ahead(ThreadPoolExecutor(threads), _pair, references, threads):
                writer.add(row)
        finally:
            writer.close()
        storage.Folder(str(file.parent)).publish(draft, file.name)
    finally:
        draft.unlink(missing_ok=True)


class Dataset:
    """This opens the cache `file` as `h5_file`, and builds a missing one from `cache_dir`."""

    def __init__(
        self,
        file: storage.PathLike,
        cache_dir: storage.PathLike | None = None,
        batch_size: int = 64,
    ) -> None:
        self.file, self.cache_dir, self.batch_size = file, cache_dir, batch_size
        if not os.path.exists(file):
            if cache_dir is None:
                raise UsageError(f"{file} does not exist: give cache_dir to build it.")
            _build(Path(file).absolute(), Path(cache_dir))
        counts = {len(self.h5_file.get(name, ())) for name in ("x_data", "y_data", "names")}
        if len(counts) > 1 or "x_data" not in self.h5_file:
            raise UsageError(f"{file} is not a whole cache of x_data, y_data and names; delete it.")

    @functools.cached_property
    def h5_file(self) -> h5py.File:
        return h5py.File(self.file, "r", rdcc_nbytes=0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "h5_file"}

    def __len__(self) -> int:
        return len(self.h5_file["x_data"])

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray, str]:
        x, y, names = self._batch([range(len(self))[operator.index(index)]])
        return x[0], y[0], names[0]

    @functools.cached_property
    def _names(self) -> list[str]:
        return [name.decode() for name in self.h5_file["names"][()].reshape(-1)]

    def _batch(self, rows: list[int]) -> tuple[np.ndarray, np.ndarray, list[str]]:
        x, y = (_rows(self.h5_file[name], rows) for name in ("x_data", "y_data"))
        return x, y, [self._names[row] for row in rows]

    def batch_iterator(
        self,
        number_of_examples: int | None = None,
        batch_size: int | None = None,
        num_epochs: int = 10,
        shuffle: bool = False,
    ) -> Iterator[tuple[int, int, np.ndarray, np.ndarray, list[str]]]:
        """Yield (epoch, batch_num, x, y, names)."""
        count = len(range(len(self))[:number_of_examples])
        size = batch_size or self.batch_size

        def planned() -> Iterator[tuple[int, int, list[int]]]:
            for epoch in range(num_epochs):
                order = np.random.permutation(count) if shuffle else np.arange(count)
                for number, start in enumerate(range(0, count, size)):
                    yield epoch, number, order[start : start + size].tolist()

        def read(plan: tuple[int, int, list[int]]) -> Any:
            return *plan[:2], *self._batch(plan[2])

        return map_ahead(ThreadPoolExecutor(2), read, planned(), 2)


def _rows(dataset: h5py.Dataset, rows: list[int]) -> np.ndarray:
    out = np.empty((len(rows), *dataset.shape[1:]), dataset.dtype)
    # Looking a chunk up walks the index, which only pays when a sample is large.
    large = out[0].nbytes > 1000 * len(dataset)
    verbatim = (
        large
        and dataset.chunks == (1, *dataset.shape[1:])
        and not dataset.id.get_create_plist().get_nfilters()
    )
    file = dataset.file.id.get_vfd_handle()
    if not verbatim and rows == list(range(rows[0], rows[0] + len(rows))):
        return dataset[rows[0] : rows[0] + len(rows)]
    for at, row in enumerate(rows):
        # h5py reads one thing at a time. A chunk that is the sample's bytes needs no h5py.
        start = (row, *(0,) * (dataset.ndim - 1))
        offset = dataset.id.get_chunk_info_by_coord(start).byte_offset if verbatim else None
        if offset is None or os.preadv(file, [out[at].data], offset) != out[at].nbytes:
            dataset.read_direct(out[at], np.s_[row])
    return out
