"""These small columns say what a row is to be trained on, or with which others it belongs."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from raydata.columns.value import Value


@dataclass(frozen=True)
class SplitName(Value):
    """This column holds the split that a row was shipped in."""

    name = "split"
    arrow_type: pa.DataType = pa.string()


@dataclass(frozen=True)
class Group(Value):
    """Rows with one value, such as a patient's, are on one side of a hashed split."""

    name = "group"


@dataclass(frozen=True)
class PerceptualHash(Value):
    """This column holds raydata's own hash, in hexadecimal. Another program's hashes cannot be
    compared with it."""

    name = "phash"
    arrow_type: pa.DataType = pa.string()


@dataclass(frozen=True)
class DuplicateOf(Value):
    """This column holds the key of the row that is kept in this one's place. A kept row has
    null."""

    name = "duplicate_of"
    arrow_type: pa.DataType = pa.string()


@dataclass(frozen=True)
class DuplicateIn(Value):
    """This column names the dataset that has that key, or null if it is this one."""

    name = "duplicate_in"
    arrow_type: pa.DataType = pa.string()


@dataclass(frozen=True)
class DuplicateGroup(Value):
    """This column names the group whose side of a hashed split a row's own group takes, since
    duplicates link the two. Null where no duplicate is involved."""

    name = "duplicate_group"
    arrow_type: pa.DataType = pa.string()


@dataclass(frozen=True)
class Number(Value):
    """This label is a target in itself, and no index into the classes."""

    name = "number"
    arrow_type: pa.DataType = pa.float64()

    @property
    def blank(self) -> Any:
        return math.nan if pa.types.is_floating(self.arrow_type) else -1


@dataclass(frozen=True)
class ClassList(Value):
    """A class list holds indices into the dataset's classes, which a mixture of datasets
    renumbers."""

    arrow_type: pa.DataType = pa.list_(pa.int64())

    def relabelled(self, column: pa.ChunkedArray, labels: pa.Array) -> pa.Array:
        lists = pa.concat_arrays([pa.array([], column.type), *column.chunks])
        values = labels.take(lists.values)
        return pa.ListArray.from_arrays(lists.offsets, values, lists.type, mask=lists.is_null())


@dataclass(frozen=True)
class LabelSet(ClassList):
    """A label set has several classes for each row. A training sample has a 1 or a 0 for every
    class, or -1 throughout if the row has no label at all."""

    name = "labels"
    has_sample_form = True
    classes: int = field(default=0, compare=False)  # a reader's, since an append adds to them

    def with_classes(self, count: int) -> Self:
        return replace(self, classes=count)

    def for_sample(self, stored: list[int] | None) -> np.ndarray:
        target = np.full(self.classes, -1 if stored is None else 0, np.float32)
        target[stored or []] = 1
        return target

    def to_json(self) -> dict[str, Any]:
        return {"type": self.name}
