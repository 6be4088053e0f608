"""These functions compile the steps that move pixels: crops, resizes, padding and affine maps."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torchvision import tv_tensors

from raydata.core.errors import UsageError
from raydata.media import steps
from raydata.media.geometry import Size, random_box
from raydata.training.augment.libraries import V2, library
from raydata.training.augment.native.program import (
    Draw,
    Fill,
    Format,
    Program,
    Unsupported,
    fill_of,
    fixed,
    flip,
    sometimes,
)

Matrix = tuple[float, float, float, float, float, float]  # from the output to the input
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}
_FILTERS = {
    "nearest": steps.NEAREST,
    "nearest-exact": steps.NEAREST,
    "bilinear": steps.BILINEAR,
    "bicubic": steps.BICUBIC,
}
_PADDINGS = {
    "constant": steps.CONSTANT,
    "edge": steps.EDGE,
    "reflect": steps.REFLECT,
    "symmetric": steps.SYMMETRIC,
}
_WHOLE = 0, 0, 0, 0


def _filter_name(given: Any) -> str:
    value = getattr(given, "value", given)
    name = _PILLOW_FILTERS.get(value, value)
    if name not in _FILTERS:
        raise Unsupported(f"the kernel has no {getattr(given, 'name', given)} interpolation")
    return name


def _resize_filter(given: Any, antialias: Any, format: Format) -> int:
    name, flavour = _filter_name(given), format.for_moving()
    if flavour == steps.PILLOW:
        return _FILTERS[name]
    if name == "nearest":
        return steps.NEAREST_FLOOR
    if name != "nearest-exact" and antialias is not True:
        raise Unsupported("the kernel always antialiases")
    if name == "bicubic" and flavour == steps.FLOAT:
        raise Unsupported("bicubic floats overshoot the range of 8 bits")
    return _FILTERS[name]


def affine_filter(given: Any, format: Format) -> int:
    name = _filter_name(given)
    if format.flavour != steps.PILLOW and name not in ("nearest", "bilinear"):
        raise Unsupported(f"only a PIL image has {name} interpolation here")
    return _FILTERS[name]


def library_fill(step: Any, format: Format) -> Fill:
    """Return a step's fill. Version 2 fills masks too, and may have a fill for each type."""
    given = step.fill
    if library(type(step)) != V2:
        return fill_of(given, format)
    by_type = given if isinstance(given, dict) else {"others": given}
    if set(by_type) - {tv_tensors.Image, tv_tensors.Mask, "others"} or (
        format.flavour == steps.PILLOW and tv_tensors.Image in by_type
    ):
        raise Unsupported("its fill depends on the picture's type")
    fill = fill_of(by_type.get(tv_tensors.Image, by_type.get("others")), format)
    of_masks = by_type.get(tv_tensors.Mask, by_type.get("others"))
    fill.mask = int(of_masks) if isinstance(of_masks, int | float) else 0
    return fill


def affine_fill(step: Any, format: Format) -> Fill | None:
    """A tensor's edge fades differently if there is no fill."""
    fill = library_fill(step, format)
    return None if step.fill is None else fill


def _size(given: Sequence[int]) -> Size:
    height, width = map(int, given)
    if min(width, height) < 1:
        raise Unsupported(f"its size is {given}")
    return width, height


def flipping(down: bool) -> Callable[[Any, Format], Draw]:
    def compiled(step: Any, format: Format) -> Draw:
        format.for_moving()
        return sometimes(step.p, fixed(flip, down))

    return compiled


def random_resized_crop(step: Any, format: Format) -> Draw:
    size, given, flavour = _size(step.size), step.interpolation, format.flavour
    antialias = getattr(step, "antialias", True)
    choices = given if isinstance(given, tuple | list) else [given]  # timm's "random"
    filters = [_resize_filter(each, antialias, format) for each in choices]
    scale = float(step.scale[0]), float(step.scale[1])
    ratio = math.log(step.ratio[0]), math.log(step.ratio[1])
    if scale[0] > scale[1] or ratio[0] > ratio[1]:
        raise Unsupported("a range runs backwards")

    def draw(program: Program) -> None:
        random = program.random
        box = random_box(program.width, program.height, scale, ratio, random)
        chosen = filters[int(random() * len(filters))]
        program.add((steps.resize, (size, box, chosen, True, flavour)))
        program.width, program.height = size

    return draw


def _resize(program: Program, size: Size, interpolation: int, flavour: int) -> None:
    if min(size) < 1:
        raise UsageError(f"a resize leaves nothing of its {program.width}x{program.height} pixels")
    if size != (program.width, program.height):
        program.add((steps.resize, (size, _WHOLE, interpolation, True, flavour)))
        program.width, program.height = size


def resize(step: Any, format: Format) -> Draw:
    how = _resize_filter(step.interpolation, step.antialias, format), format.flavour
    sides, most = [step.size] if isinstance(step.size, int) else step.size, step.max_size
    if sides is not None and most is not None and (len(sides) == 2 or most <= sides[0]):
        raise Unsupported("max_size does not go with its size")
    if sides is not None and len(sides) == 2:
        size = _size(sides)
        return lambda program: _resize(program, size, *how)

    def draw(program: Program) -> None:
        short, long = sorted((program.width, program.height))
        if sides is not None:
            short, long = sides[0], int(sides[0] * long / short)
        if most is not None and (sides is None or long > most):
            short, long = int(most * short / long), most
        is_tall = program.width <= program.height
        _resize(program, (short, long) if is_tall else (long, short), *how)

    return draw


def _pad(program: Program, margins: Sequence[int], mode: int, fill: Fill) -> None:
    if any(margins):
        program.add((steps.pad, (margins, mode, fill)))
        program.width += margins[0] + margins[2]
        program.height += margins[1] + margins[3]


def _crop(program: Program, left: int, top: int, size: Size) -> None:
    if size != (program.width, program.height):
        program.add((steps.crop, ((left, top, left + size[0], top + size[1]),)))
        program.width, program.height = size


def _margins(given: Any) -> list[int]:
    """Return left, top, right and bottom, given one, two or four numbers."""
    margins = ([given] * 4 if isinstance(given, int) else list(given) * 4)[:4]
    if not all(isinstance(margin, int) and margin >= 0 for margin in margins):
        raise Unsupported(f"its padding is {given}")
    return margins


def pad(step: Any, format: Format) -> Draw:
    margins, mode = _margins(step.padding), _PADDINGS[step.padding_mode]
    fill = library_fill(step, format)
    return lambda program: _pad(program, margins, mode, fill)


def center_crop(step: Any, format: Format) -> Draw:
    size, black = _size(step.size), fill_of(0, format)
    black.mask = 0 if library(type(step)) == V2 else None

    def draw(program: Program) -> None:
        x, y = max(0, size[0] - program.width), max(0, size[1] - program.height)
        _pad(program, (x // 2, y // 2, x - x // 2, y - y // 2), steps.CONSTANT, black)
        left, top = round((program.width - size[0]) / 2), round((program.height - size[1]) / 2)
        _crop(program, left, top, size)

    return draw


def random_crop(step: Any, format: Format) -> Draw:
    size, margins, if_needed = _size(step.size), _margins(step.padding or 0), step.pad_if_needed
    is_v2 = library(type(step)) == V2
    if is_v2:  # it keeps left, right, top and bottom
        margins[1], margins[2] = margins[2], margins[1]
    format.for_moving()
    mode = _PADDINGS[step.padding_mode]
    fill = library_fill(step, format) if any(margins) or if_needed else Fill(steps.BLACK)

    def draw(program: Program) -> None:
        x = max(0, size[0] - program.width - margins[0] - margins[2])
        y = max(0, size[1] - program.height - margins[1] - margins[3])
        if (x or y) and not if_needed:
            raise UsageError(
                f"RandomCrop takes {size[0]}x{size[1]} of its {program.width}x{program.height} "
                "pixels. Resize it first, or give pad_if_needed=True"
            )
        if is_v2 and (x or y):  # a mirror shows whether the padding came at once
            _pad(program, [a + b for a, b in zip(margins, (x, y, x, y), strict=True)], mode, fill)
        else:
            _pad(program, margins, mode, fill)
            _pad(program, (x, y, x, y), mode, fill)
        left = int(program.random() * (program.width - size[0] + 1))
        _crop(program, left, int(program.random() * (program.height - size[1] + 1)), size)

    return draw


def rotation(degrees: float, x: float, y: float) -> Matrix:
    """Return the map that turns a picture anticlockwise about a point."""
    angle = math.radians(degrees)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y


def _centre(step: Any) -> Callable[[Program], Sequence[float]]:
    if step.center is None:
        return lambda program: (program.width / 2, program.height / 2)
    centre = [float(value) for value in step.center]
    return lambda program: centre


def random_rotation(step: Any, format: Format) -> Draw:
    if step.expand:
        raise Unsupported("it has expand=True")
    how = affine_filter(step.interpolation, format), affine_fill(step, format), format.flavour
    (low, high), centre = map(float, step.degrees), _centre(step)

    def draw(program: Program) -> None:
        matrix = rotation(low + (high - low) * program.random(), *centre(program))
        program.add((steps.affine, (matrix, (program.width, program.height), *how)))

    return draw


def random_affine(step: Any, format: Format) -> Draw:
    how = affine_filter(step.interpolation, format), affine_fill(step, format), format.flavour
    across, down = step.translate or (0, 0)
    shear = [*(step.shear or ()), 0, 0, 0, 0]
    ranges = [step.degrees, (-across, across), (-down, down), step.scale or (1, 1)]
    ranges = [(float(low), float(high - low)) for low, high in (*ranges, shear[:2], shear[2:4])]
    centre = _centre(step)

    def draw(program: Program) -> None:
        random, size = program.random, (program.width, program.height)
        angle, x, y, scale, *shears = [low + span * random() for low, span in ranges]
        shift = round(x * size[0]), round(y * size[1])
        matrix = _affine(angle, shift, scale, shears, centre(program))
        program.add((steps.affine, (matrix, size, *how)))

    return draw


def _affine(
    degrees: float, shift: Size, scale: float, shears: Sequence[float], centre: Sequence[float]
) -> Matrix:
    """Return the map that undoes two shears, a clockwise turn and a scale about `centre`, and
    then a shift."""
    cos, sin = math.cos(math.radians(degrees)) / scale, math.sin(math.radians(degrees)) / scale
    across, down = math.tan(math.radians(shears[0])), math.tan(math.radians(shears[1]))
    d, e = down * cos - sin, down * sin + cos
    a, b = cos + across * d, sin + across * e
    x, y = centre[0] + shift[0], centre[1] + shift[1]
    return a, b, centre[0] - a * x - b * y, d, e, centre[1] - d * x - e * y
