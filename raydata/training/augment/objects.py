"""A user's transform gets per-object columns as torchvision's v2 knows them, and is checked."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional

from raydata.columns import Columns, Image, Mask, first_of, objects
from raydata.columns.boxes import Boxes
from raydata.columns.instances import Instances
from raydata.columns.keypoints import Keypoints
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media.geometry import Size


def as_tv_tensors(sample: Row, columns: Columns) -> Row:
    """Return the sample with its per-object columns as tensors. Since v2's keypoints are only x
    and y, their visibility goes beside them, as `keypoints_visibility`."""
    size, marked = _picture_size(sample, columns), dict(sample)
    for name, kind in objects.per_object(columns).items():
        if not isinstance(sample.get(name), np.ndarray | torch.Tensor):
            continue
        marked[name] = tensor = torch.as_tensor(sample[name])
        if size and isinstance(kind, Boxes):
            marked[name] = tv_tensors.BoundingBoxes(tensor, format="XYXY", canvas_size=size[::-1])
        elif isinstance(kind, Instances):
            marked[name] = tv_tensors.Mask(tensor)
        elif size and isinstance(kind, Keypoints):
            points, visibility = _swapping_types(kind.mirrored)
            marked[name] = points(tensor[..., :2].contiguous(), canvas_size=size[::-1])
            marked[_visibility(name)] = tensor[..., 2].contiguous().as_subclass(visibility)
    return marked


def checked(result: Mapping[str, Any], given: Row, columns: Columns) -> Row:
    """Return what a transform made of `given`, which came from `as_tv_tensors`, with whole
    keypoints again. Raises UsageError if its columns do not agree."""
    sample, size = dict(result), _picture_size(result, columns)
    before = _picture_size(given, columns)
    for name, kind in columns.items():
        if sample.get(name) is None:
            continue
        if isinstance(kind, Keypoints) and _visibility(name) in given:
            visibility = sample.pop(_visibility(name), given[_visibility(name)])
            sample[name] = _joined(name, sample[name], visibility, size)
        is_aligned = isinstance(kind, Mask) and before and _size(given.get(name)) == before
        if is_aligned and size and (own := _size(sample[name])) and own != size:
            raise UsageError(
                f"The transform gave an image of {size[0]}x{size[1]} and a {name} of "
                f"{own[0]}x{own[1]}: move them together, as v2 does with a whole sample."
            )
    return objects.checked(sample, given, columns, size)


def _visibility(name: str) -> str:
    return f"{name}_visibility"


def _joined(name: str, points: Any, visibility: Any, size: Size | None) -> torch.Tensor:
    points, visibility = (
        torch.as_tensor(value).as_subclass(torch.Tensor).float() for value in (points, visibility)
    )
    if points.shape[-1:] == (3,):
        return points
    if points.shape != (*visibility.shape, 2):
        raise UsageError(
            f"The transform gave {name} shaped {tuple(points.shape)} and {_visibility(name)} "
            f"shaped {tuple(visibility.shape)}: drop an object from both."
        )
    labelled = visibility > 0
    if size:  # v2 mirrors a point at the very edge to -1
        labelled &= ((points >= -1) & (points <= torch.tensor(size))).all(dim=-1)
    return torch.where(labelled[..., None], torch.cat([points, visibility[..., None]], -1), 0)


def _picture_size(sample: Mapping[str, Any], columns: Columns) -> Size | None:
    """A picture whose channels a transform has put last has no size that can be told."""
    picture = sample.get(first_of(columns, Image) or "")
    shape: Any = getattr(picture, "shape", ())
    return None if len(shape) == 3 and shape[2] <= 4 < shape[0] else _size(picture)


def _size(picture: Any) -> Size | None:
    if isinstance(picture, np.ndarray | torch.Tensor):
        return (picture.shape[-1], picture.shape[-2]) if picture.ndim > 1 else None
    return getattr(picture, "size", None)  # of a Pillow image


@functools.cache
def _swapping_types(mirrored: tuple[int, ...]) -> tuple[type, type]:
    """Return types for keypoints and their visibility, whose left and right v2's flips swap."""

    class Points(tv_tensors.KeyPoints):
        pass

    class Visibility(tv_tensors.TVTensor):
        pass

    for flip in (functional.horizontal_flip, functional.vertical_flip):

        @functional.register_kernel(flip, Points)
        def flipped(points: Points, flip: Any = flip) -> Points:
            plain = tv_tensors.KeyPoints(points, canvas_size=points.canvas_size)
            return Points(flip(plain)[:, list(mirrored)], canvas_size=points.canvas_size)

        @functional.register_kernel(flip, Visibility)
        def swapped(visibility: Visibility) -> Visibility:
            return visibility[:, list(mirrored)].as_subclass(Visibility)

    return Points, Visibility
