"""Linear layers, plain and quantised. Weights are stored [outputs, inputs], as in PyTorch."""

from math import prod
from typing import Any

from ..kernels.arithmetic import cdiv
from .calling import operation
from .front import Array, DType
from .recipe import as_rows, dense, empty, matrices, nf4_levels, run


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

    The weight may be a `QuantizedWeight`. If `gated`, it is the gates' rows and then as many more, and the result is
    activation(gates) * the others.
    """
    out = empty(x, (*x.shape[:-1], weight.shape[0] // (1 + gated)), out_dtype)
    if weight.dtype != x.dtype and not (gated or residual or weight.layout.packing):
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
