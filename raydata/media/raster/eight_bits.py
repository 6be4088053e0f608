"""A raster's values become 8 bits, in the same way in each of its regions."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from raydata.core.ledger import Entry
from raydata.media import losses
from raydata.media.raster import values
from raydata.media.raster.file import RasterFile, Region

_CLIPPED = Entry(
    "values_clipped",
    "pictures with values outside --range, which became 0 or 255",
    remedy="a wider --range or --dtype keep keeps them",
)
_GAPS = Entry(
    "nodata_blackened",
    "pictures in which NaN or no data became 0",
    remedy="--dtype keep keeps them apart",
)


def usual_top(dtype: np.dtype, peak: float) -> float:
    """Return the value that becomes 255 where no range is given, for a picture's greatest."""
    if dtype.kind == "f":
        return next((top for top in (1, 255, 65535) if peak <= top), peak)
    return 255 if dtype.itemsize == 1 else max(65535, peak)


class EightBits:
    """This takes the `bands` of a file, or else its colours, and maps `range` to 0 to 255.

    Without a range, floats and 32-bit values go by the greatest in all the `regions`.
    """

    def __init__(
        self,
        file: RasterFile,
        bands: Sequence[int] | None = None,
        range: tuple[float, float] | None = None,
        regions: Iterable[Region | None] = (None,),
    ) -> None:
        self._file, self._is_asked = file, range is not None
        self._has_alpha = file.has_alpha and bands is None
        colours = 3 if file.bands >= 3 else 1
        self._bands = bands or (0, 1, 2, 3)[: colours + self._has_alpha]
        self.losses: set[Entry] = set()  # of the regions so far
        if bands is None and file.bands > len(self._bands):
            self.losses.add(losses.BANDS)
        if range is None and file.dtype.itemsize > 1:
            self.losses.add(losses.BITS)
        self._range = range or (0, usual_top(file.dtype, self._peak(regions)))

    def _peak(self, regions: Iterable[Region | None]) -> float:
        if self._file.dtype.kind != "f" and self._file.dtype.itemsize <= 2:
            return 0
        return max(float(self._filled(region, 0)[0].max()) for region in regions)

    def _filled(self, region: Region | None, fill: float) -> tuple[np.ndarray, bool]:
        found = self._file.read(region, self._bands)
        missing = values.gaps(found, self._file.nodata)
        if missing is None:
            return found, False
        return np.where(missing, np.float64(fill), found), True

    def read(self, region: Region | None = None) -> np.ndarray:
        """Return a region as uint8 (height, width, bands)."""
        if self._file.dtype == np.uint8 and not self._is_asked:
            return self._file.read(region, self._bands)
        found, has_gaps = self._filled(region, self._range[0])
        colours = found[..., :-1] if self._has_alpha else found
        out, is_clipped = values.levels(colours, *self._range)
        self.losses |= {_GAPS} if has_gaps else set()
        self.losses |= {_CLIPPED} if is_clipped and self._is_asked else set()
        if not self._has_alpha:
            return out
        alpha = self._file.read(region, self._bands[-1:])
        return np.dstack([out, values.levels(alpha, 0, usual_top(alpha.dtype, 0))[0]])

    def picture(self, region: Region | None, mode: str, srgb: bool) -> Image.Image:
        """Return a region as L, LA, RGB or RGBA, and count what it will lose in `mode`."""
        pixels = self.read(region)
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        picture.info["icc_profile"] = self._file.profile
        self.losses.update(losses.of_colours(picture, mode, srgb, self._file.alpha_may_be_band))
        return picture
