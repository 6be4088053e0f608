"""`show` draws a batch as the model gets it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw

from raydata.core.api import public
from raydata.core.errors import UsageError
from raydata.media import overlay
from raydata.training.augment.view import View
from raydata.training.dataset.row_preview import spread

_SIDE = 256  # of a cell of one picture, at least
_LARGEST_SIDE = 512
_SHEET_WIDTH = 1280
_GAP, _TEXT_HEIGHT = 6, 28
_FRAMES = 4
_FIRST = ("image", "images", "clip", "pixel_values")
_NO_PICTURES = ("instances", "keypoints", "boxes", "audio", "text_embedding")


@public
def show(
    batch: Any,
    *,
    classes: Sequence[str] | None = None,
    normalize: bool | tuple[Any, Any] = False,
    most: int = 16,
) -> Image.Image:
    """Draw a batch, with its masks, boxes, instances and keypoints, and each key and label.

    A clip shows four frames, and a picture of many bands its first three.

    Args:
        batch: What a `Loader` or `collate` gives, on any device, or `(images, labels)`.
        classes: The labels' names, such as `dataset.classes`.
        normalize: What the reader was given for photos, to undo it. Otherwise floats outside
            0 to 1 are stretched from the batch's least value to its greatest.
        most: So many samples are drawn.

    Returns:
        A Pillow image, which a notebook displays and `.save("batch.png")` writes.
    """
    columns = _columns(batch)
    samples = [dict(_sample(columns, place)) for place in range(min(most, _length(columns)))]
    pictures = [list(_pictures(sample)) for sample in samples]
    if not any(pictures):
        names = ", ".join(map(str, columns))
        raise UsageError(f"show found no decoded picture in this batch, which has {names}.")
    paint = _Paint([each for own in pictures for each in own], normalize)
    cells = []
    for sample, own in zip(samples, pictures, strict=True):
        panels = [paint(name, picture) for name, picture in own]
        if np.ndim(mask := sample.get("mask", ())) == 2:
            panels = overlay.with_mask(panels, np.asarray(mask))
        panels = panels or [np.zeros((8, 8, 3), np.uint8)]  # a row of text alone
        _draw_objects(panels[0], sample)
        cells.append((_scaled(overlay.side_by_side(panels)), _text(sample, classes)))
    return _sheet(cells)


def _columns(batch: Any) -> Mapping[str, Any]:
    if isinstance(batch, Mapping):
        return batch
    values = batch if isinstance(batch, list | tuple) else [batch]
    columns = dict(zip(("image", "label"), values, strict=False))
    if getattr(columns.get("label"), "ndim", 0) == 3:
        columns["mask"] = columns.pop("label")
    return columns


def _is_views(name: str, values: Any) -> bool:
    """Tell a list with a batch for each view from a list with a value for each sample."""
    is_list = isinstance(values, list) and name != "clip"
    return is_list and {getattr(each, "ndim", 0) for each in values} == {4}


def _length(columns: Mapping[str, Any]) -> int:
    if getattr(columns.get("image"), "ndim", 4) == 3:
        raise UsageError("show takes a batch; `raydata.collate([sample])` makes one of a sample.")
    sized = (v[0] if _is_views(n, v) else v for n, v in columns.items())
    return min((len(values) for values in sized if hasattr(values, "__len__")), default=0)


def _sample(columns: Mapping[str, Any], place: int) -> Iterator[tuple[str, Any]]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        if not isinstance(value, torch.Tensor):
            return value
        return (value.float() if value.is_floating_point() else value).detach().cpu().numpy()

    for name, values in columns.items():
        if _is_views(name, values):
            yield name, plain([view[place] for view in values])
        elif hasattr(values, "__len__"):
            yield name, plain(values[place])


def _pictures(sample: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each picture with its channels first, and the name of its column."""
    for name in sorted(sample, key=lambda name: name not in _FIRST):
        values = sample[name] if isinstance(sample[name], list) else [sample[name]]
        for value in values if name not in _NO_PICTURES else ():
            shape: Any = value.shape if isinstance(value, np.ndarray) else ()
            if len(shape) == 4:
                frames = spread(shape[1], _FRAMES)
                own = value[:, frames].swapaxes(0, 1) if name == "clip" else value[:_FRAMES]
                yield from ((name, frame) for frame in own)
            elif len(shape) == 3:
                yield name, value
            elif len(shape) == 2 and name in ("depth", "target"):
                yield name, value[None]


class _Paint:
    """This turns pictures into RGB bytes, with one scale for each column of the batch."""

    def __init__(self, pictures: list[tuple[str, np.ndarray]], normalize: Any) -> None:
        self._view = View(normalize=normalize)
        self._ranges: dict[str, tuple[float, float]] = {}
        for name, picture in pictures:
            if len(known := picture[:3][np.isfinite(picture[:3])]):
                low, high = self._ranges.get(name, (0, 1))
                self._ranges[name] = min(low, float(known.min())), max(high, float(known.max()))

    def __call__(self, name: str, picture: np.ndarray) -> np.ndarray:
        if picture.dtype != np.uint8:
            is_photo = name not in ("depth", "latent") and len(picture) <= 4
            if self._view.normalize is not False and is_photo and picture.dtype.kind == "f":
                times, plus = np.reshape(self._view.affine(len(picture), np.uint8), (2, -1, 1, 1))
                shares = (picture - plus) / times / 255
            else:
                low, high = self._ranges.get(name, (0, 1))
                shares = (picture - low) / (high - low)
            picture = np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)
        return picture[[0, 1, 2] if len(picture) >= 3 else [0, 0, 0]].transpose(1, 2, 0).copy()


def _draw_objects(picture: np.ndarray, sample: Mapping[str, Any]) -> None:
    boxes, instances, keypoints = (
        sample.get(name, ()) for name in ("boxes", "instances", "keypoints")
    )
    count = max(map(len, (boxes, instances, keypoints)))
    colours = overlay.colours_of(np.asarray(sample.get("box_labels", np.zeros(count))))
    for mask, colour in zip(instances, colours, strict=False):
        overlay.draw_instance(picture, mask, colour)
    for box, colour in zip(boxes, colours, strict=False):
        overlay.draw_box(picture, box, colour)
    for points, colour in zip(keypoints, colours, strict=False):
        overlay.draw_keypoints(picture, points, colour, ())


def _scaled(picture: np.ndarray) -> Image.Image:
    image, height = Image.fromarray(picture), len(picture)
    if height < _SIDE:  # each pixel stays a square of its own colour
        factor = max(1, min(_SIDE // height, _SHEET_WIDTH // image.width))
        return image.resize((image.width * factor, height * factor), Image.Resampling.NEAREST)
    image.thumbnail((_SHEET_WIDTH, _LARGEST_SIDE))
    return image


def _text(sample: Mapping[str, Any], classes: Sequence[str] | None) -> list[str]:
    def named(index: int) -> str:
        return classes[index] if classes and 0 <= index < len(classes) else str(index)

    label = np.asarray(sample.get("box_labels", sample.get("label", ())))
    if label.dtype.kind == "f" and label.ndim == 1:  # a weight for each class, as MixUp gives
        largest = [index for index in np.argsort(-label)[:3] if label[index] > 0]
        names = [f"{named(index)} {label[index]:.2f}" for index in largest]
    elif label.dtype.kind in "iu":
        names = [named(index) for index in dict.fromkeys(label.ravel().tolist()) if index >= 0]
    else:
        names = [f"{value:.4g}" for value in label.ravel()[:3] if label.dtype.kind == "f"]
    lines = ", ".join(names) or sample.get("caption") or "", sample.get("key", "")
    return [" ".join(str(line)[:200].split()) for line in lines]


def _sheet(cells: list[tuple[Image.Image, list[str]]]) -> Image.Image:
    width = max(image.width for image, _ in cells)
    height = max(image.height for image, _ in cells) + _TEXT_HEIGHT
    across = min(len(cells), max(1, _SHEET_WIDTH // width))
    size = across * (width + _GAP) + _GAP, math.ceil(len(cells) / across) * (height + _GAP) + _GAP
    sheet = Image.new("RGB", size, "white")
    for place, (image, lines) in enumerate(cells):
        cell = Image.new("RGB", (width, height), "white")  # which cuts a long line off
        cell.paste(image)
        ImageDraw.Draw(cell).multiline_text((0, image.height + 2), "\n".join(lines), "black")
        row, column = divmod(place, across)
        sheet.paste(cell, (_GAP + column * (width + _GAP), _GAP + row * (height + _GAP)))
    return sheet
