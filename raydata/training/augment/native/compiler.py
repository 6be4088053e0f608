"""A step is recognised by its exact class, and compiled from the values that it holds."""

import dataclasses
from collections.abc import Callable
from typing import Any

from raydata.training.augment import libraries
from raydata.training.augment.libraries import TIMM, V1, V2
from raydata.training.augment.native import (
    colour,
    conversion,
    erasing,
    geometry,
    policies,
    timm_policies,
)
from raydata.training.augment.native.program import (
    Draw,
    Format,
    Program,
    Unsupported,
    in_turn,
    sometimes,
)
from raydata.training.augment.native.sampling import shuffled, weighted

Compiler = Callable[[Any, Format], Draw | None]


def compiled(step: Any, format: Format) -> tuple[list[Draw], Format]:
    """Return what draws a step, if anything need, and the format after it. Raises Unsupported."""
    kind = type(step)
    compiler = _COMPILERS.get(libraries.library(kind), {}).get(kind.__name__)
    if compiler is None:
        raise Unsupported(_why_unknown(step))
    if libraries.is_altered(step):
        raise Unsupported("it has a hook, or a method of its own")
    after = dataclasses.replace(format)
    try:
        draw = compiler(step, after)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Unsupported(f"its arguments are unusual ({error!r:.80})") from None
    return [draw] if draw else [], after


def _why_unknown(step: Any) -> str:
    parent = libraries.ancestor(step)
    if parent is None or not libraries.is_stock(step):
        return "it is not one of torchvision's or timm's steps"
    if parent is type(step):
        return "the kernel does not have it"
    return f"it is a subclass of {parent.__name__}"


def _optional(steps: list[Any], format: Format) -> Draw:
    """Compile steps that only some samples take, and which so must keep the format."""
    draws, after = [], format
    for step in (each for outer in steps for each in libraries.flattened(outer)):
        try:
            more, after = compiled(step, after)
        except Unsupported as reason:
            raise Unsupported(f"of {libraries.name_of(step)}: {reason}") from None
        draws += more
    if after.key() != format.key():
        raise Unsupported("it changes the type or the channels of only some pictures")
    format.erased = after.erased
    return in_turn(draws)


def _random_apply(step: Any, format: Format) -> Draw:
    return sometimes(step.p, _optional(list(step.transforms), format))


def _random_choice(step: Any, format: Format) -> Draw:
    choices = [_optional([each], format) for each in step.transforms]
    weights = [float(weight) for weight in step.p or [1] * len(choices)]
    if len(weights) != len(choices) or min(weights) < 0 or not any(weights):
        raise Unsupported(f"its weights are {step.p}")
    return lambda program: choices[weighted(weights, program.random)](program)


def _random_order(step: Any, format: Format) -> Draw:
    parts = [_optional([each], format) for each in step.transforms]
    format.for_moving()

    def draw(program: Program) -> None:
        for part in shuffled(parts, program.random):
            part(program)

    return draw


_TORCHVISION: dict[str, Compiler] = {
    "RandomApply": _random_apply,
    "RandomChoice": _random_choice,
    "RandomOrder": _random_order,
    "RandomResizedCrop": geometry.random_resized_crop,
    "RandomCrop": geometry.random_crop,
    "CenterCrop": geometry.center_crop,
    "Resize": geometry.resize,
    "Pad": geometry.pad,
    "RandomHorizontalFlip": geometry.flipping(down=False),
    "RandomVerticalFlip": geometry.flipping(down=True),
    "RandomRotation": geometry.random_rotation,
    "RandomAffine": geometry.random_affine,
    "ColorJitter": colour.color_jitter,
    "Grayscale": colour.grayscale,
    "RandomGrayscale": colour.random_grayscale,
    "GaussianBlur": colour.gaussian_blur,
    "RandomSolarize": colour.random_solarize,
    "RandomPosterize": colour.random_posterize,
    "RandomEqualize": colour.random_equalize,
    "RandomAutocontrast": colour.random_autocontrast,
    "RandomAdjustSharpness": colour.random_sharpness,
    "RandomInvert": colour.random_invert,
    "RandAugment": policies.rand_augment,
    "TrivialAugmentWide": policies.trivial_augment,
    "AutoAugment": policies.auto_augment,
    "RandomErasing": erasing.torchvision_erasing,
    "ToTensor": conversion.to_tensor,
    "PILToTensor": conversion.to_bytes,
    "ToPILImage": conversion.to_pillow,
    "ConvertImageDtype": conversion.to_dtype,
    "Normalize": conversion.normalize,
}
_COMPILERS: dict[str | None, dict[str, Compiler]] = {
    V1: _TORCHVISION,
    V2: {
        **_TORCHVISION,
        "RGB": colour.rgb,
        "ToImage": conversion.to_bytes,
        "ToDtype": conversion.to_dtype,
        "ToPureTensor": conversion.nothing,
        "Identity": conversion.nothing,
    },
    TIMM: {
        "RandomResizedCropAndInterpolation": geometry.random_resized_crop,
        "RandAugment": timm_policies.rand_augment,
        "AutoAugment": timm_policies.auto_augment,
        "AugmentOp": timm_policies.augment_op,
        "RandomErasing": erasing.timm_erasing,
        "MaybeToTensor": conversion.to_tensor,
        "MaybePILToTensor": conversion.to_bytes,
    },
}
