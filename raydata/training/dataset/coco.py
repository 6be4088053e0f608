"""A detector's predictions become COCO results, in the photos that the objects were drawn on."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import first_of
from raydata.columns.boxes import IMAGE_ID, TO_ORIGINAL, Boxes, ToOriginal
from raydata.columns.categories import Categories
from raydata.columns.conventions import KEY, ORIGINAL_SIZE
from raydata.core.errors import UsageError, opt
from raydata.core.log import warn_once
from raydata.core.options import Pixels
from raydata.core.records import Row
from raydata.media import boxes
from raydata.media.geometry import Size, Warp, fit, whole
from raydata.media.instances import Runs
from raydata.training.dataset.selection import Selection

_FORM = "a dict of boxes and labels, and perhaps scores, masks and keypoints"
_SURE = 0.5  # of a pixel in a soft mask


class CocoResults:
    """This finds rows by their keys, and undoes what the build and the reader did to them."""

    def __init__(
        self, selection: Selection, warps: Callable[[Size], Sequence[Warp] | None]
    ) -> None:
        """`warps` gives what the reader does to a stored picture, or None if that varies."""
        if len(selection.readers) > 1:
            raise UsageError("to_coco needs one dataset, since the ids of several would clash.")
        reader, self._warps, self._classes = selection.readers[0], warps, selection.classes
        columns, job = reader.spec.columns, reader.folder.finished().job
        names, self._fit = [KEY, "width", "height"], None
        if isinstance(columns.get(TO_ORIGINAL), ToOriginal):
            names += [n for n in (TO_ORIGINAL, IMAGE_ID, "tile_x") if n in reader.spec.small]
        elif first_of(columns, Boxes) and "fit" in job.options and not job.options["transform"]:
            names, self._fit = [*names, *ORIGINAL_SIZE], Pixels.pick(job.options)
            warn_once(
                f"An earlier raydata built {reader.folder.uri} and kept no ids, so to_coco names "
                "images by their keys and numbers classes from 1. --overwrite builds it again."
            )
        else:
            raise UsageError(f"to_coco needs a dataset that was built with {opt('boxes')}.")
        self._rows = pa.table({name: selection.column(name)[1] for name in names})
        self._places = {key: place for place, key in enumerate(self._rows[KEY].to_pylist())}
        self._categories = Categories(columns, job.classes)

    def results(self, key: str, prediction: Mapping[str, Any], first_label: int) -> list[Row]:
        if not isinstance(key, str) or key not in self._places:
            raise UsageError(f"The dataset has no sample with the key {key!r:.100}.")
        row = self._rows.slice(self._places[key], 1).to_pylist()[0]
        back, shown = self._way_back(row)
        found = _arrays(prediction)
        corners = boxes.around(found["boxes"], back).clip(0, back.size * 2)
        corners[:, 2:] -= corners[:, :2]
        categories = self._categories_of(found["labels"], first_label)
        image_id = row.get(IMAGE_ID, key.rpartition("#")[0] if "tile_x" in row else key)
        results = [
            {"image_id": image_id, "category_id": each and each["id"], "bbox": box, "score": score}
            for each, box, score in zip(
                categories, corners.tolist(), found["scores"].tolist(), strict=True
            )
        ]
        if "masks" in found:
            texts = _cropped(found["masks"], shown, key).moved(back).to_rle()
            for result, text in zip(results, texts, strict=True):
                result["segmentation"] = {"size": [*back.size[::-1]], "counts": text.decode()}
        if "keypoints" in found:
            points = self._moved_points(found["keypoints"], back, corners)
            for result, own, each in zip(results, points, categories, strict=True):
                result["keypoints"] = self._categories.own_points(own, each or {})
        return [result for result, each in zip(results, categories, strict=True) if each]

    def _way_back(self, row: Row) -> tuple[Warp, Size]:
        """Return the warp from the sample's picture to the original, and the former's size."""
        stored = row["width"], row["height"]
        if (back := ToOriginal.warp(row)) is None and self._fit:
            original = row["original_width"], row["original_height"]
            fitted = whole(original) if self._fit.encode == "keep" else fit(original, self._fit)
            back = Warp.of(fitted).inverse(original)
        if back is None:
            raise UsageError(f"to_coco cannot undo how the build's transform moved {row[KEY]}.")
        if (warps := self._warps(stored)) is None:
            raise UsageError(
                "to_coco cannot undo augmentation, or a transform that runs in Python: open the "
                "dataset without them, or with size or resize."
            )
        forth = functools.reduce(Warp.then, warps, Warp((1, 0, 0, 0, 1, 0), stored))
        return forth.inverse(stored).then(back), forth.size

    def _categories_of(self, labels: np.ndarray, first: int) -> list[Row | None]:
        """A class that only `classes=` has is no category of this dataset, and cannot be scored."""
        if len(wrong := labels[(labels < first) | (labels >= first + len(self._classes))]):
            raise UsageError(
                f"The label {wrong[0]} is none of the {len(self._classes)} classes, counted from "
                f"{first}: give first_label=1 if the model keeps 0 for the background, and else 0."
            )
        known = self._categories.by_name
        return [known.get(self._classes[label - first]) for label in labels.tolist()]

    def _moved_points(self, points: np.ndarray, back: Warp, xywh: np.ndarray) -> np.ndarray:
        kind = self._categories.points
        if kind and len(points) and points.shape[1] != len(kind.mirrored):
            raise UsageError(
                f"The prediction has {points.shape[1]} keypoints for each object, and the "
                f"dataset {len(kind.mirrored)}."
            )
        moved = np.concatenate([back.points(points[..., :2]), points[..., 2:]], axis=2)
        unlabelled = np.asarray(~points.any(axis=2))
        moved[unlabelled] = 0
        # COCO ignores an object without keypoints only if they lie near its box.
        bare = unlabelled.all(axis=1)
        moved[bare, :, :2] = (xywh[bare, :2] + xywh[bare, 2:] / 2)[:, None]
        return moved[:, kind.mirrored] if kind and len(points) and back.mirrors else moved


def _arrays(prediction: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if not isinstance(prediction, Mapping) or not {"boxes", "labels"} <= prediction.keys():
        raise UsageError(f"A prediction is {_FORM}, not {prediction!r:.60}.")
    names = "boxes", "labels", "scores", "masks", "keypoints"
    found = {n: _array(prediction[n], n == "masks") for n in names if prediction.get(n) is not None}
    count = len(found["boxes"]) if found["boxes"].ndim else -1
    found.setdefault("scores", np.ones(max(count, 0)))
    if "masks" in found and found["masks"].shape[1:-2] == (1,):
        found["masks"] = found["masks"][:, 0]
    if "keypoints" in found and found["keypoints"].shape[2:] == (2,):
        found["keypoints"] = np.pad(found["keypoints"], [(0, 0), (0, 0), (0, 1)], constant_values=1)
    wanted = {"boxes": (4,), "labels": (), "scores": (), "masks": (0, 0), "keypoints": (0, 3)}
    for name, array in found.items():
        if count == 0 == array.size:
            found[name] = array = array if array.ndim == 3 else array.reshape(0, *wanted[name])
        sides = zip(array.shape[1:], wanted[name], strict=False)
        fits = array.ndim == len(wanted[name]) + 1 and all(want in (0, got) for got, want in sides)
        if not fits or len(array) != count:
            raise UsageError(f"The prediction has {name} shaped {array.shape}, for {count} boxes.")
    return found | {"labels": found["labels"].astype(np.int64)}


def _array(value: Any, is_mask: bool) -> np.ndarray:
    """Take a tensor of any type and device, or whatever NumPy takes."""
    if hasattr(value, "detach"):
        return (value.detach() > _SURE if is_mask else value.detach().cpu().double()).cpu().numpy()
    return np.asarray(value) > _SURE if is_mask else np.asarray(value, np.float64)


def _cropped(masks: np.ndarray, size: Size, key: str) -> Runs:
    """Take off the padding that a batch added at the right and the bottom."""
    if len(masks) and (masks.shape[2] < size[0] or masks.shape[1] < size[1]):
        raise UsageError(
            f"The masks are {masks.shape[2]}x{masks.shape[1]}, and the image of {key} is "
            f"{size[0]}x{size[1]}."
        )
    return Runs.from_patches(((0, 0, mask[: size[1], : size[0]]) for mask in masks), size)
