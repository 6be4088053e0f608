"""An HDF5 shard is chunked by sample.

Raw images and masks are `x_data` and `y_data`; other blobs are variable-length byte datasets
under their column's name, percent-encoded. `names` holds the keys, and `__json` each row's small
columns.

HDF5 has no nulls. Bytes of no length are a null, unless `__empty/NAME` lists their row; raw
pixels are not, unless `__null/NAME` lists it. A shard has these lists only if it needs them.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np
import pyarrow as pa

from raydata.columns import Label, Mask, first_of
from raydata.columns.conventions import KEY
from raydata.columns.picture import Picture
from raydata.core.errors import DamagedError, RaydataError, one_line, opt
from raydata.store.formats import json_rows
from raydata.store.formats.base import Reader, Row, ShardSpec, Writer


def _is_raw(spec: ShardSpec, column: str) -> bool:
    return isinstance(kind := spec.columns[column], Picture) and kind.raw


def _label(spec: ShardSpec) -> str | None:
    """Return the column that is repeated as the dataset `label`."""
    label = first_of(spec.columns, Label)
    return label if label and spec.columns[label].arrow_type == pa.int64() else None


def _names(spec: ShardSpec) -> dict[str, str]:
    """Name each blob's dataset. A name that is taken gets its first letter percent-encoded."""
    usual = {spec.picture: "x_data", first_of(spec.columns, Mask): "y_data"}
    names = {c: usual[c] for c in spec.blobs if c in usual and _is_raw(spec, c)}
    taken = {".", "names", *names.values(), *["label"] * bool(_label(spec))}
    for column in spec.blobs:
        plain = f"%{ord(column[0]):02X}{column[1:]}" if column in taken else quote(column, safe=" ")
        names.setdefault(column, plain)
    return names


class Hdf5Writer(Writer):
    def __init__(self, path: Path, spec: ShardSpec, number: int) -> None:
        super().__init__(path, spec, number)
        # Through a Python file, a full disk is an OSError; HDF5's own driver can crash on one.
        self._stream = open(path, "w+b")  # noqa: SIM115
        self._file = h5py.File(self._stream, "w")
        self._names = _names(spec)
        self._datasets: dict[str, h5py.Dataset] = {}
        self._small: list[Row] = []
        self._exceptions: defaultdict[str, list[int]] = defaultdict(list)

    def _add(self, row: Row) -> None:
        for column in self.spec.blobs:
            if _is_raw(self.spec, column) and row[column] is None:
                self._exceptions[f"__null/{self._names[column]}"].append(self.rows)
                if column in self._datasets:
                    self._datasets[column].resize(self.rows + 1, axis=0)
            elif _is_raw(self.spec, column):
                pixels = self.spec.columns[column].as_array(row[column], row)
                self._add_pixels(column, pixels, row[KEY])
            else:
                dataset = self._grown(column, (), h5py.vlen_dtype(np.uint8))
                if row[column]:
                    dataset[self.rows] = np.frombuffer(row[column], np.uint8)
                elif row[column] is not None:
                    self._exceptions[f"__empty/{self._names[column]}"].append(self.rows)
        self._small.append({name: row[name] for name in self.spec.small})

    def _add_pixels(self, column: str, pixels: Any, key: str) -> None:
        dataset = self._grown(column, pixels.shape, pixels.dtype)
        if dataset.shape[1:] != pixels.shape:
            raise RaydataError(
                f"Raw HDF5 needs one size, but {key} is {pixels.shape} after {dataset.shape[1:]}."
            )
        if pixels.dtype != dataset.dtype and not isinstance(self.spec.columns[column], Mask):
            raise RaydataError(
                f"Raw HDF5 needs one type, but {key} is {pixels.dtype} after {dataset.dtype}; "
                f"{opt('encode')} tiff stores any."
            )
        if pixels.itemsize > dataset.dtype.itemsize:
            dataset = self._widened(column, pixels.dtype)
        chunk = pixels.astype(dataset.dtype, copy=False)
        dataset.id.write_direct_chunk((self.rows, *(0,) * pixels.ndim), chunk.tobytes())

    def _grown(self, column: str, shape: tuple[int, ...], dtype: Any) -> h5py.Dataset:
        if column not in self._datasets:
            self._datasets[column] = self._file.create_dataset(
                self._names[column],
                (0, *shape),
                dtype,
                maxshape=(None, *shape),
                chunks=(1, *shape) if shape else (256,),
            )
        dataset = self._datasets[column]
        dataset.resize(self.rows + 1, axis=0)
        return dataset

    def _widened(self, column: str, dtype: Any) -> h5py.Dataset:
        """The first 16-bit mask makes the whole shard's masks 16-bit."""
        narrow = self._datasets.pop(column)
        del self._file[narrow.name]
        wide = self._grown(column, narrow.shape[1:], dtype)
        for row in range(self.rows):
            wide[row] = narrow[row]
        return wide

    def close(self) -> None:
        text = h5py.string_dtype()
        names = [row[KEY].replace("\0", "") for row in self._small]
        self._file.create_dataset("names", (self.rows,), text, names)
        self._file.create_dataset(
            "__json", (self.rows,), text, [json_rows.dumps(self.spec, row) for row in self._small]
        )
        if label := _label(self.spec):
            labels = [-1 if row[label] is None else row[label] for row in self._small]
            self._file.create_dataset("label", (self.rows,), np.int64, labels)
        for name, rows in self._exceptions.items():
            self._file.create_dataset(name, data=rows)
        self._file.close()
        self._stream.close()


@contextlib.contextmanager
def _blaming_the_file() -> Iterator[None]:
    """h5py raises all of these on bad bytes. A fault of the system comes with its number."""
    try:
        yield
    except (OSError, KeyError, IndexError, ValueError, RuntimeError) as error:
        if getattr(error, "errno", None):
            raise
        raise DamagedError(one_line(error)) from error


class Hdf5Reader(Reader):
    def __init__(self, uri: str, spec: ShardSpec) -> None:
        super().__init__(uri, spec)
        with _blaming_the_file():
            self._file = h5py.File(uri, "r", locking=False, rdcc_nbytes=0)
            self._names = names = _names(spec)
            self._datasets = {c: self._file[n] for c, n in names.items() if n in self._file}

    def read(self, column: str, row: int, offset: int, length: int) -> bytes:
        with _blaming_the_file():
            values = self._datasets[column][row]
        return (values.astype(np.uint8) if values.nbytes > length else values).tobytes()

    def rows(self) -> Iterator[Row]:
        blobs = {column: self._blobs(column) for column in self.spec.blobs}
        for text in self._file["__json"]:
            yield json_rows.loads(self.spec, text) | {c: next(b) for c, b in blobs.items()}

    def _blobs(self, column: str) -> Iterator[bytes | None]:
        name, dataset = self._names[column], self._datasets.get(column)
        null, empty = ({*self._file.get(f"{group}/{name}", ())} for group in ("__null", "__empty"))
        is_mask = isinstance(self.spec.columns[column], Mask)
        is_wide = is_mask and dataset is not None and dataset.dtype == np.uint16
        widened_at = self._widened_at(dataset) if is_wide else 0
        for row in range(len(self._file["names"])):
            if dataset is None or row in null:
                yield None
                continue
            values = dataset[row]
            if widened_at and row != widened_at and values.max() < 256:
                values = values.astype(np.uint8)
            yield values.tobytes() if values.size or row in empty else None

    def _widened_at(self, masks: h5py.Dataset) -> int:
        """Find the first 16-bit mask. The masks before it were written again then, so
        each lies behind the next row's image. A wrong answer would change no mask's values."""
        images = _chunk_offsets(self._file["x_data"]) if "x_data" in self._file else {}
        own = _chunk_offsets(masks)
        return min(row for row, at in own.items() if at < images.get(row + 1, math.inf))


def _chunk_offsets(dataset: h5py.Dataset) -> dict[int, int]:
    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    return {chunk.chunk_offset[0]: chunk.byte_offset for chunk in chunks}


WRITER, READER = Hdf5Writer, Hdf5Reader
