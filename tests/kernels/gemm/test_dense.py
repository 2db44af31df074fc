import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.harness import assert_close, laid_out, poisoned, random, run
from tests.reference.gemm import product, tolerance

KERNELS = {"matmul_bf16_f32": bfloat16, "matmul_f16_f32": np.float16}


def check(device, name, m, n, k, transpose_lhs=0, transpose_rhs=0, pad=0, offset=0):
    lhs, rhs = random((m, k), KERNELS[name], 1), random((k, n), KERNELS[name], 2)
    out = laid_out(poisoned((m, n), np.float32), pad, offset)
    stored = (
        laid_out(each.T if flag else each, pad, offset) for each, flag in ((lhs, transpose_lhs), (rhs, transpose_rhs))
    )
    plan = run(device, name, out, *stored, transpose_lhs=transpose_lhs, transpose_rhs=transpose_rhs)
    assert_close(out, product(lhs, rhs), tolerance(np.float32, k))
    return plan


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("transpose_lhs", [0, 1])
@pytest.mark.parametrize("transpose_rhs", [0, 1])
def test_every_layout_with_partial_tiles(device, name, transpose_lhs, transpose_rhs):
    plan = check(device, name, 136, 200, 72, transpose_lhs, transpose_rhs, pad=8)
    assert ("wgmma.ptx" in plan) == device.traits.has_wgmma


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("m", "n", "k"), [(520, 1016, 328), (72, 2040, 456), (8, 8, 8)])
def test_the_ring_and_the_tile_loop_wrap(device, m, n, k):
    check(device, "matmul_bf16_f32", m, n, k)


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (3, 63, 65), (129, 7, 3), (5, 9, 0), (0, 9, 4)])
def test_odd_sizes_one_element_into_their_buffers(device, m, n, k):
    check(device, "matmul_bf16_f32", m, n, k, offset=1)


def test_the_gap_after_each_row_keeps_its_contents(device):
    lhs, rhs = random((16, 64), bfloat16, 1), random((53, 64), bfloat16, 2)
    out = laid_out(poisoned((16, 53), np.float32), pad=3)
    run(device, "matmul_bf16_f32", out, lhs, rhs.T)
    assert_close(out, product(lhs, rhs.T), tolerance(np.float32, 64))
