"""The names and parameters of the dense matrix kernels."""

from functools import partial

from ..signature import Array, Kernel, Scalar
from .plan import plan_product
from .problem import describe_plain
from .samples import plain_samples

_PLAIN_SCALARS = (
    *("rows", "columns", "reduction", "lhs_row_stride", "rhs_row_stride", "output_row_stride"),
    *("transpose_lhs", "transpose_rhs", "output_len"),
)


def _plain(dtype: str, out_dtype: str) -> Kernel:
    arrays = Array("out", (out_dtype,), "out"), Array("lhs", (dtype,)), Array("rhs", (dtype,))
    return Kernel(
        f"matmul_{dtype}_{out_dtype}",
        "out[rows, columns] = lhs[rows, reduction] @ rhs[reduction, columns]",
        (*arrays, *(Scalar(name, "i32") for name in _PLAIN_SCALARS)),
        describe_plain,
        plan_product,
        partial(plain_samples, dtype, out_dtype),
    )


KERNELS = [_plain("bf16", "f32"), _plain("f16", "f32")]
