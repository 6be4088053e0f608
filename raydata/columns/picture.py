"""Images, masks and clips share this base, through which every stored picture is encoded."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from raydata.columns.base import Batching, described
from raydata.columns.opaque import Binary
from raydata.core.errors import UsageError
from raydata.core.options import Pixels
from raydata.core.records import Row
from raydata.media import image
from raydata.media.encode import encode
from raydata.media.geometry import Size
from raydata.media.pixels import CHANNELS
from raydata.media.raster import tiff


class Encoding(NamedTuple):
    """An encoding says how pixels become a file. The default loses nothing, except in H.264."""

    format: str = "png"  # of images, and of the frames of a clip
    quality: int = Pixels.quality
    native: bool = True  # whether the JPEG kernel may do it
    fps: float | None = None  # of an H.264 clip
    nodata: float | None = None  # of a raster


@dataclass(frozen=True, kw_only=True)
class Picture(Binary):
    """A picture is a file, or with `raw`, bare values whose size is in the columns `width` and
    `height`."""

    is_encoded = True
    array_dtype: ClassVar[type] = np.uint8  # holds any of its values in a batch
    raw: bool = False
    width: str = "width"
    height: str = "height"

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return {self.width: pa.int32(), self.height: pa.int32()} if self.raw else {}

    @property
    def batching(self) -> Batching:
        return Batching.STACK

    @abstractmethod
    def encode(self, name: str, value: Any, encoding: Encoding) -> Row:
        """Return the blob for some pixels under `name`, and the cells that describe it, such as
        its size. Raises UsageError if `value` is not such pixels."""

    def takes_file(self, data: bytes) -> bool:
        """Say whether these bytes may be stored as they are."""
        return not self.raw and image.extension(data) is not None

    def store(self, value: Any) -> Any:
        return self.store_cells("", value)[""]

    def store_cells(self, name: str, value: Any) -> Row:
        if value is None or (isinstance(value, bytes) and self.takes_file(value)):
            return {name: value}
        cells = self.encode(name, value, Encoding())
        return {n: cell for n, cell in cells.items() if n == name or n in self.companions}

    def as_file(self, stored: bytes, row: Row) -> bytes:
        """Return a still picture's file: the stored one, or raw values without loss."""
        return replace(self, raw=False).store(self.load(stored, row)) if self.raw else stored

    def extension(self, stored: bytes) -> str:
        return image.extension(stored) or "bin"

    @abstractmethod
    def fits(self, length: int, row: Row) -> bool:
        """Say whether a blob of this length agrees with its companions in `row`."""

    @abstractmethod
    def array_shape(self, size: Size, frames: int) -> tuple[int, ...]:
        """Return the shape of what `load` gives for a picture of this size."""

    def area(self, row: Row) -> int:
        """Return the picture's area in pixels, or 0 if the row does not say."""
        height, width = row.get(self.height), row.get(self.width)
        return height * width if isinstance(height, int) and isinstance(width, int) else 0

    def shape(self, row: Row) -> tuple[int, int]:
        return row[self.height], row[self.width]

    def size_cells(self, pixels: np.ndarray) -> Row:
        return {self.width: pixels.shape[1], self.height: pixels.shape[0]}

    def _encoded(self, pixels: np.ndarray, encoding: Encoding) -> bytes:
        format = "raw" if self.raw else encoding.format
        if format == "tiff":
            return tiff.encode(pixels, colour=True)
        return encode(pixels, format, encoding.quality, native=encoding.native)


def check_mode(mode: str) -> None:
    if mode not in CHANNELS:
        raise UsageError(f"A picture's mode must be one of {', '.join(CHANNELS)}, not {mode!r}.")


def checked_pixels(value: Any, mode: str) -> np.ndarray:
    """Return what a user's code gave for a picture, as a uint8 (H, W, C) array."""
    pixels, channels = np.asarray(value), CHANNELS[mode]
    if pixels.ndim == 2 and channels == 1:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (channels,) or not pixels.size:
        raise UsageError(
            f"A picture must be uint8 pixels shaped (height, width, {channels}), "
            f"not {described(pixels)}."
        )
    return pixels


def ordinary(pixels: np.ndarray) -> np.ndarray:
    """Make an array contiguous and writable, as a user's code expects an array to be."""
    return np.require(pixels, requirements=["C", "W"])
