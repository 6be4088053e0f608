"""These functions tell whose step an object is, and what it was written to take."""

import enum
from collections.abc import Iterator
from typing import Any

V1, V2, TIMM = "v1", "v2", "timm"
_PACKAGES = {"torchvision.transforms.v2.": V2, "torchvision.transforms.": V1, "timm.data.": TIMM}
_CONTAINERS = "Compose", "RandomApply", "RandomChoice", "RandomOrder"
_CALLED = "__call__", "forward"
_OPEN_ENDED = None, "Transform", "_RandomApplyTransform", "Lambda", *_CONTAINERS
_TAKE_PILLOW = "ToTensor", "PILToTensor", "MaybeToTensor", "MaybePILToTensor", "ToNumpy"
_TAKE_TENSORS = "ToPILImage", "ToDtype", "ConvertImageDtype", "Normalize", "RandomErasing"
# The names of the steps that move pixels have these words in them.
_MOVING = "Crop", "Flip", "Resize", "Pad", "Rotation", "Affine", "Perspective", "Elastic", "Aug"


class Takes(enum.Enum):
    SAMPLE = enum.auto()  # the dict
    PICTURE = enum.auto()
    EITHER = enum.auto()  # it is the user's own, so only a call can tell


def library(kind: type) -> str | None:
    """Return the library that defines exactly this class."""
    module = f"{kind.__module__}."
    return next((name for start, name in _PACKAGES.items() if module.startswith(start)), None)


def ancestor(step: Any) -> type | None:
    """Return the nearest of a step's classes that is a library's."""
    return next(filter(library, type(step).__mro__), None)


def is_altered(step: Any) -> bool:
    """Say whether this one object behaves otherwise than its class."""
    own = getattr(step, "__dict__", {})
    hooks = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return bool(hooks) or any(name in own for name in ("forward", "transform", "make_params"))


def children(step: Any) -> list[Any] | None:
    """Return the steps inside one of the libraries' containers, or None for any other step."""
    kind = type(step)
    if kind.__name__ == "Sequential" and kind.__module__.startswith("torch.nn."):
        return list(step)
    return list(step.transforms) if kind.__name__ in _CONTAINERS and library(kind) else None


def flattened(step: Any) -> list[Any]:
    """Return the steps that always run, one after another."""
    inside = children(step) if type(step).__name__ in ("Compose", "Sequential") else None
    if inside is None or is_altered(step):
        return [step]
    return [each for child in inside for each in flattened(child)]


def leaves(step: Any) -> Iterator[Any]:
    if (inside := children(step)) is None:
        yield step
    for child in inside or ():
        yield from leaves(child)


def takes(step: Any) -> Takes:
    found = set(map(_leaf_takes, leaves(step)))
    return next((each for each in (Takes.PICTURE, Takes.EITHER) if each in found), Takes.SAMPLE)


def _leaf_takes(step: Any) -> Takes:
    kind = ancestor(step)
    if kind is None or any(getattr(type(step), n, 0) is not getattr(kind, n, 0) for n in _CALLED):
        return Takes.EITHER
    if library(kind) != V2:
        return Takes.EITHER if kind.__name__ in ("Lambda", *_CONTAINERS) else Takes.PICTURE
    if kind.__name__ == "Lambda" and object in step.types:  # it would get every key and label too
        return Takes.PICTURE
    return Takes.EITHER if kind.__name__ in _CONTAINERS else Takes.SAMPLE


def known(steps: list[Any]) -> list[type]:
    """Return the libraries' classes of these steps, and of the steps inside them."""
    return [kind for step in steps for leaf in leaves(step) if (kind := ancestor(leaf))]


def is_for_pillow(steps: list[Any]) -> bool:
    """Say whether a pipeline begins with a PIL image. The first step that takes only one form
    tells. Without any, version 2 gets a tensor."""
    kinds = known(steps)
    for kind in kinds:
        if kind.__name__ in (*_TAKE_TENSORS, "ToImage"):
            return False
        if kind.__name__ in _TAKE_PILLOW or (library(kind) == TIMM and "Aug" in kind.__name__):
            return True
    return not any(library(kind) == V2 for kind in kinds)


def has_to_image(steps: list[Any]) -> bool:
    return any(kind.__name__ == "ToImage" for kind in known(steps))


def moves_pixels(step: Any) -> bool:
    """Say whether a step is known to move pixels."""
    return any(word in kind.__name__ for kind in known([step]) for word in _MOVING)


def name_of(step: Any) -> str:
    name = getattr(step, "__name__", type(step).__name__)
    inside = children(step)
    return name if inside is None else f"{name}({', '.join(map(name_of, inside))})"


def is_stock(step: Any) -> bool:
    """Say whether a step does only what one of the libraries' steps is known to do."""
    names = (getattr(ancestor(leaf), "__name__", None) for leaf in leaves(step))
    return not any(name in _OPEN_ENDED for name in names)
