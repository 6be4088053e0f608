"""`batch_transform` is a function of a batch, or torchvision's or timm's mixing as it stands."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from raydata.core.errors import UsageError

_EXAMPLE = 'lambda batch: {**batch, "image": f(batch["image"])}'
_PICTURES = "image", "clip"
_GEOMETRY = "mask", "depth", "target", "boxes", "instances", "keypoints"


def transformed(transform: Callable[..., Any], batch: Any) -> Any:
    """A library's transform gets the picture and the label, and any other gets the batch."""
    steps = _steps(transform)
    is_timm = _is(transform, "timm.data.mixup", "Mixup")
    if is_timm or any(_is(step, "torchvision.transforms.v2", "Transform") for step in steps):
        if not isinstance(batch, Mapping):
            return _timm(transform, *batch) if is_timm else transform(*batch)
        mixes = is_timm or any(_is_v2(step, "MixUp", "CutMix") for step in steps)
        return _on_columns(transform, batch, is_timm, mixes)
    try:
        result = transform(batch)
    except Exception as error:
        error.add_note(f"batch_transform takes a batch and gives one, as in {_EXAMPLE}")
        raise
    if result is None:
        raise UsageError(f"batch_transform must return the batch, as in {_EXAMPLE}.")
    return result


def _is(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_v2(value: Any, *names: str) -> bool:
    return any(_is(value, "torchvision.transforms.v2", name) for name in names)


def _steps(transform: Any) -> list[Any]:
    """Return a transform and all inside it, if it is one of torchvision's containers."""
    is_container = type(transform).__module__.startswith("torchvision.")
    inside = getattr(transform, "transforms", ()) if is_container else ()
    return [transform, *(step for each in inside for step in _steps(each))]


def _on_columns(transform: Any, batch: Mapping[str, Any], is_timm: bool, mixes: bool) -> Any:
    kind = type(transform).__name__
    name = next((n for n in _PICTURES if isinstance(batch.get(n), torch.Tensor)), None)
    if name is None or (mixes and not isinstance(batch.get("label"), torch.Tensor)):
        raise UsageError(
            f"{kind} needs a tensor as image or clip{', and one as label' * mixes}, and the batch "
            f"has {', '.join(batch)}. Give batch_transform a function, as in {_EXAMPLE}."
        )
    if left := [column for column in _GEOMETRY if column in batch]:
        raise UsageError(
            f"{kind} would change the {name}s and not their {' or '.join(left)}. Leave that out "
            f"of columns, or give batch_transform a function, as in {_EXAMPLE}."
        )
    pictures = batch[name]
    if not mixes:
        swapped = pictures.transpose(1, 2) if name == "clip" else pictures
        result = transform(swapped)
        return {**batch, name: result.transpose(1, 2) if name == "clip" else result}
    labels = batch["label"]
    if labels.is_cpu and labels.ndim == 1 and labels.min() < 0:  # a GPU would have to be awaited
        raise UsageError(f'{kind} needs every label: give filter="label is not null".')
    flat = pictures.flatten(1, 2) if name == "clip" else pictures
    if is_timm:
        mixed, labels = _timm(transform, flat, labels)
    else:
        try:
            result = transform({"image": flat, "label": labels})
        except RuntimeError:
            _check_floats(flat)
            raise
        mixed, labels = result["image"], result["label"]
    mixed = mixed.unflatten(1, pictures.shape[1:3]) if name == "clip" else mixed
    return {**batch, name: mixed, "label": labels}


def _check_floats(pictures: torch.Tensor) -> None:
    if not pictures.is_floating_point():
        raise UsageError(f"Mixing needs floats, not {pictures.dtype}: give normalize=True.")


def _timm(mixup: Any, pictures: torch.Tensor, labels: torch.Tensor) -> tuple[Any, Any]:
    """timm pairs a batch's two ends, so the middle of an odd one is paired with itself."""
    _check_floats(pictures)
    if _is(mixup, "timm.data.mixup", "FastCollateMixup"):  # its own call takes a list of samples
        mixup = super(sys.modules["timm.data.mixup"].FastCollateMixup, mixup).__call__
    if len(pictures) % 2 == 0:
        return mixup(pictures, labels)
    half = len(pictures) // 2
    both = mixup(*(torch.cat([each[: half + 1], each[half:]]) for each in (pictures, labels)))
    pictures, labels = (torch.cat([each[:half], each[half + 1 :]]) for each in both)
    return pictures, labels
