"""Everyday operations. Each picks its kernel by dtype, and returns a new array of the kind of its first argument."""

from .convolutions import causal_conv1d_silu, conv1d, conv2d_gelu
from .pointwise import add, div, embed, exp, gelu, log, mul, neg, relu, scale, sigmoid, silu, sqrt, sub, tanh
from .products import (
    grouped_linear,
    linear,
    linear_fp8,
    linear_int8,
    linear_nf4,
    matmul,
    moe_linear,
    quantize_fp8,
    quantize_int8,
    quantize_nf4,
)
from .rows import layer_norm, mean, rms_norm, softmax, sum, topk

__all__ = [
    "add",
    "causal_conv1d_silu",
    "conv1d",
    "conv2d_gelu",
    "div",
    "embed",
    "exp",
    "gelu",
    "grouped_linear",
    "layer_norm",
    "linear",
    "linear_fp8",
    "linear_int8",
    "linear_nf4",
    "log",
    "matmul",
    "mean",
    "moe_linear",
    "mul",
    "neg",
    "quantize_fp8",
    "quantize_int8",
    "quantize_nf4",
    "relu",
    "rms_norm",
    "scale",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "sub",
    "sum",
    "tanh",
    "topk",
]
