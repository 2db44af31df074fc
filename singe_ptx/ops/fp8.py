"""Products of fp8 matrices with scales."""

from math import prod
from typing import Any

from ..errors import ArgumentError
from ..kernels.arithmetic import cdiv
from ..kernels.fp8.problem import BLOCK
from .calling import operation
from .front import Array, DType
from .recipe import dense, empty, rows_of, run
from .shapes import Sizes, checked_shape


@operation(x="M, K")
def quantize_fp8(x: Array, group: int = BLOCK) -> tuple[Array, Array]:
    """The f8e4m3 codes of a matrix, and an f32 scale for each `group` columns of each row."""
    if group < 1:
        raise ArgumentError(f"group: expected 1 or more; got {group}")
    rows, columns = x.shape
    codes, scales = empty(x, (rows, columns), "f8e4m3"), empty(x, (rows, cdiv(columns, group)), "f32")
    run("quantize_f8e4m3", rows_of(x), codes, scales, group)
    return codes, scales


def _shaped(scales: Any, declared: str, sizes: Sizes, advice: str) -> Any:
    try:
        return rows_of(scales.reshape(*checked_shape(declared, scales.shape, sizes)))
    except ArgumentError as error:
        raise ArgumentError(f"{scales.label}: {error}. {advice}") from None


def _scales(x_scales: Any, weight_scales: Any, sizes: Sizes) -> tuple[Any, Any]:
    """As matrices. Those of the weight say whether both go by blocks or by rows."""
    count, blocks = prod(weight_scales.shape), cdiv(sizes["N"], BLOCK) * cdiv(sizes["K"], BLOCK)
    advice = "There may also be one for each row, [N, 1], or one for all"
    if weight_scales.shape != (sizes["N"], 1) and count != 1 and (count == blocks or count != sizes["N"]):
        weight_scales = _shaped(weight_scales, "N/128, K/128", sizes, advice)
        return _shaped(x_scales, "M, K/128", sizes, "The weight's scales go by blocks"), weight_scales
    weight_scales = _shaped(weight_scales, "1, 1" if count == 1 else "N, 1", sizes, advice)
    advice = "The weight's scales go by rows, so x needs those of quantize_fp8(x, group=K), or one for all"
    return _shaped(x_scales, "1, 1" if prod(x_scales.shape) == 1 else "M, 1", sizes, advice), weight_scales


@operation(x="M, K", weight="N, K", x_scales="...x", weight_scales="...w", bias="N", residual="M, R")
def linear_fp8(
    x: Array,
    x_scales: Array,
    weight: Array,
    weight_scales: Array,
    bias: Array | None = None,
    activation: str = "none",
    gated: bool = False,
    residual: Array | None = None,
    out_dtype: DType = None,
) -> Array:
    """`linear` for an f8e4m3 x [M, K] and weight [N, K], with a result that is bf16 by default.

    The f32 scales are [M, K/128], as from `quantize_fp8`, and [N/128, K/128]. Or they are [M, 1] and [N, 1], and then
    either may be a single value.
    """
    (tokens, reduction), columns = x.shape, weight.shape[0]
    x_scales, weight_scales = _scales(x_scales, weight_scales, {"M": tokens, "N": columns, "K": reduction})
    out = empty(x, (tokens, columns // (1 + gated)), out_dtype or "bf16")
    epilogue = {"bias": dense(bias), "act": activation, "gated": gated, "residual": rows_of(residual)}
    run("linear_fp8", rows_of(x), x_scales, rows_of(weight), weight_scales, out, **epilogue)
    return out
