"""This module defines the interface of a column type.

A *row* maps each column to its stored form. That is `bytes` or None for a *blob*, which readers
fetch from the shard, and a Python value for a *small* column, which they take from the index.
"""

import dataclasses
import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from raydata.core.records import Row
from raydata.media.geometry import Size, Warp, Window, whole

# Given a count of channels, and their dtype unless it is uint8: what each one's values are
# multiplied by, and what is then added.
Affine = Callable[..., tuple[np.ndarray, np.ndarray]]
# Makes an array of a shape and a dtype, as `np.empty` does.
Allocate = Callable[[tuple[int, ...], Any], np.ndarray]


class Batching(enum.Enum):
    """This says what becomes of arrays in a batch."""

    STACK = enum.auto()  # they must have one shape
    STACK_OR_LIST = enum.auto()
    LIST = enum.auto()  # never stacked, even if they happen to have one shape
    PAD = enum.auto()  # along their first axis, with a mask
    PAD_LAST = enum.auto()  # along their last


@dataclass(frozen=True)
class Viewport:
    """A viewport says which part of a row is wanted. All of its pictures are seen through the same
    window."""

    window: Callable[[Size], Window] = whole
    frames: Callable[[int], Sequence[int]] = range  # given a clip's length
    size: Size | None = None  # of every window, if that is known beforehand
    affine: Affine | None = None  # normalises pixels for training
    # The geometric steps that follow the window, given the size of the stored picture.
    warps: Callable[[Size], Sequence[Warp]] | None = None
    # In place of `frames`, it chooses among those of a whole video, given their times.
    moments: Callable[[np.ndarray], Sequence[int]] | None = None
    spread: bool = False  # whether the frames stand for all of a clip


@dataclass(frozen=True)
class ColumnType(ABC):
    name: ClassVar[str]  # in the manifest
    is_blob: ClassVar[bool] = True
    is_encoded: ClassVar[bool] = False  # a reader with `decode=False` leaves it as bytes
    is_overlay: ClassVar[bool] = False  # it is shown over another column
    has_sample_form: ClassVar[bool] = False  # a small column that `for_sample` changes
    cost: ClassVar[int] = 1  # of decoding one, roughly, in images

    if TYPE_CHECKING:  # a field of some types, and a constant of others

        @property
        def arrow_type(self) -> pa.DataType: ...

    @property
    def companions(self) -> dict[str, pa.DataType]:
        """These are the small columns of its row without which a value cannot be decoded."""
        return {}

    @property
    def index_columns(self) -> list[str]:
        """These are the small columns that it uses if they are there, its companions among them."""
        return list(self.companions)

    @property
    def internal_columns(self) -> list[str]:
        """These are the small columns that mean nothing once it is decoded."""
        return []

    @property
    def blank(self) -> Any:
        """This value stands for a null in a training sample, since torch cannot batch None."""
        return None

    @property
    def batching(self) -> Batching:
        return Batching.STACK_OR_LIST

    @abstractmethod
    def store(self, value: Any) -> Any:
        """Return the stored form of what a user's code returned. Raises UsageError if it does not
        fit."""

    def store_cells(self, name: str, value: Any) -> Row:
        """Return the stored form under `name`, with the companions that describe it."""
        return {name: self.store(value)}

    def load(self, stored: Any, row: Row) -> Any:
        """Return what a stage sees. A null stays None."""
        return None if stored is None else self.decode(stored, row, Viewport())

    def decode(self, stored: Any, row: Row, viewport: Viewport) -> Any:
        """Return a value that is not null, moved by the viewport's window. Raises BadInput."""
        return stored

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        """Return the cells that the blob `name` gives each sample. It is null in none of the
        rows."""
        pairs = zip(rows, viewports, strict=True)
        return [{name: self.decode(row[name], row, viewport)} for row, viewport in pairs]

    def for_batch(
        self, name: str, rows: list[Row], viewports: list[Viewport], allocate: Allocate
    ) -> Row | None:
        """Return what `for_training` gives, as columns, with `name` decoded straight into one
        array. The viewports have one `size`. None leaves the work to `for_training`."""
        return None

    def with_classes(self, count: int) -> Self:
        """This type, for a reader whose datasets have so many classes together."""
        return self

    def merged(self, later: "ColumnType") -> Self:
        """This type, once its dataset has also taken inputs that gave an equal one."""
        return self

    def relabelled(self, column: pa.ChunkedArray, labels: pa.Array) -> pa.ChunkedArray | pa.Array:
        """Return a small column, once each of its dataset's classes has got the label in
        `labels`."""
        return column

    def for_sample(self, stored: Any) -> Any:
        """Return what a training sample holds for a small value, which may be null."""
        return self.blank if stored is None else stored

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Return the RGB pictures that show a row, given those of the columns before this one."""
        return panels

    def as_array(self, stored: bytes, row: Row) -> np.ndarray | None:
        """Return a view of a blob that holds an array's bare values, or None if it is a file."""
        return None

    def extension(self, stored: bytes) -> str:
        """Return the extension of a file that holds this blob."""
        return "bin"

    def sidecar(self, stored: Any) -> tuple[str, bytes] | None:
        """Return the extension and content of the file in which other tools look for a small
        value."""
        return None

    def to_arrow(self, stored: list[Any]) -> pa.Array:
        return pa.array(stored, self.arrow_type)

    def from_arrow(self, array: pa.Array) -> list[Any]:
        return array.to_pylist()

    def to_json(self) -> dict[str, Any]:
        """Return all but the Arrow type, which the manifest's schema holds."""
        names = [field.name for field in dataclasses.fields(self) if field.name != "arrow_type"]
        return {"type": self.name, **{name: getattr(self, name) for name in names}}

    @classmethod
    def from_json(cls, stored: dict[str, Any], arrow_type: pa.DataType) -> Self:
        given = {**stored, "arrow_type": arrow_type}
        return cls(**{f.name: given[f.name] for f in dataclasses.fields(cls) if f.name in given})


Columns = dict[str, ColumnType]


def schema_of(columns: Columns) -> pa.Schema:
    return pa.schema((name, kind.arrow_type) for name, kind in columns.items())


def first_of(columns: Mapping[str, ColumnType], *types: type[ColumnType]) -> str | None:
    """Return the first column of the first of these types that there is one of."""
    found = (name for t in types for name, kind in columns.items() if isinstance(kind, t))
    return next(found, None)


def described(value: Any) -> str:
    """Describe a value that does not fit, for a message."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}"
    return f"{value!r:.60}"
