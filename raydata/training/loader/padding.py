"""Pictures of any size are padded into one batch, at the right and the bottom."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from raydata.columns import Clip, Columns, Image, Mask, first_of
from raydata.columns.base import Allocate
from raydata.columns.conventions import usual_type
from raydata.columns.picture import Picture
from raydata.columns.targets import Depth, TargetImage
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.dataset.shards import ShardDataset

IMAGE_SIZE = "image_size"
_INSTANCES = "instances"
_IGNORE = 255
_LARGEST = 4096


@dataclass(frozen=True)
class Padding:
    """Boxes and keypoints need no change, since the top left corner stays where it is."""

    multiple: int  # of the batch's height and width
    ignore: int  # fills masks

    @classmethod
    def of(cls, pad: Any, sources: Sequence[ShardDataset]) -> Self:
        if not isinstance(pad, numbers.Integral) or not 1 <= int(pad) <= _LARGEST:
            raise UsageError(f"pad must be a whole number from 1 to {_LARGEST}, not {pad!r}.")
        masked = [data.selection for data in sources if first_of(data.selection.columns, Mask)]
        jobs = [reader.folder.finished().job for each in masked for reader in each.readers]
        values = {job.options.get("mask_ignore", _IGNORE) for job in jobs} or {_IGNORE}
        if len(values) > 1:
            raise UsageError(f"pad needs masks with one ignore value, not {sorted(values)}.")
        return cls(int(pad), values.pop())

    def columns(self, columns: Row, types: Columns, allocate: Allocate) -> Row:
        """Return the columns with each picture's as one array, and the unpadded sizes."""
        kinds = {name: types.get(name) or usual_type(name) for name in columns}
        main = first_of(kinds, Image, Clip, Mask)
        if main is None or not all(getattr(each, "ndim", 0) >= 2 for each in columns[main]):
            raise UsageError("pad needs a decoded picture in every sample.")
        if IMAGE_SIZE in columns:
            raise UsageError(f"pad adds {IMAGE_SIZE}, so leave that out of columns.")
        sizes = np.array([each.shape[-2:] for each in columns[main]], np.int64)
        canvas = self._rounded(sizes.max(0))
        padded = {**columns, IMAGE_SIZE: sizes}
        for name, values in columns.items():
            if name == _INSTANCES and all(getattr(each, "ndim", 0) == 3 for each in values):
                padded[name] = [_stacked(name, [each], canvas, 0, np.empty)[0] for each in values]
            elif isinstance(kind := kinds[name], Picture) and all(v is not None for v in values):
                own = np.array([each.shape[-2:] for each in values])
                if isinstance(kind, TargetImage):  # it keeps its scale
                    size = np.maximum(own, canvas * own // sizes).max(0)
                else:
                    size = self._rounded(own.max(0))
                padded[name] = _stacked(name, values, size, self._fill(kind), allocate)
        return padded

    def _rounded(self, size: np.ndarray) -> np.ndarray:
        return -(-size // self.multiple) * self.multiple

    def _fill(self, kind: Picture) -> float:
        return self.ignore if isinstance(kind, Mask) else math.nan if isinstance(kind, Depth) else 0


def _stacked(
    name: str, values: Sequence[Any], size: np.ndarray, fill: float, allocate: Allocate
) -> np.ndarray:
    arrays = [each.numpy() if isinstance(each, torch.Tensor) else each for each in values]
    if len(leading := {array.shape[:-2] for array in arrays}) > 1:
        raise UsageError(
            f"pad evens out only height and width, and the {name}s of a batch also differ before "
            f"those: {sorted(leading)}. Give clip_len or collate_fn."
        )
    dtype = np.result_type(
        *{array.dtype for array in arrays}, *[np.min_scalar_type(fill)] * bool(fill)
    )
    out = allocate((len(arrays), *leading.pop(), *size.tolist()), dtype)
    for target, array in zip(out, arrays, strict=True):
        height, width = array.shape[-2:]
        target[..., :height, :width] = array
        target[..., :height, width:] = target[..., height:, :] = fill
    return out
