"""Inputs and checks that the family's tests share."""

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn

from tests.conftest import FEW_SMS
from tests.harness import assert_close, assert_same_bits, poisoned, random
from tests.reference import moe as reference
from tests.reference.gemm import tolerance

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": bfloat16}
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


def assert_planned(device, plan, variant):
    """A whole GPU has so many SMs that it gives a test's small sizes other tiles."""
    assert variant in plan or device.traits.sm_count > FEW_SMS
