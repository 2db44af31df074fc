"""The names and parameters of the dense matrix kernels."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from ...dtypes import FLOAT
from ..call import Call
from ..signature import Array, Kernel, Scalar
from .plan import plan_product
from .problem import Product, describe_batched, describe_compact, describe_matvec, describe_plain
from .samples import matvec_samples, product_samples

Parameters = tuple[Array | Scalar, ...]

_TYPES = {"f32": ("f32", "f32"), "f64": ("f64", "f64"), "f16_f32": ("f16", "f32"), "bf16_f32": ("bf16", "f32")}
_SIZES = ("rows", "columns", "reduction")
_FLAGS = ("transpose_lhs", "transpose_rhs")
_PLAIN = (*_SIZES, "lhs_row_stride", "rhs_row_stride", "output_row_stride", *_FLAGS)
_BATCHED = (*_SIZES, *(f"{x}_{axis}_stride" for x in ("lhs", "rhs", "output") for axis in ("batch", "row")), *_FLAGS)
_FORMULA = "lhs[rows, reduction] @ rhs[reduction, columns]"

# The start of each name: the operands that are stored transposed, and the types.
_COMPACT = {
    "matmul_mma": ((), ("f32", "f16_f32", "bf16_f32")),
    "matmul_mma_transposed_rhs": (("rhs",), ("f16_f32",)),
    "bmm_mma": ((), ("f32", "f16_f32", "bf16_f32")),
    "bmm_mma_transposed_lhs": (("lhs",), ("f32",)),
    "bmm_mma_transposed_rhs": (("rhs",), ("f32", "f16_f32")),
    "bmm_mma_transposed_inputs": (("lhs", "rhs"), ("f32", "f16_f32", "bf16_f32")),
}


def _integers(*names: str) -> Parameters:
    return tuple(Scalar(name, "i32") for name in names)


def _arrays(dtype: str, out_dtype: str, role: Literal["out", "inout"] = "out") -> Parameters:
    return Array("out", (out_dtype,), role), Array("lhs", (dtype,)), Array("rhs", (dtype,))


def _kernel(
    name: str,
    summary: str,
    parameters: Parameters,
    describe: Callable[[Call], Product],
    transposed: tuple[str, ...] | None = None,
) -> Kernel:
    samples = partial(product_samples, parameters, "bmm" in name, transposed)
    return Kernel(name, summary, parameters, describe, plan_product, samples)


def _plain(suffix: str) -> Kernel:
    parameters: Parameters = (*_arrays(*_TYPES[suffix]), *_integers(*_PLAIN, "output_len"))
    return _kernel(f"matmul_{suffix}", f"out[rows, columns] = {_FORMULA}", parameters, describe_plain)


def _scaled(suffix: str) -> Kernel:
    dtype, out_dtype = _TYPES[suffix]
    factors = Scalar("alpha", out_dtype, 1.0), Scalar("beta", out_dtype, 0.0)
    parameters: Parameters = (
        *_arrays(dtype, out_dtype, "inout"),
        *_integers(*_PLAIN),
        *factors,
        *_integers("output_len"),
    )
    summary = f"out[rows, columns] = alpha * {_FORMULA} + beta * out"
    return _kernel(f"matmul_alpha_beta_{suffix}", summary, parameters, partial(describe_plain, is_scaled=True))


def _batched(suffix: str) -> Kernel:
    parameters: Parameters = (*_arrays(*_TYPES[suffix]), *_integers(*_BATCHED, "output_len"))
    return _kernel(f"bmm_{suffix}", f"for each batch, out[rows, columns] = {_FORMULA}", parameters, describe_batched)


def _masked(dtype: str) -> Kernel:
    parameters: Parameters = (
        *_arrays(dtype, dtype, "inout"),
        Array("masked_rows", ("i32",)),
        *_integers(*_BATCHED, "output_len"),
    )
    summary = f"for each batch b, the first masked_rows[b] rows of out[rows, columns] = {_FORMULA}"
    return _kernel(f"masked_bmm_{dtype}", summary, parameters, describe_batched)


def _compact(stem: str, suffix: str, transposed: tuple[str, ...]) -> Kernel:
    is_batched = stem.startswith("bmm")
    operands = " @ ".join(f"{name}.T" if name in transposed else name for name in ("lhs", "rhs"))
    summary = f"{'for each batch, ' * is_batched}out = {operands}, on compact arrays"
    describe = partial(describe_compact, is_batched=is_batched, transposed=transposed)
    return _kernel(f"{stem}_{suffix}", summary, _arrays(*_TYPES[suffix]), describe, transposed)


def _matvec(reduction: int) -> Kernel:
    return Kernel(
        f"matvec_transposed_rhs_f16_f32_{reduction}",
        f"out[columns] = rhs[columns, {reduction}] @ lhs[{reduction}]",
        (*_arrays("f16", "f32"), *_integers("columns", "rhs_row_stride")),
        partial(describe_matvec, reduction=reduction),
        plan_product,
        partial(matvec_samples, reduction),
    )


KERNELS = [
    *(make(suffix) for make in (_plain, _scaled, _batched) for suffix in _TYPES),
    *(_masked(dtype) for dtype in FLOAT),
    *(_compact(stem, suffix, transposed) for stem, (transposed, suffixes) in _COMPACT.items() for suffix in suffixes),
    *(_matvec(reduction) for reduction in (1024, 2048, 3072)),
]
