"""Floating-point formats, and correctly rounded arithmetic in each of PTX's rounding modes.

A result is first a `Sum`: the nearest double, and an error of which only the sign matters. That is rounded once.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

ROUNDINGS = ("rn", "rz", "rm", "rp")
TO_INTEGER: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda values: np.trunc(values + np.copysign(0.5, values)),
}


class Format(NamedTuple):
    dtype: np.dtype
    precision: int
    smallest_normal: float
    largest: float
    nan: np.ndarray  # the one that a GPU's arithmetic gives
    flushes: bool = False  # a result is 0 if it is subnormal when rounded to the full precision

    @classmethod
    def of(cls, dtype: Any) -> "Format":
        info = ml_dtypes.finfo(dtype)
        nan = np.array([2 ** (info.bits - 1) - 1], f"u{info.bits // 8}").view(dtype)
        return cls(np.dtype(dtype), info.nmant + 1, float(info.smallest_normal), float(info.max), nan)


F32, F64 = Format.of(np.float32), Format.of(np.float64)
FORMATS = {
    "f16": Format.of(np.float16),
    "bf16": Format.of(ml_dtypes.bfloat16),
    "e4m3": Format.of(ml_dtypes.float8_e4m3fn),
    "e5m2": Format.of(ml_dtypes.float8_e5m2),
    "tf32": F32._replace(precision=11, largest=(2 - 2.0**-10) * 2.0**127),
    "f32": F32,
    "f64": F64,
}


class Sum(NamedTuple):
    value: np.ndarray
    error: np.ndarray | None = None


def flushed(values: np.ndarray, format: Format) -> np.ndarray:
    """Subnormal numbers become zeros of the same sign."""
    return np.where(np.abs(values) < format.smallest_normal, np.copysign(0, values).astype(values.dtype), values)


def canonical(values: np.ndarray, format: Format) -> np.ndarray:
    """With the GPU's NaN for each of the host's. Changes `values`."""
    np.copyto(values, format.nan, where=values != values)
    return values


def two_sum(a: np.ndarray, b: np.ndarray) -> Sum:
    value = a + b
    b_part = value - a
    return Sum(value, (a - (value - b_part)) + (b - b_part))


def to_odd(total: Sum) -> np.ndarray:
    """The neighbouring double with an odd last bit, if inexact. Rounding that again to fewer bits is right."""
    value, error = total
    if error is None:
        return value
    moves = (np.abs(error) > 0) & (value.view(np.int64) & 1 == 0)
    return np.where(moves, np.nextafter(value, np.copysign(np.inf, error)), value)


def rounded(total: Sum, format: Format, mode: str, finite: bool = False) -> np.ndarray:
    """In the format's own dtype. With `finite`, what would be infinite is the largest number instead."""
    if format is F64:
        return _rounded_double(total, mode)
    values = to_odd(total)
    # NumPy rounds to nearest even in one step, but for doubles into the types of ml_dtypes.
    is_native = format is F32 or (values.dtype == np.float32 and format.dtype.itemsize < 4 and not format.flushes)
    if mode != "rn" or finite or not is_native:
        values = _on_grid(values.astype(np.float64), format, mode, finite)
    return canonical(values.astype(format.dtype), format)


def _on_grid(values: np.ndarray, format: Format, mode: str, finite: bool) -> np.ndarray:
    exponents = np.frexp(np.maximum(np.abs(values), 0 if format.flushes else format.smallest_normal))[1]
    result = np.ldexp(TO_INTEGER[mode](np.ldexp(values, format.precision - exponents)), exponents - format.precision)
    result = flushed(result, format) if format.flushes else result
    toward_zero = {"rz": True, "rm": values > 0, "rp": values < 0}.get(mode, False)
    beyond = np.where(finite | (toward_zero & np.isfinite(values)), format.largest, np.inf)
    return np.where(np.abs(result) > format.largest, np.copysign(beyond, values), result)


def _rounded_double(total: Sum, mode: str) -> np.ndarray:
    value, error = total
    if mode == "rn" or error is None:
        return value.astype(np.float64)
    direction = {"rz": -np.sign(value), "rm": -1.0, "rp": 1.0}[mode]
    return np.where(np.sign(error) * direction > 0, np.nextafter(value, direction * np.inf), value)


def with_exact_error(value: np.ndarray, excess: Callable[..., Fraction], *operands: np.ndarray) -> Sum:
    """Slowly, for doubles in a directed mode. `excess(value, *operands)` has the sign of exact result - value."""
    columns = np.broadcast_arrays(value, *operands)
    error = np.zeros(columns[0].shape)
    for i in np.flatnonzero(np.isfinite(columns[1:]).all(0) & ~np.isnan(columns[0])):
        numbers = [float(column[i]) for column in columns]
        try:
            difference = excess(*(Fraction(0 if np.isinf(number) else number) for number in numbers))
        except ZeroDivisionError:  # an infinity that is exact
            continue
        error[i] = -numbers[0] if np.isinf(numbers[0]) else (difference > 0) - (difference < 0)
    return Sum(columns[0], error)


def fused_single(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a * b + c for f32, to nearest. It is the busiest instruction, so a second rounding is mended only if need be."""
    product, addend = np.multiply(a, b, dtype=np.float64), c.astype(np.float64)
    value = product + addend
    may_tie = value.view(np.int64) & 0x0FFF_FFFF == 0
    if may_tie.any() and (may_tie & ((value - product != addend) | (value - addend != product))).any():
        value = to_odd(two_sum(product, addend))
    return canonical(value.astype(np.float32), F32)


def fused_double(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a * b + c for f64, to nearest: Dekker's exact product, summed with rounding to odd (Boldo and Melquiond)."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    high, low = two_sum(product, c)
    assert low is not None
    tail = to_odd(two_sum(low, product_error))
    result = np.where(tail == 0, high, high + tail)
    factors_finite = np.isfinite(a) & np.isfinite(b)
    result = np.where(factors_finite & np.isfinite(c), result, np.where(factors_finite, c, product + c))
    # The halves overflow or underflow near the ends of the range.
    extreme = ~np.isfinite(result) | (np.abs(product) < 2.0**-900)
    for i in np.flatnonzero(extreme & factors_finite & np.isfinite(c)):
        exact = Fraction(a[i]) * Fraction(b[i]) + Fraction(c[i]) if a[i] and b[i] else None
        result[i] = _nearest(exact) if exact else product[i] + c[i]
    return result


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def _nearest(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return np.inf if exact > 0 else -np.inf
