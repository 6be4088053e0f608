"""A tensor is an array of numbers, such as an embedding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from raydata.columns.base import Batching, ColumnType, Viewport, described
from raydata.core.errors import UsageError
from raydata.core.records import Row

Shape = tuple[int | None, ...]  # only the first axis may be None, and vary from row to row


def tensor_layout(kind: pa.DataType) -> tuple[pa.DataType, Shape] | None:
    """Return the type of the numbers and their shape, or None if `kind` is not that of a tensor."""
    shape: list[int | None] = []
    if isinstance(kind, pa.FixedShapeTensorType):
        if kind.permutation and kind.permutation != sorted(kind.permutation):
            return None
        shape, kind = kind.shape, kind.value_type
    else:
        if pa.types.is_list(kind) and pa.types.is_fixed_size_list(kind.value_type):
            shape, kind = [None], kind.value_type
        while pa.types.is_fixed_size_list(kind):
            shape, kind = [*shape, kind.list_size], kind.value_type
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return (kind, tuple(shape)) if numeric and shape and 0 not in shape else None


def as_numbers(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor, perhaps on a GPU or in bfloat16
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    try:
        return np.asarray(value)
    except ValueError:  # lists of unequal lengths
        return np.asarray(None)


def exactly(array: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """Return the array in this type, or None if that would change more than a float's precision."""
    if array.dtype.kind not in "biuf":
        return None
    with np.errstate(invalid="ignore"):
        typed = array.astype(dtype, copy=False)
    return typed if dtype.kind == "f" or np.array_equal(typed, array) else None


@dataclass(frozen=True)
class Tensor(ColumnType):
    """A tensor is stored as its little-endian values. In Arrow it is fixed-size lists, perhaps
    under one list of any length, or a `fixed_shape_tensor`."""

    name = "tensor"
    arrow_type: pa.DataType = pa.null()

    def __post_init__(self) -> None:
        if tensor_layout(self.arrow_type) is None:
            raise UsageError(f"{self.arrow_type} is not the Arrow type of a tensor.")

    @classmethod
    def of(cls, dtype: Any, shape: Sequence[int | None]) -> Self:
        """Make the type from a NumPy dtype and a shape, as in `Tensor.of("float32", (None,
        512))`."""
        kind = pa.from_numpy_dtype(np.dtype(dtype))
        for length in reversed(shape):
            kind = pa.list_(kind) if length is None else pa.list_(kind, length)
        return cls(kind)

    @cached_property
    def _layout(self) -> Any:
        return tensor_layout(self.arrow_type)

    @cached_property
    def dtype(self) -> np.dtype:
        kind = self._layout[0]
        code = (
            "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        )
        return np.dtype(f"<{code}{kind.bit_width // 8}")

    @property
    def shape(self) -> Shape:
        return self._layout[1]

    @property
    def batching(self) -> Batching:
        return Batching.PAD if self.shape[0] is None else Batching.STACK_OR_LIST

    @cached_property
    def _step(self) -> int:
        """Count the bytes of a value, or of one place on its variable axis."""
        return self.dtype.itemsize * math.prod(filter(None, self.shape))

    def takes(self, shape: tuple[int, ...]) -> bool:
        return bool(shape) and shape[1:] == self.shape[1:] and self.shape[0] in (None, shape[0])

    def store(self, value: Any) -> bytes | None:
        if value is None:
            return None
        array = as_numbers(value)
        if self.shape[0] is None and array.shape == (0,):
            return b""
        # Arrow itself takes the values of a fixed_shape_tensor flat.
        flat = isinstance(self.arrow_type, pa.FixedShapeTensorType) and array.ndim == 1
        fits = array.size * self.dtype.itemsize == self._step if flat else self.takes(array.shape)
        if fits and (typed := exactly(array, self.dtype)) is not None:
            return typed.tobytes()
        shape = ", ".join("any" if length is None else str(length) for length in self.shape)
        shown = described(value if array.dtype.kind == "O" else array)
        raise UsageError(f"This column takes {self.dtype} values shaped ({shape}), not {shown}.")

    def as_array(self, stored: bytes, row: Row) -> np.ndarray:
        return np.frombuffer(stored, self.dtype).reshape([length or -1 for length in self.shape])

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        return self.as_array(stored, row).copy()

    def to_arrow(self, stored: list[Any]) -> pa.Array:
        # A null takes up room in fixed-size lists.
        absent = b"" if self.shape[0] is None else bytes(self._step)
        values = [absent if value is None else value for value in stored]
        missing = pa.array([value is None for value in stored], pa.bool_())
        numbers = pa.array(np.frombuffer(b"".join(values), self.dtype))

        def nested(kind: pa.DataType, mask: pa.Array | None = None) -> pa.Array:
            if isinstance(kind, pa.FixedShapeTensorType):
                return pa.ExtensionArray.from_storage(kind, nested(kind.storage_type, mask))
            if pa.types.is_list(kind):
                ends = np.cumsum([0, *(len(v) // self._step for v in values)], dtype=np.int32)
                inner = nested(kind.value_type)
                return pa.ListArray.from_arrays(pa.array(ends), inner, kind, mask=mask)
            if pa.types.is_fixed_size_list(kind):
                inner = nested(kind.value_type)
                return pa.FixedSizeListArray.from_arrays(inner, type=kind, mask=mask)
            return numbers

        return nested(self.arrow_type, missing)

    def from_arrow(self, array: pa.Array) -> list[Any]:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        return [self._packed(cell.values) if cell.is_valid else None for cell in array]

    def _packed(self, values: pa.Array) -> bytes:
        while not values.null_count and pa.types.is_fixed_size_list(values.type):
            values = values.flatten()
        if values.null_count:
            raise UsageError("A tensor may be null as a whole, but none of its values may.")
        return values.to_numpy().astype(self.dtype, copy=False).tobytes()
