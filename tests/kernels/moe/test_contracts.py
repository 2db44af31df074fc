"""Bad calls are refused before anything runs."""

import numpy as np
import pytest

import singe_ptx as sp
from tests.harness import run
from tests.kernels.moe.cases import FP8, indices, valid_call


def ones(dtype, *shape):
    return np.ones(shape, dtype)


RAGGED, SCALED, GROUP, GROUPED, FUSED, FUSED_SCALED, ALIGN, QUANTIZE = (
    "ragged_bmm_f16",
    "ragged_block_scaled_bmm_f8e4m3_f32",
    "group_gemm_f16",
    "grouped_gemm_f16",
    "fused_moe_f16",
    "fused_moe_f8e4m3_block_scaled_f32",
    "moe_align_block_size_i32",
    "quantize_f8e4m3",
)


@pytest.mark.parametrize(
    ("name", "changes", "blamed"),
    [
        (RAGGED, {"lhs": ones(np.float16, 6, 15)}, "rhs"),
        (RAGGED, {"row_indptr": indices([0, 1, 2, 3])}, "rhs"),
        (RAGGED, {"row_indptr": indices([0, 0, 2, 2, 6])[::2]}, "row_indptr"),
        (RAGGED, {"row_indptr": ones(np.int64, 3)}, "row_indptr"),
        (RAGGED, {"virtual_output_len": 50}, "virtual_output_len"),
        (RAGGED, {"virtual_output_len": 3 * 6 * 8}, "row_indptr"),
        (RAGGED, {"max_rows": 0, "virtual_output_len": 8}, "virtual_output_len"),
        (RAGGED, {"max_rows": -1}, "max_rows"),
        (RAGGED, {"output_row_stride": 7}, "out"),
        (RAGGED, {"lhs": 4096}, "lhs"),
        (SCALED, {"scale_block": 0}, "scale_block"),
        (SCALED, {"scale_block": 4}, "lhs_scale"),
        (SCALED, {"lhs": ones(FP8, 6, 32)[:, :16]}, "lhs"),
        (SCALED, {"rhs_scale": ones(np.float32, 1, 1, 2)}, "rhs_scale"),
        (GROUP, {"columns": indices([4])}, "columns"),
        (GROUP, {"max_reduction": -1}, "max_reduction"),
        (GROUP, {"virtual_output_len": 48}, "rows"),
        (GROUP, {"out": ones(np.float16, 8, 8)[:, :4]}, "out"),
        (GROUPED, {"m_sizes": indices([6])}, "weights"),
        (GROUPED, {"expert_count": 3}, "m_sizes"),
        (GROUPED, {"input": ones(np.float16, 4, 16)}, "input"),
        (GROUPED, {"input": ones(np.float16, 4, 16), "permute_input": 1}, "input"),
        (GROUPED, {"permute_output": 1, "output_len": 40, "gather_indices": indices([0])}, "gather_indices"),
        (GROUPED, {"top_k": 0}, "top_k"),
        (GROUPED, {"weights": ones(np.float16, 2, 16, 8).transpose(0, 2, 1)}, "weights"),
        (FUSED, {"block_size": 0}, "block_size"),
        (FUSED, {"top_k": 1}, "input"),
        (FUSED, {"element_count": 9}, "out"),
        (FUSED, {"output_len": 48}, "output_len"),
        (FUSED, {"routed_weight": ones(np.float32, 5), "mul_routed_weight": 1}, "routed_weight"),
        (FUSED, {"num_tokens_post_pad": indices([])}, "num_tokens_post_pad"),
        (FUSED_SCALED, {"group_k": 8, "k_groups": 1}, "k_groups"),
        (FUSED_SCALED, {"group_k": 8}, "input_scales"),
        (FUSED_SCALED, {"group_n": 0}, "group_n"),
        (ALIGN, {"block_size": 5}, "sorted_token_ids"),
        (ALIGN, {"expert_ids_len": 1}, "expert_ids"),
        (ALIGN, {"expert_count": 3}, "cumsum"),
        (ALIGN, {"cumsum": indices([0])}, "cumsum"),
        (ALIGN, {"output_len": 3}, "output_len"),
        (QUANTIZE, {"group": 0}, "group"),
        (QUANTIZE, {"group": 8}, "scales"),
        (QUANTIZE, {"output": ones(FP8, 2, 15)}, "output"),
        (QUANTIZE, {"input": ones(np.float16, 16, 2).T}, "input"),
    ],
)
def test_a_bad_call_names_its_parameter(emulator, name, changes, blamed):
    with pytest.raises(sp.ArgumentError, match=f"{name}: {blamed}: expected"):
        sp.Launcher(name, emulator).run(**(valid_call(name) | changes))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (RAGGED, {"max_rows": 0, "virtual_output_len": 0}),
        (RAGGED, {"row_indptr": indices([])}),
        (RAGGED, {"columns": 0}),
        (GROUP, {"max_columns": 0}),
        (GROUPED, {"output_len": 0}),
        (GROUPED, {"expert_count": 0}),
        (FUSED, {"element_count": 0}),
        (FUSED, {"sorted_token_ids": indices([])}),
    ],
)
def test_with_no_output_nothing_is_launched(emulator, name, changes):
    assert "ptx/" not in run(emulator, name, **(valid_call(name) | changes))
