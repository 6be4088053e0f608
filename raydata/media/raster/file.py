"""A raster file gives the values of any region, as (height, width, bands)."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from raydata.core.errors import BadInput, one_line
from raydata.core.ledger import Entry
from raydata.core.limits import MAX_BANDS, MAX_ROW_BYTES
from raydata.media.geometry import UPRIGHT, Size, Turn, check_size

Region = tuple[int, int, int, int]  # left, top, right, bottom, in whole pixels
Content = bytes | str  # a file's bytes, or the local path of one that is too large to hold

_FEW_BANDS = (4, 16)  # an end of a shape that is this short holds bands, if the other is longer
_AXIS_ASSUMED = {
    side: Entry(
        "band_axis_assumed",
        f"arrays whose {side} axis was taken for their bands",
        remedy=f"--band-axis {other} takes the {other}, and {side} confirms this",
    )
    for side, other in (("first", "last"), ("last", "first"))
}


class RasterFile(ABC):
    nodata: float | None = None
    has_alpha = False  # whether its last band is transparency
    alpha_may_be_band = False  # such as infrared, which writers of TIFF often mark as alpha
    profile: bytes | None = None
    turn = UPRIGHT  # that made it upright, which a mask or a box may need too
    losses: tuple[Entry, ...] = ()  # what the file holds and `read` does not give, or was assumed

    def __init__(self, size: Size, bands: int, dtype: np.dtype) -> None:
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise BadInput("unsupported", f"its values are {dtype}, not plain numbers")
        if not min(*size, bands):
            raise BadInput("empty", "it has no pixels")
        if bands > MAX_BANDS:
            raise BadInput("too_large", f"{bands:,} bands is past the limit of {MAX_BANDS:,}")
        self.size, self.bands = size, bands
        self.dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")

    def read(self, region: Region | None = None, bands: Sequence[int] | None = None) -> np.ndarray:
        """Return these bands of a region of the upright picture, in contiguous memory."""
        left, top, right, bottom = region = region or (0, 0, *self.size)
        bands = list(range(self.bands) if bands is None else bands)
        if max(bands) >= self.bands:
            raise BadInput(
                "missing_band",
                f"--bands names band {max(bands)}, and it has only {self.bands}, counted from 0",
            )
        check_held((bottom - top, right - left, len(bands)), self.dtype)
        with blaming_the_file():
            return np.ascontiguousarray(self._read(region, bands), self.dtype)

    @abstractmethod
    def _read(self, region: Region, bands: list[int]) -> np.ndarray: ...

    def close(self) -> None:
        return


class ArrayFile(RasterFile):
    """`values` gives the array, anew for each region: a mapped file's pages then go with it."""

    def __init__(self, values: Callable[[], np.ndarray], band_axis: str | None = "last") -> None:
        self._values, shape = values, (array := values()).shape
        self._shape, self.losses = _three_axes(shape), ()
        if band_axis is None:
            band_axis, is_clear = guess_band_axis(self._shape)
            if not is_clear or (band_axis == "first" and self._shape[0] > 1):
                self.losses = (_AXIS_ASSUMED[band_axis],)
        self._axes = (1, 2, 0) if band_axis == "first" and len(shape) > 2 else (0, 1, 2)
        height, width, bands = (self._shape[axis] for axis in self._axes)
        super().__init__((width, height), bands, array.dtype)

    def _read(self, region: Region, bands: list[int]) -> np.ndarray:
        left, top, right, bottom = region
        part = self._values().reshape(self._shape).transpose(self._axes)[top:bottom, left:right]
        return picked(part, bands)


def picked(values: np.ndarray, bands: list[int]) -> np.ndarray:
    return values if bands == list(range(values.shape[2])) else values[..., bands]


def _three_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Add an axis for a single band, or drop those of length 1, as of a batch of one."""
    axes = [*shape, 1] if len(shape) == 2 else list(shape)
    while len(axes) > 3 and 1 in axes:
        axes.remove(1)
    if len(axes) != 3:
        raise BadInput("not_image", f"an array shaped {shape} is not one picture")
    return tuple(axes)


def guess_band_axis(shape: Sequence[int]) -> tuple[str, bool]:
    """Say whether the first or the last of three axes holds the bands, and whether that is
    clear."""
    first, middle, last = shape
    for few in (1, *_FEW_BANDS):
        if (first <= few) != (last <= few):
            return "first" if first <= few else "last", True
    return "first" if first != middle == last else "last", last == 1


def turned(values: np.ndarray, turn: Turn) -> np.ndarray:
    """Return a view of stored values that is upright."""
    values = values.swapaxes(0, 1) if turn.swap else values
    return values[:: -1 if turn.down else 1, :: -1 if turn.across else 1]


def check_held(shape: Sequence[int], dtype: np.dtype, advice: str = "--tile cuts it") -> None:
    """Refuse values, shaped (height, width, ...), that are too many to hold at once."""
    try:
        check_size((shape[1], shape[0]))
        if (size := math.prod(shape) * dtype.itemsize) > MAX_ROW_BYTES:
            raise BadInput("", f"{size:,} bytes at once is past the limit of {MAX_ROW_BYTES:,}")
    except BadInput as failure:
        raise BadInput("too_large", f"{failure.message}; {advice}") from None


@contextlib.contextmanager
def blaming_the_file() -> Iterator[None]:
    """Turn a codec's errors into BadInput. A fault of the system comes with its number."""
    try:
        yield
    except (BadInput, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, 22):  # 22: a wild offset
            raise
        raise BadInput("corrupt", one_line(error)) from None
