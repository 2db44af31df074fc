"""Reductions and row operations, on f16, bf16 and f32."""

import math

from ..arguments import scalars
from ..errors import ArgumentError
from ..kernels.rows.problem import MAX_K
from .calling import Array, operation, run, shape_of
from .kinds import dense, empty


def _reduction(name: str, x: Array, axis: int | None) -> Array:
    shape = tuple(x.shape)
    if axis is None:
        run(f"{name}_{{}}", x, dense(x), out := empty(x, ()))
        return out
    if not shape:
        raise ArgumentError(f"axis: expected None for an array of rank 0; got {axis!r}")
    axis = scalars.integer(axis, -len(shape), len(shape) - 1, "an axis") % len(shape)
    outer, inner = shape[:axis], shape[axis + 1 :]
    out = empty(x, outer + inner)
    run(f"{name}_axis_{{}}", x, dense(x), out, math.prod(outer), shape[axis], math.prod(inner))
    return out


@operation
def sum(x: Array, axis: int | None = None) -> Array:
    """Over one axis, or over all."""
    return _reduction("sum", x, axis)


@operation
def mean(x: Array, axis: int | None = None) -> Array:
    """Over one axis, or over all."""
    return _reduction("mean", x, axis)


@operation
def softmax(x: Array) -> Array:
    """Over the last axis."""
    run("softmax_{}", x, dense(x), out := empty(x, x.shape))
    return out


@operation
def layer_norm(x: Array, weight: Array, bias: Array, eps: float = 1e-5) -> Array:
    """Over the last axis."""
    run("layernorm_{}", x, dense(x), dense(weight), dense(bias), out := empty(x, x.shape), eps=eps)
    return out


@operation
def rms_norm(x: Array, weight: Array, eps: float = 1e-5) -> Array:
    """Over the last axis."""
    run("rmsnorm_{}", x, dense(x), dense(weight), out := empty(x, x.shape), eps=eps)
    return out


@operation
def topk(x: Array, k: int, renormalize: bool = False) -> tuple[Array, Array]:
    """The k largest of the last axis, descending, and their i32 indices. `renormalize` makes them sum to 1."""
    *rows, columns = shape_of("x", x, "..., columns")
    count, k = math.prod(rows), scalars.integer(k, 0, MAX_K, "k")
    values, indices = empty(x, (*rows, k)), empty(x, (*rows, k), "i32")
    run("topk", x, dense(x).reshape(count, columns), values.reshape(count, k), indices.reshape(count, k), renormalize)
    return values, indices
