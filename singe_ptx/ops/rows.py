"""Reductions and row operations, on f16, bf16 and f32."""

import math

from ..errors import ArgumentError
from ..kernels.rows.problem import MAX_K
from .calling import operation
from .front import Array
from .recipe import as_rows, dense, empty, run, typed


def _reduction(name: str, x: Array, axis: int | None) -> Array:
    shape = tuple(x.shape)
    if axis is None:
        run(typed(f"{name}_{{}}", x), dense(x), out := empty(x, ()))
        return out
    if not -len(shape) <= axis < len(shape):
        raise ArgumentError(f"axis: expected an axis of shape {list(shape)}, or None; got {axis}")
    axis %= len(shape)
    outer, inner = shape[:axis], shape[axis + 1 :]
    out = empty(x, outer + inner)
    run(typed(f"{name}_axis_{{}}", x), dense(x), out, math.prod(outer), shape[axis], math.prod(inner))
    return out


@operation(x="...")
def sum(x: Array, axis: int | None = None) -> Array:
    """Over one axis, or over all."""
    return _reduction("sum", x, axis)


@operation(x="...")
def mean(x: Array, axis: int | None = None) -> Array:
    """Over one axis, or over all."""
    return _reduction("mean", x, axis)


@operation(x="..., C")
def softmax(x: Array) -> Array:
    """Over the last axis."""
    run(typed("softmax_{}", x), dense(x), out := empty(x, x.shape))
    return out


@operation(x="..., C", weight="C", bias="C")
def layer_norm(x: Array, weight: Array, bias: Array, eps: float = 1e-5) -> Array:
    """Over the last axis."""
    run(typed("layernorm_{}", x), dense(x), dense(weight), dense(bias), out := empty(x, x.shape), eps=eps)
    return out


@operation(x="..., C", weight="C")
def rms_norm(x: Array, weight: Array, eps: float = 1e-5) -> Array:
    """Over the last axis."""
    run(typed("rmsnorm_{}", x), dense(x), dense(weight), out := empty(x, x.shape), eps=eps)
    return out


@operation(x="..., C")
def topk(x: Array, k: int, renormalize: bool = False) -> tuple[Array, Array]:
    """The k largest of the last axis, descending, and their i32 indices. `renormalize` makes them sum to 1."""
    if not 0 <= k <= min(MAX_K, x.shape[-1]):
        raise ArgumentError(f"k: expected 0 to {MAX_K}, and no more than the {x.shape[-1]} columns of x; got {k}")
    values, indices = (empty(x, (*x.shape[:-1], k), dtype) for dtype in (x.dtype, "i32"))
    run("topk", as_rows(x), as_rows(values), as_rows(indices), renormalize)
    return values, indices
