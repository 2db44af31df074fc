"""Grouped and routed products. Weights are stored [experts, outputs, inputs]."""

from ..dtypes import HALF
from ..kernels.arithmetic import cdiv
from .calling import operation
from .front import Array, DType
from .recipe import as_rows, dense, empty, rows_of, run, typed, zeros

_MOE_BLOCK = 16


@operation(x="M, K", weights="experts, N, K", sizes="experts")
def grouped_linear(x: Array, weights: Array, sizes: Array) -> Array:
    """For rows sorted by expert: the next sizes[e] rows of x @ weights[e].T. Rows past them all are zeros."""
    name, out = typed("grouped_gemm_{}", x), zeros(x, (x.shape[0], weights.shape[1]))
    run(name, out, dense(x), dense(weights), dense(sizes), empty(x, (0,), "i32"))
    return out


@operation(
    experts="tokens, choices", x="tokens, K | tokens, choices, K", weights="count, N, K", gates="tokens, choices"
)
def moe_linear(x: Array, weights: Array, experts: Array, gates: Array | None = None) -> Array:
    """out[t, c] = gates[t, c] * weights[experts[t, c]] @ x[t], or @ x[t, c] where x has a row for each choice.

    An id outside the experts gives zeros.
    """
    name, (tokens, choices), (count, outputs, _) = typed("fused_moe_{}", x), experts.shape, weights.shape
    slots = tokens * choices + count * (_MOE_BLOCK - 1)
    tables = [empty(x, (length,), "i32") for length in (slots, cdiv(slots, _MOE_BLOCK), 1, count + 1, 1)]
    run("moe_align_block_size_i32", dense(experts), *tables, block_size=_MOE_BLOCK)
    out, routed = zeros(x, (tokens, choices, outputs)), empty(x, (0,), "f32") if gates is None else dense(gates)
    if routed.dtype in HALF:
        run("blit", routed, routed := empty(x, routed.shape, "f32"))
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

    An id outside the experts adds nothing. Either matrix may be a `QuantizedWeight`.
    """
    out = empty(x, x.shape, out_dtype)
    arrays = as_rows(x), rows_of(gate_up), rows_of(down), as_rows(ids), as_rows(weights), as_rows(out)
    biases = {"gate_up_bias": rows_of(gate_up_bias), "down_bias": rows_of(down_bias)}
    run("moe_layer", *arrays, act=activation, residual=as_rows(residual), **biases)
    return out
