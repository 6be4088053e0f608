"""Tell which inputs of a new listing are inputs of a dataset's plan, whatever their keys now are.

Keys alone do not tell: a second source puts a prefix before every key, and a row that is deleted
from a table of URLs shifts all later ones.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.records import Reference
from raydata.sources.listing import as_records
from raydata.sources.tables.roles import END, START

Identity = Callable[[pa.Table], list[pa.ChunkedArray]]
Rule = tuple[Identity, Identity]  # for the plan's inputs, and for the listing's
NO_MATCH = -1
CHUNK = 1024  # rows that are compared at once, before any is compared alone


def _columns(*names: str) -> Identity:
    return lambda table: [table[name] for name in names]


def _with_cells(*names: str) -> Identity:
    """Identify an input by its link, and by those of these columns that there are."""
    return lambda table: [table[n] for n in ("source", "inside", *names) if n in table.schema.names]


def _base_name(table: pa.Table) -> pa.ChunkedArray:
    return pc.replace_substring_regex(table["key"], "^.*/", "")


def _file(table: pa.Table) -> list[pa.ChunkedArray]:
    return [table["source"], table["inside"], _base_name(table)]


def _stamped_key(table: pa.Table) -> list[pa.ChunkedArray]:
    return [table[name] for name in ("key", "size", "mtime", "class_name")]


def _stamped_key_without_prefix(table: pa.Table) -> list[pa.ChunkedArray]:
    key, *rest = _stamped_key(table)
    return [pc.replace_substring_regex(key, "^[^/]*/", "", max_replacements=1), *rest]


def _same(identity: Identity) -> Rule:
    return identity, identity


# Each rule matches the inputs that the rules before it have left.
BY_KEY: list[Rule] = [
    _same(_columns("key", "source")),
    _same(_file),
    _same(_columns("key")),
    (_stamped_key, _stamped_key_without_prefix),  # moved, and now one of several sources
    (_stamped_key_without_prefix, _stamped_key),
]
BY_LINK: list[Rule] = [
    _same(_with_cells("caption", START, END)),
    _same(_with_cells(START, END)),
    _same(_with_cells("caption")),
    _same(_columns("source", "inside")),
    _same(lambda table: [table["inside"], table["mtime"], _link_only(table)]),  # a moved table
]
# These may be other inputs, since their keys and classes may differ, but they are the same files.
BY_STAMP: list[Rule] = [_same(lambda table: [_base_name(table), table["size"], table["mtime"]])]


def _link_only(table: pa.Table) -> pa.ChunkedArray:
    return pc.if_else(table["inside"].is_null(), table["source"], "")


def match(old: pa.Table, new: pa.Table, rules: Sequence[Rule]) -> np.ndarray:
    """Return for each row of `new` the row of `old` that is the same input, or NO_MATCH."""
    places = np.full(len(new), NO_MATCH)
    free = np.ones(len(old), bool)
    for of_old, of_new in rules:
        old_rows, new_rows = np.flatnonzero(free), np.flatnonzero(places == NO_MATCH)
        if not len(old_rows) or not len(new_rows):
            break
        found = _pair(_text(of_old(old.take(old_rows))), _text(of_new(new.take(new_rows))))
        matched = old_rows[found[found != NO_MATCH]]
        places[new_rows[found != NO_MATCH]], free[matched] = matched, False
    return places


def records(table: pa.Table) -> Iterator[Reference]:
    """Yield a table's references, with only a few of them in memory at a time."""
    for start in range(0, len(table), CHUNK):
        yield from as_records(table.slice(start, CHUNK))


def _text(columns: list[pa.ChunkedArray]) -> pa.Array:
    texts = [column.cast(pa.large_string()).fill_null("") for column in columns]
    return pc.binary_join_element_wise(*texts, pa.scalar("\0", pa.large_string())).combine_chunks()


def _pair(old: pa.Array, new: pa.Array) -> np.ndarray:
    """Where a text stands several times, its Nth in `new` pairs with its Nth in `old`."""
    codes = pa.concat_arrays([old, new]).dictionary_encode().indices.to_numpy().astype(np.int64)
    old_ids, new_ids = (
        pa.array(side * len(codes) + _repeats(side)) for side in np.split(codes, [len(old)])
    )
    return pc.index_in(new_ids, old_ids).fill_null(NO_MATCH).to_numpy()


def _repeats(codes: np.ndarray) -> np.ndarray:
    """Count how often each code has come before."""
    order = np.argsort(codes, kind="stable")
    counts = np.empty(len(codes), np.int64)
    counts[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return counts
