"""A column of images holds 0 or more pictures in each row, each of its own size."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydata.columns.base import Batching, ColumnType, Viewport, described
from raydata.columns.image import Image
from raydata.columns.picture import check_mode
from raydata.core.errors import UsageError
from raydata.core.records import Row

IMAGES = "images"
_LENGTH = struct.Struct("<I")
_SHOWN = 4


def joined(files: Sequence[bytes]) -> bytes:
    return b"".join(part for file in files for part in (_LENGTH.pack(len(file)), file))


def files_of(stored: bytes) -> list[bytes]:
    files, at = [], 0
    while at < len(stored):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(stored, at)[0]
        files.append(stored[start:at])
    return files


@dataclass(frozen=True)
class Images(ColumnType):
    """The images load as a list of uint8 (H, W, C). Each file is stored after its length, which is
    just how Parquet lays out a list of bytes."""

    name = "images"
    is_encoded = has_sample_form = True
    cost = 4
    arrow_type: ClassVar[pa.DataType] = pa.list_(pa.binary())
    mode: str = "RGB"

    def __post_init__(self) -> None:
        check_mode(self.mode)

    @property
    def batching(self) -> Batching:
        return Batching.LIST

    @property
    def each(self) -> Image:
        return Image(self.mode)

    def store(self, value: Any) -> bytes | None:
        if value is None:
            return None
        if not isinstance(value, list | tuple | np.ndarray) or any(v is None for v in value):
            raise UsageError(f"This column takes a list of pictures, not {described(value)}.")
        return joined([self.each.store(picture) for picture in value])

    def for_sample(self, stored: bytes | None) -> list[bytes] | None:
        """Give the files, for a reader that does not decode them."""
        return None if stored is None else files_of(stored)

    def load(self, stored: bytes | None, row: Row) -> list[Any] | None:
        return None if stored is None else [self.each.load(file, row) for file in files_of(stored)]

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        """Give each picture as (C, H, W). Those of a row share its random crop and flip."""
        samples = []
        for row, viewport in zip(rows, viewports, strict=True):
            files = [{name: file} for file in files_of(row[name])]
            made = self.each.for_training(name, files, [viewport] * len(files)) if files else []
            samples.append({name: [cells[name] for cells in made]})
        return samples

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        for file in files_of(stored)[:_SHOWN]:
            panels = self.each.shown(file, row, viewport, panels)
        return panels

    def to_arrow(self, stored: list[Any]) -> pa.Array:
        lists = [files_of(cell) if isinstance(cell, bytes) else cell for cell in stored]
        return pa.array(lists, self.arrow_type)

    def from_arrow(self, array: pa.Array) -> list[Any]:
        return [None if files is None else joined(files) for files in array.to_pylist()]
