"""A user's transform runs with its random numbers seeded by the sample and the epoch."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image as Pillow
from torchvision import tv_tensors

from raydata.columns import Clip, Columns, Image, Mask, first_of
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.augment.view import View
from raydata.training.compat.object_search import albumentations_pipelines

_EXAMPLE = 'lambda sample: {**sample, "image": f(sample["image"])}'
_seeding = threading.RLock()  # the generators belong to the whole process


def transformed(
    samples: list[Row], seeds: Sequence[int], columns: Columns, view: View
) -> list[Row]:
    """Apply the view's transform to torch tensors, and then normalise them. The program's own
    random numbers are left as they were."""
    pipelines = albumentations_pipelines(view.transform)
    results = []
    with _seeding, _generators_restored():
        for sample, seed in zip(samples, seeds, strict=True):
            random.seed(seed)
            np.random.seed(seed % (1 << 32))
            torch.default_generator.manual_seed(seed)
            for number, pipeline in enumerate(pipelines):
                pipeline.set_random_seed((seed + number) % (1 << 32))
            given = _as_tv_tensors(sample, columns)
            results.append(_as_plain_tensors(_called(view.transform, given), columns, view))
    return results


def _called(function: Callable[[Row], Row], sample: Row) -> Mapping[str, Any]:
    key = sample.get("key")
    try:
        result = function(sample)
    except Exception as error:
        which = "a sample" if key is None else repr(key)
        error.add_note(f"transform failed on {which}. It takes and gives a dict, as in {_EXAMPLE}")
        raise
    if not isinstance(result, Mapping):
        got = type(result).__name__
        raise UsageError(f"transform must return a dict, as in {_EXAMPLE}, not a {got}.")
    return result


def _as_tv_tensors(sample: Row, columns: Columns) -> Row:
    """Give tensors the classes by which torchvision's v2 moves masks and boxes with the image."""
    marked = {n: torch.from_numpy(v) if type(v) is np.ndarray else v for n, v in sample.items()}
    image = sample.get(first_of(columns, Image) or "")
    for name, kind in columns.items():
        if not isinstance(tensor := marked.get(name), torch.Tensor):
            continue
        if isinstance(kind, Image):
            marked[name] = tv_tensors.Image(tensor)
        elif kind.name in ("mask", "depth"):
            marked[name] = tv_tensors.Mask(tensor)
        elif kind.name == "boxes" and isinstance(image, np.ndarray):
            canvas = image.shape[1:]
            marked[name] = tv_tensors.BoundingBoxes(tensor, format="XYXY", canvas_size=canvas)
    return marked


def _as_plain_tensors(sample: Mapping[str, Any], columns: Columns, view: View) -> Row:
    finished = {}
    for name, value in sample.items():
        if isinstance(value, Pillow.Image):
            is_mask = isinstance(columns.get(name), Mask)
            value = np.array(value, np.int64) if is_mask else np.atleast_3d(np.array(value))
            value = value if is_mask else value.transpose(2, 0, 1)
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            value = torch.from_numpy(np.require(value, requirements=["C", "W"]))
        if isinstance(value, torch.Tensor):
            value = value.as_subclass(torch.Tensor)
            if view.normalize is not False and isinstance(columns.get(name), Image | Clip):
                value = _normalised(name, value, view)
        finished[name] = value
    return finished


def _normalised(name: str, pixels: torch.Tensor, view: View) -> torch.Tensor:
    if pixels.dtype != torch.uint8 or len(pixels) > 4:
        raise UsageError(
            f"normalize comes after transform and needs uint8 with the channels first, but {name} "
            f"is {pixels.dtype} {tuple(pixels.shape)}. Leave normalize out if transform does it."
        )
    shape = -1, *[1] * (pixels.ndim - 1)
    times, plus = (torch.tensor(values).view(shape) for values in view.affine(len(pixels)))
    return pixels.float().mul_(times).add_(plus)


@contextlib.contextmanager
def _generators_restored() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
