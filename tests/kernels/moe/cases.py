"""Inputs and checks that the family's tests share."""

import numpy as np
from ml_dtypes import float8_e4m3fn

from tests.harness import assert_close, assert_same_bits, poisoned, random
from tests.reference import moe as reference
from tests.reference.gemm import tolerance
from tests.reference.precision import DTYPES

FP8 = float8_e4m3fn
LOWEST, HIGHEST = -(2**31), 2**31 - 1


def indices(values):
    return np.array(values, np.int32)


def scales(shape, seed):
    return (2.0 ** np.random.default_rng(seed).uniform(-3, 3, shape)).astype(np.float32)


def scaled_operands(rows, experts, n, k, group_n, group_k):
    """fp8 lhs and weights, their scales, and the values that they stand for."""
    lhs, weights = random((rows, k), FP8, 1), random((experts, n, k), FP8, 2)
    down = -(-k // group_k)
    lhs_scales, weight_scales = scales((rows, down), 3), scales((experts, -(-n // group_n), down), 4)
    exact_lhs = reference.dequantized(lhs, lhs_scales, 1, group_k)
    return (
        lhs,
        weights,
        lhs_scales,
        weight_scales,
        exact_lhs,
        reference.dequantized(weights, weight_scales, group_n, group_k),
    )


def assert_routed(out, lhs, weights, routes, factors=None, least_tolerance=0.0):
    """The routes' rows are right, and all others still hold poison."""
    before = poisoned(out.shape, out.dtype)
    with np.errstate(invalid="ignore"):
        exact = reference.routed(before, lhs, weights, routes, factors)
    is_written = np.isin(np.arange(len(out)), [target for _, _, target in routes])
    assert_same_bits(out[~is_written], before[~is_written])
    assert_close(out[is_written], exact[is_written], max(least_tolerance, tolerance(out.dtype, lhs.shape[-1])))


def valid_call(name):
    """A tiny one, by keyword."""
    dtype = DTYPES.get(name.rpartition("_")[2])
    stored = FP8 if "f8e4m3" in name else dtype
    tables = {"sorted_token_ids": indices([5, 1, 2, 6, 4, 0, 3, 6]), "expert_ids": indices([1, 0])}
    tables |= {"num_tokens_post_pad": indices([8]), "block_size": 4}
    if name.startswith("moe_align"):
        return {"topk_ids": indices([1, 0]), "cumsum": indices([9] * 3), "max_expert_count": indices([9]), **tables}
    if name.startswith("quantize"):
        return {"input": random((2, 16), np.float16), "output": random((2, 16), FP8), "scales": scales((2, 1), 1)}
    if name.startswith("group_gemm"):
        return {
            **{buffer: random(32, dtype, seed) for seed, buffer in enumerate(("out", "lhs", "rhs"))},
            "rows": indices([4, 3]),
            "columns": indices([4, 5]),
            "reductions": indices([4, 2]),
            **{offsets: indices([0, 16]) for offsets in ("lhs_offsets", "rhs_offsets", "output_offsets_base")},
            "max_rows": 4,
            "max_columns": 4,
        }
    out, lhs, weights = random((6, 8), dtype), random((6, 16), stored, 1), random((2, 8, 16), stored, 2)
    if name.startswith("ragged"):
        call = {"out": out, "lhs": lhs, "rhs": weights.transpose(0, 2, 1).copy(), "row_indptr": indices([0, 2, 5])}
        scaled = {"rhs": weights, "lhs_scale": scales((6, 2), 3), "rhs_scale": scales((2, 1, 2), 4), "scale_block": 8}
    elif name.startswith("grouped"):
        order = indices([3, 1, 5, 0, 2, 4])
        return {"out": out, "input": lhs, "weights": weights, "m_sizes": indices([2, 3]), "gather_indices": order}
    else:
        call = {"out": out, "input": lhs[:3], "weight": weights, "routed_weight": scales(6, 5), **tables}
        scaled = {
            "input_scales": scales((3, 1), 3),
            "weight_scales": scales((2, 1, 1), 4),
            "group_n": 128,
            "group_k": 128,
        }
    return call | scaled if stored is FP8 else call
