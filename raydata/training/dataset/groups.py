"""A group is rows that must stay on one side of a split, such as a video's clips."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

import pyarrow as pa

from raydata.columns import Columns, Group, first_of
from raydata.columns.conventions import KEY, origin_column
from raydata.sources.tables.cells import cell_text

T = TypeVar("T", int, str)
_REPEAT = re.compile(r"(\.\w+)~[0-9]+$")  # ends the key of a file that a list names again


def group_columns(columns: Columns) -> list[str]:
    """Return the columns that can give a row its group. The first with a value does."""
    origin = origin_column(columns)
    # An image that lies in a table has no URL, and the same bytes are the same picture.
    digest = ["sha256"] if origin == "url" and "sha256" in columns else []
    return list(dict.fromkeys(filter(None, [first_of(columns, Group), origin, *digest, KEY])))


def groups(table: pa.Table, columns: Columns) -> list[Any]:
    """Return the group of each row."""
    found: list[Any] = [None] * len(table)
    for name in group_columns(columns):
        values = table[name].to_pylist()
        if isinstance(columns[name], Group):
            values = list(map(cell_text, values))
        elif name == KEY:
            values = [_REPEAT.sub(r"\1", key) if "~" in key else key for key in values]
        pairs = zip(found, values, strict=True)
        found = [(None if new == "" else new) if old is None else old for old, new in pairs]
        if None not in found:
            break
    return found


def joined(links: Iterable[tuple[T, T]]) -> dict[T, T]:
    """Map all that `links` connect, directly or through others, to one that stands for them. That
    is the least of those that a link leads to, whatever the order of the links."""
    parent: dict[T, T] = {}
    targets: set[T] = set()

    def root(member: T) -> T:
        while (above := parent.setdefault(member, member)) != member:
            parent[member] = parent[above]
            member = parent[above]
        return member

    for member, target in links:
        targets.add(target)
        parent[root(member)] = root(target)
    least: dict[T, T] = {}
    for target in sorted(targets):
        least.setdefault(root(target), target)
    return {member: least[root(member)] for member in parent}
