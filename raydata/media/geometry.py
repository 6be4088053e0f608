"""A window says which part of a picture is kept, and at what size. Images, masks and frames share
this."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from raydata.core.errors import BadInput
from raydata.core.limits import MAX_PIXELS
from raydata.core.options import Pixels
from raydata.core.seeds import Draws

Size = tuple[int, int]  # width, height
Box = tuple[float, float, float, float]  # left, top, right, bottom
Range = tuple[float, float]  # least, most


class Window(NamedTuple):
    """A window scales `box` of the upright source to `size`, mirrors it, then centres it on
    `canvas`."""

    box: Box
    size: Size
    canvas: Size | None = None
    flip: bool = False
    bicubic: bool = False  # in place of bilinear

    @property
    def output_size(self) -> Size:
        return self.canvas or self.size


class Warp(NamedTuple):
    """A warp takes the point (x, y) to (a x + b y + c, d x + e y + f) in a picture of `size`. A
    picture spans 0 to its width, so the centre of its first pixel is (0.5, 0.5)."""

    matrix: tuple[float, float, float, float, float, float]  # a, b, c, d, e, f
    size: Size
    inside: Box | None = None  # the part of the new picture that is no padding, if not all

    @classmethod
    def of(cls, window: Window) -> Self:
        left, top, right, bottom = window.box
        (width, height), canvas = window.size, window.output_size
        x, y = (canvas[0] - width) // 2, (canvas[1] - height) // 2
        a, e = width / (right - left), height / (bottom - top)
        across = (-a, 0, x + right * a) if window.flip else (a, 0, x - left * a)
        return cls((*across, 0, e, y - top * e), canvas, (x, y, x + width, y + height))

    @property
    def shown(self) -> Box:
        return self.inside or (0, 0, *self.size)

    @property
    def mirrors(self) -> bool:
        a, b, _, d, e, _ = self.matrix
        return a * e < b * d

    def points(self, points: np.ndarray) -> np.ndarray:
        """Move an array whose last axis is x and y."""
        a, b, c, d, e, f = self.matrix
        return points @ np.array([[a, d], [b, e]], np.float64) + (c, f)

    def then(self, other: "Warp") -> "Warp":
        """Return this warp and the other as one, which cuts nothing off in between."""
        return other._replace(matrix=_flat(_square(other) @ _square(self)))

    def inverse(self, size: Size) -> "Warp":
        """Return the way back, to a picture of `size`."""
        return Warp(_flat(np.linalg.inv(_square(self))), size)


def _square(warp: Warp) -> np.ndarray:
    return np.array([*warp.matrix, 0, 0, 1], np.float64).reshape(3, 3)


def _flat(square: np.ndarray) -> tuple[float, float, float, float, float, float]:
    a, b, c, d, e, f = (square[:2].ravel() + 0.0).tolist()
    return a, b, c, d, e, f


def centres(low: float, high: float, count: int, limit: int) -> np.ndarray:
    """Find the pixels under the centres of `count` even steps, as Pillow's NEAREST on the whole
    picture finds them. It adds up steps from the picture's edge, and its rounding decides when a
    centre falls exactly between two pixels."""
    step = (high - low) / count
    whole, skipped = limit / step, low / step
    if low >= 0 and abs(whole - round(whole)) + abs(skipped - round(skipped)) < 1e-6:
        step, skip, low = limit / round(whole), round(skipped), 0
    else:
        skip = 0
    steps = np.full(skip + count, step)
    steps[0] = low + step / 2
    return np.cumsum(steps)[skip:].astype(np.intp).clip(0, limit - 1)


def check_size(size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        message = f"{size[0]}x{size[1]} is past the limit of {MAX_PIXELS:,} pixels"
        raise BadInput("too_large", message)


def whole(source: Size) -> Window:
    return Window((0, 0, *source), source)


def fit(source: Size, pixels: Pixels, draws: Draws | None = None) -> Window:
    """Return the window of torchvision's Resize and CenterCrop. With `draws`, the crop is
    random."""
    target = pixels.size
    if pixels.fit == "none":
        return whole(source)
    if pixels.fit == "stretch":
        scaled = target
    else:
        scaled = _scaled(source, target, cover=pixels.fit in ("crop", "shortest"))
    canvas = target if pixels.fit == "pad" else None
    if pixels.no_upscale and (scaled[0] > source[0] or scaled[1] > source[1]):
        size = min(source[0], scaled[0]), min(source[1], scaled[1])
        return Window((0, 0, *source), size, canvas)
    if pixels.fit != "crop":
        check_size(scaled)
        return Window((0, 0, *source), scaled, canvas)
    return resize_then_crop(source, target, target, draws)


def resize_then_crop(source: Size, least: Size, size: Size | None, draws: Draws | None) -> Window:
    """Scale to just cover `least`, and take `size` from the middle, or with `draws`, anywhere."""
    scaled = _scaled(source, least, cover=True)
    check_size(size := size or scaled)
    spare = scaled[0] - size[0], scaled[1] - size[1]
    left, top = (draws.integer(0, room) if draws else round(room / 2) for room in spare)
    x, y = source[0] / scaled[0], source[1] / scaled[1]
    return Window((left * x, top * y, (left + size[0]) * x, (top + size[1]) * y), size)


def _scaled(source: Size, target: Size, cover: bool) -> Size:
    """Return `source` in its own ratio, just covering `target` or just inside it."""
    wider = source[0] * target[1] > source[1] * target[0]
    if wider == cover:
        return max(1, source[0] * target[1] // source[1]), target[1]
    return target[0], max(1, source[1] * target[0] // source[0])


def random_box(
    width: int, height: int, scale: Range, log_ratio: Range, random: Callable[[], float]
) -> tuple[int, int, int, int]:
    """Return the box of a random resized crop, which has `scale` of the area. If ten tries find
    none that fits, it is the largest in the middle."""
    (least, most), (narrowest, widest) = scale, log_ratio
    for _ in range(10):
        area = width * height * (least + (most - least) * random())
        ratio = math.exp(narrowest + (widest - narrowest) * random())
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            left, top = int(random() * (width - w + 1)), int(random() * (height - h + 1))
            return left, top, left + w, top + h
    w = max(1, min(width, round(height * math.exp(widest))))
    h = max(1, min(height, round(width / math.exp(narrowest))))
    left, top = (width - w) // 2, (height - h) // 2
    return left, top, left + w, top + h


def scale_jitter(source: Size, size: Size, scale: tuple[float, float], draws: Draws) -> Window:
    """Return a window of large-scale jitter. The picture is scaled to fit inside `size` times a
    factor within `scale`. A side that is then too long is cropped, and one too short is padded."""
    factor = draws.uniform(*scale) * min(size[0] / source[0], size[1] / source[1])
    scaled = [max(1, round(side * factor)) for side in source]
    width, height = min(scaled[0], size[0]), min(scaled[1], size[1])
    left, top = draws.integer(0, scaled[0] - width), draws.integer(0, scaled[1] - height)
    x, y = source[0] / scaled[0], source[1] / scaled[1]
    box = left * x, top * y, min((left + width) * x, source[0]), min((top + height) * y, source[1])
    return Window(box, (width, height), None if (width, height) == size else size)


class Turn(NamedTuple):
    """A turn makes stored pixels upright: it swaps the axes, then mirrors across and down."""

    swap: bool = False
    across: bool = False
    down: bool = False

    def size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.swap else size

    def warp(self, upright: Size) -> Warp:
        """Return the warp from the stored pixels to the upright picture, of this size."""
        x, c = (-1, upright[0]) if self.across else (1, 0)
        y, f = (-1, upright[1]) if self.down else (1, 0)
        return Warp((0, x, c, y, 0, f) if self.swap else (x, 0, c, 0, y, f), upright)

    def stored_box(self, box: Box, upright: Size) -> Box:
        left, top, right, bottom = box
        if self.across:
            left, right = upright[0] - right, upright[0] - left
        if self.down:
            top, bottom = upright[1] - bottom, upright[1] - top
        return (top, left, bottom, right) if self.swap else (left, top, right, bottom)


UPRIGHT = Turn()
EXIF_TURNS = {
    2: Turn(across=True),
    3: Turn(across=True, down=True),
    4: Turn(down=True),
    5: Turn(swap=True),
    6: Turn(swap=True, across=True),
    7: Turn(swap=True, across=True, down=True),
    8: Turn(swap=True, down=True),
}
