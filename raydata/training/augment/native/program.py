"""A compiled step draws its parameters, and adds the kernel's steps to one view's program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raydata.media import steps

Random = Callable[[], float]  # uniform in [0, 1)
# An operation is a function that packs a step for the kernel, and its arguments.
Operation = tuple[Callable[..., bytes], tuple[Any, ...]]


class Program:
    """A program is the operations drawn so far, and the size that the picture has after them."""

    __slots__ = ("add", "height", "operations", "random", "width")

    def __init__(self, width: int, height: int, random: Random) -> None:
        self.width, self.height, self.random = width, height, random
        self.operations: list[Operation] = []
        self.add = self.operations.append

    def packed(self) -> bytes:
        return b"".join([pack(*arguments) for pack, arguments in self.operations])


Draw = Callable[[Program], None]


class Unsupported(Exception):
    """The message says why a step has to run in Python."""


@dataclass
class Format:
    """This is the form in which the library would hold the picture, at one point of a pipeline."""

    channels: int
    flavour: int  # steps.PILLOW, TENSOR or FLOAT
    # Floats stand for `level * times + plus`. They stay levels until the kernel writes them out.
    times: np.ndarray = field(default_factory=lambda: np.array([1 / 255]))
    plus: np.ndarray = field(default_factory=lambda: np.zeros(1))
    scaled: bool = False  # the floats have left the range from 0 to 1
    erased: bool = False  # some floats are no longer levels

    def key(self) -> tuple[Any, ...]:
        return self.channels, self.flavour, self.times.tolist(), self.plus.tolist()

    def levels(self) -> bytes:
        """Return what each level of each channel becomes, or nothing if it stays a byte."""
        if self.flavour != steps.FLOAT:
            return b""
        # In float32 the kernel sees that this is a line, and computes it rather than look it up.
        times, plus = (each.astype(np.float32)[:, None] for each in (self.times, self.plus))
        table = np.arange(256, dtype=np.float32) * times + plus
        return np.broadcast_to(table, (self.channels, 256)).tobytes()

    def for_moving(self) -> int:
        """Return the flavour of a step that only moves or averages pixels."""
        if self.erased:
            raise Unsupported("it comes after erasing")
        return self.flavour

    def for_colours(self) -> int:
        """Return the flavour of a step that depends on the range of the values."""
        if self.scaled:
            raise Unsupported("it comes after the values are normalised")
        return self.for_moving()

    def for_levels(self) -> int:
        """Return the flavour of a step that would magnify the rounding of floats to levels."""
        if self.flavour == steps.FLOAT:
            raise Unsupported("it comes after the conversion to floats")
        return self.flavour

    def per_channel(self, values: Any, name: str) -> list[float]:
        """Return three numbers, given one for all channels or one for each."""
        numbers = np.asarray(values, np.float64).reshape(-1).tolist()
        if len(numbers) not in (1, self.channels):
            raise Unsupported(f"{name} has {len(numbers)} values for {self.channels} channels")
        return (numbers * 3)[:3]


class Fill(tuple[int, ...]):
    """This colour fills what a step uncovers. A mask gets `mask`, or else its ignore value."""

    mask: int | None = None


def fill_of(given: Any, format: Format) -> Fill:
    """Return a library's `fill` in levels."""
    values = format.per_channel(0 if given is None else given, "fill")
    format.for_colours()
    if format.flavour == steps.FLOAT:
        values = [round(255 * value) for value in values]
    if not all(0 <= value <= 255 and value == int(value) for value in values):
        raise Unsupported(f"fill={given} is not a colour of 8 bits")
    return Fill(map(int, values))


def fixed(pack: Callable[..., bytes], *arguments: Any) -> Draw:
    """Return a step that draws nothing, and keeps the size."""
    operation = pack, arguments
    return lambda program: program.add(operation)


def in_turn(draws: Sequence[Draw]) -> Draw:
    if len(draws) == 1:
        return draws[0]

    def draw(program: Program) -> None:
        for each in draws:
            each(program)

    return draw


def sometimes(chance: float, inner: Draw) -> Draw:
    chance = float(chance)

    def draw(program: Program) -> None:
        if program.random() < chance:
            inner(program)

    return draw


# The kernel's steps that have no parameters are constants. An operation needs a function.
def flip(down: bool) -> bytes:
    return steps.FLIP_DOWN if down else steps.FLIP_ACROSS


def invert() -> bytes:
    return steps.INVERT


def equalise() -> bytes:
    return steps.EQUALISE
