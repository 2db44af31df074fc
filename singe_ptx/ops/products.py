"""Matrix products: dense, grouped, routed and quantised. Weights are stored [outputs, inputs], as in PyTorch."""

import functools
import math
from typing import Any

from .. import NF4_LEVELS
from ..arguments.readers import read_array
from ..array import DeviceArray, to_device
from ..devices.protocol import Device
from ..errors import ArgumentError
from ..kernels.arithmetic import cdiv
from .calling import SHAPES_ONLY, Array, operation, run, shape_of, zeros
from .kinds import dense, dtype_of, empty, matrices

_FP8_GROUP = 128
_MOE_BLOCK = 16


@operation
def matmul(a: Array, b: Array) -> Array:
    """[M, K] @ [K, N], or a batch of them. Transposed views are not copied. 16-bit inputs give an f32 result."""
    is_batch = len(a.shape) == 3
    *outer, _ = shape_of("a", a, "batch, M, K" if is_batch else "M, K")
    out = empty(a, (*outer, shape_of("b", b, "..., K, N")[-1]), "f64" if dtype_of(a) == "f64" else "f32")
    run("bmm_{sums}" if is_batch else "matmul_{sums}", a, out, matrices(a), matrices(b))
    return out


def _linear(kind: str, x: Array, weights: tuple[Any, ...], bias: Any, activation: str) -> Array:
    (*tokens, inputs), outputs = shape_of("x", x, "..., K"), shape_of("weight", weights[0], "N, K")[0]
    out, count = empty(x, (*tokens, outputs)), math.prod(tokens)
    run(
        f"matmul_mat_{kind}",
        x,
        *map(dense, weights),
        dense(x).reshape(count, inputs),
        out.reshape(count, outputs),
        activation,
        bias=dense(bias),
    )
    return out


@operation
def linear(x: Array, weight: Array, bias: Array | None = None, activation: str = "none") -> Array:
    """activation(x @ weight.T + bias) in the dtype of x, for a 16-bit weight."""
    return _linear("fp16", x, (weight,), bias, activation)


@operation
def quantize_int8(weight: Array) -> tuple[Array, Array]:
    """The codes and the `minmax` of a 16-bit weight."""
    codes, minmax = empty(weight, weight.shape, "u8"), empty(weight, (2 * cdiv(math.prod(weight.shape), 128),))
    run("quantize_mat_int8", weight, dense(weight), minmax, codes)
    return codes, minmax


@operation
def linear_int8(x: Array, codes: Array, minmax: Array, bias: Array | None = None, activation: str = "none") -> Array:
    """`linear` with a weight from `quantize_int8`."""
    return _linear("int8", x, (codes, minmax), bias, activation)


@functools.cache
def _levels_on(device: Device) -> DeviceArray:
    return to_device(NF4_LEVELS, device)


def _levels(like: Any) -> Any:
    device = None if SHAPES_ONLY.get() else read_array(like).device
    return _levels_on(device) if device else NF4_LEVELS


@operation
def quantize_nf4(weight: Array) -> tuple[Array, Array]:
    """The codes and the `absmax` of a 16-bit weight, for the levels `NF4_LEVELS`."""
    *rows, columns = shape_of("weight", weight, "..., K")
    codes, absmax = empty(weight, (*rows, columns // 2), "u8"), empty(weight, (cdiv(math.prod(weight.shape), 64),))
    run("quantize_mat_nf4", weight, dense(weight), _levels(weight), absmax, codes)
    return codes, absmax


@operation
def linear_nf4(x: Array, codes: Array, absmax: Array, bias: Array | None = None, activation: str = "none") -> Array:
    """`linear` with a weight from `quantize_nf4`."""
    return _linear("nf4", x, (codes, _levels(x), absmax), bias, activation)


@operation
def quantize_fp8(x: Array) -> tuple[Array, Array]:
    """The f8e4m3 codes of a matrix, and an f32 scale for each 128 columns of each row."""
    rows, columns = shape_of("x", x, "M, K")
    codes, scales = empty(x, (rows, columns), "f8e4m3"), empty(x, (rows, cdiv(columns, _FP8_GROUP)), "f32")
    run("quantize_f8e4m3", x, dense(x), codes, scales, _FP8_GROUP)
    return codes, scales


@operation
def linear_fp8(x: Array, x_scales: Array, weight: Array, weight_scales: Array) -> Array:
    """x @ weight.T in bf16, for x from `quantize_fp8` and an f8e4m3 weight with a scale for each 128 x 128 block."""
    rows = shape_of("x", x, "M, K")[0]
    out, segment = empty(x, (rows, shape_of("weight", weight, "N, K")[0]), "bf16"), zeros(x, (2,), "i32")
    run("fill", x, segment[1:], rows)
    arrays = dense(x), dense(weight)[None], dense(x_scales), dense(weight_scales)[None]
    run("ragged_block_scaled_bmm_f8e4m3_bf16", x, out, *arrays, segment, scale_block=_FP8_GROUP)
    return out


@operation
def grouped_linear(x: Array, weights: Array, sizes: Array) -> Array:
    """For rows sorted by expert: the next sizes[e] (i32) rows of x @ weights[e].T. Rows past them all are zeros."""
    out = zeros(x, (shape_of("x", x, "M, K")[0], shape_of("weights", weights, "experts, N, K")[1]))
    run("grouped_gemm_{}", x, out, dense(x), dense(weights), dense(sizes), empty(x, (0,), "i32"))
    return out


@operation
def moe_linear(x: Array, weights: Array, experts: Array, gates: Array | None = None) -> Array:
    """out[t, c] = gates[t, c] * weights[experts[t, c]] @ x[t], or @ x[t, c] where x has a row for each choice.

    `experts` is i32 and `gates` f32, both [tokens, choices]. An id outside the experts gives zeros.
    """
    (tokens, choices), (count, outputs, _) = (
        shape_of("experts", experts, "tokens, choices"),
        shape_of("weights", weights, "experts, N, K"),
    )
    *rows, inputs = shape_of("x", x, "tokens, choices, K" if len(x.shape) == 3 else "tokens, K")
    if rows != [tokens, choices][: len(rows)]:
        raise ArgumentError(f"x: expected {[tokens, choices][: len(rows)]} rows, as experts has; got {rows}")
    slots = tokens * choices + count * (_MOE_BLOCK - 1)
    tables = [empty(x, (length,), "i32") for length in (slots, cdiv(slots, _MOE_BLOCK), 1, count + 1, 1)]
    run("moe_align_block_size_i32", x, dense(experts), *tables, block_size=_MOE_BLOCK)
    out = zeros(x, (tokens, choices, outputs))
    arrays = out.reshape(tokens * choices, outputs), dense(x).reshape(math.prod(rows), inputs), dense(weights)
    routed = empty(x, (0,), "f32") if gates is None else dense(gates)
    run(
        "fused_moe_{}", x, *arrays, routed, *tables[:3], block_size=_MOE_BLOCK, mul_routed_weight=int(gates is not None)
    )
    return out
