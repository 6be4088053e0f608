"""torch can hardly compute with unsigned integers of 16 or 32 bits, so a transform gets floats.

Those keep the stored values. torchvision takes floats to lie between 0 and 1, so they are scaled
for its steps that depend on the range.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from raydata.columns import Columns, Image
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.augment import libraries
from raydata.training.augment.tensors import is_photo

_USE_THE_RANGE = {
    *("ColorJitter", "RandomPhotometricDistort", "RandomInvert", "RandomPosterize"),
    *("RandomEqualize", "RandomAutocontrast", "RandomAdjustSharpness", "RandomSolarize"),
    *("RandAugment", "TrivialAugmentWide", "AutoAugment", "AugMix"),
}


class DeepPictures:
    """These are the pictures of one sample that are not 8-bit photos."""

    def __init__(self, sample: Row, columns: Columns) -> None:
        self._types = {
            name: sample[name].dtype
            for name, kind in columns.items()
            if isinstance(kind, Image) and not is_photo(kind)
            if isinstance(sample.get(name), np.ndarray)
        }
        # These have been widened, and still have their stored values. Each has its largest.
        self._tops = {
            name: np.iinfo(dtype).max
            for name, dtype in self._types.items()
            if dtype.kind == "u" and dtype.itemsize > 1
        }

    def widened(self, sample: Row) -> Row:
        return sample | {name: sample[name].astype(np.float32) for name in self._tops}

    def around(self, step: Any, sample: Any, call: Callable[[Any, Any], Any]) -> Any:
        """Call a step so that it does what it would to the stored types."""
        if not self._types:
            return call(step, sample)
        names = {kind.__name__ for kind in libraries.known([step])}
        if type(step).__name__ in ("ToTensor", "PILToTensor") and names:  # they take no tensors
            is_scaling = type(step).__name__ == "ToTensor"
            bytes_ = [n for n, dtype in self._types.items() if dtype == np.uint8 and is_scaling]
            return _scaled(sample, dict.fromkeys(bytes_, 1 / 255))
        down = {name: 1 / top for name, top in self._tops.items()}
        if names & {"ToDtype", "ConvertImageDtype"}:
            self._tops = {}
            return call(step, _scaled(sample, down) if getattr(step, "scale", True) else sample)
        if not names & _USE_THE_RANGE:
            return call(step, sample)
        sample = _scaled(sample, down)
        for name in self._types.keys() & sample.keys():
            pixels = sample[name]
            if pixels.is_floating_point() and ((pixels < 0) | (pixels > 1.00001)).any():
                raise UsageError(
                    f"{libraries.name_of(step)} would clip {name} to the range from 0 to 1: "
                    "scale it to that first."
                )
        return _scaled(call(step, sample), self._tops)


def _scaled(sample: Row, factors: dict[str, Any]) -> Row:
    present = [name for name in factors if isinstance(sample.get(name), torch.Tensor)]
    return {**sample, **{name: tv_tensors.Image(sample[name] * factors[name]) for name in present}}
