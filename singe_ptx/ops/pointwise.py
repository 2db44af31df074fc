"""Elementwise operations on f16, bf16 and f32, and the lookup of rows. Views are read in place."""

import math
from itertools import zip_longest
from typing import Any

from ..dtypes import FLOAT
from ..errors import ArgumentError
from ..kernels.pointwise.signatures import OF_VIEWS
from .calling import operation
from .front import Array, DType
from .recipe import View, as_rows, empty, rows_of, run


def _binary(name: str, a: Any, b: Any) -> Any:
    """One of the two may be a number, or a bool mask. The result has the other's dtype."""
    arrays = [each for each in (a, b) if isinstance(each, View)]
    if not arrays:
        raise ArgumentError("a: expected an array, since b is a number; got a number")
    like, *others = [each for each in arrays if each.dtype != "bool"] or arrays
    if like.dtype not in FLOAT:
        raise ArgumentError(f"{like.label}: expected dtype {' or '.join(FLOAT)}; got {like.dtype}")
    if others and b.dtype != a.dtype:
        raise ArgumentError(f"b: expected dtype {a.dtype}, that of a, or bool; got {b.dtype}")
    pairs = zip_longest(arrays[0].shape[::-1], arrays[-1].shape[::-1], fillvalue=1)
    out = empty(like, tuple([m if n == 1 else n for m, n in pairs][::-1]))
    # A thread's walk can suit one transposed operand, the first.
    run(OF_VIEWS[name], out, a, rows_of(b) if len(arrays) == 2 and b.shape and b.layout.strides[-1] else b)
    return out


def _unary(name: str, x: Array, dtype: str | None = None) -> Array:
    taken = OF_VIEWS[name].arrays[1].dtypes
    if x.dtype not in taken:
        raise ArgumentError(f"x: expected dtype {' or '.join(taken)}; got {x.dtype}")
    run(OF_VIEWS[name], out := empty(x, x.shape, dtype), x)
    return out


@operation(a="...a", b="...b")
def add(a: Array | float, b: Array | float) -> Array:
    """a + b, with NumPy's broadcasting. One of them may be a number, or a bool mask."""
    return _binary("add", a, b)


@operation(a="...a", b="...b")
def sub(a: Array | float, b: Array | float) -> Array:
    """a - b, with NumPy's broadcasting. One of them may be a number, or a bool mask."""
    return _binary("sub", a, b)


@operation(a="...a", b="...b")
def mul(a: Array | float, b: Array | float) -> Array:
    """a * b, with NumPy's broadcasting. One of them may be a number, or a bool mask."""
    return _binary("mul", a, b)


@operation(a="...a", b="...b")
def div(a: Array | float, b: Array | float) -> Array:
    """a / b, with NumPy's broadcasting. One of them may be a number, or a bool mask."""
    return _binary("div", a, b)


@operation(x="...")
def neg(x: Array) -> Array:
    """-x."""
    return _unary("neg", x)


@operation(x="...")
def relu(x: Array) -> Array:
    """max(x, 0)."""
    return _unary("relu", x)


@operation(x="...")
def exp(x: Array) -> Array:
    """e to the x."""
    return _unary("exp", x)


@operation(x="...")
def log(x: Array) -> Array:
    """The natural logarithm."""
    return _unary("log", x)


@operation(x="...")
def sqrt(x: Array) -> Array:
    """The square root."""
    return _unary("sqrt", x)


@operation(x="...")
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return _unary("tanh", x)


@operation(x="...")
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return _unary("sigmoid", x)


@operation(x="...")
def silu(x: Array) -> Array:
    """x * sigmoid(x)."""
    return _unary("silu", x)


@operation(x="...")
def gelu(x: Array) -> Array:
    """GELU in the erf form."""
    return _unary("gelu", x)


@operation(x="...")
def scale(x: Array, factor: float) -> Array:
    """x * factor, with the factor in f32."""
    return _binary("mul", x, factor)


@operation(x="...")
def cast(x: Array, dtype: DType = None) -> Array:
    """A copy in f16, bf16 or by default f32, rounded to nearest even. x has one of those, or is bool."""
    if dtype not in (None, *FLOAT):
        raise ArgumentError(f"dtype: expected {' or '.join(FLOAT)}; got {dtype}")
    return _unary("copy", x, dtype or "f32")


@operation(x="..., N")
def gated_activation(x: Array, activation: str = "silu", out_dtype: DType = None) -> Array:
    """activation(the first half of the last axis) * the second half."""
    out = empty(x, (*x.shape[:-1], x.shape[-1] // 2), out_dtype)
    run("gated_activation", as_rows(x), as_rows(out), activation)
    return out


@operation("tokens", table="rows, C", tokens="...")
def embed(table: Array, tokens: Array) -> Array:
    """The rows of a table for ids of any shape. An id outside the table gives zeros."""
    count, channels = math.prod(tokens.shape), table.shape[1]
    out = empty(table, (*tokens.shape, channels))
    run("embed", rows_of(tokens.reshape(count)), rows_of(table), out.reshape(count, channels))
    return out
