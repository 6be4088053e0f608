"""A recipe's native steps are drawn for each sample, and the kernel writes them into the batch."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from raydata.columns.base import Allocate
from raydata.core import seeds
from raydata.core.errors import BadInput, UsageError
from raydata.core.records import Row
from raydata.media import geometry, image, kernel, steps
from raydata.media.geometry import Size, Window
from raydata.media.pixels import CHANNELS
from raydata.training.augment.native import without_kernel
from raydata.training.augment.native.program import Operation, Program, flip
from raydata.training.augment.recipe import Chain, Recipe
from raydata.training.augment.views import stacked

Source = steps.Jpeg | np.ndarray
# Pixels that were decoded beforehand wait for the kernel until there are this many.
_WAITING_PIXELS = 1 << 22


class _Column:
    """A column is one array, for as long as its pictures have the shape of the first."""

    def __init__(self, chains: list[Chain], count: int, allocate: Allocate) -> None:
        self.chains, self._count, self._allocate = chains, count, allocate
        self.levels = [chain.format.levels() for chain in chains]
        self._kind: tuple[Any, ...] | None = None
        self._others: dict[tuple[int, int], np.ndarray] = {}

    def place(self, sample: int, view: int, *sides: int) -> np.ndarray:
        """Return where a view goes, as (H, W, C) or (T, H, W, C)."""
        dtype = np.float32 if self.levels[view] else np.uint8
        kind: tuple[Any, ...] = dtype, self.chains[view].format.channels, *sides
        if self._kind is None:
            self._kind = kind
            self._array = self._allocate((self._count, len(self.chains), *kind[1:]), dtype)
            self._channels_last = np.moveaxis(self._array, 2, -1)
        if kind == self._kind:
            return self._channels_last[sample, view]
        self._others[sample, view] = np.empty(kind[1:], dtype)
        return np.moveaxis(self._others[sample, view], 0, -1)

    def values(self, name: str, is_stacked: bool, is_final: bool) -> Any:
        """Return one array if it can, or else a value for each sample. Views that Python has yet to
        finish stay lists."""
        if is_final and not self._others:
            return self._array if is_stacked else self._array[:, 0]
        samples = [
            [self._others.get((at, view), pixels) for view, pixels in enumerate(views)]
            for at, views in enumerate(self._array)
        ]
        if not is_stacked:
            return [views[0] for views in samples]
        return [stacked(name, views) for views in samples] if is_final else samples


class Renderer:
    """A renderer is given `count` samples one by one, and then `finish` returns their columns."""

    def __init__(self, recipe: Recipe, epoch: int, count: int, allocate: Allocate) -> None:
        self._recipe, self._epoch = recipe, epoch
        self._columns = {n: _Column(own, count, allocate) for n, own in recipe.outputs.items()}
        self._generator = random.Random(0)
        self._has_kernel = kernel.available()
        self._added, self._waiting_pixels = 0, 0
        self._waiting: list[tuple[Source, list[steps.View]]] = []

    def source(self, picture: bytes | np.ndarray) -> tuple[Source, Size]:
        """Return what the kernel reads, and its upright size. Raises BadInput."""
        if isinstance(picture, bytes):
            header = kernel.header(picture) if self._has_kernel else None
            if header is not None and header.turn is not None:
                geometry.check_size(header.size)
                return steps.Jpeg(picture, header.turn, True), header.turn.size(header.size)
            picture = image.decode(picture, mode=self._recipe.mode, checked=True).pixels
        self._waiting_pixels += picture.size
        return picture, (picture.shape[1], picture.shape[0])

    def add(
        self, key: str, source: Source | list[Source], size: Size, window: Window | None
    ) -> list[Operation]:
        """Draw the next sample, of a picture or a list of frames. Return what happens to its last
        view after the `window`."""
        self._generator.seed(seeds.hashed("recipe", self._recipe.view.seed, self._epoch, key))
        uniform, at = self._generator.random, self._added
        first = _operations(window, size) if window else []
        width, height = window.output_size if window else size
        frames = (len(source),) if isinstance(source, list) else ()
        views: list[Any] = []
        for column in self._columns.values():
            for number, chain in enumerate(column.chains):
                program = Program(width, height, uniform)
                program.operations += first
                try:
                    for draw in chain.draws:
                        draw(program)
                    geometry.check_size((program.width, program.height))
                except (UsageError, BadInput) as error:
                    name = key.partition("\0")[0]
                    raise UsageError(f"Cannot transform {name!r}: {error}.") from None
                out = column.place(at, number, *frames, program.height, program.width)
                todo = program.packed() if self._has_kernel else program.operations
                views.append((todo, out, column.levels[number]))
        if isinstance(source, list):
            for time, frame in enumerate(source):
                self._waiting.append((frame, [(p, out[time], levels) for p, out, levels in views]))
        else:
            self._waiting.append((source, views))
        self._added += 1
        if self._waiting_pixels > _WAITING_PIXELS:
            self._run()
        return program.operations[len(first) :]

    def _run(self) -> None:
        waiting, mode = self._waiting, self._recipe.mode
        self._waiting, self._waiting_pixels = [], 0
        run: Any = steps.run if self._has_kernel else without_kernel.run
        try:
            for at in run(waiting, CHANNELS[mode]):
                file, views = waiting[at]
                pixels = image.decode(file[0], mode=mode, checked=True, native=False).pixels
                run([(pixels, views)], CHANNELS[mode])
        except BadInput:
            raise
        except ValueError as error:
            raise UsageError(
                f"A step of the transform does not fit a picture ({error}). A blur or a mirrored "
                "margin must be smaller than it."
            ) from None

    def finish(self) -> Row:
        self._run()
        recipe = self._recipe
        return {
            name: column.values(name, name in recipe.stacked, not recipe.has_rest)
            for name, column in self._columns.items()
        }


def _operations(window: Window, source: Size) -> Sequence[Operation]:
    """Return the steps that apply a window."""
    operations: list[Operation] = []
    if (window.box, window.size) != ((0, 0, *source), source):
        left, top, right, bottom = window.box
        box = max(left, 0), max(top, 0), min(right, source[0]), min(bottom, source[1])
        interpolation = steps.BICUBIC if window.bicubic else steps.BILINEAR
        operations.append((steps.resize, (window.size, box, interpolation, False, steps.PILLOW)))
    if window.flip:
        operations.append((flip, (False,)))
    if window.output_size != window.size:
        x, y = (outer - inner for outer, inner in zip(window.output_size, window.size, strict=True))
        margins = x // 2, y // 2, x - x // 2, y - y // 2
        operations.append((steps.pad, (margins, steps.CONSTANT, steps.BLACK)))
    return operations
