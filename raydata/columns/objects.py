"""Per-object columns have one entry for each object of a picture, in the same order.

They move together and lose an object together. A new kind of them is a subclass of `PerObject`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydata.columns.base import Batching, Columns, ColumnType, Viewport
from raydata.core.errors import BadInput, UsageError
from raydata.core.records import Row
from raydata.media import overlay
from raydata.media.geometry import Size, Warp


@dataclass(frozen=True)
class PerObject(ColumnType):
    """Its *entries* are anything with a length, from which an array of booleans picks some."""

    dtype_of_entries: ClassVar[Any] = None
    # Stands for an entry that is not known. A transform that drops objects need not know of a
    # column that has such a value.
    unknown: ClassVar[Any] = None

    @property
    def batching(self) -> Batching:
        return Batching.LIST

    def entries(self, value: Any, size: Size) -> Any:
        """Return the entries of a stored value or an array, in a picture of this size."""
        return np.asarray(value, self.dtype_of_entries)

    def moved(self, entries: Any, size: Size, warp: Warp) -> tuple[Any, np.ndarray | bool]:
        """Return all the entries in the new picture, and which objects are still in it."""
        return entries, True

    def to_array(self, entries: Any) -> np.ndarray:
        return entries

    def problem(self, shape: tuple[int, ...], size: Size | None) -> str | None:
        """Say what the shape of an array should be, if it is not that."""
        return None if len(shape) == 1 else "(N,)"


@dataclass(frozen=True)
class Shapes(PerObject):
    """Shapes lie in the stored picture, whose size is in the columns `width` and `height`."""

    is_overlay = True

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return {"width": pa.int32(), "height": pa.int32()}

    @property
    def index_columns(self) -> list[str]:
        return [*self.companions, "box_labels", "box_crowd", "box_difficult"]

    def load(self, stored: Any, row: Row) -> Any:
        return None if stored is None else self.to_array(self.entries(stored, size_of(row)))

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        return for_sample({**row, "": stored}, {"": self}, viewport)[""]

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Draw on the row's first picture, in a colour for each class."""
        size = size_of(row)
        warp = Warp.of(viewport.window(size))
        if not panels or panels[0].shape[1::-1] != warp.size:
            return panels
        entries = self.moved(self.entries(stored, size), size, warp)[0]
        labels = [*(row.get("box_labels") or ()), *[0] * len(entries)][: len(entries)]
        picture = panels[0].copy()
        self.draw(picture, entries, overlay.colours_of(np.array(labels)))
        return [picture, *panels[1:]]

    def draw(self, picture: np.ndarray, entries: Any, colours: np.ndarray) -> None:
        return


def size_of(row: Row) -> Size:
    return row["width"], row["height"]


def per_object(columns: Mapping[str, ColumnType]) -> dict[str, PerObject]:
    return {name: kind for name, kind in columns.items() if isinstance(kind, PerObject)}


def moved(sample: Row, columns: Columns, size: Size, warps: Sequence[Warp]) -> Row:
    """Return the entries of a sample's per-object columns, once its picture of `size` has gone
    through `warps`. An object that leaves the picture leaves them all. The sample may hold stored
    values, arrays or entries."""
    kinds = {n: kind for n, kind in per_object(columns).items() if sample.get(n) is not None}
    cells = {name: kind.entries(sample[name], size) for name, kind in kinds.items()}
    count = next((len(cells[n]) for n, kind in kinds.items() if isinstance(kind, Shapes)), 0)
    # A user's own pipeline may have stored a list of another length.
    kinds = {name: kind for name, kind in kinds.items() if len(cells[name]) == count}
    for warp in warps:
        kept = np.ones(count, np.bool_)
        for name, kind in kinds.items():
            cells[name], stays = kind.moved(cells[name], size, warp)
            kept &= stays
        if not kept.all():
            cells |= {name: cells[name][kept] for name in kinds}
        size, count = warp.size, int(kept.sum())
    return cells


def to_arrays(cells: Row, columns: Columns) -> Row:
    kinds = per_object(columns)
    return {name: kinds[name].to_array(cells[name]) for name in cells if name in kinds}


def for_sample(row: Row, columns: Columns, viewport: Viewport) -> Row:
    """Return the arrays of a stored row's per-object columns, as the viewport shows them. Without
    any of its shapes among `columns`, nothing can move, and this returns none."""
    if not any(isinstance(k, Shapes) and row[n] is not None for n, k in columns.items()):
        return {}
    size = size_of(row)
    warps = [Warp.of(viewport.window(size)), *(viewport.warps(size) if viewport.warps else ())]
    try:
        return to_arrays(moved(row, columns, size, warps), columns)
    except ValueError as error:
        raise BadInput("corrupt", str(error)) from None


def checked(result: Row, given: Row, columns: Columns, size: Size | None) -> Row:
    """Return what a transform made of `given`, or raise UsageError if its per-object columns do
    not agree with each other and with its picture of `size`."""
    kinds = {n: k for n, k in per_object(columns).items() if result.get(n) is not None}
    shapes = {name: _shape(result[name]) for name in kinds}
    for name, shape in shapes.items():
        if shape != (0,) and (wanted := kinds[name].problem(shape, size)):
            raise UsageError(f"The transform must give {name} shaped {wanted}, not {shape}.")
    counts = {name: shape[0] for name, shape in shapes.items()}
    if len(set(counts.values())) < 2:
        return result
    left_alone = [
        name
        for name, kind in kinds.items()
        if kind.unknown is not None and np.array_equal(result[name], given.get(name, ()), True)
    ]
    counts = {name: count for name, count in counts.items() if name not in left_alone}
    if len(set(counts.values())) > 1:
        first, *others = sorted(counts, key=lambda name: name != "boxes")
        wrong = [name for name in others if counts[name] != counts[first]]
        raise UsageError(
            f"The transform must give as many {' and '.join(wrong)} as {first}, not "
            f"{' and '.join(str(counts[name]) for name in wrong)} for {counts[first]}: drop an "
            f"object from all of {', '.join(counts)}."
        )
    return result | _following(result, given, kinds, left_alone, max(counts.values(), default=0))


def _following(
    result: Row, given: Row, kinds: Mapping[str, PerObject], names: Collection[str], count: int
) -> Row:
    """Return the entries of the objects that a transform has left, known by an unchanged box."""
    places = [-1] * count
    if result.get("boxes") is not None and given.get("boxes") is not None:
        before, after = (np.asarray(s["boxes"], np.float32).tolist() for s in (given, result))
        known = {tuple(box): place for place, box in enumerate(before)}
        places = [known.get(tuple(box), -1) for box in after]
    lists = {name: [*np.asarray(given[name]).tolist(), kinds[name].unknown] for name in names}
    return {name: np.array(lists[name], kinds[name].dtype_of_entries)[places] for name in names}


def _shape(value: Any) -> tuple[int, ...]:
    try:
        return tuple(np.shape(value))
    except ValueError:  # lists of unequal lengths
        return ()
