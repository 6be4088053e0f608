"""These functions show labels as people read them."""

from collections.abc import Sequence
from typing import Any

from raydata.columns.base import Columns, first_of
from raydata.columns.roles import ClassList, Number
from raydata.columns.value import Label
from raydata.core.records import Row


def class_name(classes: Sequence[str], label: Any) -> str | None:
    """Name a class. A label outside the classes stands for itself."""
    if isinstance(label, int) and 0 <= label < len(classes):
        return classes[label]
    return None if label is None else str(label)


def label_text(columns: Columns, classes: Sequence[str], row: Row) -> str | None:
    """Return the text of a row's class, its several classes or those of its boxes, or its
    number."""
    name = first_of(columns, ClassList, Label, Number)
    if name is None or (label := row.get(name)) is None:
        return None
    if isinstance(columns[name], ClassList):
        return ", ".join(dict.fromkeys(str(class_name(classes, each)) for each in label)) or None
    return class_name(classes, label) if isinstance(columns[name], Label) else f"{label:g}"
