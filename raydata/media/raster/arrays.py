"""Bare values are read in place: a `.npy` file, or those of an uncompressed TIFF."""

import io
import math
import os
from collections.abc import Callable
from typing import IO, Literal

import numpy as np

from raydata.core.errors import BadInput
from raydata.media.raster.file import ArrayFile, Content, blaming_the_file

MAGIC = np.lib.format.MAGIC_PREFIX


def stream(content: Content) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb")


def length(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else os.path.getsize(content)


def head(content: Content) -> bytes:
    with stream(content) as file:
        return file.read(32)


def mapped(
    content: Content,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    order: Literal["C", "F"] = "C",
) -> Callable[[], np.ndarray]:
    """Return a function that gives the array at `offset` without reading it."""
    if offset + math.prod(shape) * dtype.itemsize > length(content):
        raise BadInput("truncated", "the file ends before its last pixel")
    if isinstance(content, bytes):
        return lambda: np.ndarray(shape, dtype, content, offset, order=order)
    return lambda: np.memmap(content, dtype, "r", offset, shape, order)


def open_npy(content: Content, band_axis: str | None) -> ArrayFile:
    with blaming_the_file(), stream(content) as file:
        npy = np.lib.format
        is_first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, by_columns, dtype = read(file)
        if dtype.hasobject:
            raise BadInput("not_image", "the array holds a pickle, which raydata never loads")
        values = mapped(content, file.tell(), shape, dtype, "F" if by_columns else "C")
        return ArrayFile(values, band_axis)
