"""Convolutions, on arrays laid out as PyTorch's are. The number of groups follows from the weight's shape."""

from typing import Any

from ..errors import ArgumentError
from .calling import operation
from .front import Array, Pair
from .recipe import dense, empty, run, typed

_CONV1D_TAPS = (1, 2, 3, 5)


def _length(size: int, taps: int, stride: int, padding: int, dilation: int) -> int:
    for name, value, least in (("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)):
        if not least <= value < 2**31:
            raise ArgumentError(f"{name}: expected a {name} from {least} to 2**31 - 1; got {value}")
    reach, padded = dilation * (taps - 1) + 1, size + 2 * padding
    if reach > padded:
        raise ArgumentError(f"weight: expected a filter within the padded input's {padded}; got one that spans {reach}")
    return (padded - reach) // stride + 1


@operation(x="batch, C, H, W", weight="N, group, R, S", bias="N")
def conv2d_gelu(x: Array, weight: Array, bias: Array, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1) -> Array:
    """gelu(conv2d(x, weight) + bias)."""
    pairs: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation}
    out = empty(x, (x.shape[0], weight.shape[0], *map(_length, x.shape[2:], weight.shape[2:], *pairs.values())))
    geometry = {f"{name}_{axis}": value for name, pair in pairs.items() for axis, value in zip("hw", pair, strict=True)}
    run(typed("conv2d_bias_gelu_{}", x), out, dense(x), dense(weight), dense(bias), **geometry)
    return out


@operation(x="batch, C, length", weight="N, group, taps")
def conv1d(x: Array, weight: Array, stride: int = 1, padding: int = 0, dilation: int = 1) -> Array:
    """For 1, 2, 3 or 5 taps. The result is f32."""
    (batch, _, size), (outputs, _, taps) = x.shape, weight.shape
    if taps not in _CONV1D_TAPS:
        raise ArgumentError(f"weight: expected a number of taps in {_CONV1D_TAPS}; got {taps}")
    out = empty(x, (batch, outputs, _length(size, taps, stride, padding, dilation)), "f32")
    name = typed(f"conv1d_batched_{{sums}}_k{int(taps)}", x)
    run(name, out, dense(x), dense(weight), stride=stride, dilation=dilation, left_padding=padding)
    return out


@operation(x="batch, C, length", weight="C, taps", bias="C")
def causal_conv1d_silu(x: Array, weight: Array, bias: Array) -> Array:
    """silu of a depthwise causal convolution of x [batch, C, length] with weight [C, taps], plus bias."""
    run(typed("causal_conv1d_prefill_silu_{}", x), out := empty(x, x.shape), dense(x), dense(weight), dense(bias))
    return out
