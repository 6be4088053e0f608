"""A raster column holds pictures of any numeric type and any number of bands, without loss."""

import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydata.columns.base import Affine, Allocate, Viewport, described
from raydata.columns.image import Image
from raydata.columns.picture import Encoding, ordinary
from raydata.columns.targets import TargetImage
from raydata.columns.value import Value
from raydata.core.errors import UsageError
from raydata.core.limits import MAX_BANDS
from raydata.core.records import Row
from raydata.media.raster import arrays, tiff, values
from raydata.media.raster_files import open_raster

BAND_MOMENTS = "band_moments"


@dataclass(frozen=True)
class Raster(Image):
    """A raster is a TIFF, or raw values. It loads as (H, W, bands), in the type that it came in.

    Each row says what that type is, how many bands it has, and which value marks no data.
    """

    name = "raster"
    is_photo = False
    prefix: ClassVar[str] = ""  # of the names of those three columns

    @property
    def dtype(self) -> str:
        return f"{self.prefix}dtype"

    @property
    def bands(self) -> str:
        return f"{self.prefix}bands"

    @property
    def nodata(self) -> str:
        return f"{self.prefix}nodata"

    @property
    def companions(self) -> dict[str, pa.DataType]:
        own = {self.dtype: pa.string(), self.bands: pa.int32(), self.nodata: pa.float64()}
        return super().companions | own

    @property
    def internal_columns(self) -> list[str]:
        return [self.dtype, self.bands]

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "mode"}

    def encode(self, name: str, value: Any, encoding: Encoding) -> Row:
        pixels = _checked(value)
        if self.raw:
            stored = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).tobytes()
        else:
            stored = tiff.encode(pixels, values.marker(encoding.nodata, pixels.dtype))
        return {name: stored, **self.describing(pixels, encoding.nodata)}

    def describing(self, pixels: np.ndarray, nodata: float | None) -> Row:
        """Return the cells that go with these pixels."""
        cells = {self.dtype: pixels.dtype.name, self.bands: pixels.shape[2]}
        return {
            **self.size_cells(pixels),
            **cells,
            self.nodata: values.marker(nodata, pixels.dtype),
        }

    def as_file(self, stored: bytes, row: Row) -> bytes:
        raw = self.as_array(stored, row)
        return stored if raw is None else tiff.encode(raw, row[self.nodata])

    def extension(self, stored: bytes) -> str:
        return "npy" if stored.startswith(arrays.MAGIC) else super().extension(stored)

    def fits(self, length: int, row: Row) -> bool:
        if not (row.get(self.dtype) and row.get(self.bands)):
            return False
        depth = row[self.bands] * np.dtype(row[self.dtype]).itemsize
        return not self.raw or 0 < length == self.area(row) * depth

    def as_array(self, stored: bytes, row: Row) -> np.ndarray | None:
        if not self.raw:
            return None
        dtype = np.dtype(row[self.dtype]).newbyteorder("<")
        return np.frombuffer(stored, dtype).reshape(*self.shape(row), row[self.bands])

    def _values(self, stored: bytes, row: Row) -> np.ndarray:
        if (raw := self.as_array(stored, row)) is not None:
            return raw
        with contextlib.closing(open_raster(stored)) as file:
            return file.read()

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        pixels = self._values(stored, row)
        window = viewport.window((pixels.shape[1], pixels.shape[0]))
        return values.render(pixels, window, row.get(self.nodata))

    def load(self, stored: bytes | None, row: Row) -> np.ndarray | None:
        return None if stored is None else ordinary(self._values(stored, row))

    def padding(self, row: Row) -> float:
        return row.get(self.nodata) or 0

    def photo(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        return values.stretched(self.decode(stored, row, viewport), row.get(self.nodata))

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        """Give each picture as (bands, H, W)."""
        samples = []
        for row, viewport in zip(rows, viewports, strict=True):
            planes = self.decode(row[name], row, viewport).transpose(2, 0, 1)
            out = np.empty(planes.shape, np.float32 if viewport.affine else planes.dtype)
            _put(planes, out, viewport.affine, row.get(self.nodata))
            samples.append({name: out})
        return samples

    def for_batch(  # type: ignore[override]
        self, name: str, rows: list[Row], viewports: list[Viewport], allocate: Allocate
    ) -> Row | None:
        size, affine = viewports[0].size, viewports[0].affine
        (dtype, bands), *others = {(row[self.dtype], row[self.bands]) for row in rows}
        if others or size is None:
            return None
        out = allocate((len(rows), bands, size[1], size[0]), np.dtype("f4" if affine else dtype))
        for row, viewport, place in zip(rows, viewports, out, strict=True):
            planes = self.decode(row[name], row, viewport).transpose(2, 0, 1)
            _put(planes, place, affine, row[self.nodata])
        return {name: out}

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        return [*panels, self.photo(stored, row, viewport)]


@dataclass(frozen=True, kw_only=True)
class TargetRaster(TargetImage, Raster):
    """A target raster follows the row's main picture as a target image does."""

    name = "target_raster"
    prefix = "target_"

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return super().companions | super(TargetImage, self).companions


@dataclass(frozen=True)
class BandMoments(Value):
    """This column holds a count for each band of a row's picture, then their means, then their
    variances, in the units that `normalize` takes."""

    name = BAND_MOMENTS
    arrow_type: pa.DataType = pa.list_(pa.float64())

    @property
    def internal_columns(self) -> list[str]:
        return [BAND_MOMENTS]

    @staticmethod
    def of(pixels: Any, nodata: float | None) -> list[float]:
        pixels = np.atleast_3d(pixels)
        unit = 255 if pixels.dtype == np.uint8 else 1
        return (values.moments(pixels, nodata) / [[1], [unit], [unit**2]]).ravel().tolist()


def _checked(value: Any) -> np.ndarray:
    pixels = np.asarray(value)
    is_number = pixels.dtype.kind in "iuf" and pixels.itemsize <= 8
    if pixels.ndim not in (2, 3) or not (is_number and pixels.size):
        raise UsageError(
            f"A raster must be numbers shaped (height, width, bands), not {described(pixels)}."
        )
    if (pixels := np.atleast_3d(pixels)).shape[2] > MAX_BANDS:
        raise UsageError(f"{pixels.shape[2]:,} bands is past the limit of {MAX_BANDS:,}.")
    return pixels


def _put(planes: np.ndarray, out: np.ndarray, affine: Affine | None, nodata: float | None) -> None:
    """Copy (bands, H, W) values. Once they are normalised, a gap is 0, which is the mean."""
    out[...] = planes
    if affine is not None:
        times, plus = affine(len(out), planes.dtype)
        if (missing := values.gaps(planes, nodata)) is not None:
            out[missing] = 0
        out *= times[:, None, None]
        out += plus[:, None, None]
        if missing is not None:
            out[missing] = 0
