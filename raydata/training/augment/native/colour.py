"""These functions compile the steps that change pixels where they are."""

import itertools
from typing import Any

from raydata.media import steps
from raydata.training.augment.native.program import (
    Draw,
    Format,
    Program,
    Unsupported,
    equalise,
    fixed,
    invert,
    sometimes,
)


def color_jitter(step: Any, format: Format) -> Draw:
    flavour = format.for_colours()
    ranges = {
        steps.brightness: step.brightness,
        steps.contrast: step.contrast,
        steps.saturation: step.saturation,
        steps.hue: step.hue,
    }
    parts = [(pack, ends[0], ends[1] - ends[0]) for pack, ends in ranges.items() if ends]
    orders = list(itertools.permutations(parts))

    def draw(program: Program) -> None:
        random, add = program.random, program.add
        for pack, low, span in orders[int(random() * len(orders))]:
            add((pack, (low + span * random(), flavour)))

    return draw


def grayscale(step: Any, format: Format) -> Draw:
    if step.num_output_channels not in (1, 3):
        raise Unsupported(f"it makes {step.num_output_channels} channels")
    flavour, format.channels = format.for_colours(), step.num_output_channels
    return fixed(steps.grey, format.channels, flavour)


def rgb(step: Any, format: Format) -> Draw | None:
    if format.channels == 3:
        return None
    flavour, format.channels = format.for_colours(), 3
    return fixed(steps.grey, 3, flavour)


def random_grayscale(step: Any, format: Format) -> Draw:
    return sometimes(step.p, fixed(steps.grey, format.channels, format.for_colours()))


def gaussian_blur(step: Any, format: Format) -> Draw:
    format.for_moving()
    taps, (low, high) = tuple(map(int, step.kernel_size)), map(float, step.sigma)

    def draw(program: Program) -> None:
        sigma = low + (high - low) * program.random()
        program.add((steps.blur, (taps, (sigma, sigma))))

    return draw


def random_solarize(step: Any, format: Format) -> Draw:
    threshold = float(step.threshold)
    if format.for_colours() == steps.FLOAT:
        if threshold != 0.5:  # any other has a jump, which rounding would move
            format.for_levels()
        threshold *= 255
    if not 0 <= threshold <= 255:
        raise Unsupported(f"its threshold is {step.threshold}")
    return sometimes(step.p, fixed(steps.solarise, threshold))


def random_posterize(step: Any, format: Format) -> Draw:
    format.for_levels()
    if step.bits not in range(9):
        raise Unsupported(f"it keeps {step.bits} bits")
    return sometimes(step.p, fixed(steps.posterise, int(step.bits)))


def random_equalize(step: Any, format: Format) -> Draw:
    format.for_levels()
    return sometimes(step.p, fixed(equalise))


def random_autocontrast(step: Any, format: Format) -> Draw:
    return sometimes(step.p, fixed(steps.autocontrast, format.for_levels()))


def random_invert(step: Any, format: Format) -> Draw:
    format.for_colours()
    return sometimes(step.p, fixed(invert))


def random_sharpness(step: Any, format: Format) -> Draw:
    if (factor := float(step.sharpness_factor)) < 0:
        raise Unsupported(f"its factor is {factor}")
    return sometimes(step.p, fixed(steps.sharpness, factor, format.for_colours()))
