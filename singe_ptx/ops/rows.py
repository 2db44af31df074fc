"""Reductions and row operations, on f16, bf16 and f32."""

from itertools import groupby
from math import prod
from typing import Any

from ..arguments.layout import merge_axes
from ..dtypes import FLOAT
from ..errors import ArgumentError
from ..kernels.rows.problem import MAX_K
from ..kernels.rows.signatures import SOFTMAX_OF_VIEWS, SUM_OF_VIEWS
from .calling import operation
from .front import Array, Axes, DType, Updated
from .recipe import as_rows, dense, empty, run


def _grouped(view: Any, *cuts: int) -> Any:
    """With one axis for those between each two cuts, and the last contiguous. None if it has no such view."""
    shape, strides = view.shape, view.layout.strides
    bounds = list(zip((0, *cuts), (*cuts, len(shape)), strict=True))
    if not view.recipe.device or view.layout.is_compact:
        return view.reshape(*[prod(shape[start:stop]) for start, stop in bounds])
    groups = [merge_axes(shape[start:stop], strides[start:stop]) for start, stop in bounds]
    if any(len(group) > 1 for group in groups):
        return None
    merged = view.strided(*zip(*[(length, stride * (length > 1)) for ((length, stride),) in groups], strict=True))
    return merged if merged.layout.has_compact_rows else None


def _as_tensors(*views: Any) -> list[Any]:
    """Arrays with the same leading axes, in the row kernels' three. They are copied only if they must be."""
    last = len(views[0].shape) - 1
    for cut in range(max(last, 1)):
        tensors = [view and _grouped(view, cut, last) for view in views]
        if all(tensor or not view for tensor, view in zip(tensors, views, strict=True)):
            return tensors
    return list(map(as_rows, views))


def _summed(x: Any, start: int, stop: int) -> Any:
    """As [outer, these axes, inner], unless its elements lie so far apart that a copy is quicker."""
    view = _grouped(x, start, stop)
    return view if view and (not x.recipe.device or view.shape[2] > 1 or view.layout.strides[1] <= 1) else None


def _reduction(x: Any, axes: Any, is_mean: bool) -> Any:
    """Each run of neighbouring axes takes one pass. Sums stay in f32 from pass to pass."""
    rank, dtype = len(x.shape), x.dtype
    if dtype not in FLOAT:
        raise ArgumentError(f"x: expected dtype {' or '.join(FLOAT)}; got {dtype}")
    chosen = set(range(rank)) if axes is None else {axis % rank for axis in axes if -rank <= axis < rank}
    if axes is not None and not 0 < len(chosen) == len(axes):
        expected = f"an axis of shape {list(x.shape)}, several different ones, or None"
        raise ArgumentError(f"axis: expected {expected}; got {axes[0] if len(axes) == 1 else axes}")
    if not prod(x.shape):
        out = empty(x, tuple([length for axis, length in enumerate(x.shape) if axis not in chosen]))
        run(SUM_OF_VIEWS, x.reshape(1, 0, prod(out.shape)), out, is_mean)
        return out
    runs = [list(run) for is_chosen, run in groupby(range(rank), chosen.__contains__) if is_chosen]
    spans = [(run[0], run[-1] + 1) for run in runs] or [(0, 0)]
    while spans:
        start, stop = spans.pop()
        view = _summed(x, start, stop)
        if not view and stop - start > 1 and (view := _summed(x, stop - 1, stop)):  # rows with gaps between them
            spans.append((start, stop - 1))
            start = stop - 1
        out = empty(x, x.shape[:start] + x.shape[stop:], "f32" if spans else dtype)
        run(SUM_OF_VIEWS, view or _grouped(dense(x), start, stop), out, is_mean)
        x = out
    return x


@operation(x="...")
def sum(x: Array, axis: Axes = None) -> Array:
    """Over one axis, several, or all."""
    return _reduction(x, axis, is_mean=False)


@operation(x="...")
def mean(x: Array, axis: Axes = None) -> Array:
    """Over one axis, several, or all."""
    return _reduction(x, axis, is_mean=True)


@operation(x="..., C")
def softmax(x: Array) -> Array:
    """Over the last axis."""
    run(SOFTMAX_OF_VIEWS, *_as_tensors(x, out := empty(x, x.shape)))
    return out


def _norm(name: str, x: Array, residual: Any, out_dtype: str | None, weight: Array, **others: Any) -> Array:
    if out_dtype not in (None, *FLOAT):
        raise ArgumentError(f"out_dtype: expected {' or '.join(FLOAT)}; got {out_dtype}")
    out = empty(x, x.shape, out_dtype)
    input, output, residual = _as_tensors(x, out, residual)
    run(name, input, dense(weight), output=output, residual=residual, **others)
    return out


@operation(x="..., C", weight="C", bias="C")
def layer_norm(x: Array, weight: Array, bias: Array | None = None, eps: float = 1e-5) -> Array:
    """Over the last axis."""
    return _norm("add_layer_norm", x, None, None, weight, bias=dense(bias), eps=eps)


@operation(x="..., C", weight="C")
def rms_norm(x: Array, weight: Array, eps: float = 1e-5) -> Array:
    """Over the last axis."""
    return _norm("add_rms_norm", x, None, None, weight, eps=eps)


@operation(x="..., C", weight="C", bias="C", residual="..., C")
def add_layer_norm(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    eps: float = 1e-5,
    residual: Updated | None = None,
    out_dtype: DType = None,
) -> Array:
    """Adds x to `residual` in place, and returns the layer norm of that sum; or with no residual, of x."""
    return _norm("add_layer_norm", x, residual, out_dtype, weight, bias=dense(bias), eps=eps)


@operation(x="..., C", weight="C", residual="..., C")
def add_rms_norm(
    x: Array,
    weight: Array,
    eps: float = 1e-5,
    residual: Updated | None = None,
    weight_offset: float = 0.0,
    out_dtype: DType = None,
) -> Array:
    """Adds x to `residual` in place, and returns the RMS norm of that sum; or with no residual, of x.

    `weight_offset` is added to the weight: 1 for Gemma.
    """
    return _norm("add_rms_norm", x, residual, out_dtype, weight, eps=eps, weight_offset=weight_offset)


@operation(x="..., C")
def topk(x: Array, k: int, renormalize: bool = False) -> tuple[Array, Array]:
    """The k largest of the last axis, descending, and their i32 indices. `renormalize` makes them sum to 1."""
    if not 0 <= k <= min(MAX_K, x.shape[-1]):
        raise ArgumentError(f"k: expected 0 to {MAX_K}, and no more than the {x.shape[-1]} columns of x; got {k}")
    values, indices = (empty(x, (*x.shape[:-1], k), dtype) for dtype in (x.dtype, "i32"))
    run("topk", *_as_tensors(x, values, indices), renormalize)
    return values, indices
