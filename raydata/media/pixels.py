"""These functions work on uint8 arrays shaped (height, width, channels).

The JPEG codec and the SIMD resizer are fastest on four bytes per pixel, so RGB often travels as
a three-channel view of a four-channel array. `padded` and `packed` give either layout cheaply.
"""

import functools
import importlib.util
import threading
from collections.abc import Callable

import numpy as np
from PIL import Image

from raydata.media.geometry import UPRIGHT, Box, Size, Turn, Window

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
CHANNELS = {mode: channels for channels, mode in MODES.items()}
_local = threading.local()  # a resizer keeps scratch memory


def padded(pixels: np.ndarray) -> np.ndarray | None:
    """Return the four-channel array of which `pixels` is the RGB view, if there is one."""
    base = pixels.base
    if (
        isinstance(base, np.ndarray)
        and pixels.shape[2] == 3
        and base.shape == (*pixels.shape[:2], 4)
        and base.strides == pixels.strides
        and base.flags.c_contiguous
    ):
        return base
    return None


def packed(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` in contiguous memory, perhaps read-only."""
    if padded(pixels) is None:
        return np.ascontiguousarray(pixels)
    # Pillow drops the fourth byte six times faster than NumPy does.
    return np.frombuffer(to_pillow(pixels).tobytes("raw", "RGB"), np.uint8).reshape(pixels.shape)


def to_pillow(pixels: np.ndarray) -> Image.Image:
    """Return an image in mode L, RGB, RGBX or RGBA that shares memory where Pillow can."""
    base = padded(pixels)
    if base is not None:
        return _view(base, "RGBX")
    return _view(np.ascontiguousarray(pixels), MODES[pixels.shape[2]])


def from_pillow(image: Image.Image) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)


def _view(pixels: np.ndarray, mode: str) -> Image.Image:
    size = pixels.shape[1], pixels.shape[0]
    return Image.frombuffer(mode, size, pixels, "raw", mode, 0, 1)


def in_mode(pixels: np.ndarray, mode: str) -> np.ndarray:
    if pixels.shape[2] == CHANNELS[mode]:
        return pixels
    return from_pillow(to_pillow(pixels).convert(mode))


@functools.cache
def _has_resizer() -> bool:
    """It is not installed on ARM under Linux, where it would need a Rust compiler."""
    return importlib.util.find_spec("cykooz_resizer") is not None


def _new_resizer(bicubic: bool) -> Callable[[Image.Image, Image.Image, Box], None]:
    """Return a function that resizes a source's (left, top, width, height) into a target."""
    # Imported here to shorten the start of runs in which the JPEG kernel does all the resizing.
    from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions
    from cykooz_resizer.rust_lib import PilImageWrapper, RustResizer

    # The library's lower layer: just after a decode, caches are cold and its Python layer is slow.
    kind = FilterType.catmull_rom if bicubic else FilterType.bilinear
    options = ResizeOptions(ResizeAlg.convolution(kind), use_alpha=False).rust_options
    resizer = RustResizer()
    return lambda source, target, crop: resizer.resize_pil(
        PilImageWrapper(source), PilImageWrapper(target), options.set_crop_box(*crop)
    )


def resize(
    source: np.ndarray | Image.Image, box: Box, size: Size, bicubic: bool = False
) -> np.ndarray:
    """Do Pillow's antialiased resize of a fractional box, with SIMD and no copies."""
    if not isinstance(source, np.ndarray):
        image = source
    elif (base := padded(source)) is not None:
        # CMYK is the one mode of four independent bytes that both libraries take by reference.
        image = _view(base, "CMYK")
    else:
        image = to_pillow(source)
    mode, (columns, rows) = image.mode, image.size
    left, top, right, bottom = (
        max(box[0], 0),
        max(box[1], 0),
        min(box[2], columns),
        min(box[3], rows),
    )
    if (columns, rows) == size and (left, top, right, bottom) == (0, 0, *size):
        return source if isinstance(source, np.ndarray) else from_pillow(source)
    if mode == "RGBA" or not _has_resizer():  # Pillow weights colours by alpha in its own way
        box = left, top, right, bottom
        kind = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
        resized = from_pillow(image.resize(size, kind, box))
        return resized if mode == "RGBA" else resized.copy()[..., :3]
    grey = mode == "L"
    out = np.empty((size[1], size[0], 1 if grey else 4), np.uint8)
    target = _view(out, "L" if grey else "CMYK")
    target.readonly = 0
    # Rounding must not carry left + width past the edge, which the resizer refuses.
    width = min(right - left, columns - left - (1e-9 if left % 1 else 0))
    height = min(bottom - top, rows - top - (1e-9 if top % 1 else 0))
    resizers = vars(_local).setdefault("resizers", {})
    if bicubic not in resizers:
        resizers[bicubic] = _new_resizer(bicubic)
    resizers[bicubic](image, target, (left, top, width, height))
    return out if grey else out[..., :3]


def turned(pixels: np.ndarray, turn: Turn) -> np.ndarray:
    if turn == UPRIGHT:
        return pixels
    base = padded(pixels)
    # As one 32-bit word each, pixels move many times faster than byte by byte.
    view = pixels if base is None else base.view(np.uint32)
    view = view.swapaxes(0, 1) if turn.swap else view
    view = view[:: -1 if turn.down else 1, :: -1 if turn.across else 1]
    if base is None:
        return np.ascontiguousarray(view)
    out = np.empty((*view.shape[:2], 4), np.uint8)
    out.view(np.uint32)[...] = view
    return out[..., :3]


def on_canvas(pixels: np.ndarray, canvas: Size | None, fill: float = 0) -> np.ndarray:
    if canvas is None:
        return pixels
    height, width = pixels.shape[:2]
    out = np.full((canvas[1], canvas[0], *pixels.shape[2:]), fill, pixels.dtype)
    left, top = (canvas[0] - width) // 2, (canvas[1] - height) // 2
    out[top : top + height, left : left + width] = pixels
    return out


def render(
    source: np.ndarray | Image.Image,
    upright: Size,
    window: Window,
    mode: str,
    turn: Turn = UPRIGHT,
    shrink: int = 1,
) -> np.ndarray:
    """Apply `window` to a source that is stored turned and was decoded at 1/`shrink`.

    Turning and converting come after the resize, when there are few pixels left.
    """
    left, top, right, bottom = (edge / shrink for edge in turn.stored_box(window.box, upright))
    pixels = resize(source, (left, top, right, bottom), turn.size(window.size), window.bicubic)
    pixels = turned(pixels, turn._replace(across=turn.across != window.flip))
    return on_canvas(in_mode(pixels, mode), window.canvas)
