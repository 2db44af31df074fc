"""What the dense kernels compute, with the tiles that the planner picks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import as_strided

from singe_ptx.kernels.gemm import plan as planner
from singe_ptx.kernels.gemm.signatures import KERNELS
from tests.harness import assert_close, assert_planned, assert_same_bits, laid_out, poisoned, random, run
from tests.kernels.gemm.products import check, dtypes_of
from tests.reference.gemm import product, tolerance

COMPACT = [kernel.name for kernel in KERNELS if "_mma_" in kernel.name]
MATVEC = [kernel.name for kernel in KERNELS if "matvec" in kernel.name]
STRIDED = [kernel.name for kernel in KERNELS if kernel.name not in COMPACT + MATVEC]


@pytest.mark.parametrize("name", STRIDED)
def test_odd_sizes_one_element_into_their_buffers(device, name):
    check(device, name, 3, 63, 65, (0, 1), offset=1)


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize(("name", "n"), [("matmul_alpha_beta_bf16_f32", 259), ("masked_bmm_f16", 1029)])
def test_few_rows_read_a_large_misaligned_rhs_as_it_lies(device, monkeypatch, name, n):
    monkeypatch.setattr(planner, "_LEAST_UNCOPIED_BYTES", 2**16)
    plan = check(device, name, 13, n, 203)
    assert "do not repay" in plan and "repack" not in plan
    assert "repack" in check(device, name, 17, n, 203)


@pytest.mark.parametrize("name", COMPACT)
def test_compact_kernels(device, name):
    (out_dtype, dtype), batch = dtypes_of(name), (2,) * name.startswith("bmm")
    lhs, rhs = random((*batch, 13, 40), dtype, 1), random((*batch, 40, 24), dtype, 2)
    out = poisoned((*batch, 13, 24), out_dtype)
    stored = [
        laid_out(each.swapaxes(-1, -2) if side in name or "inputs" in name else each)
        for each, side in ((lhs, "lhs"), (rhs, "rhs"))
    ]
    run(device, name, out, *stored)
    assert_close(out, product(lhs, rhs), tolerance(out_dtype, 40))


@pytest.mark.parametrize("name", MATVEC)
def test_matvec(device, name):
    k = int(name.rsplit("_")[-1])
    vector, weights = laid_out(random(k, np.float16, 1)), laid_out(random((67, k), np.float16, 2), pad=8)
    out = poisoned(67, np.float32)
    plan = run(device, name, out, vector, weights)
    assert_close(out, product(weights, vector), tolerance(np.float32, k))
    assert_planned(device, plan, "matvec.ptx")


def test_matvec_on_misaligned_memory_with_given_sizes(device):
    vector, weights = laid_out(random((1, 1024), np.float16, 1), offset=1), random(5 * 1027, np.float16, 2)
    out = poisoned(7, np.float32)
    run(device, MATVEC[0], out, vector, weights, 5, 1027)
    assert_close(out[:5], product(weights.reshape(5, 1027)[:, :1024], vector[0]), 2e-5)
    assert np.isnan(out[5:]).all()


@pytest.mark.parametrize("suffix", ["bf16_f32", "f32", "f64"])
def test_one_row_streams_weights_of_any_type(device, suffix):
    n = 16 * device.traits.sm_count + 3
    assert "matvec.ptx" in check(device, f"matmul_alpha_beta_{suffix}", 1, n, 1064, (0, 1))


@pytest.mark.parametrize("name", ["matmul_bf16_f32", "matmul_alpha_beta_f64", "masked_bmm_f16"])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (5, 9, 0), (0, 9, 4), (5, 0, 4)])
def test_single_and_empty_sizes(device, name, m, n, k):
    check(device, name, m, n, k)


@pytest.mark.parametrize("suffix", ["f16_f32", "f32", "f64"])
def test_a_beta_of_zero_never_reads_the_output(device, suffix):
    check(device, f"matmul_alpha_beta_{suffix}", 9, 24, 16, (0, 1), beta=0.0)


def test_an_alpha_of_zero_is_not_special(device):
    lhs, out = random((4, 8), np.float16), random((4, 8), np.float32)
    lhs[1, 2] = np.nan
    expected = np.where(np.arange(4)[:, None] == 1, np.nan, 2 * out)
    run(device, "matmul_alpha_beta_f16_f32", out, lhs, random((8, 8), np.float16).T, alpha=0.0, beta=2.0)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("name", ["masked_bmm_f32", "masked_bmm_bf16"])
def test_masks_are_clamped(device, name):
    check(device, name, 70, 24, 16, (0, 1), valid=[0, -(2**31), 1, 2**31 - 1, 0, 17, 69])


def test_nan_in_masked_rows_stays_out(device):
    lhs, rhs = random((1, 9, 16), np.float16, 1), random((1, 8, 16), np.float16, 2).swapaxes(1, 2)
    lhs[:, 5:] = np.nan
    out = np.zeros((1, 9, 8), np.float16)
    run(device, "masked_bmm_f16", out, lhs, rhs, np.array([5], np.int32))
    assert_close(out, np.nan_to_num(product(lhs, rhs)), 2e-3)


def test_the_gap_after_each_row_keeps_its_contents(device):
    lhs, rhs = random((16, 64), bfloat16, 1), random((53, 64), bfloat16, 2)
    out = laid_out(poisoned((16, 53), np.float32), pad=3)
    run(device, "matmul_bf16_f32", out, lhs, rhs.T)
    assert_close(out, product(lhs, rhs.T), tolerance(np.float32, 64))


@pytest.mark.parametrize("k", [24, 21], ids=["aligned", "repacked"])
def test_broadcast_inputs_and_interleaved_outputs(device, k):
    lhs = np.broadcast_to(laid_out(random((3, 1, k), np.float16, 1)), (3, 5, k))
    rhs = np.broadcast_to(laid_out(random((8, k), np.float16, 2)).T, (3, k, 8))
    out = laid_out(poisoned((5, 3, 8), np.float32)).swapaxes(0, 1)
    run(device, "bmm_f16_f32", out, lhs, rhs)
    assert_close(out, product(lhs, rhs), 2e-5)


def test_copies_too_large_for_scratch_give_way_to_multiply_adds(device, monkeypatch):
    monkeypatch.setattr(planner, "SPARE_SCRATCH_BYTES", 0)
    assert "dense_fma" in check(device, "masked_bmm_f16", 11, 7, 5, (0, 1))


@pytest.mark.parametrize("name", ["bmm_f16_f32", "bmm_f32", "bmm_f64"])
@settings(max_examples=8)
@given(data=st.data())
def test_any_sizes_strides_and_offsets_on_flat_memory(device, name, data):
    def number(*choices):
        return data.draw(st.sampled_from(choices))

    (out_dtype, dtype), b = dtypes_of(name), number(2, 1, 3)
    m, n, k = (number(7, 1, 8, 16, 33, 65) for _ in range(3))
    flags, strides, flat, matrices = (number(0, 1), number(1, 0)), [], [], []
    for shape, flag in (((m, k), flags[0]), ((k, n), flags[1])):
        height, width = shape[::-1] if flag else shape
        row_stride = number(width, width + 1, -(-width // 8) * 8 + 8, 1, 0)
        batch_stride = number(height * row_stride, height * row_stride + 3, 0)
        memory = laid_out(poisoned((b - 1) * batch_stride + (height - 1) * row_stride + width, dtype), 0, number(0, 3))
        view = as_strided(memory, (b, height, width), [s * dtype.itemsize for s in (batch_stride, row_stride, 1)])
        view[...] = random(view.shape, dtype, len(flat))
        strides += [batch_stride, row_stride]
        flat.append(memory)
        matrices.append(view.swapaxes(1, 2) if flag else view)
    pitch = n + number(0, 1, 4)
    out = laid_out(poisoned((b, m + 1, pitch), out_dtype), 0, number(0, 1))
    before = out.copy()
    run(device, name, out.reshape(-1), *flat, m, n, k, *strides, (m + 1) * pitch, pitch, *flags, b * m * n)
    assert_close(out[:, :m, :n], product(*matrices), tolerance(out_dtype, k))
    before[:, :m, :n] = out[:, :m, :n]
    assert_same_bits(out, before)


@pytest.mark.parametrize("name", ["bmm_bf16_f32", "bmm_f32", "bmm_f64"])
def test_more_batches_than_grid_y_holds(gpu, name):
    check(gpu, name, 1, 1, 1, batches=65_536)


@pytest.mark.parametrize(
    ("name", "m", "n", "k"),
    [
        ("matmul_bf16_f32", 3001, 2049, 515),
        ("matmul_alpha_beta_f16_f32", 3000, 3000, 520),
        ("masked_bmm_bf16", 1500, 2048, 256),
        ("matmul_f32", 1500, 2049, 515),
        ("matmul_f16_f32", 16, 1024, 8192),
    ],
)
def test_sizes_that_fill_the_card(gpu, name, m, n, k):
    check(gpu, name, m, n, k)
