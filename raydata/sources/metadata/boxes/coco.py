"""COCO has one JSON file for many images, with boxes as left, top, width and height."""

import json
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from raydata.core.errors import UsageError
from raydata.core.ledger import Ledger
from raydata.sources.files.text import read_text
from raydata.sources.metadata.boxes.annotation import Annotation, Box, corners, is_set, size_of
from raydata.sources.tables.cells import cell_text


class Coco(NamedTuple):
    images: list[tuple[str, Annotation]]  # by file name
    classes: list[str]  # in the order of their ids
    ledger: Ledger


class _Object(NamedTuple):
    id: Any
    image_id: Any
    category_id: Any
    bbox: Any
    crowd: bool
    difficult: bool
    has_outline: bool
    has_keypoints: bool


def _slim(value: dict[str, Any]) -> Any:
    """Forget each outline as soon as it is parsed: they are most of a file."""
    if "image_id" not in value or "file_name" in value:
        return value
    ids = value.get("id"), value["image_id"], value.get("category_id")
    crowd, difficult, points = value.get("iscrowd"), value.get("difficult"), value.get("keypoints")
    flags = bool(crowd) and is_set(crowd), bool(difficult) and is_set(difficult)
    more = bool(value.get("segmentation")), isinstance(points, list) and any(points)
    return _Object(*ids, value.get("bbox"), *flags, *more)


def read(uri: str) -> Coco | None:
    """Return None for JSON of another kind, such as COCO's captions."""
    try:
        document = json.loads(read_text(uri), object_hook=_slim)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UsageError(f"{uri} is not JSON ({error}).") from None
    if not isinstance(document, dict) or not {"images", "categories"} <= document.keys():
        return None
    try:
        names = {_id(each["id"]): _name(each["name"]) for each in document["categories"]}
        images = [
            (
                _id(each["id"]),
                str(each["file_name"]),
                size_of((each.get("width"), each.get("height"))),
            )
            for each in document["images"]
        ]
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(
            f"Each category in {uri} needs an id and a name, and each image an id and a file_name "
            f"({type(error).__name__}: {error})."
        ) from None
    by_id: dict[int | str, Annotation] = {}
    for image_id, _, size in images:
        if image_id in by_id:
            by_id[image_id].problem = f"several images have the id {image_id}"
        by_id.setdefault(image_id, Annotation(uri, size=size))
    lost: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # an image for each loss
    files, name = {image_id: file for image_id, file, _ in images}, uri.rpartition("/")[2]
    for found in document.get("annotations") or ():
        if isinstance(found, dict) and isinstance(segments := found.get("segments_info"), list):
            image = files.get(_id(found.get("image_id")), str(found.get("file_name")))
            lost["segments_dropped", f"panoptic segments in {name}, left out"] += [image] * len(
                segments
            )
            continue
        image_id = _id(found.image_id) if isinstance(found, _Object) else "none"
        if not isinstance(found, _Object) or (annotation := by_id.get(image_id)) is None:
            lost["stray_annotations", f"annotations in {name} of no image"].append(f"id {image_id}")
            continue
        if found.has_outline:
            lost["outlines_dropped", "outlines of objects, left out"].append(files[image_id])
        if found.has_keypoints:
            lost["keypoints_dropped", "objects' keypoints, left out"].append(files[image_id])
        try:
            annotation.boxes.append(_box(found, names))
        except ValueError as error:
            annotation.problem = annotation.problem or f"annotation {found.id}: {error}"
    order = sorted(names, key=lambda number: (isinstance(number, str), number))
    classes = list(dict.fromkeys(names[number] for number in order))
    if len(classes) < len(names):
        twice = (Counter(names.values()) - Counter(classes)).elements()
        lost["class_names", "categories merged with another of their name"] += twice
    ledger = Ledger()
    for (kind, text), keys in lost.items():
        if keys:
            ledger.add(kind, text, keys)
    return Coco([(file, by_id[image_id]) for image_id, file, _ in images], classes, ledger)


def _name(value: Any) -> str:
    if not (name := cell_text(value)):
        raise ValueError("a name is empty")
    return name


def _id(value: Any) -> int | str:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() and str(int(text)) == text else text


def _box(found: _Object, names: dict[int | str, str]) -> Box:
    if (name := names.get(_id(found.category_id))) is None:
        raise ValueError(f"there is no category {found.category_id}")
    try:
        left, top, width, height = map(float, found.bbox if isinstance(found.bbox, list) else ())
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"its bbox is {found.bbox!r:.60}, not four numbers") from None
    return Box(corners(left, top, left + width, top + height), name, found.crowd, found.difficult)
