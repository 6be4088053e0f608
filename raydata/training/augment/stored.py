"""A recipe's native steps run on stored rows: on the picture, and then on what follows it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from raydata.columns import Clip, Image, Mask, Viewport
from raydata.columns.base import Allocate
from raydata.columns.targets import Depth
from raydata.core.errors import BadInput
from raydata.core.records import Row
from raydata.media.geometry import Size, Warp
from raydata.training.augment.native import following
from raydata.training.augment.native.program import Operation
from raydata.training.augment.recipe import Recipe
from raydata.training.augment.rendering import Renderer


def rendered(
    recipe: Recipe,
    rows: Sequence[tuple[Any, Row, str, Viewport]],
    epoch: int,
    allocate: Allocate,
) -> tuple[Row, list[list[Operation]]]:
    """Return the columns that the main picture becomes, and the operations after each row's window.
    A row comes with its picture's type, its seed's key and its viewport. Raises BadInput."""
    name, has_window = recipe.picture or "", recipe.view.has_window
    present = [at for at, (_, row, _, _) in enumerate(rows) if row[name] is not None]
    renderer = Renderer(recipe, epoch, len(present), allocate)
    operations: list[list[Operation]] = [[] for _ in rows]
    companions: Row = {}
    for at in present:
        kind, row, key, viewport = rows[at]
        source: Any
        if isinstance(kind, Image):
            raw = kind.as_array(row[name], row)
            source, size = renderer.source(row[name] if raw is None else raw)
        else:
            assert isinstance(kind, Clip)
            frames, times = kind.frames_and_times(row[name], row, viewport)
            source, (size, *others) = map(list, zip(*map(renderer.source, frames), strict=True))
            if any(other != size for other in others):
                raise BadInput("corrupt", "its frames differ in size")
            if kind.timestamps in recipe.columns:
                own = row[kind.timestamps] if times is None else times
                companions.setdefault(kind.timestamps, [None] * len(rows))[at] = own
        operations[at] = renderer.add(
            key, source, size, viewport.window(size) if has_window else None
        )
    made = renderer.finish() if present else dict.fromkeys(recipe.outputs, ())
    if len(present) < len(rows):
        cells = {n: dict(zip(present, values, strict=True)) for n, values in made.items()}
        made = {n: [own.get(at) for at in range(len(rows))] for n, own in cells.items()}
    return made | companions, operations


def followed(viewport: Viewport, operations: list[Operation]) -> Viewport:
    """Return the viewport through which objects follow these operations."""

    def warps(stored: Size) -> list[Warp]:
        return following.warps(operations, viewport.window(stored).output_size)

    return dataclasses.replace(viewport, warps=warps)


def move_maps(sample: Row, recipe: Recipe, operations: list[Operation]) -> None:
    """Move a sample's masks and depth maps, which have been through their window."""
    for name in recipe.followers:
        kind, values = recipe.columns[name], sample[name]
        if isinstance(kind, Mask) and isinstance(values, np.ndarray):
            sample[name] = following.moved(values, operations, kind.ignore, own_fills=True)
        elif isinstance(kind, Depth) and isinstance(values, np.ndarray):
            sample[name] = following.moved(values, operations, math.nan, own_fills=False)
