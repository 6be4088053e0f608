"""`Views` makes several pictures of each one, as contrastive and multi-crop training need."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from raydata.core.errors import UsageError
from raydata.training.augment.tensors import as_tensor

Pipeline = Callable[[Any], Any]


class Views:
    """This transform replaces `image`, or `clip`, by a column for each argument.

    `Views(large=[first, second], small=[third] * 8)` gives `large` shaped (2, C, H, W) and `small`
    shaped (8, C, h, w). Every view has its own draws, and a JPEG is decoded once for all of them.

    Args:
        columns: For each new column, a list of pipelines that give one size. A pipeline that is
            not in a list gives (C, H, W).
    """

    def __init__(self, **columns: Sequence[Pipeline] | Pipeline) -> None:
        if not columns:
            raise UsageError("Views needs a column, as in Views(views=[first, second]).")
        self.columns: dict[str, list[Pipeline] | Pipeline] = {}
        for name, given in columns.items():
            pipelines = list(given) if isinstance(given, Sequence) else [given]
            if not pipelines or not all(map(callable, pipelines)):
                raise UsageError(f"{name} must be a list of transforms, not {given!r:.60}.")
            self.columns[name] = pipelines if isinstance(given, Sequence) else given

    def __call__(self, sample: Any) -> dict[str, Any]:
        """Make the views of a picture, or of a sample's `image`, in Python."""
        made = dict(sample) if isinstance(sample, Mapping) else {"image": sample}
        picture = made.pop("image")

        def view(pipeline: Pipeline) -> Any:
            own = picture.clone() if isinstance(picture, torch.Tensor) else picture
            return as_tensor(pipeline(own))

        for name, given in self.columns.items():
            made[name] = view(given) if callable(given) else stacked(name, list(map(view, given)))
        return made

    def __repr__(self) -> str:
        counts = (f"{n}={1 if callable(each) else len(each)}" for n, each in self.columns.items())
        return f"Views({', '.join(counts)})"


def stacked(name: str, views: Sequence[Any]) -> Any:
    """Return one sample's views of a column as one array or tensor."""
    kinds = [(tuple(view.shape), view.dtype) for view in views if hasattr(view, "shape")]
    if len(kinds) < len(views):
        raise UsageError(f"Each pipeline of {name} must give one picture.")
    if len(set(kinds)) > 1:
        found = " and ".join(f"{dtype} {shape}" for shape, dtype in dict.fromkeys(kinds))
        raise UsageError(f"The views of {name} are {found}: give each kind a name of its own.")
    return np.stack(views) if isinstance(views[0], np.ndarray) else torch.stack(list(views))
