"""The name and parameters of the linear layer."""

from ...dtypes import FLOAT
from ..activations import ACTIVATIONS
from ..signature import Array, Kernel, Scalar
from .plan import plan_layer
from .problem import describe_linear
from .samples import linear_samples

KERNELS = [
    Kernel(
        "linear",
        "output = act(input @ weight.T + bias) + residual; gated, act of the first half times the second",
        (
            Array("input", FLOAT),
            Array("weight", FLOAT, may_be_packed=True),
            Array("output", FLOAT, "out", ("residual",)),
            Array("bias", FLOAT, default=None, keyword_only=True),
            Scalar("act", "str", "none", ACTIVATIONS, keyword_only=True),
            Scalar("gated", "bool", False, keyword_only=True),
            Array("residual", FLOAT, default=None, keyword_only=True),
        ),
        describe_linear,
        plan_layer,
        linear_samples,
    )
]
