"""These options keep or map deep pictures, pick their bands, and cut large ones into tiles."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from raydata.core.errors import UsageError, opt
from raydata.core.limits import MAX_BANDS, MAX_PIXELS
from raydata.core.options import Options, Pixels, option


def _new(default: Any, help: str, kind: type | None = None, **rules: Any) -> Any:
    return option(default, help, kind, recorded="if set", **rules)


@dataclass(frozen=True)
class Rasters(Options):
    """Deep pictures, bands and tiles."""

    dtype: str = _new(
        "uint8", "keep stores every band's own values, without loss", choices=("uint8", "keep")
    )
    bands: Any = _new(None, "take these bands, counted from 0", object, metavar="3,2,1")
    range: Any = _new(None, "the values that become 0 and 255", object, metavar="LOW,HIGH")
    nodata: float | None = _new(
        None, "the value that marks no data (default: a GeoTIFF's own)", float
    )
    band_axis: str | None = _new(
        None,
        "where an array has its bands; first also takes a TIFF's pages as bands "
        "(default: as its shape suggests)",
        str,
        choices=("first", "last"),
    )
    tile: int | None = _new(
        None, "cut each picture into squares of this side", int, low=1, high=math.isqrt(MAX_PIXELS)
    )
    overlap: int = _new(0, "pixels that neighbouring tiles share", low=0)

    def _validate(self) -> None:
        if self.bands is not None:
            self._set("bands", _bands(self.bands))
        if self.range is not None:
            self._set("range", _range(self.range))
            if self.dtype == "keep":
                raise UsageError(
                    f"{opt('range')} maps values to 8 bits, and {opt('dtype')} keep leaves them as "
                    "they are: give one."
                )
        if self.nodata is not None and not math.isfinite(self.nodata):
            raise UsageError(f"{opt('nodata')} must be finite; NaN and infinity always mark none.")
        if self.overlap and self.overlap >= (self.tile or 0):
            raise UsageError(f"{opt('overlap')} needs a {opt('tile')} that is larger than it.")

    @property
    def are_given(self) -> bool:
        return self != Rasters()

    @property
    def change_values(self) -> bool:
        """Say whether they ask for other pixels than a photo's, and not only for tiles."""
        return self != Rasters(tile=self.tile, overlap=self.overlap)

    def store_photos(self, mode: str | None) -> bool:
        """Say whether the result is grey or colour in 8 bits, and not any other set of bands."""
        count = len(self.bands or [0])
        return self.dtype != "keep" and (count in (1, 3) or (count == 4 and mode == "RGBA"))

    def defaults(self, given: Mapping[str, Any], stacks_pixels: bool) -> dict[str, Any]:
        """Return the options of `Pixels` that follow from these, unless they are `given`."""
        own: dict[str, Any] = {}
        if (self.dtype == "keep" or self.tile) and "size" not in given:
            own |= {"size": self.tile} if self.tile and "fit" in given else {"fit": "none"}
        if self.store_photos(Pixels.pick(given).mode):
            return own | ({"mode": "L"} if len(self.bands or ()) == 1 else {})
        can_stack = stacks_pixels and (self.tile or Pixels.pick({**own, **given}).one_size)
        return own | {"encode": "raw" if can_stack else "tiff"}

    def check(self, pixels: Pixels) -> None:
        """Refuse options of `pixels` that contradict these."""
        changes = [name for name in ("bands", "range", "band_axis", "tile") if getattr(self, name)]
        if pixels.encode == "keep" and self.are_given and (changes or self.dtype != "keep"):
            raise UsageError(
                f"{opt('encode')} keep stores the original bytes, so it cannot do "
                f"{opt((changes or ['nodata'])[0])}."
            )
        if self.store_photos(pixels.mode):
            return
        cause = f"{opt('dtype')} keep"
        if self.dtype != "keep":
            cause = f"{opt('bands')} with {len(self.bands)} bands"
        if pixels.encode not in ("tiff", "raw", "keep"):
            raise UsageError(f"{cause} needs {opt('encode')} tiff or raw, not {pixels.encode}.")
        if pixels.srgb or pixels.mode != Pixels.mode:
            name = "srgb" if pixels.srgb else "mode"
            raise UsageError(f"{cause} stores bands as they are, so it takes no {opt(name)}.")


def _parts(value: Any) -> list[str]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str)
    return [str(part).strip() for part in (value if is_list else str(value).split(","))]


def _bands(value: Any) -> tuple[int, ...]:
    """Read 3, (3, 2, 1), "3,2,1" or "0-9,11"."""
    bands: list[int] = []
    for part in _parts(value) or [""]:
        found = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not found or (first := int(found[1])) > (last := int(found[2] or first)):
            raise UsageError(
                f"{opt('bands')} must be numbers from 0, as in 3,2,1 or 0-9,11, not {value!r:.60}."
            )
        if max(last, len(bands) + last - first) >= MAX_BANDS:
            raise UsageError(f"{opt('bands')} is past the limit of {MAX_BANDS:,} bands.")
        bands += range(first, last + 1)
    return tuple(bands)


def _range(value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, _parts(value))
        if not 0 < high - low < math.inf:
            raise ValueError
    except ValueError:
        raise UsageError(
            f"{opt('range')} must be LOW,HIGH, two numbers with the lower first, not {value!r:.60}."
        ) from None
    return low, high
