"""A target is what an image is paired with, other than a mask: another image, or a depth map."""

import contextlib
import io
import math

import numpy as np
from PIL import Image

from raydata.core.errors import BadInput
from raydata.media import image, losses, mask
from raydata.media.geometry import UPRIGHT, Size, Window, check_size
from raydata.media.pixels import on_canvas
from raydata.media.raster.file import RasterFile, Region


def scale_between(size: Size, target: Size) -> tuple[float, float]:
    """Return how many of the target's pixels one of the image's is. An image that was made by
    shrinking its target a whole number of times may have lost a remainder at the right and the
    bottom."""
    times = target[0] // size[0]
    if times and all(0 <= t - times * s < times for s, t in zip(size, target, strict=True)):
        return times, times
    return target[0] / size[0], target[1] / size[1]


def check_same_shape(size: Size, target: Size) -> None:
    across, down = scale_between(size, target)
    if abs(across - down) * min(size) > max(1, across):  # more than rounding to whole pixels
        sizes = ("x".join(map(str, each)) for each in (target, size))
        raise BadInput("size_mismatch", "the target is {}, and its image {}".format(*sizes))


def scaled(window: Window, size: Size, target: Size) -> Window:
    """Return the window on the target that shows what `window` shows of the image, without
    padding."""
    across, down = scale_between(size, target)
    left, top, right, bottom = window.box
    box = left * across, top * down, min(right * across, target[0]), min(bottom * down, target[1])
    out = max(1, round(window.size[0] * across)), max(1, round(window.size[1] * down))
    check_size(out)
    return Window(box, out, flip=window.flip)


def scaled_region(region: Region, size: Size, target: Size) -> Region:
    """Return the target's pixels that lie under a region of the image."""
    across, down = scale_between(size, target)
    left, top, right, bottom = region
    ends = math.ceil(right * across - 1e-6), math.ceil(bottom * down - 1e-6)
    return int(left * across), int(top * down), min(ends[0], target[0]), min(ends[1], target[1])


def padded(
    pixels: np.ndarray, window: Window, size: Size, target: Size, fill: float = 0
) -> np.ndarray:
    """Add the image's padding to scale. Centring it afresh could be half a pixel off."""
    if window.canvas is None:
        return pixels
    widths = []
    for axis, scale in enumerate(scale_between(size, target)):
        spare = round(window.canvas[axis] * scale) - pixels.shape[1 - axis]
        before = min(spare, round((window.canvas[axis] - window.size[axis]) // 2 * scale))
        widths.append((before, spare - before))
    return np.pad(pixels, [widths[1], widths[0], (0, 0)], constant_values=fill)


def decode_depth(data: bytes) -> mask.Values:
    """Read a depth map as float32, which holds 16 bits exactly."""
    if file := mask.bare_values(data):
        with contextlib.closing(file):
            return mask.Values(depth_of_region(file, None), UPRIGHT, file.losses)
    picture, turn = image.load(data)
    if picture.mode == "P":
        raise BadInput("bad_depth", "a depth map has values, not a palette of colours")
    values = np.asarray(picture)
    is_cut = picture.format == "PNG" and image.png_depth(data) == 16  # by Pillow, to 8 bits
    if picture.mode == "RGB" and not is_cut and (values == values[..., :1]).all():
        values = values[..., 0]
    return mask.Values(_depth(values), turn, losses.of_pages(picture, data))


def depth_of_region(file: RasterFile, region: Region | None) -> np.ndarray:
    values = file.read(region)
    is_grey = file.bands == 1 or (file.bands == 3 and (values == values[..., :1]).all())
    return _depth(values[..., 0] if is_grey else values)


def _depth(values: np.ndarray) -> np.ndarray:
    if values.ndim != 2 or not values.size or values.dtype.kind not in "iuf":
        raise BadInput("bad_depth", "a depth map must be one channel of numbers")
    with np.errstate(over="ignore"):
        depth = values.astype(np.float32)
    if not np.array_equal(depth, values, equal_nan=True):
        raise BadInput("bad_depth", f"float32 cannot hold its {values.dtype} values exactly")
    return depth


def render_depth(values: np.ndarray, window: Window) -> np.ndarray:
    """Apply a window by nearest neighbour, so that no depth is made up between two surfaces.
    Padding is NaN."""
    return on_canvas(mask.render(values, window._replace(canvas=None)), window.canvas, math.nan)


def encode_depth(values: np.ndarray, raw: bool) -> bytes:
    """Return a float32 TIFF, or the bare values."""
    if raw:
        return values.astype("<f4").tobytes()
    buffer = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(values)).save(buffer, "tiff", compression="tiff_deflate")
    return buffer.getvalue()
