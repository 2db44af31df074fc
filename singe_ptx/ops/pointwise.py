"""Elementwise operations on f16, bf16 and f32, and the lookup of rows."""

import math
from itertools import zip_longest

from .calling import operation
from .front import Array
from .recipe import dense, empty, run, typed


def _binary(name: str, a: Array, b: Array) -> Array:
    lengths = [m if n == 1 else n for m, n in zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)]
    run(typed(f"broadcast_{name}_{{}}", a), dense(a), dense(b), out := empty(a, tuple(lengths[::-1])))
    return out


def _unary(name: str, x: Array, *factor: float) -> Array:
    run(typed(f"{name}_{{}}", x), dense(x), out := empty(x, x.shape), *factor)
    return out


@operation(a="...a", b="...b")
def add(a: Array, b: Array) -> Array:
    """a + b, with NumPy's broadcasting."""
    return _binary("add", a, b)


@operation(a="...a", b="...b")
def sub(a: Array, b: Array) -> Array:
    """a - b, with NumPy's broadcasting."""
    return _binary("sub", a, b)


@operation(a="...a", b="...b")
def mul(a: Array, b: Array) -> Array:
    """a * b, with NumPy's broadcasting."""
    return _binary("mul", a, b)


@operation(a="...a", b="...b")
def div(a: Array, b: Array) -> Array:
    """a / b, with NumPy's broadcasting."""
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
    return _unary("scale", x, factor)


@operation(table="rows, C", tokens="...")
def embed(table: Array, tokens: Array) -> Array:
    """The rows of a 16-bit table for 32-bit ids of any shape. An id outside the table gives zeros."""
    count, channels = math.prod(tokens.shape), table.shape[1]
    out = empty(table, (*tokens.shape, channels))
    run("embed", tokens.reshape(count), dense(table), out.reshape(count, channels))
    return out
