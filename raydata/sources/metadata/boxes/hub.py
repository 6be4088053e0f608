"""Hugging Face keeps an image's boxes in a column `objects`, as left, top, width and height."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from raydata.core.errors import UsageError, opt
from raydata.sources.metadata.boxes.annotation import Annotation, Box, corners, is_set
from raydata.sources.tables.cells import cell_text, is_list

OBJECTS = "objects"
_CATEGORIES = ("category", "categories", "category_id", "label", "labels")
_READ = ("bbox", "iscrowd", "difficult")


def fields(kind: pa.DataType) -> list[str]:
    """Return the fields of a column of objects, or [] if it holds no boxes. Its cells are a
    struct of lists, or a list of structs."""
    kind = kind.value_type if is_list(kind) else kind
    return kind.names if pa.types.is_struct(kind) and "bbox" in kind.names else []


def check_not_asked(box_format: str | None) -> None:
    if box_format:
        raise UsageError(f"{opt('box_format')} needs a table with boxes in objects.bbox.")


def category_of(names: list[str]) -> str | None:
    return next((name for name in _CATEGORIES if name in names), None)


def unread(names: list[str]) -> list[str]:
    return [name for name in names if name not in (*_READ, category_of(names))]


def parse(cell: Any, file: str, names: Mapping[str, str], box_format: str) -> Annotation:
    """Read one image's objects. `names` gives the class that a category's number stands for."""
    try:
        objects = objects_of(cell)
    except ValueError as error:
        return Annotation(file, problem=str(error))
    annotation = Annotation(file)
    for each in objects:
        annotation.add("", _box, each, names, box_format)
    return annotation


def objects_of(cell: Any) -> list[dict[str, Any]]:
    """Return a dict for each object. This raises ValueError if the lists are not as long."""
    if not isinstance(cell, dict):
        return [each for each in cell or () if each]
    wanted = (*_READ, category_of(list(cell)))
    lists = {name: cell[name] for name in cell if name in wanted and cell[name] is not None}
    if not all(isinstance(some, list) for some in lists.values()):
        raise ValueError("the fields of its objects are not lists")
    if len(set(map(len, lists.values()))) > 1:
        raise ValueError(f"its {' and '.join(lists)} are not equally long")
    return [dict(zip(lists, each, strict=True)) for each in zip(*lists.values(), strict=True)]


def _box(found: dict[str, Any], names: Mapping[str, str], box_format: str) -> Box:
    category = category_of(list(found))
    if (name := cell_text(found[category]) if category else "0") is None:
        raise ValueError("an object has no category")
    if names and name.isdecimal() and name not in names and name not in names.values():
        raise ValueError(f"there is no class {name} among the {len(names)} names")
    try:
        left, top, third, fourth = map(float, found["bbox"])
    except (TypeError, ValueError, KeyError):
        raise ValueError(f"a bbox is {found.get('bbox')!r:.60}, not four numbers") from None
    right, bottom = (third, fourth) if box_format == "xyxy" else (left + third, top + fourth)
    flags = is_set(found.get("iscrowd")), is_set(found.get("difficult"))
    return Box(corners(left, top, right, bottom), names.get(name, name), *flags)
