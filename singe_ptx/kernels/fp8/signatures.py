"""The names and parameters of the dense fp8 kernels."""

from ...dtypes import FLOAT
from ..activations import ACTIVATIONS
from ..signature import Array, Kernel, Scalar
from .plan import plan_layer
from .problem import describe_layer
from .quantize import describe_quantization, plan_quantization
from .samples import layer_samples, quantization_samples

_FP8 = ("f8e4m3",)

KERNELS = [
    Kernel(
        "linear_fp8",
        "`linear` for an f8e4m3 input and weight, with a scale for each block, each row or the whole",
        (
            Array("input", _FP8),
            Array("input_scales", ("f32",)),
            Array("weight", _FP8),
            Array("weight_scales", ("f32",)),
            Array("output", FLOAT, "out", ("residual",)),
            Array("bias", FLOAT, default=None, keyword_only=True),
            Scalar("act", "str", "none", ACTIVATIONS, keyword_only=True),
            Scalar("gated", "bool", False, keyword_only=True),
            Array("residual", FLOAT, default=None, keyword_only=True),
        ),
        describe_layer,
        plan_layer,
        layer_samples,
    ),
    Kernel(
        "quantize_f8e4m3",
        "output = input / scale, with a scale of the largest magnitude / 448 for each row's groups of columns",
        (
            Array("input", FLOAT),
            Array("output", _FP8, "out"),
            Array("scales", ("f32",), "out"),
            Scalar("group", "i32", 128),
        ),
        describe_quantization,
        plan_quantization,
        quantization_samples,
    ),
]
