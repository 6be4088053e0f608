"""Segmentation masks hold class indices that must come through unchanged."""

import io
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from raydata.core.errors import BadInput
from raydata.core.ledger import Entry
from raydata.media import image, losses
from raydata.media.geometry import Turn, Window
from raydata.media.pixels import on_canvas, turned

MaskMap = Mapping[str, int]  # "255" or "#ff0000" -> class
_LOSSY = Entry(
    "lossy_masks",
    "masks in a lossy format, whose noise became classes of its own",
    remedy="a --mask-map of ranges, such as 0-127=0,128-255=1, mends them",
)


class Values(NamedTuple):
    """These are the values of a mask or a depth map, before any turn."""

    array: np.ndarray  # (height, width)
    turn: Turn  # from its own EXIF orientation
    losses: tuple[Entry, ...] = ()


def decode(data: bytes, mapping: MaskMap | None = None) -> Values:
    """Read a mask's indices, as uint8 or uint16."""
    picture, turn = image.load(data)
    lost = losses.of_pages(picture, data)
    by_colour = mapping is not None and any(key.startswith("#") for key in mapping)
    if picture.format in ("JPEG", "MPO") and picture.mode != "L" and mapping is None:
        raise BadInput("colour_mask", _COLOUR)
    if by_colour:
        values = _packed_colours(np.asarray(picture.convert("RGB")))
    else:
        values = _indices(picture, data)
    if mapping is not None:
        values = _mapped(values, mapping, by_colour)
    elif _is_lossy(picture, data):
        lost += (_LOSSY,)
    if values.dtype == np.uint8:
        return Values(values, turn, lost)
    if not 0 <= values.min() <= values.max() <= 65535 or (values != values // 1).any():
        raise BadInput("bad_mask", "the mask's values are not whole numbers from 0 to 65535")
    narrow = mapping is not None and max(mapping.values()) < 256
    return Values(values.astype(np.uint8 if narrow else np.uint16), turn, lost)


_COLOUR = "the mask has colours, not class indices: give --mask-map to say which class each is"


def _indices(picture: Image.Image, data: bytes) -> np.ndarray:
    values = np.asarray(picture)
    if picture.mode == "1":
        return (values != 0).astype(np.uint8)
    if picture.format == "PNG" and picture.mode == "L" and (depth := image.png_depth(data)) < 8:
        return values // (255 // (2**depth - 1))  # Pillow stretched them to 255
    if values.ndim == 2:
        return values
    colours = values[..., : 1 if picture.mode in ("LA", "PA") else 3]
    if picture.mode not in ("LA", "PA", "RGB", "RGBA") or (colours != colours[..., :1]).any():
        raise BadInput("colour_mask", _COLOUR)
    if picture.mode.endswith("A") and np.ptp(values[..., -1]):
        raise BadInput("colour_mask", "the mask has transparency, so its classes are not clear")
    if picture.format == "PNG" and image.png_depth(data) == 16:
        raise BadInput("bad_mask", "a 16-bit mask must have one channel")
    return colours[..., 0]  # grey that was saved as RGB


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
    rows = _centres(top, bottom, window.size[1], values.shape[0])
    columns = _centres(left, right, window.size[0], values.shape[1])
    out = values[rows][:, columns[::-1] if window.flip else columns]
    return on_canvas(out.astype(np.uint16) if ignore > 255 else out, window.canvas, ignore)


def _centres(low: float, high: float, count: int, limit: int) -> np.ndarray:
    """Find the pixels under the centres, as Pillow's NEAREST on the whole picture finds them. It
    adds up steps from the picture's edge, and its rounding decides when a centre falls exactly
    between two pixels."""
    step = (high - low) / count
    whole, skipped = limit / step, low / step
    if abs(whole - round(whole)) + abs(skipped - round(skipped)) < 1e-6:
        step, skip, low = limit / round(whole), round(skipped), 0
    else:
        skip = 0
    steps = np.full(skip + count, step)
    steps[0] = low + step / 2
    return np.cumsum(steps)[skip:].astype(np.intp).clip(0, limit - 1)


def encode(values: np.ndarray, raw: bool) -> bytes:
    """Return a grey PNG of 8 or 16 bits, or the bare values."""
    if raw:
        return values.astype(values.dtype.newbyteorder("<")).tobytes()
    buffer = io.BytesIO()
    Image.fromarray(values).save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def stored(data: bytes) -> np.ndarray:
    return np.asarray(image.load(data, strict=False)[0])
