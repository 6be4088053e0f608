"""A condition in SQL's words, such as `sharpness > 50 and label = 'cat'`, chooses rows.

sqlglot only parses the text. The nodes in the tables below become calls of `pyarrow.compute`, and
any other node is refused, so the text can neither run code nor open a file.
"""

import difflib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot
from sqlglot import exp

from raydata.columns.base import Columns, first_of, schema_of
from raydata.columns.boxes import BoxLabels
from raydata.columns.roles import ClassList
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


def _quotient(left: Any, right: Any) -> Any:
    return pc.divide(left.cast(pa.float64(), safe=False), right.cast(pa.float64(), safe=False))


def _remainder(left: Any, right: Any) -> Any:
    right = pc.if_else(pc.equal(right, 0), pa.scalar(None, right.type), right)
    times = pc.divide(left, right)
    times = pc.trunc(times) if pa.types.is_floating(times.type) else times
    return pc.subtract(left, pc.multiply(times, right))


_NUMBERS: dict[type, Callable[..., Any]] = {
    exp.Add: pc.add_checked,
    exp.Sub: pc.subtract_checked,
    exp.Mul: pc.multiply_checked,
    exp.Div: _quotient,
    exp.Mod: _remainder,
    exp.Neg: pc.negate_checked,
    exp.Abs: pc.abs_checked,
    exp.Least: pc.min_element_wise,
    exp.Greatest: pc.max_element_wise,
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
    are_labels: bool = False

    @property
    def is_constant(self) -> bool:
        return isinstance(self.values, pa.Scalar)

    @property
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
        return _Term(node, pc.invert(values) if node.args.get("negate") else values)

    def _values(self, node: Any, table: pa.Table) -> Any:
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
            middle, low, high = (term(node.args[part]) for part in ("this", "low", "high"))
            above = self._compared(pc.greater_equal, middle, low)
            return pc.and_kleene(above, self._compared(pc.less_equal, middle, high))
        if kind is exp.In and node.expressions:
            return _any(term(node.this), lambda each: self._among(each, node, table))
        if kind is exp.In and isinstance(node.args.get("field"), exp.Column):
            lists = term(node.args["field"])
            _expect(lists, _LIST, pa.list_(pa.null()))
            return self._compared(pc.equal, lists, term(node.this))
        if kind is exp.Cast and node.to.is_type(*exp.DataType.NUMERIC_TYPES):
            whole = node.to.is_type(*exp.DataType.INTEGER_TYPES)
            return _as_numbers(term(node.this), pa.int64() if whole else pa.float64())
        if kind is exp.Null:
            raise UsageError("Nothing equals null: write `is null` or `is not null`.")
        if kind not in (*_PATTERNS, *_NUMBERS, *_TEXTS, exp.Coalesce):
            _refuse(node)
        terms = list(map(term, node.iter_expressions()))
        if kind in _NUMBERS:
            return _NUMBERS[kind](*map(_widened, terms))
        if kind is exp.Coalesce:
            return pc.coalesce(*(self._like(terms[0], each) for each in terms))
        if kind is exp.Length and terms[0].sort == _LIST:
            return pc.list_value_length(terms[0].values)
        if kind in _TEXTS and len(terms) == 1:
            return _TEXTS[kind](self._texts(terms[0]))
        if len(terms) != 2 or not terms[1].is_constant or kind in _TEXTS:
            _refuse(node)
        pattern = _expect(terms[1], _TEXT, pa.string()).as_py()
        _PATTERNS[kind](pa.array([""]), pattern)  # Arrow compiles no pattern for an empty column
        return _any(terms[0], lambda each: _PATTERNS[kind](self._texts(each), pattern))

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
        return _Term(node, _computable(values), are_labels)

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
        if left.is_constant and not right.is_constant:
            return _any(right, lambda each: compare(self._like(each, left), _typed(each, left)))
        if not right.is_constant:
            left_values = self._texts(left) if right.sort == _TEXT else _typed(left, right)
            if left.sort == _TEXT or right.sort == _TEXT:
                return compare(left_values, self._texts(right))
            return compare(left_values, self._like(left, right))
        if compare is pc.equal:
            self._check_one_reading(left, right)
        return _any(left, lambda each: compare(_typed(each, right), self._like(each, right)))

    def _among(self, left: _Term, node: Any, table: pa.Table) -> Any:
        if left.sort is None:
            return left.values.cast(pa.bool_())
        if id(node) not in self._sets:
            choices = [self._term(choice, table) for choice in node.expressions]
            if not all(choice.is_constant for choice in choices):
                each = (self._compared(pc.equal, left, choice) for choice in choices)
                return functools.reduce(pc.or_kleene, each)
            for choice in choices:
                self._check_one_reading(left, choice)
            wanted = [self._like(left, choice).as_py() for choice in choices]
            kind = left.values.type
            self._sets[id(node)] = pa.array(wanted, kind if kind == pa.uint64() else None)
        found = pc.is_in(left.values, self._sets[id(node)])
        return pc.if_else(pc.is_valid(left.values), found, None)

    def _like(self, model: _Term, term: _Term) -> Any:
        """Return the values of `term`, fit to stand beside those of `model`."""
        kind = model.values.type
        if model.sort is None or term.sort is None:
            return term.values if model.sort is None else term.values.cast(kind)
        if term.is_constant and term.sort == _TEXT:
            text = term.values.as_py()
            if model.are_labels and model.sort == _NUMBER:
                boxes = first_of(self._types, BoxLabels)
                if boxes and isinstance(self._types.get(model.node.name.lower()), Label):
                    raise UsageError(f"The classes are those of the boxes: use {boxes} = {term}.")
                if text not in self._labels:
                    raise UsageError(f"There is no class {text!r}{_choices(text, self._classes)}")
                return pa.scalar(self._labels[text], kind)
            if model.sort == _TIME:
                naive = pa.timestamp(kind.unit) if pa.types.is_timestamp(kind) else kind
                return term.values.cast(naive).cast(kind)
        if model.sort != term.sort:
            hint = f"; cast({model} as float) makes it one" if term.sort == _NUMBER else ""
            hint = hint if model.sort == _TEXT else ""
            raise UsageError(f"{model} is {model.sort}, but {term} is {term.sort}{hint}.")
        # 0.1 means the float32 that was stored for it, and a hash may be too large for int64.
        is_count = pa.types.is_int64(term.values.type) and term.is_constant and kind == pa.uint64()
        if term.is_constant and (pa.types.is_floating(kind) or is_count):
            return term.values.cast(kind, safe=is_count)
        if pa.types.is_floating(kind) or pa.types.is_floating(term.values.type):
            return term.values.cast(pa.float64(), safe=False)
        return term.values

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


def _refuse(node: Any) -> NoReturn:
    hint = ": write `and`, `or` and `not`" if "Bitwise" in type(node).__name__ else ""
    raise UsageError(f"A condition cannot have {_shown(node)}{hint}.")


def _choices(wrong: str, names: Iterable[str], hint: str = "") -> str:
    names = list(names)
    if close := difflib.get_close_matches(wrong, names, 1, 0.75):
        return f"; did you mean {close[0]!r}?"
    return f"; there are {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}.{hint}"


def _constant(node: Any) -> pa.Scalar:
    if isinstance(node, exp.Boolean) or node.is_string:
        try:
            return pa.scalar(node.this)
        except UnicodeError:
            raise UsageError("The condition has text that is not valid Unicode.") from None
    if node.this.isdecimal() and len(node.this) <= 20 and (number := int(node.this)) < 2**64:
        return pa.scalar(number, pa.int64() if number < 2**63 else pa.uint64())
    return pa.scalar(node.this).cast(pa.float64())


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


def _typed(term: _Term, other: _Term) -> Any:
    return term.values if term.sort else term.values.cast(other.values.type)


def _widened(term: _Term) -> Any:
    """Widen numbers, so that `width * height` does not overflow."""
    values = _expect(term, _NUMBER, pa.float64())
    return values.cast(pa.int64() if pa.types.is_integer(values.type) else pa.float64())


def _as_numbers(term: _Term, kind: pa.DataType) -> Any:
    """Text that is not a number gives null."""
    values = term.values
    if term.sort == _TEXT:
        values = pc.utf8_trim_whitespace(values)
        plain = pc.match_substring_regex(values, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
        values = pc.if_else(plain, values, None).cast(pa.float64())
    if pa.types.is_floating(values.type) and pa.types.is_integer(kind):
        values = pc.if_else(pc.is_finite(values), pc.round(values), None)
    return values.cast(kind, safe=pa.types.is_integer(kind))


def _any(term: _Term, test: Callable[[_Term], Any]) -> Any:
    """A list passes a test if one of its entries does."""
    if term.sort != _LIST:
        return test(term)
    lists = term.values
    passed = test(_Term(term.node, _computable(lists.flatten()), term.are_labels))
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)[np.asarray(passed.fill_null(False), bool)]
    found = np.bincount(rows, minlength=len(lists)) > 0
    return pa.array(found, mask=np.asarray(lists.is_null(), bool))


def _for_each_row(values: Any, rows: int) -> pa.Array:
    return pa.repeat(values, rows) if isinstance(values, pa.Scalar) else values
