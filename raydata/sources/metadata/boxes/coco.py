"""COCO has one JSON file for many images, with boxes as left, top, width and height."""

import array
import functools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from raydata.core.errors import UsageError
from raydata.core.ledger import Ledger
from raydata.core.records import Row
from raydata.media import outlines
from raydata.sources.files.text import read_text
from raydata.sources.metadata.boxes.annotation import (
    Annotation,
    Box,
    Corners,
    corners,
    is_int64,
    is_set,
    size_of,
)
from raydata.sources.options import ImageOptions
from raydata.sources.tables.cells import cell_text

_OF_A_CATEGORY = "supercategory", "isthing", "keypoints", "skeleton", "flip_idx"
_UNREAD = b"?"  # keypoints that are there, and are bad or not wanted


class Coco(NamedTuple):
    images: list[tuple[str, Annotation]]  # by file name
    classes: list[str]  # in the order of their ids
    categories: list[Row]  # likewise
    ledger: Ledger


class _Object(NamedTuple):
    id: Any
    image_id: Any
    category_id: Any
    bbox: Any
    area: Any
    crowd: bool
    difficult: bool
    outline: bytes
    points: bytes


def _slim(value: dict[str, Any], options: ImageOptions) -> Any:
    """Pack or forget each outline as soon as it is parsed: they are most of a file."""
    if "image_id" not in value or "file_name" in value or "segments_info" in value:
        return value
    ids = value.get("id"), value["image_id"], value.get("category_id")
    crowd, difficult, bbox = value.get("iscrowd"), value.get("difficult"), value.get("bbox")
    flags = bool(crowd) and is_set(crowd), bool(difficult) and is_set(difficult)
    outline = points = b""
    if shape := value.get("segmentation"):
        outline = outlines.of_coco(shape) if options.instances or not bbox else outlines.UNREAD
    if isinstance(numbers := value.get("keypoints"), list) and any(numbers):
        points = _points(numbers) if options.keypoints or not bbox else _UNREAD
    return _Object(*ids, bbox, value.get("area"), *flags, outline, points)


def _points(numbers: list[Any]) -> bytes:
    try:
        flat = [n for point in numbers for n in point] if type(numbers[0]) is list else numbers
        return array.array("d", flat).tobytes()
    except (TypeError, OverflowError):
        return _UNREAD


def read(uri: str, options: ImageOptions, corrects: Callable[[str], bool]) -> Coco | None:
    """Return None for JSON of another kind, such as COCO's captions."""
    try:
        document = json.loads(read_text(uri), object_hook=lambda value: _slim(value, options))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UsageError(f"{uri} is not JSON ({error}).") from None
    if not isinstance(document, dict) or not {"images", "categories"} <= document.keys():
        return None
    try:
        categories = {_id(each["id"]): _category(each) for each in document["categories"]}
        images = [
            (
                _id(each["id"]),
                _file_name(each),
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
        by_id.setdefault(image_id, Annotation(uri, size=size, image_id=image_id))
    lost: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # an example for each loss
    name, corrects = uri.rpartition("/")[2], functools.cache(corrects)
    for found in _objects(document.get("annotations") or (), by_id, corrects):
        image_id = _id(found.image_id) if isinstance(found, _Object) else "none"
        if not isinstance(found, _Object) or (annotation := by_id.get(image_id)) is None:
            lost["stray_annotations", f"annotations in {name} of no image"].append(f"id {image_id}")
            continue
        annotation.add(f"annotation {found.id}: ", _box, found, categories, corrects)
        if type(found.id) is not int and found.id is not None and not is_int64(_id(found.id)):
            lost["ids_dropped", "ids of objects, left out as they are no numbers"] += [
                str(found.id)
            ]
    order = sorted(categories, key=lambda number: (isinstance(number, str), number))
    names = [categories[number]["name"] for number in order]
    classes = list(dict.fromkeys(names))
    if len(classes) < len(names):
        twice = (Counter(names) - Counter(classes)).elements()
        lost["class_names", "categories merged with another of their name"] += twice
    ledger = Ledger()
    for (kind, text), keys in lost.items():
        ledger.add(kind, text, keys)
    firsts = {categories[number]["name"]: categories[number] for number in reversed(order)}
    annotated = [(file, by_id[image_id]) for image_id, file, _ in images]
    return Coco(annotated, classes, [firsts[name] for name in classes], ledger)


def _objects(
    entries: Any, by_id: dict[int | str, Annotation], corrects: Callable[[str], bool]
) -> Iterator[Any]:
    """A panoptic file has one entry for all the objects of an image."""
    for entry in entries:
        if not (
            isinstance(entry, dict) and isinstance(segments := entry.get("segments_info"), list)
        ):
            yield entry
        elif corrects("left out panoptic segments"):
            image_id = entry.get("image_id")
            if annotation := by_id.get(_id(image_id)):
                annotation.segments = str(entry.get("file_name"))
            yield from (_segment(each, image_id) for each in segments)


def _segment(found: Any, image_id: Any) -> Any:
    if not isinstance(found, dict):
        return found._replace(outline=_pixels_of(found.id)) if isinstance(found, _Object) else None
    fields = found.get("id"), image_id, found.get("category_id"), found.get("bbox")
    flags = is_set(found.get("iscrowd")), False
    return _Object(*fields, found.get("area"), *flags, _pixels_of(found.get("id")), b"")


def _pixels_of(segment: Any) -> bytes:
    number = _id(segment)
    return outlines.of_segment(int(number)) if is_int64(number) else outlines.UNREAD


def distinct(categories: list[Row], ledger: Ledger) -> list[Row]:
    """Return one category for each name, from those of several files."""
    firsts: dict[str, Row] = {}
    for each in categories:
        firsts.setdefault(each["name"], each)
    owners = {each["id"]: each["name"] for each in reversed(categories)}
    clashing = {
        each["name"]
        for each in categories
        if each["id"] != firsts[each["name"]]["id"] or owners[each["id"]] != each["name"]
    }
    if clashing:
        text = (
            "classes that the files number differently, so that to_coco gives the first file's id"
        )
        ledger.add("category_ids", text, clashing, remedy="build each file by itself to score it")
    return list(firsts.values())


def _file_name(image: Row) -> str:
    """LVIS gives only an address, which ends with the file's name."""
    if "file_name" not in image and "coco_url" in image:
        return image["coco_url"].rpartition("/")[2]
    return str(image["file_name"])


def _category(found: Row) -> Row:
    if not (name := cell_text(found["name"])):
        raise ValueError("a name is empty")
    return {"id": _id(found["id"]), "name": name} | {
        n: found[n] for n in _OF_A_CATEGORY if n in found
    }


def _id(value: Any) -> int | str:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() and str(int(text)) == text else text


def _box(found: _Object, categories: dict[int | str, Row], corrects: Callable[[str], bool]) -> Box:
    if (category := categories.get(_id(found.category_id))) is None:
        raise ValueError(f"there is no category {found.category_id}")
    has_shape = not found.bbox and (found.outline or found.points)
    if has_shape and corrects("failed each image that has an object with no bbox"):
        sides = _extent(found)
    else:
        try:
            x, y, width, height = map(float, found.bbox if isinstance(found.bbox, list) else ())
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"its bbox is {found.bbox!r:.60}, not four numbers") from None
        sides = corners(x, y, x + width, y + height)
    number = found.id if type(found.id) is int else _id(found.id)
    is_known = type(found.area) in (int, float) and 0 <= found.area < 2**63
    return Box(
        *(sides, category["name"], found.crowd, found.difficult, found.outline, found.points),
        int(number) if is_int64(number) else -1,
        float(found.area) if is_known else math.nan,
        category["id"],
    )


def _extent(found: _Object) -> Corners:
    """Return the box around the outline or the keypoints of an object that has no bbox."""
    try:
        if found.outline:
            return corners(*outlines.extent(found.outline))
        points = np.frombuffer(found.points).reshape(-1, 3)
        labelled = points[points[:, 2] > 0, :2]
        return corners(*labelled.min(axis=0).tolist(), *labelled.max(axis=0).tolist())
    except ValueError:
        raise ValueError("it has no bbox, and none follows from its shape") from None
