"""f32 products on Hopper's tensor cores."""

import numpy as np
import pytest

from singe_ptx.kernels.gemm import plan, tiling
from tests.harness import assert_close, assert_within, poisoned, random, run
from tests.kernels.gemm.products import check
from tests.reference.gemm import product

pytestmark = pytest.mark.tiers(90)


@pytest.fixture(autouse=True)
def planes_always_pay(cut, monkeypatch):
    monkeypatch.setattr(plan, "_planes_pay", lambda *_: True)
    cut(tiling.PLANE_TILES[0])


@pytest.mark.parametrize(
    ("name", "layout", "n", "splits"),
    [
        ("matmul_f32", (0, 0), 328, 1),
        ("matmul_alpha_beta_f32", (0, 1), 133, 1),
        ("bmm_f32", (1, 0), 72, 2),
        ("masked_bmm_f32", (1, 1), 72, 1),
    ],
)
def test_each_layout_and_epilogue(device, cut, name, layout, n, splits):
    cut(tiling.PLANE_TILES[0], splits)
    assert "dense_wgmma_bf16x3" in check(device, name, 131, n, 261, layout)


def test_no_bit_of_an_input_is_lost(device):
    lhs, out = random((64, 256), np.float32), poisoned((64, 256), np.float32)
    assert "bf16x3" in run(device, "matmul_f32", out, lhs, np.eye(256, dtype=np.float32))
    assert_within(out, lhs, 0)


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize("value", [np.inf, np.nan, 3.4e38])
def test_values_that_planes_cannot_stand_for(device, cut, value, splits):
    cut(tiling.PLANE_TILES[0], splits)
    lhs, rhs = random((9, 256), np.float32, 1, 0.1), random((256, 40), np.float32, 2)
    rhs[200, 33] = value
    out = random((9, 40), np.float32, 3)
    exact = product(lhs, rhs) + out
    assert "bf16x3" in run(device, "matmul_alpha_beta_f32", out, lhs, rhs, beta=1.0)
    assert_close(out[:, 33], exact[:, 33], 2e-5)
    assert_close(out[:, :33], exact[:, :33], 2e-5)


def test_tiny_values_keep_their_precision(device):
    lhs, rhs = random((9, 256), np.float32, 1, 1e-38), random((256, 40), np.float32, 2, 1e10)
    out = poisoned((9, 40), np.float32)
    assert "bf16x3" in run(device, "matmul_f32", out, lhs, rhs)
    assert_close(out, product(lhs, rhs), 2e-6)
