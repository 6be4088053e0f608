"""The cells of a label column are classes, numbers, or several classes each."""

import ast
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from raydata.core.errors import UsageError, opt
from raydata.core.ledger import Ledger
from raydata.sources.listing import CLASS_NAMES, NUMBER
from raydata.sources.tables.cells import Faults, cell_text

Cell = str | tuple[str, ...] | None
_INDEX = re.compile(r"(0|[1-9][0-9]{0,4})(\.0+)?")  # small enough to list every class below it
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.0+)?")
_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_WITH_COMMA = re.compile(r"-?[0-9]+,[0-9]+")
_INDICES = re.compile(r"[0-9]+([ ,;|]+[0-9]+)*")
_SPOILT = re.compile(r"#.*|[-+]?inf(inity)?|.*\d.*", re.I)
_NO_NUMBER = "not a finite number as the others are; --label-type class takes all as names"
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}


def as_cell(value: Any) -> Cell:
    if isinstance(value, list | tuple):
        return tuple(filter(None, map(cell_text, value)))
    text = cell_text(value)
    if text and text[0] == "[" and text[-1] == "]":  # a list, as pandas and JSON write one
        try:
            return as_cell(list(ast.literal_eval(text)))
        except (ValueError, SyntaxError, TypeError, RecursionError):
            if _INDICES.fullmatch(inner := text[1:-1].strip()):  # as NumPy prints one
                return _tokens(inner)
    return text


def _tokens(text: str) -> tuple[str, ...]:
    separator = next((mark for mark in "|;," if mark in text), None)
    return tuple(filter(None, map(str.strip, text.split(separator))))


def _all(pattern: re.Pattern[str], texts: Collection[str]) -> bool:
    return bool(texts) and all(map(pattern.fullmatch, texts))


def _present(texts: Iterable[str]) -> set[str]:
    return {text for text in texts if text.lower() not in _MISSING}


def _spoilt_numbers(texts: set[str]) -> set[str]:
    """Return cells such as `#DIV/0!` or `about 3` among whole numbers. They must not make the
    others names and so renumber them."""
    odd = {t for t in texts if not (_NUMBER.fullmatch(t) or _INDICES.fullmatch(t))}
    is_few = 2 * len(odd) < len(texts) and _all(_WHOLE, texts - odd)
    return odd if is_few and _all(_SPOILT, odd) else set()


class Labels:
    """`Labels` decides from a column's distinct cells what its labels are, and reads them.

    `wanted` is the user's --label-type. `names` gives the class that each number stands for.
    Unless they `are_indices`, numbers that are all among those names are names themselves.
    """

    def __init__(
        self,
        cells: Collection[Cell],
        where: str,
        wanted: str | None = None,
        names: Mapping[str, str] | None = None,
        are_indices: bool = False,
    ) -> None:
        self._where, self._names = where, dict(names or {})
        self.ledger = Ledger()
        texts = {cell for cell in cells if isinstance(cell, str)}
        lists = {cell for cell in cells if isinstance(cell, tuple)}
        if lists and wanted in ("class", "number"):
            raise UsageError(
                f"{opt('label_type')} {wanted} takes one label a row, and {where} has lists."
            )
        # With the classes -1 and 1, or 1.5 and 2.5, those cells are not numbers.
        self._known = set() if are_indices else set(self._names.values())
        usual = "multi" if lists else "class" if texts <= self._known else None
        self._odd = set() if wanted or usual else _spoilt_numbers(_present(texts))
        texts -= self._odd
        self.kind = wanted or usual or self._kind_of(_present(texts))
        self._whole = not wanted and _all(_WHOLE, _present(texts))
        self._split = wanted == "multi" or _all(_INDICES, _present(texts))
        self._hot = _are_hot_vectors(lists)
        self.classes: list[str] = []
        self._numbered = False
        if self.kind != "number":
            self._find_classes({t for cell in texts | lists for t in self._tokens(cell)}, lists)

    def _kind_of(self, texts: set[str]) -> str:
        if all(map(_INDEX.fullmatch, texts - {"-1"} if self._names else texts)):
            return "class"
        numbers = set(filter(_NUMBER.fullmatch, texts))
        commas = set(filter(_WITH_COMMA.fullmatch, texts))
        rest = texts - numbers - commas
        if commas and 2 * len(rest) < len(texts) and not (rest and _all(_INDICES, texts)):
            raise UsageError(
                f"The label {min(commas)!r} of {self._where} is one number or two classes: give "
                f"{opt('label_type')} number or {opt('label_type')} multi."
            )
        if numbers == texts or (2 * len(numbers) > len(texts) and not _all(_WHOLE, numbers)):
            return "number"
        if _all(_INDICES, texts) and any(len(_tokens(text)) > 1 for text in texts):
            return "multi"
        if 2 * len(numbers) > len(texts):
            self.ledger.add(
                "label_type",
                f"the labels mix numbers with words, such as {min(texts - numbers)!r}, so all are "
                "names and are numbered in their sorted order",
                remedy="--label-type number keeps numbers",
            )
        elif several := [t for t in texts if len(p := _tokens(t)) > 1 and texts.issuperset(p)]:
            text = f"{min(several)!r} was taken as one class"
            self.ledger.add("label_type", text, remedy="--label-type multi makes it several")
        return "class"

    def _tokens(self, cell: Cell) -> tuple[str, ...]:
        if isinstance(cell, str):
            return _tokens(cell) if self.kind == "multi" and self._split else (cell,)
        if cell and self._hot:
            return tuple(str(place) for place, bit in enumerate(cell) if bit == "1")
        return cell or ()

    def _find_classes(self, tokens: set[str], lists: set[tuple[str, ...]]) -> None:
        if self._hot:
            tokens = {str(place) for place in range(len(min(lists)))}
        present = _present(tokens) - ({"-1"} if self._names else set())
        self._numbered = not tokens <= self._known and (
            _all(_INDEX, present) or (bool(self._names) and not present)
        )
        numbers = {token.partition(".")[0] for token in present}
        if not self._numbered or (numbers and numbers <= self._known):
            self._names = {}
        if not self._numbered:
            self.classes = sorted(tokens)
        elif self._names:
            self.classes = [*self._names.values(), *sorted(numbers - set(self._names), key=int)]
        else:
            self.classes = [str(n) for n in range(max(map(int, numbers)) + 1)]

    @property
    def column(self) -> str:
        """The column of references that holds such labels."""
        return {"class": "class_name", "number": NUMBER, "multi": CLASS_NAMES}[self.kind]

    @property
    def arrow_type(self) -> pa.DataType:
        if self.kind == "number":
            return pa.int64() if self._whole else pa.float64()
        return pa.string() if self.kind == "class" else pa.list_(pa.string())

    def __str__(self) -> str:
        if self.kind == "number":
            return f"{self._where}, as numbers (--label-type class makes them classes)"
        if self.kind == "multi":
            return f"{self._where}, several a row"
        if self._numbered and not self._names:
            return f"{self._where}, as classes (--label-type number makes them float targets)"
        return self._where

    def read(self, cells: Sequence[Cell]) -> tuple[pa.Array, Faults]:
        values, odd = {}, {}
        for cell in set(cells):
            try:
                values[cell] = None if cell is None else self._value(cell)
            except ValueError:
                values[cell], odd[cell] = None, f"its label {cell!r} is {_NO_NUMBER}"
        faults = {row: odd[cell] for row, cell in enumerate(cells) if cell in odd} if odd else {}
        return pa.array([values[cell] for cell in cells], self.arrow_type), faults

    def _value(self, cell: str | tuple[str, ...]) -> Any:
        if cell in self._odd:
            raise ValueError
        if self.kind == "number":
            return self._number(str(cell))
        names = [name for token in self._tokens(cell) if (name := self._class(token))]
        if self.kind == "class":
            return names[0] if names else None
        return None if self._tokens(cell) and not names else list(dict.fromkeys(names))

    def _number(self, text: str) -> float | None:
        if text.lower() in _MISSING:
            return None
        if self._whole:
            return int(text.partition(".")[0])
        number = float(text.replace(",", ".") if _WITH_COMMA.fullmatch(text) else text)
        if not math.isfinite(number):
            raise ValueError
        return number

    def _class(self, token: str) -> str | None:
        if not self._numbered:
            return token
        if not _INDEX.fullmatch(token):
            return None
        number = token.partition(".")[0]
        return self._names.get(number, number)


def _are_hot_vectors(lists: set[tuple[str, ...]]) -> bool:
    """Say whether these are noughts and ones, of one length, and cannot be lists of classes."""
    if len({len(cell) for cell in lists}) != 1 or not set().union(*lists) <= {"0", "1"}:
        return False
    return any(list(cell) != sorted(set(cell)) for cell in lists)
