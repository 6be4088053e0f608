"""A transform may give PIL images, arrays or tv_tensors. A sample holds plain tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image as Pillow
from torchvision import tv_tensors

from raydata.columns import Clip, Columns, ColumnType, Image, Mask
from raydata.columns.images import Images
from raydata.columns.raster import Raster
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media.pixels import CHANNELS
from raydata.training.augment.view import View


def is_photo(kind: ColumnType | None) -> bool:
    return kind.is_photo if isinstance(kind, Image) else isinstance(kind, Clip | Images)


def as_tensor(value: Any) -> Any:
    """Return a PIL image as (C, H, W), an array as a tensor, and anything else as it is."""
    if isinstance(value, Pillow.Image):
        value = np.atleast_3d(np.array(value)).transpose(2, 0, 1)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(np.require(value, requirements=["C", "W"]))
    return value.as_subclass(torch.Tensor) if isinstance(value, torch.Tensor) else value


def as_pillow(value: Any) -> Any:
    """Return uint8 (C, H, W) as a PIL image, and anything else as it is."""
    if not (isinstance(value, torch.Tensor) and value.dtype == torch.uint8 and value.ndim == 3):
        return value
    if len(value) not in CHANNELS.values():
        return value
    pixels = value.as_subclass(torch.Tensor).permute(1, 2, 0).contiguous().numpy()
    return Pillow.fromarray(pixels[..., 0] if len(value) == 1 else pixels)


def finished(
    sample: Mapping[str, Any], columns: Columns, main: str | None, view: View, row: Row
) -> Row:
    """Return plain tensors, and normalise the pictures, also those that a transform has added.
    The stored `row` says which of a raster's values marks no data."""
    made = {}
    for name, value in sample.items():
        kind = columns.get(name)
        if isinstance(kind, Mask) and isinstance(value, Pillow.Image):
            value = np.array(value, np.int64)
        if isinstance(kind, Image | Clip | Images):
            made[name] = finished_picture(name, value, kind, view, nodata_of(kind, row))
        elif kind is None and main is not None:
            made[name] = _added(name, value, columns[main], view)
        else:
            made[name] = as_tensor(value)
    return made


def nodata_of(kind: ColumnType, row: Row) -> float | None:
    return row.get(kind.nodata) if isinstance(kind, Raster) else None


def finished_picture(
    name: str, value: Any, kind: ColumnType, view: View, nodata: float | None = None
) -> Any:
    if type(value) in (list, tuple):
        return type(value)(finished_picture(name, each, kind, view, nodata) for each in value)
    pixels = as_tensor(value)
    if view.normalize is False or not isinstance(pixels, torch.Tensor):
        return pixels
    axis = _channel_axis(pixels, kind)
    if is_photo(kind) and (pixels.dtype != torch.uint8 or pixels.shape[axis] > 4):
        raise normalised_twice(f"{name} is {pixels.dtype} {tuple(pixels.shape)}")
    shape = -1, *[1] * (pixels.ndim - axis - 1)
    pair = view.affine(pixels.shape[axis], np.uint8 if pixels.dtype == torch.uint8 else np.float32)
    times, plus = (torch.tensor(values).view(shape) for values in pair)
    pixels = pixels.to(torch.float32, copy=True)
    if nodata is not None:
        pixels[pixels == nodata] = torch.nan
    pixels.mul_(times).add_(plus)
    return pixels if is_photo(kind) else pixels.nan_to_num_(0, 0, 0)


def normalised_twice(found: str) -> UsageError:
    return UsageError(
        f"normalize comes after transform and needs uint8 with the channels first, but {found}. "
        "Leave normalize out if transform does it."
    )


def _channel_axis(pixels: torch.Tensor, kind: ColumnType) -> int:
    """Axes before the channels are stacked views."""
    return max(0, pixels.ndim - (4 if isinstance(kind, Clip) else 3))


def _added(name: str, value: Any, main: ColumnType, view: View) -> Any:
    """A new value is a picture if its type says so, or if it is bytes in the main one's form."""
    if type(value) in (list, tuple):
        return type(value)(_added(name, each, main, view) for each in value)
    pixels = as_tensor(value)
    if not isinstance(pixels, torch.Tensor) or isinstance(value, tv_tensors.Mask):
        return pixels
    if not is_photo(main):
        is_picture = isinstance(value, tv_tensors.Image)
    elif pixels.dtype != torch.uint8 or pixels.ndim < 3:
        is_picture = False
    elif isinstance(value, Pillow.Image):
        is_picture = value.mode in ("RGB", getattr(main, "mode", ""))
    else:
        channels = 3, CHANNELS[getattr(main, "mode", "RGB")]
        is_marked = isinstance(value, tv_tensors.Image)
        is_picture = is_marked or pixels.shape[_channel_axis(pixels, main)] in channels
    return finished_picture(name, pixels, main, view) if is_picture else pixels
