"""An array is a tensor whose shape may differ from row to row, such as a latent."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns.base import Viewport, described
from raydata.columns.opaque import Binary
from raydata.columns.tensor import as_numbers, exactly
from raydata.core.errors import BadInput, UsageError
from raydata.core.records import Row


@dataclass(frozen=True)
class Array(Binary):
    """An array is stored as a `.npy` file. The small column `shape` repeats its shape, so that
    batches can be planned from the index."""

    name = "array"
    dtype: str = "float32"
    shape: str = "shape"

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return {self.shape: pa.list_(pa.int32())}

    @property
    def index_columns(self) -> list[str]:
        return []

    def extension(self, stored: bytes) -> str:
        return "npy"

    def store(self, value: Any) -> bytes | None:
        return self.store_cells("", value)[""]

    def store_cells(self, name: str, value: Any) -> Row:
        if value is None:
            return {name: None, self.shape: None}
        array = as_numbers(value)
        if (typed := exactly(array, np.dtype(self.dtype))) is None or not array.ndim:
            shown = described(value if array.dtype.kind == "O" else array)
            raise UsageError(f"This column takes arrays of {self.dtype}, not {shown}.")
        np.save(file := io.BytesIO(), np.ascontiguousarray(typed))
        return {name: file.getvalue(), self.shape: list(array.shape)}

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        try:
            return np.load(io.BytesIO(stored))
        except (ValueError, EOFError) as error:
            raise BadInput("corrupt", f"it is no .npy file ({error})") from None
