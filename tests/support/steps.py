"""Each augmentation step of the kernel, beside the library's call that it stands for."""

import math

import numpy as np
import torch
from PIL import Image, ImageFilter
from timm.data import auto_augment
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from raydata.media import steps

MODES = {
    steps.NEAREST: InterpolationMode.NEAREST_EXACT,
    steps.NEAREST_FLOOR: InterpolationMode.NEAREST,
    steps.BILINEAR: InterpolationMode.BILINEAR,
    steps.BICUBIC: InterpolationMode.BICUBIC,
}
PADDINGS = ["constant", "edge", "reflect", "symmetric"]


def native(source, program, shape, channels=3):
    out = np.empty(shape, np.uint8)
    assert steps.run([(source, [(program, out, b"")])], channels) == []
    return out


def by_library(pixels, flavour, function):
    """Call `function` on (H, W, C) pixels in the flavour's own type."""
    if flavour == steps.PILLOW:
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        return np.atleast_3d(function(picture))
    tensor = torch.from_numpy(pixels.copy()).permute(2, 0, 1)
    if flavour == steps.FLOAT:
        return (function(tensor / 255) * 255).round().clamp(0, 255).permute(1, 2, 0).byte().numpy()
    return function(tensor).permute(1, 2, 0).numpy()


def _call(function, *arguments, **keywords):
    return lambda picture: function(picture, *arguments, **keywords)


def _tones(flavour):
    for name in ("brightness", "contrast", "saturation", "sharpness"):
        for factor in (0, 0.1, 0.6137, 1, 1.27, 1.9, 4.3):
            adjust = getattr(functional, f"adjust_{name}")
            yield name, getattr(steps, name)(factor, flavour), _call(adjust, factor)
    for turns in (-0.5, -0.093, 0, 0.002, 0.1, 0.37):
        yield "hue", steps.hue(turns, flavour), _call(functional.adjust_hue, turns)
    for channels in (1, 3):
        yield "grey", steps.grey(channels, flavour), _call(functional.rgb_to_grayscale, channels)
    for level in (0, 127.5, 128, 255):
        threshold = level / 255 if flavour == steps.FLOAT else level
        yield "solarise", steps.solarise(level), _call(functional.solarize, threshold)
    for bits in (1, 4, 8):
        if flavour != steps.FLOAT:
            yield "posterise", steps.posterise(bits), _call(functional.posterize, bits)
    yield "invert", steps.INVERT, functional.invert
    yield "equalise", steps.EQUALISE, functional.equalize
    yield "autocontrast", steps.autocontrast(flavour), functional.autocontrast
    if flavour == steps.PILLOW:
        yield "solarise_add", steps.solarise_add(99), _call(auto_augment.solarize_add, 99)
        yield "posterise", steps.posterise(0), _call(auto_augment.posterize, 0)


def _blurs(flavour):
    for taps, sigma in (
        ((23, 23), (0.1, 0.1)),
        ((23, 23), (0.4, 0.4)),
        ((23, 23), (2, 2)),
        ((9, 5), (1.3, 5)),
        ((1, 61), (1, 12)),
    ):
        yield "blur", steps.blur(taps, sigma), _call(functional.gaussian_blur, taps, sigma)
    for radius in (0, 0.1, 0.3, 0.9, 2, 7.5, 40) if flavour == steps.PILLOW else ():
        blurred = _call(Image.Image.filter, ImageFilter.GaussianBlur(radius))
        yield "box_blur", steps.box_blur(radius), blurred


def _moves(flavour, size, fill):
    width, height = size
    box, part = (7, 11, width - 20, height - 3), (11, 7, height - 14, width - 27)
    scaled = [level / 255 for level in fill] if flavour == steps.FLOAT else fill
    colour = (fill * 3)[:3]
    yield "flip", steps.FLIP_ACROSS, functional.horizontal_flip
    yield "flip", steps.FLIP_DOWN, functional.vertical_flip
    yield "crop", steps.crop(box), _call(functional.crop, *part)
    for mode, name in enumerate(PADDINGS):
        own = scaled if mode == steps.CONSTANT else None
        padded = _call(functional.pad, [4, 0, 9, 17], own, name)
        yield "pad", steps.pad((4, 0, 9, 17), mode, colour), padded
    for mode, interpolation in MODES.items():
        for to in ((96, 64), (301, 333)):
            if (mode, flavour) != (steps.NEAREST_FLOOR, steps.PILLOW):
                resized = _call(functional.resized_crop, *part, to[::-1], interpolation)
                name = "resize_" + interpolation.value
                yield name, steps.resize(to, box, mode, flavour=flavour), resized
    if flavour != steps.PILLOW:
        value = torch.tensor(scaled)[:, None, None]
        yield "erase", steps.erase(box, colour), _call(functional.erase, *part, value)


def _affines(flavour, size, fill):
    middle = [size[0] / 2, size[1] / 2]
    scaled = [level / 255 for level in fill] if flavour == steps.FLOAT else fill
    shears = [[math.degrees(math.atan(slope)), 0] for slope in (0.09, 0.2, 0.3 * 2 / 9, -0.264)]
    maps = [(angle, [0, 0], 1, [0, 0], middle) for angle in (9, -30, 45, 135)]
    maps += [(0, [0, 0], 1, shear[::way], [0, 0]) for shear in shears for way in (1, -1)]
    maps += [(0, shift, 1, [0, 0], middle) for shift in ([30, 0], [0, -17.3], [-40.6, 0], [999, 0])]
    maps += [(0, [0, 0], 0.5, [0, 0], middle), (12.3, [5, -8], 1.17, [7, -4], middle)]
    for mode in (steps.NEAREST, steps.BILINEAR, steps.BICUBIC)[: 2 + (flavour == steps.PILLOW)]:
        interpolation = MODES[mode or steps.NEAREST_FLOOR]
        for place, (*moves, centre) in enumerate(maps):
            matrix = functional._geometry._get_inverse_affine_matrix(centre, *moves)
            filled = place % 2
            step = steps.affine(matrix, size, mode, (fill * 3)[:3] if filled else None, flavour)
            mapped = _call(
                functional.affine, *moves, interpolation, scaled if filled else None, centre
            )
            yield "affine_" + interpolation.value, step, mapped


def cases(flavour, pixels):
    """Yield a name, a step and the library's function, for (H, W, C) pixels, 40 a side or more."""
    size, fill = pixels.shape[1::-1], [124, 116, 104][: pixels.shape[2]]
    yield from _tones(flavour)
    yield from _blurs(flavour)
    yield from _moves(flavour, size, fill)
    yield from _affines(flavour, size, fill)
