"""The numbers in a condition behave as DuckDB's do.

Operands meet in the last of these types that one of them has: whole number, decimal, float32 and
float64. A literal such as 0.1 is a decimal, and 1e-1 a float64. NaN equals itself and is larger
than every other number.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_EXACT_DIGITS = 15  # of a float64
_SPELLED = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"


class Numbers(NamedTuple):
    values: Any  # an array or a scalar
    places: int | None = None  # a decimal has this many after its point, and is held as a float64


def literal(text: str) -> Numbers:
    if text.isdecimal() and len(text) <= 20 and (number := int(text)) < 2**64:
        return Numbers(pa.scalar(number, pa.int64() if number < 2**63 else pa.uint64()))
    places = None if "e" in text.lower() else len(text.partition(".")[2])
    return Numbers(pa.scalar(text).cast(pa.float64()), places)


def unified(operands: Sequence[Numbers]) -> list[Numbers]:
    """Give all the operands one type."""
    kinds = {each.values.type for each in operands if each.places is None}
    places = max((each.places for each in operands if each.places is not None), default=None)
    if floats := [kind for kind in (pa.float64(), pa.float32()) if kind in kinds]:
        return [Numbers(_as(each.values, floats[0])) for each in operands]
    if places is not None:
        return [Numbers(_as(each.values, pa.float64()), places) for each in operands]
    signed = (each.values for each in operands if pa.types.is_signed_integer(each.values.type))
    # A hash may be too large for int64.
    unsigned = pa.uint64() in kinds and all(
        isinstance(values, pa.Scalar) and (values.as_py() or 0) >= 0 for values in signed
    )
    return [Numbers(_as(each.values, pa.uint64() if unsigned else pa.int64())) for each in operands]


def _as(values: Any, kind: pa.DataType) -> Any:
    return values if values.type == kind else values.cast(kind, safe=pa.types.is_integer(kind))


def has_nan(values: Any) -> bool:
    if not pa.types.is_floating(values.type):
        return False
    if isinstance(values, pa.Scalar):
        return math.isnan(values.as_py() or 0)
    return pc.is_nan(values).true_count > 0


def compared(compare: Callable[..., Any], left: Any, right: Any) -> Any:
    """Compare values of one type, among which there may be NaN."""
    nans = pc.is_nan(left), pc.is_nan(right)
    return pc.if_else(pc.or_(*nans), compare(*nans), compare(left, right))


def computed(function: Callable[..., Any], operands: Sequence[Numbers]) -> Numbers:
    """Apply one of Arrow's or of this module's functions."""
    alike = unified(operands)
    values, places = [each.values for each in alike], alike[0].places
    if values[0].type == pa.uint64() and function not in (quotient, remainder, pc.coalesce):
        values = [each.cast(pa.int64()) for each in values]
    if places is not None and function is pc.multiply_checked:
        places = sum(each.places or 0 for each in operands)
    if places is None or places > _EXACT_DIGITS:
        return Numbers(function(*values), None if function is quotient else places)
    if function is quotient:
        return Numbers(quotient(*values))
    # Decimals are exact: 3 * 0.1 is 0.3, and 3 % 0.1 is 0.
    unit = 10.0**places
    if function is remainder:
        scaled = remainder(*(pc.round(pc.multiply(each, unit)) for each in values))
    else:
        scaled = pc.round(pc.multiply(function(*values), unit))
    return Numbers(pc.divide(scaled, unit), places)


def quotient(left: Any, right: Any) -> Any:
    kind = left.type if pa.types.is_floating(left.type) else pa.float64()
    return pc.divide(left.cast(kind, safe=False), right.cast(kind, safe=False))


def remainder(left: Any, right: Any) -> Any:
    if not pa.types.is_floating(left.type):
        right = pc.if_else(pc.equal(right, 0), pa.scalar(None, right.type), right)
        return pc.subtract(left, pc.multiply(pc.divide(left, right), right))
    sides = (np.asarray(v if isinstance(v, pa.Array) else pa.repeat(v, 1)) for v in (left, right))
    with np.errstate(invalid="ignore"):  # Arrow has no exact remainder of floats
        exact = pa.array(np.fmod(*sides))
    known = pc.and_(pc.is_valid(left), pc.is_valid(right))
    return pc.if_else(known, exact[0] if isinstance(known, pa.Scalar) else exact, None)


def greatest(*values: Any) -> Any:
    largest = pc.max_element_wise(*values)
    if not any(map(has_nan, values)):
        return largest
    nans = functools.reduce(pc.or_, (pc.coalesce(pc.is_nan(each), False) for each in values))
    return pc.if_else(nans, pa.scalar(np.nan, largest.type), largest)


def cast(operand: Numbers, kind: pa.DataType) -> Any:
    """Convert numbers, truth values or text. What does not fit `kind` gives null."""
    values, is_whole = operand.values, pa.types.is_integer(kind)
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        return _parsed(values, kind)
    if is_whole and pa.types.is_floating(values.type):
        ties = "half_to_even" if operand.places is None else "half_towards_infinity"
        values = pc.round(values.cast(pa.float64()), round_mode=ties)
        bound = 2.0 ** (kind.bit_width - 1)
        fits = pc.and_(pc.greater_equal(values, -bound), pc.less(values, bound))
        return pc.if_else(fits, values, None).cast(kind, safe=False)
    result = values.cast(kind, safe=False)
    if is_whole and pa.types.is_integer(values.type):
        same_sign = pc.equal(pc.sign(result).cast(pa.int8()), pc.sign(values).cast(pa.int8()))
        fits = pc.and_(pc.equal(result.cast(values.type, safe=False), values), same_sign)
        return pc.if_else(fits, result, None)
    if kind == pa.float32() and values.type == pa.float64():
        return pc.if_else(pc.and_(pc.is_inf(result), pc.is_finite(values)), None, result)
    return result


def _parsed(texts: Any, kind: pa.DataType) -> Any:
    texts = pc.ascii_trim_whitespace(texts)
    for _ in range(2):  # matches cannot overlap, as they would in 1_2_3
        texts = pc.replace_substring_regex(texts, r"(\d)_(\d)", r"\1\2")
    floats = pc.if_else(pc.match_substring_regex(texts, _SPELLED), texts, None)
    if pa.types.is_floating(kind):
        return floats.cast(kind)
    based = pc.match_substring_regex(texts, r"(?i)^0(x[0-9a-f_]+|b[01_]+)$")
    if (based if isinstance(based, pa.Scalar) else pc.any(based)).as_py():
        raise pa.ArrowInvalid("some of the text is a hexadecimal or binary number")
    # A float64 would lose the last digits of a long number, such as an id.
    is_plain = pc.match_substring_regex(texts, r"^-?\d{1,19}$")
    exact = pc.if_else(is_plain, texts, None).cast(pa.decimal128(19))
    fits = pc.equal((wrapped := exact.cast(kind, safe=False)).cast(pa.decimal128(19)), exact)
    rounded = cast(Numbers(floats.cast(pa.float64()), places=0), kind)
    return pc.if_else(is_plain, pc.if_else(fits, wrapped, None), rounded)
