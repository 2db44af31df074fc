"""The names and parameters of the reductions and the row kernels."""

from collections.abc import Iterator
from functools import partial

from ...dtypes import FLOAT, INDEX
from ..signature import REQUIRED, Array, Kernel, Scalar
from . import problem, samples
from .plan_normalize import plan_normalization
from .plan_sum import plan_reduction
from .plan_topk import plan_topk

# name: the operation, the names of its weight and bias, and the summary
_DENSE_ROWS = {
    "softmax": ("softmax", (), "out = exp(input - max) / sum(exp(input - max)), for each row"),
    "layernorm": (
        "layer_norm",
        ("gamma", "beta"),
        "out = (input - mean) / sqrt(variance + eps) * gamma + beta, for each row",
    ),
    "rmsnorm": ("rms_norm", ("weight",), "out = input / sqrt(mean(input^2) + eps) * weight, for each row"),
}

# name: the operation, the rank of w and b, and the summary
_IN_PLACE = {
    "softmax": ("softmax", 0, "x = exp(x - max) / sum(exp(x - max)), for each row"),
    "layer_norm": ("layer_norm", 1, "x = (x - mean) / sqrt(variance + eps) * w + b, for each row"),
    "group_norm": ("layer_norm", 2, "x[a, h] = (x[a, h] - mean) / sqrt(variance + eps) * w[h] + b[h]"),
    "recenter": ("recenter", 0, "x = x - mean, for each row"),
    "rms_norm": ("rms_norm", 1, "x = x / sqrt(mean(x^2) + eps) * w + b, for each row"),
    "l2_norm": ("l2_norm", 0, "x = x / sqrt(sum(x^2) + eps), for each row"),
}


def _reductions(dtype: str) -> Iterator[Kernel]:
    arrays = Array("a", (dtype,)), Array("out", (dtype,), "out")
    for name in ("sum", "mean"):
        yield Kernel(
            f"{name}_{dtype}",
            f"out[0] = the {name} of all n elements of a",
            (*arrays, Scalar("n", "u64")),
            partial(problem.describe_reduction, name == "mean"),
            plan_reduction,
            partial(samples.reduction_samples, dtype),
        )
        yield Kernel(
            f"{name}_axis_{dtype}",
            f"out[outer, inner] = the {name} of a[outer, axis_size, inner] over its middle axis",
            (*arrays, *(Scalar(size, "u32") for size in ("outer", "axis_size", "inner"))),
            partial(problem.describe_axis_reduction, name == "mean"),
            plan_reduction,
            partial(samples.axis_reduction_samples, dtype),
        )


def _dense_rows(name: str, dtype: str) -> Kernel:
    operation, affine, summary = _DENSE_ROWS[name]
    inputs = (Array(each, (dtype,)) for each in ("input", *affine))
    out = Array("out", (dtype,), "out", same_view_as=("input",))
    eps = [Scalar("eps", "f32", 1e-5)] if affine else []
    return Kernel(
        f"{name}_{dtype}",
        summary,
        (*inputs, out, Scalar("rows", "u32"), Scalar("cols", "u32"), *eps),
        partial(problem.describe_dense_rows, operation, affine),
        plan_normalization,
        partial(samples.dense_row_samples, dtype, affine),
    )


def _in_place(name: str) -> Kernel:
    operation, weight_rank, summary = _IN_PLACE[name]
    affine = [Array("w", FLOAT), Array("b", FLOAT)] if weight_rank else []
    eps = [Scalar("eps", "f32", REQUIRED)] if name.endswith("norm") else []
    return Kernel(
        name,
        summary,
        (*affine, Array("x", FLOAT, "inout"), *eps),
        partial(problem.describe_in_place, operation, weight_rank),
        plan_normalization,
        partial(samples.in_place_samples, weight_rank),
    )


def _add_norm(operation: str, summary: str) -> Kernel:
    is_centred = operation == "layer_norm"
    return Kernel(
        f"add_{operation}",
        f"h = input + residual, which is stored there; output = {summary}",
        (
            Array("input", FLOAT),
            Array("weight", FLOAT),
            *[Array("bias", FLOAT, default=None)] * is_centred,
            Array("output", FLOAT, "out", same_view_as=("input",)),
            Scalar("eps", "f32", REQUIRED),
            Array("residual", FLOAT, "inout", default=None, keyword_only=True),
            *[Scalar("weight_offset", "f32", 0.0, keyword_only=True)] * (not is_centred),
        ),
        partial(problem.describe_views, operation),
        plan_normalization,
        partial(samples.add_norm_samples, is_centred),
    )


_TOPK = Kernel(
    "topk",
    "values, indices = the k largest elements of each row of input, in descending order, and their columns",
    (
        Array("input", FLOAT),
        Array("values", FLOAT, "out"),
        Array("indices", INDEX, "out"),
        Scalar("renormalize", "bool", False),
    ),
    problem.describe_topk,
    plan_topk,
    samples.topk_samples,
)

KERNELS = [
    *(kernel for dtype in FLOAT for kernel in _reductions(dtype)),
    *(_dense_rows(name, dtype) for name in _DENSE_ROWS for dtype in FLOAT),
    *map(_in_place, _IN_PLACE),
    _add_norm("rms_norm", "h / sqrt(mean(h^2) + eps) * (weight + weight_offset)"),
    _add_norm("layer_norm", "(h - mean) / sqrt(variance + eps) * weight + bias"),
    _TOPK,
]

# For `ops`, which reads views in place. These have no public name, and their code is that of the typed kernels.
SOFTMAX_OF_VIEWS = Kernel(
    "softmax_of_views",
    "output = the softmax of each row of input",
    (Array("input", FLOAT), Array("output", FLOAT, "out", same_view_as=("input",))),
    partial(problem.describe_views, "softmax"),
    plan_normalization,
    partial(iter, ()),
)
SUM_OF_VIEWS = Kernel(
    "sum_of_views",
    "out[outer, inner] = the sum or the mean of a[outer, length, inner] over its middle axis",
    (Array("a", FLOAT), Array("out", FLOAT, "out"), Scalar("is_mean", "bool", False)),
    problem.describe_view_reduction,
    plan_reduction,
    partial(iter, ()),
)
