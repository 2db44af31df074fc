"""Convolutions, on arrays laid out as PyTorch's are. The number of groups follows from the weight's shape."""

from ..arguments import scalars
from ..errors import ArgumentError
from .calling import Array, operation, run, shape_of
from .kinds import dense, empty

Pair = int | tuple[int, int]

_CONV1D_TAPS = (1, 2, 3, 5)


def _length(size: int, taps: int, stride: int, padding: int, dilation: int) -> int:
    for name, value, least in (("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)):
        scalars.integer(value, least, 2**31 - 1, f"a {name}")
    return max(0, (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1)


@operation
def conv2d_gelu(x: Array, weight: Array, bias: Array, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1) -> Array:
    """gelu(conv2d(x, weight) + bias)."""
    (batch, _, *sizes), (outputs, _, *taps) = (
        shape_of("x", x, "batch, C, H, W"),
        shape_of("weight", weight, "O, C, H, W"),
    )
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    pairs = {
        name: tuple(value) if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
        for name, value in given.items()
    }
    out = empty(x, (batch, outputs, *map(_length, sizes, taps, *pairs.values())))
    geometry = {f"{name}_{axis}": value for name, pair in pairs.items() for axis, value in zip("hw", pair, strict=True)}
    run("conv2d_bias_gelu_{}", x, out, dense(x), dense(weight), dense(bias), **geometry)
    return out


@operation
def conv1d(x: Array, weight: Array, stride: int = 1, padding: int = 0, dilation: int = 1) -> Array:
    """For 1, 2, 3 or 5 taps. The result is f32."""
    (batch, _, size), (outputs, _, taps) = (
        shape_of("x", x, "batch, C, length"),
        shape_of("weight", weight, "O, C, taps"),
    )
    if taps not in _CONV1D_TAPS:
        raise ArgumentError(f"weight: expected a number of taps in {_CONV1D_TAPS}; got {taps}")
    out = empty(x, (batch, outputs, _length(size, taps, stride, padding, dilation)), "f32")
    name = f"conv1d_batched_{{sums}}_k{int(taps)}"
    run(name, x, out, dense(x), dense(weight), stride=stride, dilation=dilation, left_padding=padding)
    return out


@operation
def causal_conv1d_silu(x: Array, weight: Array, bias: Array) -> Array:
    """silu of a depthwise causal convolution of x [batch, C, length] with weight [C, taps], plus bias."""
    run("causal_conv1d_prefill_silu_{}", x, out := empty(x, x.shape), dense(x), dense(weight), dense(bias))
    return out
