"""A reader numbers classes by name, so that a label means the same in all its datasets."""

import difflib
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import ClassList, ColumnType, Label
from raydata.columns.names import class_name
from raydata.core.errors import UsageError
from raydata.core.log import warn_once
from raydata.training.dataset.notices import first_names


def holds_classes(kind: ColumnType) -> bool:
    return isinstance(kind, Label | ClassList)


def numbering(own: dict[str, list[str]], wanted: list[str] | None) -> tuple[list[str], list[str]]:
    """Return a reader's classes, given those of each dataset, and the ones that `wanted` lacks.

    The latter are numbered after the others, so that a filter can still leave their rows out.
    """
    found = list(dict.fromkeys(name for names in own.values() for name in names))
    if wanted is None:
        return found, []
    if wanted and not found:
        raise UsageError(_lacks_names(next(iter(own))))
    listed = set(wanted)
    return wanted, [name for name in found if name not in listed]


def renumbered(where: str, kind: ColumnType, column: pa.ChunkedArray, labels: pa.Array) -> Any:
    """Give each class of a dataset's column its number in `labels`."""
    if isinstance(kind, Label):  # a user's own pipeline may have stored -1 for no label
        column = pc.if_else(pc.equal(column, kind.blank), None, column)
    try:
        return kind.relabelled(column, labels)
    except pa.ArrowIndexError:
        raise UsageError(
            f"{where} has labels outside its {len(labels)} classes, so they cannot be renumbered."
        ) from None


def check_listed(
    where: str, labels: pa.ChunkedArray, classes: list[str], all_classes: list[str]
) -> None:
    """Raise if a selected row has a class that `classes=` lacks. An unused class does no harm."""
    used = pc.unique(pc.list_flatten(labels) if pa.types.is_list(labels.type) else labels)
    beyond = sorted(label for label in used.drop_null().to_pylist() if label >= len(classes))
    if not (names := [str(class_name(all_classes, label)) for label in beyond]):
        return
    advice = "add it, or leave its rows out with filter"
    if _are_numbers(names) and not _are_numbers(classes):
        advice = "that dataset's classes are only numbers, so build it with --classes to name them"
    elif close := difflib.get_close_matches(names[0], classes, 1):
        advice = f"it has {close[0]!r}, but names must be equal"
    more = f" (and {first_names(list(map(repr, names[1:])), 4)})" if names[1:] else ""
    raise UsageError(f"classes lacks {names[0]!r}{more}, which rows of {where} have: {advice}.")


def report_unnamed(where: str, column: str, classes_were_given: bool) -> None:
    """Tell that a dataset's labels have no names, though the reader has classes."""
    if classes_were_given:
        raise UsageError(_lacks_names(where))
    warn_once(
        f"{where} has no class names, so its {column} is taken to count in the classes of the "
        "other datasets. Build it with --classes to be sure."
    )


def warn_of_mismatches(own: dict[str, list[str]]) -> None:
    """Tell of classes that a mixture keeps apart, though they are probably the same."""
    numbered = [where for where, names in own.items() if _are_numbers(names)]
    if numbered and len(numbered) < sum(map(bool, own.values())):
        warn_once(
            f"The classes of {numbered[0]} are only numbers, so they count as other classes than "
            "the named ones. Build it with --classes to name them."
        )
    first_seen: dict[str, tuple[str, str]] = {}
    for where, names in own.items():
        for name in names:
            other, there = first_seen.setdefault(_spelling(name), (name, where))
            if other != name and there != where and other not in names:
                warn_once(
                    f"{other!r} of {there} and {name!r} of {where} count as two classes, since "
                    "their names differ. `raydata annotate --table` corrects labels."
                )
                return


def _lacks_names(where: str) -> str:
    return (
        f"{where} has no class names, so classes cannot renumber it: build it with labels that "
        "are classes, or leave classes out."
    )


def _are_numbers(names: Sequence[str]) -> bool:
    return bool(names) and all(name.isdigit() for name in names)


def _spelling(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
