"""With `buckets="NAME"`, the rows of a batch have one value of that column, or one shape of it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Tensor
from raydata.columns.array import Array
from raydata.core.errors import UsageError, one_line
from raydata.training.dataset.selection import Selection

_MOST_BUCKETS = 4096


def column_buckets(selection: Selection, name: str) -> np.ndarray:
    """Return the number of each row's bucket. Nulls of a small column are a bucket of their own."""
    kind = selection.type_of(name)
    if isinstance(kind, Tensor):
        raise UsageError(f"{name} is batched at any length, so it needs no buckets.")
    values = selection.column(kind.shape if isinstance(kind, Array) else name)[1]
    if isinstance(kind, Array) and values.null_count:
        raise UsageError(
            f"{values.null_count:,} rows have no {name}: annotate them, or give "
            f'filter="{kind.shape} is not null".'
        )
    try:
        if pa.types.is_list(values.type):
            values = pc.binary_join(values.cast(pa.list_(pa.string())), "\0")
        elif pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        distinct = pc.unique(values)
        if len(distinct) <= _MOST_BUCKETS:
            return pc.index_in(values, distinct.sort()).to_numpy().astype(np.int16)
    except pa.ArrowException as error:
        raise UsageError(
            f"buckets cannot compare the values of {name} ({one_line(error)})."
        ) from None
    raise UsageError(
        f"{name} has {len(distinct):,} different values, and buckets takes at most "
        f"{_MOST_BUCKETS:,}: annotate a coarser column."
    )
