"""These functions compile timm's `RandAugment` and `AutoAugment`, lists of `AugmentOp`."""

import math
from collections.abc import Callable
from typing import Any

from raydata.media import steps
from raydata.training.augment.native.geometry import Matrix, affine_filter, rotation
from raydata.training.augment.native.program import (
    Draw,
    Format,
    Operation,
    Program,
    Random,
    Unsupported,
    equalise,
    fill_of,
    in_turn,
    invert,
)
from raydata.training.augment.native.sampling import normal, weighted

_MODULE = "timm.data.auto_augment"
_TOP = 10.0  # of the scale of magnitudes
_PILLOW = steps.PILLOW

# Each takes the operation's argument, and the picture's width and height.
_WARPS: dict[str, Callable[[float, int, int], Matrix]] = {
    "shear_x": lambda by, width, height: (1, by, 0, 0, 1, 0),
    "shear_y": lambda by, width, height: (1, 0, 0, by, 1, 0),
    "translate_x_abs": lambda by, width, height: (1, 0, by, 0, 1, 0),
    "translate_y_abs": lambda by, width, height: (1, 0, 0, 0, 1, by),
    "translate_x_rel": lambda by, width, height: (1, 0, by * width, 0, 1, 0),
    "translate_y_rel": lambda by, width, height: (1, 0, 0, 0, 1, by * height),
    "rotate": lambda by, width, height: rotation(by, width / 2, height / 2),
}
_COLOURS: dict[str, Callable[[Any, Random], Operation]] = {
    "auto_contrast": lambda by, random: (steps.autocontrast, (_PILLOW,)),
    "equalize": lambda by, random: (equalise, ()),
    "invert": lambda by, random: (invert, ()),
    "solarize": lambda by, random: (steps.solarise, (by,)),
    "solarize_add": lambda by, random: (steps.solarise_add, (by,)),
    "posterize": lambda by, random: (steps.posterise, (min(max(by, 0), 8),)),
    "contrast": lambda by, random: (steps.contrast, (by, _PILLOW)),
    "color": lambda by, random: (steps.saturation, (by, _PILLOW)),
    "desaturate": lambda by, random: (steps.saturation, (min(max(1 - by, 0), 1), _PILLOW)),
    "brightness": lambda by, random: (steps.brightness, (by, _PILLOW)),
    "sharpness": lambda by, random: (steps.sharpness, (by, _PILLOW)),
    "gaussian_blur": lambda by, random: (steps.box_blur, (by,)),
    "gaussian_blur_rand": lambda by, random: (steps.box_blur, (0.1 + (2 * by - 0.1) * random(),)),
}


def _name(function: Any) -> str:
    function = getattr(function, "func", function)  # a partial
    if function.__module__ != _MODULE:
        raise Unsupported(f"{function.__name__} is not one of timm's operations")
    return function.__name__


def _argument(op: Any) -> Callable[[float, Random], Any]:
    """Return the function from a magnitude to the operation's argument. Those of timm's that choose
    a sign cannot be called, since they draw from the process's generator."""
    if op.level_fn is None:
        return lambda level, random: None
    name, settings = _name(op.level_fn), op.hparams
    if name == "_enhance_increasing_level_to_arg":
        return lambda level, random: max(0.1, 1 + _signed(level / _TOP * 0.9, random))
    reaches = {
        "_rotate_level_to_arg": 30.0,
        "_shear_level_to_arg": 0.3,
        "_translate_abs_level_to_arg": settings.get("translate_const"),
        "_translate_rel_level_to_arg": settings.get("translate_pct", 0.45),
    }
    if name in reaches:
        reach = float(reaches[name])
        return lambda level, random: _signed(level / _TOP * reach, random)
    if not name.startswith(("_enhance_level", "_minmax", "_posterize", "_solarize")):
        raise Unsupported(f"the magnitudes of {op.name} are unknown")
    return lambda level, random: op.level_fn(level, settings)[0]


def _signed(value: float, random: Random) -> float:
    return -value if random() < 0.5 else value


def _applier(op: Any, format: Format) -> Callable[[Program, Any], None]:
    name = _name(op.aug_fn)
    if name in _COLOURS:
        operation = _COLOURS[name]
        return lambda program, by: program.add(operation(by, program.random))
    if name not in _WARPS:
        raise Unsupported(f"the kernel has no {op.name}")
    warp, given = _WARPS[name], op.kwargs["resample"]
    choices = given if isinstance(given, tuple | list) else [given]
    filters = [affine_filter(each, format) for each in choices]
    fill = fill_of(op.kwargs["fillcolor"], format)

    def apply(program: Program, by: float) -> None:
        size, chosen = (program.width, program.height), int(program.random() * len(filters))
        program.add((steps.affine, (warp(by, *size), size, filters[chosen], fill, _PILLOW)))

    return apply


def augment_op(op: Any, format: Format) -> Draw:
    if (type(op).__module__, type(op).__name__) != (_MODULE, "AugmentOp"):
        raise Unsupported(f"{type(op).__name__} is not one of timm's operations")
    if format.flavour != _PILLOW:
        raise Unsupported("it is given a tensor")
    argument, apply = _argument(op), _applier(op, format)
    chance, mean, spread, most = op.prob, op.magnitude, op.magnitude_std, op.magnitude_max or _TOP

    def draw(program: Program) -> None:
        random, level = program.random, mean
        if random() >= chance:
            return
        if spread > 0:
            level = mean * random() if spread == math.inf else mean + spread * normal(random)
        apply(program, argument(max(0.0, min(level, most)), random))

    return draw


def rand_augment(step: Any, format: Format) -> Draw:
    ops, count = [augment_op(op, format) for op in step.ops], step.num_layers

    def evenly(program: Program) -> None:
        for _ in range(count):
            ops[int(program.random() * len(ops))](program)

    if step.choice_weights is None:
        return evenly
    weights = [float(weight) for weight in step.choice_weights]
    if sum(weight > 0 for weight in weights) < count:
        raise Unsupported("it has more layers than operations")

    def by_weight(program: Program) -> None:
        left = weights.copy()
        for _ in range(count):
            at = weighted(left, program.random)
            left[at] = 0  # timm takes none twice
            ops[at](program)

    return by_weight


def auto_augment(step: Any, format: Format) -> Draw:
    policies = [in_turn([augment_op(op, format) for op in each]) for each in step.policy]
    return lambda program: policies[int(program.random() * len(policies))](program)
