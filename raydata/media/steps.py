"""This module packs augmentation steps for the kernel, and runs them.

A step is `bytes`, with parameters that are already drawn. A program is steps joined by `+`. Sizes
are (width, height), boxes are (left, top, right, bottom), and a colour is three levels, of which a
picture with one channel uses the first. `native/steps/step.h` has the same layout and numbers.
"""

from collections.abc import Sequence
from struct import Struct
from typing import NamedTuple

import numpy as np

from raydata.media import kernel
from raydata.media.geometry import UPRIGHT, Box, Size, Turn

Colour = Sequence[int]
BLACK = (0, 0, 0)

# A flavour says whose arithmetic a step follows: torchvision's on uint8 tensors, Pillow's, or
# torchvision's on float tensors, which the kernel rounds to the nearest level after each step.
TENSOR, PILLOW, FLOAT = range(3)
# NEAREST is Pillow's, and torch's "nearest-exact". NEAREST_FLOOR is torch's "nearest" resize.
NEAREST, BILINEAR, BICUBIC, NEAREST_FLOOR = range(4)
CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)

(
    _RESIZE,
    _CROP,
    _FLIP,
    _PAD,
    _AFFINE,
    _BRIGHTNESS,
    _CONTRAST,
    _SATURATION,
    _HUE,
    _GREY,
    _SOLARISE,
    _SOLARISE_ADD,
    _POSTERISE,
    _INVERT,
    _EQUALISE,
    _AUTOCONTRAST,
    _SHARPNESS,
    _BLUR,
    _BOX_BLUR,
    _ERASE,
    _ERASE_FLOATS,
) = range(21)

# Each fills some of: kind, flavour, mode, flag, a colour or a seed, 4 integers and 6 doubles.
_plain = Struct("<4B68x").pack
_factor = Struct("<2B22xd40x").pack
_integers = Struct("<BxBx3Bx4i48x").pack
_resize = Struct("<4B4x2i8x4d16x").pack
_affine = Struct("<7Bx2i8x6d").pack
_blur = Struct("<B7x2i8x2d32x").pack
_floats = Struct("<B3xI4i6d").pack


def resize(
    size: Size,
    box: Box = (0, 0, 0, 0),
    interpolation: int = BILINEAR,
    cropped: bool = True,
    flavour: int = PILLOW,
) -> bytes:
    """Scale `box`, or else the whole picture, to `size`, with antialiasing.

    If `cropped`, nothing outside the box is read, as if a crop came first. Otherwise the box may
    have fractions, as if a crop came afterwards. The flavour matters only to NEAREST.
    """
    return _resize(_RESIZE, flavour, interpolation, cropped, *size, *box)


def crop(box: Sequence[int]) -> bytes:
    """Keep `box`, which lies inside the picture."""
    return _integers(_CROP, 0, 0, 0, 0, *box)


FLIP_ACROSS = _plain(_FLIP, 0, 0, 0)
FLIP_DOWN = _plain(_FLIP, 0, 1, 0)


def pad(margins: Sequence[int], mode: int = CONSTANT, fill: Colour = BLACK) -> bytes:
    """Add margins to the left, top, right and bottom. None is negative."""
    return _integers(_PAD, mode, *fill, *margins)


def affine(
    matrix: Sequence[float], size: Size, interpolation: int, fill: Colour | None, flavour: int
) -> bytes:
    """Make a picture of `size` whose point x, y is the point ax + by + c, dx + ey + f of this one.

    `matrix` is a to f, and the first pixel's centre is at 0.5, 0.5, as in Pillow. Only Pillow has
    BICUBIC. A tensor's bilinear edge fades once to a fill of None, and twice to any other.
    """
    filled = fill is not None
    return _affine(_AFFINE, flavour, interpolation, filled, *(fill or BLACK), *size, *matrix)


def brightness(factor: float, flavour: int) -> bytes:
    return _factor(_BRIGHTNESS, flavour, factor)


def contrast(factor: float, flavour: int) -> bytes:
    return _factor(_CONTRAST, flavour, factor)


def saturation(factor: float, flavour: int) -> bytes:
    return _factor(_SATURATION, flavour, factor)


def hue(turns: float, flavour: int) -> bytes:
    """Shift the hue by -0.5 to 0.5 of a turn."""
    return _factor(_HUE, flavour, turns)


def sharpness(factor: float, flavour: int) -> bytes:
    return _factor(_SHARPNESS, flavour, factor)


def grey(channels: int, flavour: int) -> bytes:
    """Make the picture grey, in 1 or 3 channels."""
    return _plain(_GREY, flavour, channels, 0)


def solarise(threshold: float) -> bytes:
    """Invert the levels from `threshold` up, which is on the scale of 0 to 255."""
    return _factor(_SOLARISE, 0, threshold)


def solarise_add(amount: int, threshold: int = 128) -> bytes:
    """Add `amount` to the levels below `threshold`."""
    return _integers(_SOLARISE_ADD, 0, 0, 0, 0, amount, threshold, 0, 0)


def posterise(bits: int) -> bytes:
    """Keep the highest 0 to 8 bits."""
    return _plain(_POSTERISE, 0, bits, 0)


INVERT = _plain(_INVERT, 0, 0, 0)
EQUALISE = _plain(_EQUALISE, 0, 0, 0)


def autocontrast(flavour: int) -> bytes:
    return _plain(_AUTOCONTRAST, flavour, 0, 0)


def blur(taps: Size, sigma: Sequence[float]) -> bytes:
    """Apply torchvision's Gaussian blur. Each of `taps` is odd, and under twice the side."""
    return _blur(_BLUR, *taps, *sigma)


def box_blur(radius: float) -> bytes:
    """Apply Pillow's `GaussianBlur`, which is three box filters in each direction."""
    return _factor(_BOX_BLUR, PILLOW, radius)


def erase(box: Sequence[int], fill: Colour = BLACK) -> bytes:
    """Fill `box`, which lies inside the picture."""
    return _integers(_ERASE, 0, *fill, *box)


def erase_floats(
    box: Sequence[int], mean: Sequence[float], deviation: Sequence[float] = BLACK, seed: int = 0
) -> bytes:
    """Fill `box` of the float output with normal noise, by three channels' `mean` and `deviation`.

    These are final values, which `levels` does not change. Only more such steps may follow.
    `seed` has 32 bits.
    """
    return _floats(_ERASE_FLOATS, seed, *box, *mean, *deviation)


class Jpeg(NamedTuple):
    data: bytes
    turn: Turn = UPRIGHT  # programs see the upright picture
    checked: bool = False  # whether reading may stop below the windows


# A view is a program, the (H, W, C) array with any strides that it fills, and that array's levels.
# The array is uint8 and the levels are b"", or it is float32 and they are 256 float32 a channel.
View = tuple[bytes, np.ndarray, bytes]
# A sample's source is a JPEG file, or uint8 (H, W, 1 or 3) with any strides.
Sample = tuple[Jpeg | np.ndarray, Sequence[View]]


def run(samples: Sequence[Sample], channels: int = 3) -> list[int]:
    """Fill every view, with the GIL released once. Return the places of declined JPEG files.

    Programs begin with a picture of 1 or 3 `channels`, whatever the source has. A file is decoded
    once, and only where the crops and the resize that begin its programs need it. A program that
    is invalid, or does not end in its array's shape, raises ValueError.
    """
    return kernel.augment(samples, channels)
