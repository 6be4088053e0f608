"""These functions compile torchvision's `RandAugment`, `TrivialAugmentWide` and `AutoAugment`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from raydata.media import steps
from raydata.training.augment.native.geometry import Matrix, affine_fill, affine_filter, rotation
from raydata.training.augment.native.program import (
    Draw,
    Format,
    Program,
    Unsupported,
    equalise,
    invert,
)

Apply = Callable[[Program, float], None]  # at a magnitude
_AUTO_AUGMENT_BINS = 10


class _Range(NamedTuple):
    magnitudes: list[float]
    signed: bool


@functools.lru_cache(maxsize=1024)
def _ranges(kind: Any, bins: int, width: int, height: int) -> dict[str, _Range]:
    """Return the library's own magnitudes for each operation, with thresholds from 0 to 255."""
    if hasattr(kind, "_AUGMENTATION_SPACE"):
        space = kind._AUGMENTATION_SPACE
        found = {name: (make(bins, height, width), sign) for name, (make, sign) in space.items()}
        found["Solarize"] = found["Solarize"][0].double() * 255, False
    else:
        size = [] if kind.__name__ == "TrivialAugmentWide" else [(height, width)]
        found = kind._augmentation_space(None, bins, *size)
    return {
        name: _Range([0.0] * bins if each is None or not each.ndim else each.tolist(), sign)
        for name, (each, sign) in found.items()
    }


def _operations(step: Any, format: Format, bins: int) -> dict[str, Apply]:
    flavour = format.for_levels()
    fill = affine_fill(step, format)
    if fill is not None:
        fill.mask = None  # the library takes no masks here, so its fill is only a colour
    how = affine_filter(step.interpolation, format), fill, flavour

    def warp(program: Program, matrix: Matrix) -> None:
        program.add((steps.affine, (matrix, (program.width, program.height), *how)))

    def enhance(pack: Callable[..., bytes]) -> Apply:
        return lambda program, by: program.add((pack, (1 + by, flavour)))

    def threshold(level: float) -> float:
        return level if flavour == steps.PILLOW else float(np.float32(level))  # as torch compares

    known: dict[str, Apply] = {
        "Identity": lambda program, by: None,
        "ShearX": lambda program, by: warp(program, (1, by, 0, 0, 1, 0)),
        "ShearY": lambda program, by: warp(program, (1, 0, 0, by, 1, 0)),
        "TranslateX": lambda program, by: warp(program, (1, 0, -int(by), 0, 1, 0)),
        "TranslateY": lambda program, by: warp(program, (1, 0, 0, 0, 1, -int(by))),
        "Rotate": lambda p, by: warp(p, rotation(by, p.width / 2, p.height / 2)),
        "Brightness": enhance(steps.brightness),
        "Color": enhance(steps.saturation),
        "Contrast": enhance(steps.contrast),
        "Sharpness": enhance(steps.sharpness),
        "Posterize": lambda program, by: program.add((steps.posterise, (int(by),))),
        "Solarize": lambda program, by: program.add((steps.solarise, (threshold(by),))),
        "AutoContrast": lambda program, by: program.add((steps.autocontrast, (flavour,))),
        "Equalize": lambda program, by: program.add((equalise, ())),
        "Invert": lambda program, by: program.add((invert, ())),
    }
    names = _ranges(step.__class__, bins, 1, 1)
    if unknown := names.keys() - known.keys():
        raise Unsupported(f"the kernel has no {min(unknown)}")
    return {name: known[name] for name in names}


def _applier(
    step: Any, format: Format, bins: int
) -> tuple[list[str], Callable[[Program, str, int], None]]:
    """Return the names of the operations, and a function that adds one, at a bin's magnitude."""
    operations, kind = _operations(step, format, bins), step.__class__

    def apply(program: Program, name: str, at: int) -> None:
        magnitudes, signed = _ranges(kind, bins, program.width, program.height)[name]
        is_negative = signed and program.random() < 0.5
        operations[name](program, -magnitudes[at] if is_negative else magnitudes[at])

    return list(operations), apply


def rand_augment(step: Any, format: Format) -> Draw:
    names, apply = _applier(step, format, step.num_magnitude_bins)
    count, at = step.num_ops, step.magnitude
    if not isinstance(at, int) or not 0 <= at < step.num_magnitude_bins:
        raise Unsupported(f"its magnitude is {at}")

    def draw(program: Program) -> None:
        for _ in range(count):
            apply(program, names[int(program.random() * len(names))], at)

    return draw


def trivial_augment(step: Any, format: Format) -> Draw:
    bins = step.num_magnitude_bins
    names, apply = _applier(step, format, bins)

    def draw(program: Program) -> None:
        apply(program, names[int(program.random() * len(names))], int(program.random() * bins))

    return draw


def auto_augment(step: Any, format: Format) -> Draw:
    _, apply = _applier(step, format, _AUTO_AUGMENT_BINS)
    policies = step.policies if hasattr(step, "policies") else step._policies

    def draw(program: Program) -> None:
        for name, chance, at in policies[int(program.random() * len(policies))]:
            if program.random() < chance:
                apply(program, name, at or 0)

    return draw
