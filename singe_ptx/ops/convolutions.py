"""Convolutions, with PyTorch's shapes. Where there is no `groups`, their number follows from the weight's shape."""

from math import prod
from typing import Any

from ..arguments.layout import compact_strides, merge_axes
from ..errors import ArgumentError
from ..kernels.conv.layer import output_length
from .calling import operation
from .front import Array, DType, Pair
from .recipe import dense, empty, run, typed


def _batched(view: Any) -> Any:
    """With one axis for all but the last three. It is copied only if it has no such view."""
    if view is None or len(view.shape) <= 4 or not view.recipe.device:
        return view
    (count, stride), *others = merge_axes(view.shape[:-3], view.layout.strides[:-3])
    if others:
        return view.reshape(prod(view.shape[:-3]), *view.shape[-3:])
    return view.strided((count, *view.shape[-3:]), (stride, *view.layout.strides[-3:]))


def _one_row(view: Any) -> Any:
    (*outer, length), (*strides, step) = view.shape, view.layout.strides
    return view.strided((*outer, 1, length), (*strides, 0, step))


def _groups(x: Any, weight: Any) -> int:
    channels, (outputs, group, *_) = x.shape[1], weight.shape
    if channels == group:
        return 1
    if not channels or not group or channels % group or outputs % (channels // group):
        expected = f"groups of channels that divide C = {channels}, and as many groups of its filters"
        raise ArgumentError(f"weight: expected {expected}; got shape {list(weight.shape)}")
    return int(channels // group)


def _sides(x: Any, weight: Any, *pairs: Any) -> tuple[int, ...]:
    return tuple(map(output_length, x.shape[-2:], weight.shape[2:], *pairs))


@operation(x="..., C, H, W", weight="N, group, R, S", bias="N", residual="..., N, height, width")
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    activation: str = "none",
    residual: Array | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    out_dtype: DType = None,
) -> Array:
    """activation(conv2d(x, weight) + bias) + residual. The result is channels-last if x is."""
    *leading, _, height, width = x.shape
    channels, sides, strides = weight.shape[0], _sides(x, weight, stride, padding, dilation), None
    if x.layout.strides[-3] == 1 and (height * width > 1 or x.layout.strides[-1] > 1):
        *outer, down, across, _ = compact_strides((*leading, *sides, channels))
        strides = (*outer, 1, down, across)
    out = empty(x, (*leading, channels, *sides), out_dtype, strides)
    epilogue = {"bias": dense(bias), "act": activation, "residual": _batched(residual)}
    steps = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    run("conv2d", _batched(x), weight, _batched(out), **epilogue, **steps)
    return out


@operation(x="batch, C, H, W", weight="N, group, R, S", bias="N")
def conv2d_gelu(x: Array, weight: Array, bias: Array, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1) -> Array:
    """gelu(conv2d(x, weight) + bias). The result is row-major."""
    out = empty(x, (x.shape[0], weight.shape[0], *_sides(x, weight, stride, padding, dilation)))
    steps = {"stride": stride, "padding": padding, "dilation": dilation, "groups": _groups(x, weight)}
    run("conv2d", x, weight, out, bias=dense(bias), act="gelu", **steps)
    return out


@operation(x="batch, C, length", weight="N, group, taps", bias="N")
def conv1d(
    x: Array,
    weight: Array,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    bias: Array | None = None,
    activation: str = "none",
    out_dtype: DType = None,
) -> Array:
    """activation(conv1d(x, weight) + bias), by default in f32."""
    (batch, _, size), (outputs, _, taps) = x.shape, weight.shape
    out = empty(x, (batch, outputs, output_length(size, taps, stride, padding, dilation)), out_dtype or "f32")
    steps = {"stride": (1, stride), "padding": (0, padding), "dilation": (1, dilation), "groups": _groups(x, weight)}
    run("conv2d", *map(_one_row, (x, weight, out)), bias=dense(bias), act=activation, **steps)
    return out


@operation(x="batch, C, length", weight="C, taps", bias="C")
def causal_conv1d_silu(x: Array, weight: Array, bias: Array) -> Array:
    """silu of a depthwise causal convolution of x [batch, C, length] with weight [C, taps], plus bias."""
    run(typed("causal_conv1d_prefill_silu_{}", x), out := empty(x, x.shape), dense(x), dense(weight), dense(bias))
    return out
