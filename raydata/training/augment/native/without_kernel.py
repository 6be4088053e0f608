"""Where there is no kernel, torchvision and Pillow carry out the operations that were drawn."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter
from torchvision.transforms.v2 import functional

from raydata.media import pixels, steps
from raydata.media.geometry import Size
from raydata.training.augment.native.following import PADDINGS
from raydata.training.augment.native.program import Operation, equalise, flip, invert
from raydata.training.augment.tensors import as_pillow, as_tensor

_FILTERS = {
    steps.NEAREST: Image.Resampling.NEAREST,
    steps.BILINEAR: Image.Resampling.BILINEAR,
    steps.BICUBIC: Image.Resampling.BICUBIC,
}
Picture = torch.Tensor  # uint8 (C, H, W)


def _in_flavour(function: Callable[..., Any], picture: Picture, flavour: int, *more: Any) -> Any:
    if flavour == steps.PILLOW:
        return as_tensor(function(as_pillow(picture), *more))
    if flavour == steps.FLOAT:
        return function(picture / 255, *more).mul(255).round_().to(torch.uint8)
    return function(picture, *more)


def _adjusting(function: Callable[..., Any]) -> Callable[..., Picture]:
    return lambda picture, amount, flavour: _in_flavour(function, picture, flavour, amount)


def _resize(
    picture: Picture, size: Size, box: Any, interpolation: int, cropped: bool, flavour: int
) -> Picture:
    if any(box) and cropped:
        picture = _crop(picture, box)
    if interpolation in (steps.NEAREST, steps.NEAREST_FLOOR) and flavour != steps.PILLOW:
        mode = "nearest-exact" if interpolation == steps.NEAREST else "nearest"
        return torch.nn.functional.interpolate(picture[None], size[::-1], mode=mode)[0]
    part = None if cropped else tuple(box)
    return as_tensor(as_pillow(picture).resize(size, _FILTERS[interpolation], part))


def _crop(picture: Picture, box: Sequence[int]) -> Picture:
    return picture[:, box[1] : box[3], box[0] : box[2]]


def _pad(picture: Picture, margins: Sequence[int], mode: int, fill: steps.Colour) -> Picture:
    left, top, right, bottom = margins
    if mode != steps.CONSTANT:
        widths = (0, 0), (top, bottom), (left, right)
        return torch.from_numpy(np.pad(picture.numpy(), widths, PADDINGS[mode]))
    return functional.pad(picture, list(margins), list(fill[: len(picture)]))


def _affine(
    picture: Picture, matrix: Any, size: Size, interpolation: int, fill: Any, flavour: int
) -> Picture:
    colour = tuple((fill or steps.BLACK)[: len(picture)])
    if flavour == steps.PILLOW:
        how = Image.Transform.AFFINE, matrix, _FILTERS[interpolation]
        return as_tensor(as_pillow(picture).transform(size, *how, fillcolor=colour))
    a, b, c, d, e, f = matrix
    x, y = torch.arange(size[0]) + 0.5, torch.arange(size[1])[:, None] + 0.5
    height, width = picture.shape[1:]
    grid = torch.stack([(a * x + b * y + c) / width, (d * x + e * y + f) / height], -1) * 2 - 1
    planes = torch.cat([picture.float(), torch.ones(1, height, width)])
    mode = "nearest" if interpolation == steps.NEAREST else "bilinear"
    (planes,) = torch.nn.functional.grid_sample(planes[None], grid[None], mode, align_corners=False)
    made, inside = planes[:-1], planes[-1:]
    if fill is not None:
        made = made * inside + torch.tensor(colour)[:, None, None] * (1 - inside)
    return made.round_().to(torch.uint8)


def _grey(picture: Picture, channels: int, flavour: int) -> Picture:
    return _in_flavour(functional.rgb_to_grayscale, picture, flavour, 1).repeat(channels, 1, 1)


def _solarise_add(picture: Picture, amount: int) -> Picture:
    return torch.where(picture < 128, (picture.int() + amount).clamp(0, 255).byte(), picture)


def _box_blur(picture: Picture, radius: float) -> Picture:
    return as_tensor(as_pillow(picture).filter(ImageFilter.GaussianBlur(radius)))


def _erase(picture: Picture, box: Sequence[int], fill: steps.Colour) -> Picture:
    picture = picture.clone()
    _crop(picture, box)[...] = torch.tensor(fill[: len(picture)])[:, None, None]
    return picture


def _erase_floats(
    out: np.ndarray, box: Any, mean: Any, deviation: Any = steps.BLACK, seed: int = 0
) -> None:
    area, channels = out[box[1] : box[3], box[0] : box[2]], out.shape[2]
    generator = np.random.RandomState(seed)
    area[...] = generator.normal(mean[:channels], deviation[:channels], area.shape)


_OPERATIONS: dict[Any, Callable[..., Picture]] = {
    steps.resize: _resize,
    steps.crop: _crop,
    flip: lambda picture, down: picture.flip(1 if down else 2),
    steps.pad: _pad,
    steps.affine: _affine,
    steps.brightness: _adjusting(functional.adjust_brightness),
    steps.contrast: _adjusting(functional.adjust_contrast),
    steps.saturation: _adjusting(functional.adjust_saturation),
    steps.hue: _adjusting(functional.adjust_hue),
    steps.sharpness: _adjusting(functional.adjust_sharpness),
    steps.grey: _grey,
    steps.solarise: lambda picture, level: torch.where(picture.float() < level, picture, ~picture),
    steps.solarise_add: _solarise_add,
    steps.posterise: functional.posterize,
    invert: functional.invert,
    equalise: functional.equalize,
    steps.autocontrast: lambda picture, how: _in_flavour(functional.autocontrast, picture, how),
    steps.blur: functional.gaussian_blur,
    steps.box_blur: _box_blur,
    steps.erase: _erase,
}


def run(
    samples: Sequence[tuple[np.ndarray, Sequence[tuple[list[Operation], np.ndarray, bytes]]]],
    channels: int,
) -> list[int]:
    """Do what `steps.run` does, given pixels, and operations that are not packed."""
    for source, views in samples:
        original = as_tensor(pixels.in_mode(source, pixels.MODES[channels]).transpose(2, 0, 1))
        for operations, out, levels in views:
            picture = original
            for pack, arguments in operations:
                if pack is not steps.erase_floats:
                    picture = _OPERATIONS[pack](picture, *arguments)
            tables = np.frombuffer(levels, np.float32).reshape(-1, 256)
            for channel, plane in enumerate(picture.numpy()):
                out[..., channel] = tables[channel][plane] if levels else plane
            for pack, arguments in operations:
                if pack is steps.erase_floats:
                    _erase_floats(out, *arguments)
    return []
