"""A CSV's cells are text. These functions tell whether a column of them holds numbers."""

import pyarrow as pa
import pyarrow.compute as pc

_WHOLE = "-?(0|[1-9][0-9]{0,14})"  # 007 is a name, and so is a number too long for a float
_PLAIN = {"int64": _WHOLE, "float64": _WHOLE + r"(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?"}


def if_plain(column: pa.ChunkedArray, tidied: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column as numbers if its `tidied` cells all are, and else as it is."""
    texts = pc.utf8_trim_whitespace(tidied)
    texts = pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)
    for kind, pattern in _PLAIN.items():
        if pc.all(pc.match_substring_regex(texts, f"^{pattern}$")).as_py():
            return texts.cast(kind)
    return column


def odd_cells(tidied: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the cells that are no numbers, in a column of which at least half is numbers."""
    texts = tidied.filter(pc.not_equal(tidied, ""))
    odd = texts.filter(
        pc.invert(pc.match_substring_regex(texts, r"^[-+]?\d+(\.\d+)?([eE][-+]?\d+)?$"))
    )
    return odd if 2 * len(odd) <= len(texts) else odd[:0]
