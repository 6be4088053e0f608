"""These functions compile torchvision's and timm's `RandomErasing`."""

from collections.abc import Callable, Sequence
from math import exp, log, sqrt
from typing import Any

from raydata.media import steps
from raydata.training.augment.native.program import (
    Draw,
    Format,
    Program,
    Unsupported,
    fill_of,
    sometimes,
)
from raydata.training.augment.native.sampling import normal

Box = tuple[int, int, int, int]
Filler = Callable[[Program, Box], None]
_ONES = 1.0, 1.0, 1.0


def _erase(
    program: Program, scale: Sequence[float], log_ratio: Sequence[float], fill: Filler
) -> None:
    """Fill the first box of ten that is smaller than the picture, if there is one."""
    random, width, height = program.random, program.width, program.height
    for _ in range(10):
        area = width * height * (scale[0] + (scale[1] - scale[0]) * random())
        tallness = exp(log_ratio[0] + (log_ratio[1] - log_ratio[0]) * random())
        w, h = round(sqrt(area / tallness)), round(sqrt(area * tallness))
        if w < width and h < height:
            left, top = int(random() * (width - w + 1)), int(random() * (height - h + 1))
            if w and h:
                fill(program, (left, top, left + w, top + h))
            return


def _with_noise(program: Program, box: Box) -> None:
    program.add((steps.erase_floats, (box, steps.BLACK, _ONES, int(program.random() * 2**32))))


def _with_one_colour(program: Program, box: Box) -> None:
    program.add((steps.erase_floats, (box, [normal(program.random) for _ in range(3)])))


def _filler(value: Any, format: Format) -> Filler:
    """`value` is a colour, or a filler of floats."""
    if format.flavour == steps.PILLOW:
        raise Unsupported("it is given a PIL image")
    if format.flavour == steps.FLOAT:
        format.erased = True
        if callable(value):
            return value
        values = format.per_channel(value, "value")
        return lambda program, box: program.add((steps.erase_floats, (box, values)))
    if callable(value):
        raise Unsupported("it writes noise into bytes")
    colour = fill_of(value, format)
    return lambda program, box: program.add((steps.erase, (box, colour)))


def torchvision_erasing(step: Any, format: Format) -> Draw:
    is_noise = step.value is None or isinstance(step.value, str)
    fill = _filler(_with_noise if is_noise else step.value, format)
    scale, log_ratio = tuple(step.scale), (log(step.ratio[0]), log(step.ratio[1]))
    return sometimes(step.p, lambda program: _erase(program, scale, log_ratio, fill))


def timm_erasing(step: Any, format: Format) -> Draw:
    value = _with_noise if step.per_pixel else _with_one_colour if step.rand_color else 0
    fill, counts = _filler(value, format), range(step.min_count, step.max_count + 1)
    least, most, log_ratio = step.min_area, step.max_area, step.log_aspect_ratio
    if not counts:
        raise Unsupported("its range of counts is empty")

    def draw(program: Program) -> None:
        count = counts[int(program.random() * len(counts))]
        for _ in range(count):
            _erase(program, (least / count, most / count), log_ratio, fill)

    return sometimes(step.probability, draw)
