"""A recipe is a view's transform, cut into the steps that the kernel runs and those left to Python.

Compiling takes microseconds and is done for each batch, so a change to a step is never missed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from raydata.columns import Clip, Columns, Image, Mask, first_of
from raydata.columns.h264 import H264Clip
from raydata.columns.images import Images
from raydata.columns.objects import Shapes
from raydata.columns.targets import Depth, TargetImage
from raydata.columns.video import Video
from raydata.core.errors import UsageError
from raydata.media import kernel, steps
from raydata.media.geometry import Size, Warp
from raydata.media.pixels import CHANNELS
from raydata.training.augment import libraries
from raydata.training.augment.native import following
from raydata.training.augment.native.compiler import compiled
from raydata.training.augment.native.program import Draw, Format, Program, Unsupported, in_turn
from raydata.training.augment.tensors import normalised_twice
from raydata.training.augment.view import View
from raydata.training.augment.views import Views


@dataclass
class Chain:
    """A chain is one pipeline: its native steps, and then the rest."""

    format: Format  # after the native steps
    native: list[Any] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    rest: list[Any] = field(default_factory=list)
    reason: str = ""  # why the first of the rest is not native

    def verdicts(self) -> Iterator[tuple[str, str]]:
        how = "native" if kernel.available() else "python: the kernel is not built, or is off"
        yield from ((libraries.name_of(step), how) for step in self.native)
        for at, name in enumerate(map(libraries.name_of, self.rest)):
            yield name, f"python: {'it comes after a step in Python' if at else self.reason}"


class Recipe:
    """`outputs` has the chains of each column that the main picture becomes."""

    def __init__(self, view: View, columns: Columns) -> None:
        self.view, self.columns = view, columns
        is_picture = isinstance(columns.get("image"), Image)
        self.picture = "image" if is_picture else first_of(columns, Images, Image, Clip)
        self.mode: str = getattr(columns.get(self.picture or ""), "mode", "RGB")
        # These columns have to move as the picture does.
        self.followers = [
            name
            for name, kind in columns.items()
            if isinstance(kind, Mask | Depth | Shapes | TargetImage) and name != self.picture
        ]
        self.has_views = type(view.transform) is Views
        pipelines = {self.picture or "": view.transform}
        if self.has_views:
            pipelines = view.transform.columns
            self._check_views(pipelines)
        self.stacked = {name for name, given in pipelines.items() if not callable(given)}
        listed = {n: given if n in self.stacked else [given] for n, given in pipelines.items()}
        distinct = {id(each): each for own in listed.values() for each in own}
        chains = {key: self._chain(each) for key, each in distinct.items()}
        self.outputs = {name: [chains[id(each)] for each in own] for name, own in listed.items()}
        self.is_compiled = any(chain.native for chain in chains.values())
        self.has_rest = not self.is_compiled or any(chain.rest for chain in chains.values())
        for chain in chains.values():
            if self.is_compiled and not chain.rest and view.normalize is not False:
                self._normalise(chain.format)

    @property
    def runs_python(self) -> bool:
        return self.has_rest or not kernel.available()

    def _check_views(self, pipelines: dict[str, Any]) -> None:
        if not (
            isinstance(self.columns.get(self.picture or ""), Image | Clip) and self.view.decode
        ):
            raise UsageError("Views needs a decoded image or clip among the columns.")
        if self.followers:
            raise UsageError(
                f"{' and '.join(self.followers)} cannot follow several views: leave "
                f"{'them' if self.followers[1:] else 'it'} out with columns=."
            )
        if taken := pipelines.keys() & self.columns.keys() - {self.picture}:
            raise UsageError(f"{min(taken)} is a column already: give the views another name.")

    def _why_not_native(self) -> str:
        kind = self.columns.get(self.picture or "")
        if kind is None or not self.view.decode:
            return "there is no decoded picture"
        if isinstance(kind, Images):
            return f"{self.picture} is a list of pictures"
        if type(kind) not in (Image, Clip, H264Clip, Video) or self.mode not in ("RGB", "L"):
            return f"{self.picture} is not plain RGB or grey in 8 bits"
        pictures = [name for name, each in self.columns.items() if isinstance(each, Image | Clip)]
        return f"there are several pictures, {' and '.join(pictures)}" if pictures[1:] else ""

    def _chain(self, pipeline: Any) -> Chain:
        rest = libraries.flattened(pipeline)
        flavour = steps.PILLOW if libraries.is_for_pillow(rest) else steps.TENSOR
        chain = Chain(Format(CHANNELS[self.mode], flavour), [], [], rest, self._why_not_native())
        while rest and not chain.reason:
            try:
                draws, chain.format = compiled(rest[0], chain.format)
            except Unsupported as reason:
                chain.reason = str(reason)
            else:
                chain.draws += draws
                chain.native.append(rest.pop(0))
        return chain

    def _normalise(self, format: Format) -> None:
        if format.flavour == steps.FLOAT:
            raise normalised_twice("transform gives floats")
        format.flavour = steps.FLOAT
        format.times, format.plus = self.view.affine(format.channels)

    def fixed_warps(self, size: Size) -> list[Warp] | None:
        """Return where the steps take the points of a picture, or None if chance or Python has a
        say in that."""
        if self.has_views:
            return None
        (chain,) = self.outputs[self.picture or ""]
        if any(libraries.moves_pixels(step) or not libraries.is_stock(step) for step in chain.rest):
            return None
        draws: list[float] = []

        def noted() -> float:
            draws.append(0.5)
            return draws[-1]

        in_turn(chain.draws)(program := Program(*size, noted))
        return None if draws else following.warps(program.operations, size)

    def explained(self) -> list[tuple[str, str]]:
        """Return a line for each step, which says where it runs, under one for each view."""
        if not self.has_views:
            return list(self.outputs[self.picture or ""][0].verdicts())
        lines = []
        for name, chains in self.outputs.items():
            places: dict[tuple[tuple[str, str], ...], list[int]] = {}
            for at, chain in enumerate(chains):
                places.setdefault(tuple(chain.verdicts()), []).append(at)
            for verdicts, alike in places.items():
                lines.append((f"{name}{alike if name in self.stacked else ''}", ""))
                lines += [(f"  {step}", verdict) for step, verdict in verdicts]
        return lines
