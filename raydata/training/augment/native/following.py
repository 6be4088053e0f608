"""Masks, depth maps and objects follow the operations that move their picture's pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from raydata.media import mask, steps
from raydata.media.geometry import Size, Warp, Window
from raydata.training.augment.native.program import Operation, flip

PADDINGS: dict[int, Any] = {
    steps.CONSTANT: "constant",
    steps.EDGE: "edge",
    steps.REFLECT: "reflect",
    steps.SYMMETRIC: "symmetric",
}


def warps(operations: Sequence[Operation], size: Size) -> list[Warp]:
    """Return where each operation takes the points of a picture of `size`."""
    found = []
    for pack, arguments in operations:
        first: Any = arguments[0] if arguments else None
        width, height = size
        if pack is steps.resize:
            warp = Warp.of(Window(arguments[1] if any(arguments[1]) else (0, 0, *size), first))
        elif pack is steps.crop:
            warp = Warp.of(Window(first, (first[2] - first[0], first[3] - first[1])))
        elif pack is flip:
            warp = Warp((1, 0, 0, 0, -1, height) if first else (-1, 0, width, 0, 1, 0), size)
        elif pack is steps.pad:
            left, top, right, bottom = first
            inside = left, top, left + width, top + height
            warp = Warp((1, 0, left, 0, 1, top), (inside[2] + right, inside[3] + bottom), inside)
        elif pack is steps.affine:
            warp = Warp(first, size).inverse(arguments[1])
        else:
            continue
        found.append(warp)
        size = warp.size
    return found


def moved(
    values: np.ndarray, operations: Sequence[Operation], gap: float, own_fills: bool
) -> np.ndarray:
    """Move an (H, W) array by nearest neighbour. What a step uncovers becomes `gap`, unless
    `own_fills` lets that step's fill for masks stand."""

    def gap_of(fill: Any) -> float:
        return fill.mask if own_fills and fill is not None and fill.mask is not None else gap

    for pack, arguments in operations:
        if pack is steps.resize:
            size, box = arguments[:2]
            values = _cropped(values, box) if any(box) else values
            values = mask.render(values, Window((0, 0, values.shape[1], len(values)), size))
        elif pack is steps.crop:
            values = _cropped(values, *arguments)
        elif pack is flip:
            values = values[::-1] if arguments[0] else values[:, ::-1]
        elif pack is steps.pad:
            (left, top, right, bottom), mode, fill = arguments
            filled = {"constant_values": gap_of(fill)} if mode == steps.CONSTANT else {}
            values = np.pad(values, ((top, bottom), (left, right)), PADDINGS[mode], **filled)
        elif pack is steps.affine:
            matrix, size, _, fill, _ = arguments
            places = np.arange(values.size, dtype=np.int32).reshape(values.shape)
            turned = Image.fromarray(places).transform(
                size, Image.Transform.AFFINE, matrix, fillcolor=-1
            )
            last = np.array(gap_of(fill), values.dtype)
            values = np.append(values, last).take(np.asarray(turned))
    return np.require(values, requirements=["C", "W"])


def _cropped(values: np.ndarray, box: Sequence[int]) -> np.ndarray:
    return values[box[1] : box[3], box[0] : box[2]]
