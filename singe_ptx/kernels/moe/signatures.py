"""The names and parameters of the ragged, grouped and mixture-of-experts kernels."""

from functools import partial

from ...dtypes import FLOAT, HALF, INDEX
from ..activations import GATES
from ..signature import REQUIRED, Array, Kernel, Scalar
from . import contracts, samples
from .align import describe_alignment, plan_alignment
from .layer import describe_layer, plan_layer
from .plan import plan_routed

_FP8 = "f8e4m3"
_REQUIRED = {"scale_block", "block_size", "group_n", "group_k"}


def _inputs(dtype: str, names: str) -> tuple[Array, ...]:
    return tuple(Array(name, (dtype,)) for name in names.split())


def _scalars(names: str) -> tuple[Scalar, ...]:
    return tuple(Scalar(name, "i32", REQUIRED if name in _REQUIRED else None) for name in names.split())


def _out(dtype: str) -> Array:
    return Array("out", (dtype,), "inout")


def _ragged(dtype: str) -> Kernel:
    scalars = _scalars(
        "max_rows columns reduction lhs_row_stride rhs_batch_stride rhs_row_stride output_row_stride "
        "transpose_lhs transpose_rhs virtual_output_len"
    )
    return Kernel(
        f"ragged_bmm_{dtype}",
        "out[r] = lhs[r] @ rhs[b], for the rows r from row_indptr[b] to row_indptr[b + 1]",
        (_out(dtype), *_inputs(dtype, "lhs rhs"), *_inputs("i32", "row_indptr"), *scalars),
        contracts.describe_ragged,
        plan_routed,
        partial(samples.ragged_samples, dtype),
    )


def _scaled_ragged(dtype: str) -> Kernel:
    arrays = *_inputs(_FP8, "lhs rhs"), *_inputs("f32", "lhs_scale rhs_scale"), *_inputs("i32", "row_indptr")
    scalars = _scalars(
        "max_rows columns reduction scale_block rhs_batch_stride rhs_row_stride lhs_scale_row_stride "
        "rhs_scale_batch_stride rhs_scale_row_stride output_row_stride virtual_output_len"
    )
    return Kernel(
        f"ragged_block_scaled_bmm_{_FP8}_{dtype}",
        "out[r] = lhs[r] @ rhs[b].T with fp8 block scales, for the rows r from row_indptr[b] to row_indptr[b + 1]",
        (_out(dtype), *arrays, *scalars),
        contracts.describe_scaled_ragged,
        plan_routed,
        partial(samples.scaled_ragged_samples, dtype),
    )


def _group(dtype: str) -> Kernel:
    arrays = *_inputs(dtype, "lhs rhs"), *(Array(name, ("i32",)) for name in contracts.GROUP_ARRAYS)
    maxima = Scalar("max_rows", "i32", REQUIRED), Scalar("max_columns", "i32", REQUIRED)
    return Kernel(
        f"group_gemm_{dtype}",
        "unrelated products packed in flat buffers, with their sizes and offsets on the device",
        (_out(dtype), *arrays, *maxima, *_scalars("max_reduction transpose_rhs virtual_output_len")),
        contracts.describe_groups,
        plan_routed,
        partial(samples.group_samples, dtype),
    )


def _grouped(dtype: str) -> Kernel:
    scalars = _scalars(
        "columns reduction expert_count input_row_stride weight_expert_stride weight_row_stride output_row_stride "
        "permute_input permute_output top_k output_len"
    )
    return Kernel(
        f"grouped_gemm_{dtype}",
        "out[r] = input[r] @ weights[e].T for rows sorted by expert, optionally gathered and scattered",
        (
            _out(dtype),
            *_inputs(dtype, "input weights"),
            Array("m_sizes", INDEX),
            *_inputs("i32", "gather_indices"),
            *scalars,
        ),
        contracts.describe_sorted,
        plan_routed,
        partial(samples.sorted_samples, dtype),
    )


def _fused(dtype: str) -> Kernel:
    is_scaled = dtype == _FP8
    arrays = (
        _out("f32" if is_scaled else dtype),
        *_inputs(dtype, "input weight"),
        *_inputs("f32", "input_scales weight_scales routed_weight" if is_scaled else "routed_weight"),
        *_inputs("i32", "sorted_token_ids expert_ids num_tokens_post_pad"),
    )
    scalars = _scalars(
        f"element_count columns reduction top_k block_size {'group_n group_k k_groups' if is_scaled else ''} "
        "input_row_stride expert_stride weight_row_stride output_row_stride mul_routed_weight output_len"
    )
    return Kernel(
        f"fused_moe_{dtype}{'_block_scaled_f32' if is_scaled else ''}",
        "out[t] = routed_weight[t] * input[t // top_k] @ weight[e].T, for each assignment t in a block of expert e",
        (*arrays, *scalars),
        contracts.describe_experts,
        plan_routed,
        partial(samples.expert_samples, dtype),
    )


_ALIGN = Kernel(
    "moe_align_block_size_i32",
    "sorts assignments by expert, stably, into blocks of block_size slots",
    (
        Array("topk_ids", INDEX),
        Array("sorted_token_ids", ("i32",), "out"),
        Array("expert_ids", ("i32",), "inout"),
        *(Array(name, ("i32",), "out") for name in ("num_tokens_post_pad", "cumsum", "max_expert_count")),
        *_scalars("element_count expert_count block_size sorted_token_ids_len expert_ids_len output_len"),
    ),
    describe_alignment,
    plan_alignment,
    samples.alignment_samples,
)

_LAYER = Kernel(
    "moe_layer",
    "output[t] = residual[t] + the sum over c of weights[t, c] * down[e] @ gated(gate_up[e] @ input[t]), e = ids[t, c]",
    (
        Array("input", HALF),
        *(Array(name, HALF, may_be_packed=True) for name in ("gate_up", "down")),
        Array("ids", INDEX),
        Array("weights", FLOAT),
        Array("output", FLOAT, "out", ("residual",)),
        Scalar("act", "str", "silu", GATES, keyword_only=True),
        *(Array(name, FLOAT, default=None, keyword_only=True) for name in ("residual", "gate_up_bias", "down_bias")),
    ),
    describe_layer,
    plan_layer,
    samples.layer_samples,
)

KERNELS = [
    _LAYER,
    *(family(dtype) for family in (_ragged, _scaled_ragged, _group, _grouped, _fused) for dtype in FLOAT),
    _fused(_FP8),
    _ALIGN,
]
