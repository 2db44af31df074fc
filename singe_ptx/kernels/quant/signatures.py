"""The names and parameters of the quantisers and of the layers' products."""

from functools import partial

from ...dtypes import FLOAT, HALF
from ..activations import ACTIVATIONS
from ..signature import Array, Kernel, Scalar
from .formats import STATISTICS
from .plan import plan_linear
from .problem import describe_blend, describe_product, describe_quantisation
from .quantize import plan_quantisation
from .samples import blend_samples, product_samples, quantisation_samples

_LEVELS = {"nf4": (Array("quant", ("f32",)),)}


def _quantiser(format: str, summary: str) -> Kernel:
    results = Array(STATISTICS[format], HALF, "out"), Array("output", ("u8",), "out")
    return Kernel(
        f"quantize_mat_{format}",
        summary,
        (Array("input", HALF), *_LEVELS.get(format, ()), *results),
        partial(describe_quantisation, format),
        plan_quantisation,
        partial(quantisation_samples, format),
    )


def _product(kind: str, format: str | None) -> Kernel:
    weights = [Array("matrix", ("u8",) if format else HALF)]
    if format:
        weights += (*_LEVELS.get(format, ()), Array(STATISTICS[format], HALF))
    return Kernel(
        f"matmul_{kind}_{format or 'fp16'}",
        f"output[b, t, m] = act(bias[m] + sum over k of W[b, m, k] * input[b, t, k]), for {format or '16-bit'} weights",
        (
            *weights,
            Array("input", FLOAT),
            Array("output", FLOAT, "out"),
            Scalar("act", "str", "none", ACTIVATIONS),
            *([Scalar("sparse", "bool", False)] if kind == "vec" else []),
            Array("bias", FLOAT, default=None, keyword_only=True),
        ),
        partial(describe_product, format, kind == "mat"),
        plan_linear,
        partial(product_samples, format, kind == "mat"),
    )


KERNELS = [
    _quantiser("int8", "Codes of 8 bits between the least and the greatest of each 128 weights"),
    _quantiser("nf4", "Codes of 4 bits into the levels `quant`, scaled by the greatest magnitude of each 64 weights"),
    *(_product(kind, format) for kind in ("vec", "mat") for format in (None, "int8", "nf4")),
    Kernel(
        "blend_lora",
        "output[b, n, m] = factor[0] * sum over k of xb[b, n, k] * xa[b, m, k] + factor[1] * output[b, n, m]",
        (Array("factor", ("f32",)), Array("xa", HALF), Array("xb", HALF), Array("output", HALF, "inout")),
        describe_blend,
        plan_linear,
        blend_samples,
    ),
]
