"""CSV, TSV and plain lists, as people save them. Every value stays the text that was typed.

The `csv` module does the parsing. What is left here is finding the header, and going on after a
row that `csv` refuses.
"""

import importlib.util
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from raydata.core.errors import UsageError
from raydata.sources.files.text import open_text

_SEPARATORS = "\t,;|"
_HEAD_LINES = 50  # a title and notes may stand above the header
_NO_SEPARATOR = "\x1f"
_MAX_FIELD = 1 << 24  # also how far a quote that is never closed is followed


def _own_csv() -> Any:
    """Return a copy of the module that parses CSV. Its limit on a field's length is a setting of
    the module, and the user's `csv` must keep its own."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(_MAX_FIELD)
    return module


csv = _own_csv()


class Dialect(NamedTuple):
    separator: str
    quoted: bool
    names: list[str]
    skip: int  # lines before the first row
    spaced: bool = False  # a space follows each separator, and is no part of the value


def cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]


def _head(uri: str) -> list[str]:
    with open_text(uri) as file:
        return [line.rstrip("\r\n") for line in itertools.islice(file, _HEAD_LINES)]


def with_header(uri: str, wanted: Callable[[list[str]], bool]) -> Dialect | None:
    """The dialect in which some early line is a header that is `wanted`."""
    for number, line in enumerate(_head(uri)):
        fits = [(names, s) for s in _SEPARATORS if wanted(names := cells(line, s))]
        if fits:
            names, separator = max(fits, key=lambda fit: len(fit[0]))
            if len(names) == 1:
                return Dialect(_NO_SEPARATOR, True, names, number + 1)
            quoted = '"' in line or _is_quoted(uri, separator)
            spaced = line.count(f"{separator} ") == line.count(separator)
            return Dialect(separator, quoted, names, number + 1, spaced)
    return None


def without_header(uri: str, names: list[str]) -> Dialect:
    lines = [line for line in _head(uri) if line.strip()]
    if len(names) == 1:
        return Dialect(_NO_SEPARATOR, False, names, 0)

    def fitting(separator: str) -> int:
        counts = ((len(cells(line, separator)), line.count(separator) + 1) for line in lines)
        return sum(len(names) in pair for pair in counts)

    separator = max(_SEPARATORS, key=fitting)
    if lines and not fitting(separator):
        raise UsageError(f"{uri} does not have the {len(names)} columns {', '.join(names)}.")
    return Dialect(separator, _is_quoted(uri, separator), names, 0)


def first_cells(uri: str) -> list[str]:
    """What looks most like the header."""
    rows = [cells(line, s) for line in _head(uri)[:5] for s in _SEPARATORS if line.strip()]
    return max(rows, key=lambda row: sum(map(bool, row)), default=[])


def _is_quoted(uri: str, separator: str) -> bool:
    """Spreadsheets quote TSV fields; CC3M's and others' quotes are part of the caption.

    The first fields that begin with a quote decide: one that is not a well-formed quoted field
    shows that quotes are text, and one that needed its quotes shows that they are syntax.
    """
    if separator != "\t":
        return True
    opening = re.compile(r'(?<![^\t\r\n])"')
    closed = re.compile(r'"([^"]*+(?:""[^"]*+)*+)"(?![^\t\r\n])')
    with open_text(uri) as file:
        while chunk := file.read(1 << 22):
            size = len(chunk := chunk + file.readline())
            if '"' not in chunk:
                continue
            chunk += "".join(itertools.islice(file, _HEAD_LINES))
            for start in opening.finditer(chunk, 0, size):
                field = closed.match(chunk, start.start())
                if not field:
                    return False
                if '"' in field[1] or "://" in field[1][:8] or re.search("[\t\r\n]", field[1]):
                    return True
    return False


def rows(uri: str, dialect: Dialect) -> Iterator[tuple[list[str], str | None]]:
    """Each row that is not blank, cut or filled to the header, with what is wrong with it."""
    width = len(dialect.names)
    with open_text(uri) as file:
        for line, row, fault in _records(itertools.islice(file, dialect.skip, None), dialect):
            if not (row and row[0].strip()) and not any(map(str.strip, row)):
                continue
            if len(row) != width:
                if any(map(str.strip, row[width:])):
                    fault = fault or f"has {len(row)} fields under {width} column names"
                row = (row + [""] * width)[:width]
            if not (dialect.skip and row == dialect.names):  # files joined end to end
                yield row, fault and f"line {line + dialect.skip} of {uri} {fault}"


def _records(lines: Iterator[str], dialect: Dialect) -> Iterator[tuple[int, list[str], str | None]]:
    """Each record with its last line's number and its fault. Where quotes are not CSV's, they
    are text, and the record is one line."""
    again: deque[str] = deque()
    record: list[str] = []

    def remembered() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            record.append(line)
            yield line

    def parsed(source: Iterable[str], quoted: bool) -> Iterator[list[str]]:
        return csv.reader(
            source,
            delimiter=dialect.separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=dialect.spaced,
            strict=True,
        )

    number = 0
    while True:
        try:
            for row in parsed(remembered(), dialect.quoted):
                number += len(record)
                record.clear()
                yield number, row, None
            return
        except csv.Error:
            row = next(parsed([record[0][: _MAX_FIELD - 1]], quoted=False))
            is_whole = len(record[0]) < _MAX_FIELD and not any(c.count('"') % 2 for c in row)
            again.extendleft(reversed(record[1:]))
            record.clear()
            number += 1
            yield number, row, None if is_whole else "has a quote that is not closed or not doubled"
