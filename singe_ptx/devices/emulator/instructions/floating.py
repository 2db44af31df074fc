"""Floating-point arithmetic, in every width. An approximate instruction gives the correctly rounded result."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from .. import numerics
from ..decoding import DTYPES, Decoder, Run, Table
from ..numerics import F32, F64, FORMATS, ROUNDINGS, Format, Sum

TYPES = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")

# For doubles in a directed mode: something with the sign of (exact result - value).
_EXCESS: dict[str, Callable[..., Fraction]] = {
    "mul": lambda value, a, b: a * b - value,
    "div": lambda value, a, b: a / b - value,
    "rcp": lambda value, a: 1 / a - value,
    "sqrt": lambda value, a: a - value * value,
    "fma": lambda value, a, b, c: a * b + c - value,
}
_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


def format_of(type: str) -> Format:
    return FORMATS[type.removesuffix("x2")]


def _result_format(d: Decoder, type: str) -> Format:
    return format_of(type)._replace(flushes=True) if "ftz" in d.modifiers and type != "f64" else format_of(type)


def widened(values: np.ndarray, type: str, flush: bool = False) -> np.ndarray:
    """As f32 or f64. A packed type gets a second axis, with the low half first."""
    format = format_of(type)
    if type.endswith("x2"):
        values = values.view(format.dtype).reshape(-1, 2)
    if format.dtype.itemsize < 4:
        values = values.astype(np.float32)
    return numerics.flushed(values, format) if flush else values


def packed(values: np.ndarray, type: str) -> np.ndarray:
    return np.ascontiguousarray(values).view(DTYPES[type])[:, 0] if type.endswith("x2") else values


def finishing(d: Decoder, format: Format, flush: bool) -> Callable[[np.ndarray], np.ndarray] | None:
    """What .ftz, .relu and .sat do to a rounded result, if anything."""
    relu, saturate = d.take("relu"), d.take("sat")

    def finish(values: np.ndarray) -> np.ndarray:
        wide = values.astype(np.float64)
        if flush:
            wide = numerics.flushed(wide, format)
        if relu:
            wide = np.where(wide <= 0, 0, wide)
        if saturate:
            wide = np.where(wide > 0, np.minimum(wide, 1), 0)
        return numerics.canonical(wide.astype(format.dtype), format)

    return finish if flush or relu or saturate else None


def _elementwise(d: Decoder, type: str, count: int, function: Callable[..., np.ndarray]) -> Run:
    """`function` takes widened operands and gives a result in the format of `type`."""
    flush = bool(d.take("ftz"))
    finish = finishing(d, format_of(type), flush)
    if type in ("f32", "f64") and not finish:
        return d.compute(function, type, *[type] * count)

    def whole(*operands: np.ndarray) -> np.ndarray:
        result = function(*[widened(operand, type, flush) for operand in operands])
        return packed(finish(result) if finish else result, type)

    return d.compute(whole, type, *[type] * count)


def _doubles(*operands: np.ndarray) -> list[np.ndarray]:
    return [operand.astype(np.float64) for operand in operands]


def _sum(a: np.ndarray, b: np.ndarray, format: Format, mode: str) -> np.ndarray:
    total = numerics.two_sum(a, b)
    if mode == "rm":  # an exact zero is negative unless both terms are positive
        total = total._replace(value=-(-a - b))
    if format is F64 and mode != "rn":
        overflowed = np.isinf(total.value) & np.isfinite(a) & np.isfinite(b)
        total = total._replace(error=np.where(overflowed, -total.value, total.error))  # type: ignore[arg-type]
    return numerics.rounded(total, format, mode)


def _add(d: Decoder) -> Run:
    type, mode, sign = d.need(*TYPES), d.take(*ROUNDINGS) or "rn", -1 if d.opcode == "sub" else 1
    format, native = format_of(type), np.subtract if sign < 0 else np.add
    if mode == "rn":  # f32 has more than twice the bits of a half, so rounding twice does no harm
        return _elementwise(d, type, 2, lambda a, b: numerics.rounded(Sum(native(a, b)), format, mode))
    return _elementwise(d, type, 2, lambda a, b: _sum(a.astype(float), sign * b.astype(float), format, mode))


def _fma(d: Decoder) -> Run:
    type, mode = d.need(*TYPES), d.need(*ROUNDINGS)
    format = _result_format(d, type)

    def fused(*operands: np.ndarray) -> np.ndarray:
        a, b, c = _doubles(*operands)
        if format is not F64:
            return _sum(a * b, c, format, mode)
        value = -numerics.fused_double(-a, b, -c) if mode == "rm" else numerics.fused_double(a, b, c)
        if mode == "rn":
            return value
        return numerics.rounded(numerics.with_exact_error(value, _EXCESS["fma"], a, b, c), F64, mode)

    return _elementwise(d, type, 3, numerics.fused_single if format is F32 and mode == "rn" else fused)


def _function(d: Decoder) -> Run:
    type, mode = d.need(*TYPES), d.take(*ROUNDINGS, "approx", "full")
    format, function, count = _result_format(d, type), _FUNCTIONS[d.opcode], 2 if d.opcode in ("mul", "div") else 1
    if d.opcode == "div" and mode == "approx":
        function = _approximate_quotient
    mode = mode if mode in ROUNDINGS else "rn"
    excess = _EXCESS.get(d.opcode) if format is F64 and mode != "rn" else None

    def evaluate(*operands: np.ndarray) -> np.ndarray:
        value = function(*_doubles(*operands))
        return numerics.rounded(
            numerics.with_exact_error(value, excess, *operands) if excess else Sum(value), format, mode
        )

    if d.opcode == "mul" and format is F32 and mode == "rn":
        return _elementwise(d, type, 2, lambda a, b: numerics.canonical(a * b, F32))
    return _elementwise(d, type, count, evaluate)


def _approximate_quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The reciprocal of a divisor above 2**126 is flushed to zero."""
    return a / np.where(np.abs(b) > 2.0**126, b * np.inf, b)


def _exact(function: Callable[..., Any], count: int) -> Callable[[Decoder], Run]:
    def build(d: Decoder) -> Run:
        type = d.need(*TYPES)
        return _elementwise(d, type, count, lambda *each: numerics.rounded(Sum(function(*each)), format_of(type), "rn"))

    return build


def extreme_of(name: str, keeps_nan: bool = False) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """min or max, for which -0 is less than +0."""
    is_max = name == "max"
    choose = {(True, True): np.maximum, (True, False): np.fmax, (False, True): np.minimum, (False, False): np.fmin}
    return lambda a, b: np.where(a == b, np.where(np.signbit(a) == is_max, b, a), choose[is_max, keeps_nan](a, b))


def _extreme(d: Decoder) -> Run:
    return _exact(extreme_of(d.opcode, bool(d.take("NaN"))), 2)(d)


def _copysign(d: Decoder) -> Run:
    type = d.need("f32", "f64")
    return d.compute(lambda sign, magnitude: np.copysign(magnitude, sign), type, type, type)


TABLE: Table = {
    **dict.fromkeys(("add", "sub"), _add),
    **dict.fromkeys(("fma", "mad"), _fma),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(_FUNCTIONS, _function),
    "abs": _exact(np.abs, 1),
    "neg": _exact(np.negative, 1),
    "copysign": _copysign,
}
