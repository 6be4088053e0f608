"""These functions find the files that a table names."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raydata.sources.files import walk
from raydata.sources.tables.cells import PROBLEM, with_column
from raydata.sources.tables.roles import END, START

_AMBIGUOUS = -1
_MISSING = "missing", "no such file in the sources"
_SEVERAL = "ambiguous", "several files have this name: give its folder too"


def normal(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def find(files: pa.Table, choices: Sequence[Sequence[str]]) -> tuple[pa.Table, list[int]]:
    """Return a reference for each row of `choices`, which holds the names to try in turn, and
    which of them it was found by.

    A name is a file's path, or else the end of only one file's path, with or without its
    extension, in any letter case. A row that fits no file, or several, is a failure.
    """
    keys, sources = files["key"].to_pylist(), files["source"].to_pylist()
    ways: list[tuple[Callable[[str], str], Callable[[int], list[str]]]] = [
        (str, lambda i: [keys[i], sources[i]]),
        (str, lambda i: _endings(keys[i], sources[i])),
        (str, lambda i: [walk.stem(end) for end in _endings(keys[i], sources[i])]),
        (str.casefold, lambda i: _endings(keys[i], sources[i])),
    ]
    wanted = [[normal(name) for name in names] for names in choices]
    places: list[int | None] = [None] * len(wanted)
    used = [len(names) - 1 for names in wanted]
    for fold, spellings in ways:
        open_rows = [row for row, place in enumerate(places) if place is None]
        sought = {fold(name) for row in open_rows for name in wanted[row] if name}
        index: dict[str, int] = {}
        for i in range(len(keys) if sought else 0):
            for name in sought.intersection(fold(normal(s)) for s in spellings(i)):
                index[name] = _AMBIGUOUS if name in index else i
        for row in open_rows:
            for at, name in enumerate(map(fold, wanted[row])):
                if name in index:
                    places[row], used[row] = index[name], at
                    break
    chosen = files.take(pa.array([None if p == _AMBIGUOUS else p for p in places], pa.int64()))
    if failed := [row for row, place in enumerate(places) if place in (None, _AMBIGUOUS)]:
        names = "key", "source", "failure_reason", "failure_message"
        columns = [chosen[name].to_pylist() for name in names]
        for row in failed:
            problem = _MISSING if places[row] is None else _SEVERAL
            for column, value in zip(columns, (*[wanted[row][-1]] * 2, *problem), strict=True):
                column[row] = value
        for name, column in zip(names, columns, strict=True):
            chosen = with_column(chosen, name, pa.array(column, pa.string()))
    return chosen, used


def of_rows(files: pa.Table, rows: pa.Table, choices: list[list[str]]) -> tuple[pa.Table, pa.Table]:
    """Return each row's reference, as `find` does, and the rows. Kinetics' downloads are cut
    already, and named for their span, so the rows that find such a file lose theirs."""
    has_spans = {START, END} <= set(rows.column_names)
    if has_spans:
        for names, start, end in zip(
            choices, *(rows[n].to_pylist() for n in (START, END)), strict=True
        ):
            if start is not None and end is not None:
                names.insert(0, f"{names[0]}_{int(start):06d}_{int(end):06d}")
    chosen, used = find(files, choices)
    if has_spans:
        uncut = pa.array(at == len(names) - 1 for at, names in zip(used, choices, strict=True))
        for name in (START, END):
            rows = with_column(rows, name, pc.if_else(uncut, rows[name], None))
    if rows[PROBLEM].null_count < len(rows):  # a row that cannot be read names no file
        for name in ("failure_reason", "failure_message"):
            chosen = with_column(
                chosen, name, pc.if_else(rows[PROBLEM].is_valid(), None, chosen[name])
            )
    return chosen, rows


def without(files: pa.Table, chosen: pa.Table) -> pa.Table:
    return files.filter(pc.invert(pc.is_in(files["key"], chosen["key"])))


def _endings(key: str, source: str) -> list[str]:
    paths = [key.split("/"), (source if key.endswith(os.path.basename(source)) else key).split("/")]
    return ["/".join(parts[at:]) for parts in paths for at in range(len(parts))]


def numbered(table: pa.Table, sort: bool = True) -> pa.Table:
    """Give a file that is listed again `~2` after its key, and sort the references by key."""
    seen: Counter[str] = Counter()
    keys = []
    for key in table["key"].to_pylist():
        seen[key] += 1
        keys.append(key if seen[key] == 1 else f"{key}~{seen[key]}")
    table = with_column(table, "key", pa.array(keys, pa.string()))
    return table.sort_by("key") if sort else table
