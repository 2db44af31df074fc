"""Products of fp8 matrices with a scale for each block."""

from ..kernels.arithmetic import cdiv
from .calling import operation
from .front import Array
from .recipe import dense, empty, run, zeros

_FP8_GROUP = 128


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
