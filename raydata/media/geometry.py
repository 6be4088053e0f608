"""A window says which part of a picture is kept, and at what size. Images, masks and frames share
this."""

import math
from typing import NamedTuple

from raydata.core.errors import BadInput
from raydata.core.limits import MAX_PIXELS
from raydata.core.options import Pixels
from raydata.core.seeds import Draws

Size = tuple[int, int]  # width, height
Box = tuple[float, float, float, float]  # left, top, right, bottom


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


def random_resized_crop(source: Size, size: Size, scale: tuple[float, float], draws: Draws) -> Box:
    """Return a box of `scale` of the area, in a ratio within 3:4 and 4:3 of that of `size`."""
    width, height = source
    ratio = size[0] / size[1]
    for _ in range(10):
        area = width * height * draws.uniform(*scale)
        aspect = ratio * math.exp(draws.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            left, top = draws.integer(0, width - w), draws.integer(0, height - h)
            return left, top, left + w, top + h
    w = max(1, min(width, round(height * ratio * 4 / 3)))
    h = max(1, min(height, round(width / ratio * 4 / 3)))
    left, top = (width - w) // 2, (height - h) // 2
    return left, top, left + w, top + h


class Turn(NamedTuple):
    """A turn makes stored pixels upright: it swaps the axes, then mirrors across and down."""

    swap: bool = False
    across: bool = False
    down: bool = False

    def size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.swap else size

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
