"""A condition in SQL's words, such as `sharpness > 50 and label = 'cat'`, chooses rows.

sqlglot only parses the text. The nodes in the tables below become calls of `pyarrow.compute`, and
any other node is refused, so the text can neither run code nor open a file. It chooses the rows
that DuckDB would, which is too large a dependency for this and knows no classes.
"""

import difflib
import functools
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from raydata.columns import sql_numbers
from raydata.columns.base import Columns, first_of, schema_of
from raydata.columns.boxes import BoxLabels
from raydata.columns.roles import ClassList
from raydata.columns.sql_numbers import Numbers
from raydata.columns.value import Label
from raydata.core.errors import UsageError, one_line

_LONGEST = 1_000_000  # characters
_COMPARISONS: dict[type, Callable[..., Any]] = {
    exp.EQ: pc.equal,
    exp.LT: pc.less,
    exp.LTE: pc.less_equal,
    exp.GT: pc.greater,
    exp.GTE: pc.greater_equal,
}
# These take a column of text, and a pattern in quotes.
_PATTERNS: dict[type, Callable[..., Any]] = {
    exp.Like: pc.match_like,
    exp.ILike: functools.partial(pc.match_like, ignore_case=True),
    exp.RegexpLike: pc.match_substring_regex,
    exp.Contains: pc.match_substring,
    exp.StartsWith: pc.starts_with,
    exp.EndsWith: pc.ends_with,
}
_NUMBERS: dict[type, Callable[..., Any]] = {
    exp.Add: pc.add_checked,
    exp.Sub: pc.subtract_checked,
    exp.Mul: pc.multiply_checked,
    exp.Div: sql_numbers.quotient,
    exp.Mod: sql_numbers.remainder,
    exp.Neg: pc.negate_checked,
    exp.Abs: pc.abs_checked,
    exp.Least: pc.min_element_wise,
    exp.Greatest: sql_numbers.greatest,
}
_CASTS = {
    exp.DataType.Type.SMALLINT: pa.int16(),
    exp.DataType.Type.INT: pa.int32(),
    exp.DataType.Type.BIGINT: pa.int64(),
    exp.DataType.Type.FLOAT: pa.float32(),
    exp.DataType.Type.DOUBLE: pa.float64(),
}
_TEXTS: dict[type, Callable[..., Any]] = {
    exp.Lower: pc.utf8_lower,
    exp.Upper: pc.utf8_upper,
    exp.Length: pc.utf8_length,
}
_NUMBER, _TEXT, _TRUTH, _TIME, _LIST = "a number", "text", "true or false", "a time", "a list"


@dataclass(frozen=True)
class _Term:
    node: Any
    values: Any  # an array, or a scalar if the text gives the value
    places: int | None = None  # of a decimal, as in `Numbers`
    are_labels: bool = False

    @property
    def is_constant(self) -> bool:
        return isinstance(self.values, pa.Scalar)

    @functools.cached_property
    def sort(self) -> str | None:
        """The sort of the values is None in a column that holds only nulls."""
        kind, types = self.values.type, pa.types
        tests = {
            _NUMBER: types.is_integer(kind) or types.is_floating(kind),
            _TEXT: types.is_string(kind) or types.is_large_string(kind),
            _TRUTH: types.is_boolean(kind),
            _TIME: types.is_temporal(kind),
            _LIST: isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType),
            None: types.is_null(kind),
        }
        return next((sort for sort, passes in tests.items() if passes), f"of the type {kind}")

    def __str__(self) -> str:
        return _shown(self.node)


class Where:
    """Making one raises UsageError unless `text` is a condition on these columns."""

    def __init__(self, text: str, columns: Columns, classes: Sequence[str]) -> None:
        self.text, self._types, self._classes = text.strip(), columns, list(classes)
        self._tree = _parsed(self.text)
        self._labels = {name: label for label, name in enumerate(self._classes)}
        self._sets: dict[int, pa.Array] = {}  # of each `in`, which may list many thousands
        self._warned: set[str] = set()
        self.columns: list[str] = []  # those that `rows` looks at
        self.rows(schema_of({n: k for n, k in columns.items() if not k.is_blob}).empty_table())

    def rows(self, table: pa.Table) -> pa.Table:
        """Return the rows for which the condition is true."""
        try:
            matches = self._truth(self._tree, table)
        except RecursionError:
            raise UsageError("The condition is nested too deeply.") from None
        return table.filter(_for_each_row(matches, len(table)))

    def _truth(self, node: Any, table: pa.Table) -> Any:
        return _expect(self._term(node, table), _TRUTH, pa.bool_())

    def _term(self, node: Any, table: pa.Table) -> _Term:
        node = node.unnest() if isinstance(node, exp.Paren) else node
        if isinstance(node, exp.Column):
            return self._column(node, table)
        try:
            values = self._values(node, table)
        except (pa.ArrowException, OverflowError) as error:
            raise UsageError(f"{_shown(node)} cannot be computed ({one_line(error)}).") from None
        if isinstance(values, Numbers):
            return _Term(node, *values)
        return _Term(node, pc.invert(values) if node.args.get("negate") else values)

    def _values(self, node: Any, table: pa.Table, escape: str | None = None) -> Any:
        term, kind = functools.partial(self._term, table=table), type(node)
        if kind in (exp.Literal, exp.Boolean):
            return _constant(node)
        if kind in (exp.And, exp.Or):
            join = pc.and_kleene if kind is exp.And else pc.or_kleene
            return functools.reduce(join, (self._truth(each, table) for each in node.flatten()))
        if kind is exp.Not:
            return pc.invert(self._truth(node.this, table))
        if kind is exp.Is and isinstance(node.expression, exp.Null):
            return pc.is_null(term(node.this).values)
        if kind is exp.Is and isinstance(node.expression, exp.Boolean):
            same = pc.equal(self._truth(node.this, table), node.expression.this)
            return pc.coalesce(same, False)
        if kind is exp.NEQ:
            return pc.invert(self._compared(pc.equal, term(node.this), term(node.expression)))
        if kind in _COMPARISONS:
            return self._compared(_COMPARISONS[kind], term(node.this), term(node.expression))
        if kind is exp.Between and not node.args.get("symmetric"):
            middle, low, high = _unified(*(term(node.args[n]) for n in ("this", "low", "high")))
            above = self._compared(pc.greater_equal, middle, low)
            return pc.and_kleene(above, self._compared(pc.less_equal, middle, high))
        if kind is exp.In and node.expressions:
            return _any(term(node.this), lambda each: self._among(each, node, table))
        if kind is exp.In and isinstance(node.args.get("field"), exp.Column):
            lists = term(node.args["field"])
            _expect(lists, _LIST, pa.list_(pa.null()))
            return self._compared(pc.equal, lists, term(node.this))
        if kind in (exp.Cast, exp.TryCast):
            if node.to.this not in _CASTS or node.to.expressions:
                _refuse(node, ": cast as int, bigint, float or double")
            operand = term(node.this)
            return sql_numbers.cast(Numbers(operand.values, operand.places), _CASTS[node.to.this])
        if kind is exp.IsNan:
            return pc.is_nan(_numbers(term(node.this)).values)
        if kind is exp.Escape and type(like := node.this) in (exp.Like, exp.ILike):
            if not node.expression.is_string or len(node.expression.this) > 1:
                _refuse(node, ": the escape is one character in quotes")
            found = self._values(like, table, node.expression.this)
            return pc.invert(found) if like.args.get("negate") else found
        if kind is exp.Null:
            raise UsageError("Nothing equals null: write `is null` or `is not null`.")
        if kind not in (*_PATTERNS, *_NUMBERS, *_TEXTS, exp.Coalesce):
            _refuse(node)
        terms = list(map(term, node.iter_expressions()))
        if kind in _NUMBERS:
            return sql_numbers.computed(_NUMBERS[kind], list(map(_numbers, terms)))
        if kind is exp.Coalesce:
            terms = [self._beside(terms[0], each) for each in terms]
            if terms[0].sort == _NUMBER:
                return sql_numbers.computed(pc.coalesce, list(map(_numbers, terms)))
            return pc.coalesce(*(each.values for each in terms))
        if kind is exp.Length and terms[0].sort == _LIST:
            return pc.list_value_length(terms[0].values)
        if kind in _TEXTS and len(terms) == 1:
            return _TEXTS[kind](self._texts(terms[0]))
        if len(terms) != 2 or not terms[1].is_constant or kind in _TEXTS:
            _refuse(node)
        pattern = _expect(terms[1], _TEXT, pa.string()).as_py()
        match = _PATTERNS[kind]
        if kind in (exp.Like, exp.ILike) and (escape or "\\" in pattern):
            if escape is None and re.search(r"\\[%_]", pattern):
                self._warn(f"looks for a backslash in {terms[1]}; add `escape '\\'` if it escapes")
            match = functools.partial(pc.match_substring_regex, ignore_case=kind is exp.ILike)
            pattern = _as_regex(pattern, escape or "")
        match(pa.array([""]), pattern)  # Arrow compiles no pattern for an empty column
        return _any(terms[0], lambda each: match(self._texts(each), pattern))

    def _column(self, node: Any, table: pa.Table) -> _Term:
        first, *fields = (part.name for part in node.parts)
        if (whole := ".".join([first, *fields])) in self._types:
            first, fields = whole, []
        alike = [name for name in self._types if name.casefold() == first.casefold()]
        name = alike[0] if len(alike) == 1 else first
        if name not in self._types:
            small = [name for name, kind in self._types.items() if not kind.is_blob]
            hint = "" if node.parent and node.parent.this is node else " Text goes in 'quotes'."
            raise UsageError(f"There is no column {first!r}{_choices(first, small, hint)}")
        if self._types[name].is_blob:
            raise UsageError(
                f"A condition cannot look into {name}, as it holds pictures, tensors or bytes."
            )
        if name not in self.columns:
            self.columns.append(name)
        values = table[name].combine_chunks()
        for field in fields:
            if not pa.types.is_struct(values.type) or field not in values.type.names:
                raise UsageError(f"The column {name} has no field {field!r}.")
            values = pc.struct_field(values, field)
        are_labels = isinstance(self._types[name], Label | ClassList) and bool(self._classes)
        return _Term(node, _computable(values), getattr(values.type, "scale", None), are_labels)

    def _texts(self, term: _Term) -> Any:
        if term.are_labels and term.sort == _NUMBER:
            known = pc.and_(
                pc.greater_equal(term.values, 0), pc.less(term.values, len(self._names))
            )
            return self._names.take(pc.if_else(known, term.values, None))
        return _expect(term, _TEXT, pa.string())

    @functools.cached_property
    def _names(self) -> pa.Array:
        return pa.array(self._classes, pa.string())

    def _compared(self, compare: Callable[..., Any], left: _Term, right: _Term) -> Any:
        def test(first: _Term, second: _Term) -> Any:
            sides = [term.values for term in _unified(first, second)]
            if not any(map(sql_numbers.has_nan, sides)):
                return compare(*sides)
            if compare is not pc.equal and not self._tree.find(exp.IsNan):
                name = first if sql_numbers.has_nan(sides[0]) else second
                self._warn(f"takes NaN for the largest number; `not isnan({name})` leaves it out")
            return sql_numbers.compared(compare, *sides)

        if left.is_constant and not right.is_constant:
            return _any(right, lambda each: test(self._beside(each, left), _typed(each, left)))
        if not right.is_constant:
            if _TEXT in (left.sort, right.sort):
                return compare(self._texts(left), self._texts(right))
            return test(_typed(left, right), self._beside(left, right))
        if compare is pc.equal:
            self._check_one_reading(left, right)
        return _any(left, lambda each: test(_typed(each, right), self._beside(each, right)))

    def _among(self, left: _Term, node: Any, table: pa.Table) -> Any:
        if left.sort is None:
            return left.values.cast(pa.bool_())
        if id(node) not in self._sets:
            choices = [self._term(choice, table) for choice in node.expressions]
            if not all(choice.is_constant for choice in choices):
                left, *others = _unified(left, *choices)
                return functools.reduce(
                    pc.or_kleene, (self._compared(pc.equal, left, each) for each in others)
                )
            for choice in choices:
                self._check_one_reading(left, choice)
            left, *wanted = _unified(left, *(self._beside(left, choice) for choice in choices))
            kind = left.values.type if left.sort == _NUMBER else None
            self._sets[id(node)] = pa.array([each.values.as_py() for each in wanted], kind)
        values, choices = left.values, self._sets[id(node)]
        if left.sort == _NUMBER and pa.types.is_floating(
            choices.type
        ):  # adding 0 turns -0.0 into 0.0
            zero = pa.scalar(0, choices.type)
            values = pc.add(values.cast(choices.type, safe=False), zero)
            choices = pc.add(choices, zero)
        return pc.if_else(pc.is_valid(values), pc.is_in(values, choices), None)

    def _beside(self, model: _Term, term: _Term) -> _Term:
        """Return `term` as the sort of value that `model` is, or refuse it."""
        kind = model.values.type
        if model.sort is None or term.sort is None:
            return _typed(term, model)
        if term.is_constant and term.sort == _TEXT:
            text = term.values.as_py()
            if model.are_labels and model.sort == _NUMBER:
                boxes = first_of(self._types, BoxLabels)
                if boxes and isinstance(self._types.get(model.node.name.lower()), Label):
                    raise UsageError(f"The classes are those of the boxes: use {boxes} = {term}.")
                if text not in self._labels:
                    raise UsageError(f"There is no class {text!r}{_choices(text, self._classes)}")
                return replace(term, values=pa.scalar(self._labels[text], kind))
            if model.sort == _TIME:
                naive = pa.timestamp(kind.unit) if pa.types.is_timestamp(kind) else kind
                return replace(term, values=term.values.cast(naive).cast(kind))
        if model.sort != term.sort:
            hint = f"; cast({model} as float) makes it one" if term.sort == _NUMBER else ""
            hint = hint if model.sort == _TEXT else ""
            raise UsageError(f"{model} is {model.sort}, but {term} is {term.sort}{hint}.")
        return term

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logging.getLogger("raydata").warning("The condition %s.", text)

    def _check_one_reading(self, labels: _Term, given: _Term) -> None:
        if labels.are_labels and pa.types.is_integer(given.values.type):
            number = given.values.as_py()
            if self._labels.get(str(number), number) != number:
                raise UsageError(
                    f"{number} may be the name of a class or its index, which differ here: name "
                    f"the class in quotes, as in {labels} = '{number}'."
                )


def _parsed(text: str) -> Any:
    if len(text) > _LONGEST:
        raise UsageError(f"A condition may have {_LONGEST:,} characters, not {len(text):,}.")
    if not text:
        raise UsageError("The condition is empty; one example is \"label = 'cat'\".")
    if any(mark in text for mark in "‘’“”") and "'" not in text:
        raise UsageError("The condition has curly quotes: write text in plain ones, as in 'cat'.")
    try:
        trees = _Dialect().parse_into(exp.Condition, text)
    except sqlglot.errors.SqlglotError as error:
        near = next((e.get("highlight") for e in getattr(error, "errors", ())), None)
        place = f" near {near[:40]!r}" if near else ", perhaps for a quote that is not closed"
        raise UsageError(f"The condition {text[:100]!r} cannot be read{place}.") from None
    except RecursionError:
        raise UsageError("The condition is nested too deeply.") from None
    if len(trees) != 1 or trees[0] is None:
        raise UsageError(f"{text[:100]!r} is not one condition: join several with `and` or `or`.")
    return trees[0]


class _Dialect(sqlglot.Dialect):
    class Tokenizer(sqlglot.Tokenizer):
        IDENTIFIERS = ['"', "`"]


def _shown(node: Any) -> str:
    text = node.sql(comments=False, unsupported_level=sqlglot.ErrorLevel.IGNORE)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _refuse(node: Any, hint: str = "") -> NoReturn:
    hint = ": write `and`, `or` and `not`" if "Bitwise" in type(node).__name__ else hint
    raise UsageError(f"A condition cannot have {_shown(node)}{hint}.")


def _choices(wrong: str, names: Iterable[str], hint: str = "") -> str:
    names = list(names)
    if close := difflib.get_close_matches(wrong, names, 1, 0.75):
        return f"; did you mean {close[0]!r}?"
    return f"; there are {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}.{hint}"


def _constant(node: Any) -> Any:
    if isinstance(node, exp.Boolean) or node.is_string:
        try:
            return pa.scalar(node.this)
        except UnicodeError:
            raise UsageError("The condition has text that is not valid Unicode.") from None
    return sql_numbers.literal(node.this)


def _as_regex(pattern: str, escape: str) -> str:
    """Translate a pattern of `like`. In Arrow's own, a backslash is never just a character."""
    pieces = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    if escape and pieces[-1:] == [escape]:
        raise UsageError(f"The pattern {pattern!r:.80} ends with its escape character.")
    parts = ({"%": ".*", "_": "."}.get(piece) or f"\\x{{{ord(piece[-1]):x}}}" for piece in pieces)
    return f"(?s)^{''.join(parts)}$"


def _computable(values: pa.Array) -> pa.Array:
    """Return the values in a type for which Arrow has every function."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _computable(values.dictionary_decode())
    if pa.types.is_decimal(kind):
        return values.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    return values.cast(pa.large_string()) if pa.types.is_string_view(kind) else values


def _expect(term: _Term, sort: str, usual: pa.DataType) -> Any:
    if term.sort not in (sort, None):
        raise UsageError(f"{term} is {term.sort}, where the condition needs {sort}.")
    return term.values if term.sort else term.values.cast(usual)


def _typed(term: _Term, other: _Term) -> _Term:
    return term if term.sort else replace(term, values=term.values.cast(other.values.type))


def _numbers(term: _Term) -> Numbers:
    return Numbers(_expect(term, _NUMBER, pa.int64()), term.places)


def _unified(*terms: _Term) -> Sequence[_Term]:
    """Give the terms one type, if all are numbers."""
    if any(term.sort != _NUMBER for term in terms):
        return terms
    alike = zip(terms, sql_numbers.unified(list(map(_numbers, terms))), strict=True)
    return [replace(term, values=new.values, places=new.places) for term, new in alike]


def _any(term: _Term, test: Callable[[_Term], Any]) -> Any:
    """A list passes a test if one of its entries does."""
    if term.sort != _LIST:
        return test(term)
    lists = term.values
    entries = lists.flatten()
    places = getattr(entries.type, "scale", None)
    passed = test(replace(term, values=_computable(entries), places=places))
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)[np.asarray(passed.fill_null(False), bool)]
    found = np.bincount(rows, minlength=len(lists)) > 0
    return pa.array(found, mask=np.asarray(lists.is_null(), bool))


def _for_each_row(values: Any, rows: int) -> pa.Array:
    return pa.repeat(values, rows) if isinstance(values, pa.Scalar) else values
