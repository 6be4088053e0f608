"""`collate` makes a batch of tensors from samples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from raydata.columns import Columns
from raydata.columns.base import Batching
from raydata.columns.boxes import BOX_LABELS, BOX_TYPES, BOXES
from raydata.columns.conventions import padding_mask_column, usual_type
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.dataset.samples import TypedSample


def collate(samples: Sequence[Row] | Mapping[str, np.ndarray]) -> Row:
    """Make a batch, as the `collate_fn` of a DataLoader or of Ray's `iter_torch_batches`.

    It stacks arrays and numbers, and lists everything else. Tensors of varying length are padded
    with zeros, and `NAME_mask` tells values from padding; for `text_embedding` it is `text_mask`.
    """
    if isinstance(samples, Mapping):
        return collate_columns(samples, BOX_TYPES if {BOXES, BOX_LABELS} <= set(samples) else {})
    columns = {name: [sample[name] for sample in samples] for name in samples[0]}
    return collate_columns(columns, samples[0].types if isinstance(samples[0], TypedSample) else {})


def collate_columns(columns: Mapping[str, Any], types: Columns) -> Row:
    """A column that `types` lacks is batched as is usual for its name."""
    batch: Row = {}
    for name, values in columns.items():
        batching = (types.get(name) or usual_type(name)).batching
        if batching is Batching.PAD and any(map(_is_array, values)):
            batch[name], batch[padding_mask_column(name)] = _padded(values)
        elif batching is Batching.PAD_LAST and all(map(_is_array, values)):
            padded, batch[padding_mask_column(name)] = _padded([as_tensor(v).T for v in values])
            batch[name] = padded.mT.contiguous()
        elif batching is Batching.LIST:
            batch[name] = list(map(with_tensors, values))
        elif isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            batch[name] = as_tensor(values)
        else:
            batch[name] = _stacked(name, list(values), batching)
    return batch


def _is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or (
        isinstance(value, np.ndarray) and value.dtype != object
    )


def _is_crops(value: Any) -> bool:
    """Tell whether a transform has given several tensors, as multi-crop recipes do."""
    return isinstance(value, list | tuple) and bool(value) and all(map(torch.is_tensor, value))


def as_tensor(value: np.ndarray | torch.Tensor) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value
    return torch.from_numpy(value if value.flags.writeable else value.copy())


def with_tensors(value: Any) -> Any:
    """Return an array as a tensor, a list of pictures as a list of tensors, and all else as is."""
    if type(value) is list and value and _is_array(value[0]):
        return list(map(with_tensors, value))
    return as_tensor(value) if _is_array(value) else value


def _padded(values: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """A null counts as no values at all."""
    nothing = as_tensor(next(filter(_is_array, values)))[:0]
    tensors = [nothing if value is None else as_tensor(value) for value in values]
    padded = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)
    lengths = torch.tensor([len(tensor) for tensor in tensors])
    return padded, torch.arange(padded.shape[1]) < lengths[:, None]


def _stacked(name: str, values: list[Any], batching: Batching) -> Any:
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        return torch.from_numpy(np.array(values))
    if all(map(_is_array, values)):
        if len({tuple(value.shape) for value in values}) == 1:
            return torch.utils.data.default_collate([as_tensor(value) for value in values])
        if batching is Batching.STACK:
            raise UsageError(
                f"The {name}s of a batch differ in size: give the reader a size, or use "
                "raydata.Loader with pad=, with collate_fn= or on a dataset with buckets."
            )
    elif all(map(_is_crops, values)) and len(set(map(len, values))) == 1:
        return [_stacked(name, list(crop), batching) for crop in zip(*values, strict=True)]
    return values
