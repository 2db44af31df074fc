"""Matrix products: dense, grouped, routed and quantised. Weights are stored [outputs, inputs], as in PyTorch."""

from math import prod
from typing import Any

from ..kernels.arithmetic import cdiv
from .calling import operation
from .front import Array, DType
from .recipe import as_rows, dense, empty, matrices, nf4_levels, rows_of, run, typed, zeros

_FP8_GROUP = 128
_MOE_BLOCK = 16


@operation(a="M, K | batch, M, K", b="K, N | batch, K, N")
def matmul(a: Array, b: Array) -> Array:
    """[M, K] @ [K, N], or a batch of them. Transposed views are not copied. 16-bit inputs give an f32 result."""
    out = empty(a, (*a.shape[:-1], b.shape[-1]), "f64" if a.dtype == "f64" else "f32")
    run(typed("bmm_{sums}" if len(a.shape) == 3 else "matmul_{sums}", a), out, matrices(a), matrices(b))
    return out


def _linear(kind: str, x: Array, weights: tuple[Any, ...], bias: Any, activation: str) -> Array:
    out = empty(x, (*x.shape[:-1], weights[0].shape[0]))
    run(f"matmul_mat_{kind}", *map(dense, weights), as_rows(x), as_rows(out), activation, bias=dense(bias))
    return out


@operation(x="..., K", weight="N, K", bias="N", residual="..., M")
def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    activation: str = "none",
    gated: bool = False,
    residual: Array | None = None,
    out_dtype: DType = None,
) -> Array:
    """activation(x @ weight.T + bias) + residual, by default in the dtype of x.

    If `gated`, the weight is the gates' rows and then as many more, and the result is activation(gates) * the others.
    """
    out = empty(x, (*x.shape[:-1], weight.shape[0] // (1 + gated)), out_dtype)
    if weight.dtype != x.dtype and not (gated or residual):
        run("matmul_mat_fp16", dense(weight), as_rows(x), as_rows(out), activation, bias=dense(bias))
    else:
        epilogue = {"bias": dense(bias), "act": activation, "gated": gated, "residual": as_rows(residual)}
        run("linear", as_rows(x), matrices(weight), as_rows(out), **epilogue)
    return out


@operation(weight="...")
def quantize_int8(weight: Array) -> tuple[Array, Array]:
    """The codes and the `minmax` of a 16-bit weight."""
    codes, minmax = empty(weight, weight.shape, "u8"), empty(weight, (2 * cdiv(prod(weight.shape), 128),))
    run("quantize_mat_int8", dense(weight), minmax, codes)
    return codes, minmax


@operation(x="..., K", codes="N, K", minmax="N*K/128, 2", bias="N")
def linear_int8(x: Array, codes: Array, minmax: Array, bias: Array | None = None, activation: str = "none") -> Array:
    """`linear` with a weight from `quantize_int8`."""
    return _linear("int8", x, (codes, minmax.reshape(prod(minmax.shape))), bias, activation)


@operation(weight="..., K")
def quantize_nf4(weight: Array) -> tuple[Array, Array]:
    """The codes and the `absmax` of a 16-bit weight, for the levels `NF4_LEVELS`."""
    *rows, columns = weight.shape
    codes, absmax = empty(weight, (*rows, columns // 2), "u8"), empty(weight, (cdiv(prod(weight.shape), 64),))
    run("quantize_mat_nf4", dense(weight), nf4_levels(weight), absmax, codes)
    return codes, absmax


@operation(x="..., K", codes="N, K/2", absmax="N*K/64", bias="N")
def linear_nf4(x: Array, codes: Array, absmax: Array, bias: Array | None = None, activation: str = "none") -> Array:
    """`linear` with a weight from `quantize_nf4`."""
    return _linear("nf4", x, (codes, nf4_levels(x), absmax), bias, activation)


@operation(x="M, K")
def quantize_fp8(x: Array) -> tuple[Array, Array]:
    """The f8e4m3 codes of a matrix, and an f32 scale for each 128 columns of each row."""
    rows, columns = x.shape
    codes, scales = empty(x, (rows, columns), "f8e4m3"), empty(x, (rows, cdiv(columns, _FP8_GROUP)), "f32")
    run("quantize_f8e4m3", dense(x), codes, scales, _FP8_GROUP)
    return codes, scales


@operation(x="M, K", x_scales="M, K/128", weight="N, K", weight_scales="N/128, K/128")
def linear_fp8(x: Array, x_scales: Array, weight: Array, weight_scales: Array) -> Array:
    """x @ weight.T in bf16, for x from `quantize_fp8` and an f8e4m3 weight with a scale for each 128 x 128 block."""
    out, segment = empty(x, (x.shape[0], weight.shape[0]), "bf16"), zeros(x, (2,), "i32")
    run("fill", segment.strided((1,), (1,), 1), x.shape[0])
    arrays = dense(x), weight.reshape(1, *weight.shape), dense(x_scales), weight_scales.reshape(1, *weight_scales.shape)
    run("ragged_block_scaled_bmm_f8e4m3_bf16", out, *arrays, segment, scale_block=_FP8_GROUP)
    return out


@operation(x="M, K", weights="experts, N, K", sizes="experts")
def grouped_linear(x: Array, weights: Array, sizes: Array) -> Array:
    """For rows sorted by expert: the next sizes[e] (i32) rows of x @ weights[e].T. Rows past them all are zeros."""
    name, out = typed("grouped_gemm_{}", x), zeros(x, (x.shape[0], weights.shape[1]))
    run(name, out, dense(x), dense(weights), dense(sizes), empty(x, (0,), "i32"))
    return out


@operation(
    experts="tokens, choices", x="tokens, K | tokens, choices, K", weights="count, N, K", gates="tokens, choices"
)
def moe_linear(x: Array, weights: Array, experts: Array, gates: Array | None = None) -> Array:
    """out[t, c] = gates[t, c] * weights[experts[t, c]] @ x[t], or @ x[t, c] where x has a row for each choice.

    `experts` is i32 and `gates` f32, both [tokens, choices]. An id outside the experts gives zeros.
    """
    name, (tokens, choices), (count, outputs, _) = typed("fused_moe_{}", x), experts.shape, weights.shape
    slots = tokens * choices + count * (_MOE_BLOCK - 1)
    tables = [empty(x, (length,), "i32") for length in (slots, cdiv(slots, _MOE_BLOCK), 1, count + 1, 1)]
    run("moe_align_block_size_i32", dense(experts), *tables, block_size=_MOE_BLOCK)
    out, routed = zeros(x, (tokens, choices, outputs)), empty(x, (0,), "f32") if gates is None else dense(gates)
    arrays = as_rows(out), as_rows(x), dense(weights), routed, *tables[:3]
    run(name, *arrays, block_size=_MOE_BLOCK, mul_routed_weight=int(gates is not None))
    return out


@operation(
    x="..., K",
    down="E, K, I",
    gate_up="E, 2*I, K",
    ids="..., choices",
    weights="..., choices",
    residual="..., K",
    gate_up_bias="E, 2*I",
    down_bias="E, K",
)
def moe_layer(
    x: Array,
    gate_up: Array,
    down: Array,
    ids: Array,
    weights: Array,
    activation: str = "silu",
    residual: Array | None = None,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    out_dtype: DType = None,
) -> Array:
    """residual + the sum over c of weights[..., c] * down[e] @ gated(gate_up[e] @ x), with e = ids[..., c].

    `weights` are f32. An id outside the experts adds nothing.
    """
    out = empty(x, x.shape, out_dtype)
    arrays = as_rows(x), rows_of(gate_up), rows_of(down), as_rows(ids), as_rows(weights), as_rows(out)
    biases = {"gate_up_bias": rows_of(gate_up_bias), "down_bias": rows_of(down_bias)}
    run("moe_layer", *arrays, act=activation, residual=as_rows(residual), **biases)
    return out
