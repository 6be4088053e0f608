"""Conversions and `Normalize` add no work: they change what the kernel writes for each level."""

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from raydata.media import steps
from raydata.training.augment.native.program import Format, Unsupported


def _needs(format: Format, *flavours: int) -> None:
    if format.flavour not in flavours:
        forms = {steps.PILLOW: "a PIL image", steps.TENSOR: "bytes", steps.FLOAT: "floats"}
        raise Unsupported(f"it is given {forms[format.flavour]}")


def nothing(step: Any, format: Format) -> None:
    pass


def to_bytes(step: Any, format: Format) -> None:
    if format.flavour == steps.PILLOW:
        format.flavour = steps.TENSOR


def to_tensor(step: Any, format: Format) -> None:
    _needs(format, steps.PILLOW)
    format.flavour = steps.FLOAT


def to_pillow(step: Any, format: Format) -> None:
    _needs(format, steps.TENSOR)
    if step.mode not in (None, "RGB" if format.channels == 3 else "L"):
        raise Unsupported(f"its mode is {step.mode}")
    format.flavour = steps.PILLOW


def to_dtype(step: Any, format: Format) -> None:
    _needs(format, steps.TENSOR, steps.FLOAT)
    dtype = step.dtype
    if isinstance(dtype, dict):
        others = {kind: each for kind, each in dtype.items() if each is not None}
        dtype = others.pop(tv_tensors.Image, None)
        if others not in ({}, {tv_tensors.Mask: torch.int64}):
            raise Unsupported("it converts more than the picture")
    if dtype == (torch.uint8 if format.flavour == steps.TENSOR else torch.float32):
        return
    if dtype != torch.float32:
        raise Unsupported(f"it makes {dtype}")
    format.flavour = steps.FLOAT
    if not getattr(step, "scale", True):
        format.times, format.scaled = np.ones(1), True


def normalize(step: Any, format: Format) -> None:
    _needs(format, steps.FLOAT)
    format.for_moving()
    mean = np.array(format.per_channel(step.mean, "mean")[: format.channels])
    std = np.array(format.per_channel(step.std, "std")[: format.channels])
    if not std.all():
        raise Unsupported("its std is 0")
    format.times, format.plus, format.scaled = format.times / std, (format.plus - mean) / std, True
