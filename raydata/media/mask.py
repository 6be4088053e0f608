"""Segmentation masks hold class indices that must come through unchanged."""

import contextlib
import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from raydata.core.errors import BadInput
from raydata.core.ledger import Entry
from raydata.media import image, losses
from raydata.media.geometry import UPRIGHT, Turn, Window, centres
from raydata.media.pixels import on_canvas, turned
from raydata.media.raster import arrays
from raydata.media.raster.file import RasterFile, Region

MaskMap = Mapping[str, int]  # "255" or "#ff0000" -> class


class Values(NamedTuple):
    """These are the values of a mask or a depth map, before any turn."""

    array: np.ndarray  # (height, width)
    turn: Turn  # from its own EXIF orientation
    losses: tuple[Entry, ...] = ()


def decode(data: bytes, mapping: MaskMap | None = None) -> Values:
    """Read a mask's indices, as uint8 or uint16."""
    if file := bare_values(data):
        with contextlib.closing(file):
            return Values(of_region(file, None, mapping), UPRIGHT, losses_of(file, mapping))
    picture, turn = image.load(data)
    lost = losses.of_pages(picture, data)
    if picture.format in ("JPEG", "MPO") and picture.mode != "L" and mapping is None:
        raise BadInput("colour_mask", _COLOUR)
    if maps_colours(mapping):
        values = _packed_colours(np.asarray(picture.convert("RGB")))
    else:
        values = _indices(picture, data)
    if mapping is None and _is_lossy(picture, data):
        lost += (losses.LOSSY_MASK,)
    return Values(_classes(values, mapping), turn, lost)


def bare_values(data: bytes) -> RasterFile | None:
    """Open a mask or a depth map that Pillow cannot read."""
    if data.startswith(arrays.MAGIC):
        return arrays.open_npy(data, None)
    return image.beyond_pillow(data, indices=True)


def maps_colours(mapping: MaskMap | None) -> bool:
    return mapping is not None and any(key.startswith("#") for key in mapping)


def losses_of(file: RasterFile, mapping: MaskMap | None) -> tuple[Entry, ...]:
    return tuple(each for each in file.losses if mapping is None or each != losses.LOSSY_MASK)


def of_region(file: RasterFile, region: Region | None, mapping: MaskMap | None) -> np.ndarray:
    """Read the indices of a part of a mask, as `decode` reads all of them."""
    values = file.read(region)
    colours = values[..., : file.bands - file.has_alpha]
    if colours.shape[2] not in (1, 3):
        raise BadInput("bad_mask", f"a mask has one band, not {file.bands}")
    if maps_colours(mapping):
        rgb = np.broadcast_to(colours, (*colours.shape[:2], 3))
        return _classes(_packed_colours(rgb), mapping)
    return _classes(_grey(colours, values[..., -1] if file.has_alpha else None), mapping)


def _classes(values: np.ndarray, mapping: MaskMap | None) -> np.ndarray:
    if mapping is not None:
        values = _mapped(values, mapping, maps_colours(mapping))
    if values.dtype == np.uint8:
        return values
    if not 0 <= values.min() <= values.max() <= 65535 or (values != values // 1).any():
        raise BadInput("bad_mask", "the mask's values are not whole numbers from 0 to 65535")
    narrow = mapping is not None and max(mapping.values()) < 256
    return values.astype(np.uint8 if narrow else np.uint16)


_COLOUR = "the mask has colours, not class indices: give --mask-map to say which class each is"


def _indices(picture: Image.Image, data: bytes) -> np.ndarray:
    values = np.asarray(picture)
    if picture.mode == "1":
        return (values != 0).astype(np.uint8)
    if picture.format == "PNG" and picture.mode == "L" and (depth := image.png_depth(data)) < 8:
        return values // (255 // (2**depth - 1))  # Pillow stretched them to 255
    if values.ndim == 2:
        return values
    if picture.mode not in ("LA", "PA", "RGB", "RGBA"):
        raise BadInput("colour_mask", _COLOUR)
    colours = values[..., : 1 if picture.mode in ("LA", "PA") else 3]
    grey = _grey(colours, values[..., -1] if picture.mode.endswith("A") else None)
    if picture.format == "PNG" and image.png_depth(data) == 16:
        raise BadInput("bad_mask", "a 16-bit mask must have one channel")
    return grey


def _grey(colours: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    """Return the one band of a mask, which may have been saved as RGB or with alpha."""
    if colours.shape[2] > 1 and (colours != colours[..., :1]).any():
        raise BadInput("colour_mask", _COLOUR)
    if alpha is not None and np.ptp(alpha):
        raise BadInput("colour_mask", "the mask has transparency, so its classes are not clear")
    return colours[..., 0]


def _is_lossy(picture: Image.Image, data: bytes) -> bool:
    if picture.format == "WEBP":
        return b"VP8L" not in data[:4096]
    return picture.format in ("JPEG", "MPO") or "jpeg" in str(picture.info.get("compression"))


def _packed_colours(rgb: np.ndarray) -> np.ndarray:
    rgb = rgb.astype(np.int32)
    return rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]


def _mapped(values: np.ndarray, mapping: MaskMap, by_colour: bool) -> np.ndarray:
    keys = np.array([int(key[1:], 16) if by_colour else int(key) for key in mapping])
    order = np.argsort(keys)
    places = order[np.searchsorted(keys, values, sorter=order).clip(max=len(keys) - 1)]
    unknown = values[keys[places] != values]
    if len(unknown):
        shown = f"colour #{unknown[0]:06x}" if by_colour else f"value {unknown[0]}"
        raise BadInput("unmapped_mask", f"the {shown} is not in --mask-map")
    return np.array(list(mapping.values()))[places]


def upright(values: np.ndarray, turn: Turn) -> np.ndarray:
    return turned(values[..., None], turn)[..., 0]


def render(values: np.ndarray, window: Window, ignore: int = 255) -> np.ndarray:
    """Apply an image's window by nearest neighbour: each pixel takes what lies under its centre."""
    left, top, right, bottom = window.box
    rows = centres(top, bottom, window.size[1], values.shape[0])
    columns = centres(left, right, window.size[0], values.shape[1])
    out = values[rows][:, columns[::-1] if window.flip else columns]
    return on_canvas(out.astype(np.uint16) if ignore > 255 else out, window.canvas, ignore)


def encode(values: np.ndarray, raw: bool) -> bytes:
    """Return a grey PNG of 8 or 16 bits, or the bare values."""
    if raw:
        return values.astype(values.dtype.newbyteorder("<")).tobytes()
    buffer = io.BytesIO()
    Image.fromarray(values).save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def stored(data: bytes) -> np.ndarray:
    return np.asarray(image.load(data, strict=False)[0])
