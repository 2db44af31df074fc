"""The names and parameters of the convolution kernels."""

from collections.abc import Iterator
from functools import partial

from ...dtypes import FLOAT
from ..activations import ACTIVATIONS
from ..signature import Array, Kernel, Scalar
from . import problem, samples
from .im2col import plan_im2col
from .layer import describe_layer
from .plan import plan_convolution
from .rolling import plan_prefill, plan_state_copy, plan_update

_TAPS = (1, 2, 3, 5)

_CONV2D = (
    "batch channels_in channels_out input_h input_w output_h output_w kernel_h kernel_w stride_h stride_w padding_h "
    "padding_w dilation_h dilation_w groups input_batch_stride output_batch_stride output_len"
)
_CHUNK = (
    "channels_in channels_out input_start input_length output_start output_length stride dilation groups left_padding "
    "output_len"
)
_BATCHED = (
    "channels_in channels_out input_length output_length stride dilation groups left_padding input_batch_stride "
    "output_batch_stride output_values_per_batch output_len"
)
_IM2COL = (
    "channels_in input_length output_length stride dilation groups left_padding input_batch_stride "
    "output_values_per_batch output_len"
)


def _inputs(dtype: str, arrays: str, scalars: str) -> tuple[Array | Scalar, ...]:
    return (*(Array(name, (dtype,)) for name in arrays.split()), *(Scalar(name, "i32") for name in scalars.split()))


def _conv2d(dtype: str) -> Kernel:
    return Kernel(
        f"conv2d_bias_gelu_{dtype}",
        "out[b, o, y, x] = gelu(bias[o] + the sum over c, i, j of weight[o, c, i, j] * input[b, c, Y, X])",
        (Array("out", (dtype,), "inout"), *_inputs(dtype, "input weight bias", _CONV2D)),
        problem.describe_conv2d,
        plan_convolution,
        partial(samples.conv2d, dtype),
    )


def _chunk(stem: str, dtype: str, taps: int, has_bias: bool = False, activation: str = "none") -> Kernel:
    total = f"{'bias[o] + ' * has_bias}the sum over c, k of weight[o, c, k] * input[c, P]"
    return Kernel(
        f"conv1d_causal_{stem}_k{taps}",
        f"out[o, t] = {total if activation == 'none' else f'{activation}({total})'}, on a chunk of a stream",
        (Array("out", ("f32",), "out"), *_inputs(dtype, "input weight" + " bias" * has_bias, _CHUNK)),
        partial(problem.describe_chunk, taps=taps, activation=activation),
        plan_convolution,
        partial(samples.chunk, dtype, taps, has_bias),
    )


def _batched(stem: str, dtype: str, taps: int) -> Kernel:
    return Kernel(
        f"conv1d_batched_{stem}_k{taps}",
        "out[b, o, t] = the sum over c, k of weight[o, c, k] * input[b, c, t * stride + k * dilation - left_padding]",
        (Array("out", ("f32",), "inout"), *_inputs(dtype, "input weight", _BATCHED)),
        partial(problem.describe_batched, taps=taps),
        plan_convolution,
        partial(samples.batched, dtype, taps),
    )


def _im2col(taps: int) -> Kernel:
    return Kernel(
        f"conv1d_batched_im2col_f32_k{taps}",
        "out[b, g, t, c, k] = input[b, g * Ci + c, t * stride + k * dilation - left_padding]",
        (Array("out", ("f32",), "out"), *_inputs("f32", "input", _IM2COL)),
        partial(problem.describe_im2col, taps=taps),
        plan_im2col,
        partial(samples.im2col, taps),
    )


def _conv1d(taps: int) -> Iterator[Kernel]:
    for dtype in FLOAT:
        stem = "f32" if dtype == "f32" else f"{dtype}_f32"
        yield _chunk(stem, dtype, taps)
        yield _batched(stem, dtype, taps)
    yield _chunk("bias_f32", "f32", taps, has_bias=True)
    yield _chunk("bias_gelu_f32", "f32", taps, has_bias=True, activation="gelu_tanh")
    yield _im2col(taps)


def _rolling(dtype: str) -> Iterator[Kernel]:
    out, state = Array("out", (dtype,), "out"), Array("conv_state", (dtype,), "inout")
    yield Kernel(
        f"causal_conv1d_prefill_silu_{dtype}",
        "out[b, c, t] = silu(bias[c] + the sum over k of weight[c, k] * input[b, c, t - (kernel_size - 1) + k])",
        (out, *_inputs(dtype, "input weight bias", "channels kernel_size input_length output_length")),
        problem.describe_prefill,
        plan_prefill,
        partial(samples.prefill, dtype),
    )
    yield Kernel(
        f"causal_conv1d_prefill_state_{dtype}",
        "conv_state[b, c] = the last kernel_size samples of input[b, c]",
        (Array("conv_state", (dtype,), "out"), *_inputs(dtype, "input", "kernel_size input_length len")),
        problem.describe_prefill_state,
        plan_state_copy,
        partial(samples.prefill_state, dtype),
    )
    yield Kernel(
        f"causal_conv1d_update_silu_{dtype}",
        "out[b, c] = silu of the convolution of conv_state[b, c, 1:] and input[b, c]; the state moves down one slot",
        (out, state, *_inputs(dtype, "input weight bias", "channels kernel_size len")),
        problem.describe_update,
        plan_update,
        partial(samples.update, dtype),
    )
    yield Kernel(
        f"causal_conv1d_append_state_{dtype}",
        "conv_state[b, c, kernel_size - 1] = input[b, c]",
        (state, *_inputs(dtype, "input", "kernel_size len")),
        problem.describe_append_state,
        plan_state_copy,
        partial(samples.append_state, dtype),
    )


_LAYER = Kernel(
    "conv2d",
    "output = act(conv2d(input, weight) + bias) + residual, with each array compact or channels-last",
    (
        Array("input", FLOAT),
        Array("weight", FLOAT),
        Array("output", FLOAT, "out", ("residual",)),
        Array("bias", FLOAT, default=None, keyword_only=True),
        Scalar("act", "str", "none", ACTIVATIONS, keyword_only=True),
        Array("residual", FLOAT, default=None, keyword_only=True),
        Scalar("stride", "pair", 1, keyword_only=True),
        Scalar("padding", "pair", 0, keyword_only=True),
        Scalar("dilation", "pair", 1, keyword_only=True),
        Scalar("groups", "i32", 1, keyword_only=True),
    ),
    describe_layer,
    plan_convolution,
    samples.layers,
)

KERNELS = [
    _LAYER,
    *map(_conv2d, FLOAT),
    *(kernel for taps in _TAPS for kernel in _conv1d(taps)),
    *(kernel for dtype in FLOAT for kernel in _rolling(dtype)),
]
