"""Scalars are converted to the declared type or refused."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import NUMPY, SHORT_NAMES
from ..errors import ArgumentError

_SMALLEST_OVERFLOW = {"f16": 65520.0, "f32": 2.0**128 - 2.0**103, "f64": math.inf}


def shown(value: Any) -> str:
    """A value for a message, however large it is."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    if value is None or isinstance(value, int | float | complex | str | np.generic):
        return repr(value)[:60]
    return type(value).__name__


def integer(value: Any, low: int, high: int, type_name: str) -> int:
    if isinstance(value, int | np.integer | np.bool_):
        number = int(value)
        if low <= number <= high:
            return number
    raise ArgumentError(f"expected {type_name}, an integer from {low} to {high}; got {shown(value)}")


def pair(value: Any) -> tuple[int, int]:
    """Two integers, or one that serves as both."""
    first, second = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    return integer(first, -(2**63), 2**63 - 1, "an int"), integer(second, -(2**63), 2**63 - 1, "an int")


def real(value: Any, type_name: str) -> float:
    if isinstance(value, int | float) or (isinstance(value, np.generic) and value.dtype.name in SHORT_NAMES):
        try:
            number = float(value)
        except OverflowError:
            pass
        else:
            if abs(number) < _SMALLEST_OVERFLOW[type_name] or not math.isfinite(number):
                return number
    raise ArgumentError(f"expected a real number that {type_name} can hold; got {shown(value)}")


def zero(value: Any) -> float:
    if real(value, "f64"):
        raise ArgumentError(f"expected 0, since no other value is supported; got {shown(value)}")
    return 0.0


def flag(value: Any) -> bool:
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise ArgumentError(f"expected True or False; got {shown(value)}")


def choice(value: Any, choices: tuple[str, ...]) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    raise ArgumentError(f"expected one of {', '.join(map(repr, choices))}; got {shown(value)}")


def element_pattern(value: Any, dtype: str) -> int:
    """A u64 that holds the value, as an element of `dtype`, over and over."""
    if "f" in dtype:
        number = real(value, "f64")
        with np.errstate(all="ignore"):
            element = np.array(number).astype(NUMPY[dtype])
        if not (math.isfinite(float(element)) or math.isnan(number) or float(element) == number):
            raise ArgumentError(f"expected a real number that {dtype} can hold; got {shown(value)}")
    else:
        element = np.array(CONVERTERS[dtype](value), NUMPY[dtype])
    return int.from_bytes(element.tobytes() * (8 // element.itemsize), "little")


def lengths(value: Any, what: str) -> tuple[int, ...]:
    """A shape, or the sides of a grid: a non-negative integer or a sequence of them."""
    try:
        items = tuple(map(operator.index, value)) if isinstance(value, tuple | list) else (operator.index(value),)
    except TypeError:
        raise ArgumentError(f"expected {what} of integers; got {shown(value)}") from None
    if any(not 0 <= item < 2**63 for item in items):
        raise ArgumentError(f"expected {what} of integers from 0 to 2**63 - 1; got ({', '.join(map(shown, items))})")
    return items


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **{f"u{bits}": partial(integer, low=0, high=2**bits - 1, type_name=f"u{bits}") for bits in (8, 16, 32, 64)},
    **{
        f"i{bits}": partial(integer, low=-(2 ** (bits - 1)), high=2 ** (bits - 1) - 1, type_name=f"i{bits}")
        for bits in (8, 16, 32, 64)
    },
    **{name: partial(real, type_name=name) for name in _SMALLEST_OVERFLOW},
    "bool": flag,
    "pair": pair,
    "zero": zero,
}
