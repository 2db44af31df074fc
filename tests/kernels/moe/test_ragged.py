import numpy as np
import pytest

from tests.harness import assert_planned, laid_out, poisoned, random, run
from tests.kernels.moe.cases import (
    FP8,
    HIGHEST,
    LOWEST,
    assert_routed,
    indices,
    scaled_operands,
)
from tests.reference.moe import ragged_routes
from tests.reference.precision import DTYPES


def check(device, type, indptr, rows, n, k, transpose_lhs=0, transpose_rhs=0, pad=0, offset=0, max_rows=None):
    indptr, dtype = indices(indptr), DTYPES[type]
    lhs, weights = random((rows, k), dtype, 1), random((len(indptr) - 1, n, k), dtype, 2)
    stored = lhs.T if transpose_lhs else lhs, weights if transpose_rhs else weights.transpose(0, 2, 1)
    out, *stored = (laid_out(each, pad, offset) for each in (poisoned((rows, n), dtype), *stored))
    flags = {"transpose_lhs": transpose_lhs, "transpose_rhs": transpose_rhs}
    plan = run(device, f"ragged_bmm_{type}", out, *stored, indptr, max_rows, **flags)
    assert_routed(out, lhs, weights, ragged_routes(indptr, rows, max_rows))
    return plan


def check_scaled(device, type, indptr, rows, n, k, block, pad=0, offset=0):
    indptr = indices(indptr)
    lhs, rhs, lhs_scale, rhs_scale, *exact = scaled_operands(rows, len(indptr) - 1, n, k, block, block)
    out, *stored = (
        laid_out(each, pad, offset) for each in (poisoned((rows, n), DTYPES[type]), rhs, lhs_scale, rhs_scale)
    )
    name = f"ragged_block_scaled_bmm_f8e4m3_{type}"
    plan = run(device, name, out, laid_out(lhs, 0, offset), *stored, indptr, scale_block=block)
    assert_routed(out, *exact, ragged_routes(indptr, rows), least_tolerance=4e-3)
    return plan


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("transpose", [0, 1])
def test_segments_with_partial_tiles_and_rows_in_none(device, type, transpose):
    plan = check(device, type, [3, 140, 140, 149], 152, 136, 72, transpose, transpose, pad=8)
    assert ("routed_wgmma.ptx" in plan) == (device.traits.has_wgmma and type != "f32")


@pytest.mark.parametrize("type", ["f32", "f16"])
@pytest.mark.parametrize(("rows", "n", "k"), [(1, 1, 1), (65, 63, 3), (3, 129, 65), (5, 9, 0)])
def test_odd_sizes_one_element_into_their_buffers(device, type, rows, n, k):
    check(device, type, [0, rows // 2, rows], rows, n, k, transpose_rhs=rows % 3 == 0, offset=1)


@pytest.mark.tiers(90)
def test_a_tile_of_every_height(device):
    ends = np.cumsum([0, *range(9, 160, 16)])
    assert_planned(device, check(device, "bf16", ends, ends[-1], 248, 72), "HEIGHT=160")


@pytest.mark.tiers(90)
def test_clusters_with_uneven_and_empty_halves_as_the_ring_wraps(device):
    assert_planned(device, check(device, "bf16", [0, 650, 655, 690, 690], 690, 248, 328, transpose_rhs=1), "CLUSTER=2")


@pytest.mark.tiers(90)
def test_short_segments_as_the_deep_ring_wraps(device):
    assert_planned(device, check(device, "f16", [0, 2, 72, 72, 73, 80], 80, 128, 648), "WIDTH=128")


def test_more_segments_than_one_round_of_the_table(device):
    indptr = np.repeat([0, 1, 3, 4], [1, 40, 1020, 40])
    check(device, "f16", indptr, 4, 8, 8)


@pytest.mark.parametrize(
    ("indptr", "max_rows"),
    [
        ([-5, 4, 30], 7),
        ([12, 20, 0, 9], None),
        ([LOWEST, HIGHEST, LOWEST, LOWEST], HIGHEST),
        ([-3, HIGHEST, HIGHEST], HIGHEST),
        ([25, 40, 50], None),
    ],
)
def test_segments_outside_the_arrays_falling_or_too_long(device, indptr, max_rows):
    check(device, "f16", indptr, 20, 16, 16, max_rows=max_rows)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("indptr", "max_rows"),
    [([3, 190], None), ([-5, 30], 12), ([12, 4], None), ([LOWEST, HIGHEST], HIGHEST), ([7, HIGHEST], HIGHEST)],
)
def test_a_lone_segment_is_one_launch(device, indptr, max_rows):
    assert check(device, "f16", indptr, 200, 136, 16, max_rows=max_rows).count("step ") == 1


def test_the_gap_after_each_row_keeps_its_contents(device):
    lhs, weights = random((16, 64), np.float16, 1), random((2, 53, 64), np.float16, 2)
    out, indptr = laid_out(poisoned((16, 53), np.float16), pad=3), indices([0, 7, 16])
    run(device, "ragged_bmm_f16", out, lhs, weights.transpose(0, 2, 1), indptr)
    assert_routed(out, lhs, weights, ragged_routes(indptr, 16))


def test_flat_buffers_with_every_scalar_and_one_matrix_for_all(device):
    lhs, weights, indptr = random((10, 24), np.float16, 1), random((1, 16, 24), np.float16, 2), indices([0, 4, 9, 77])
    out = poisoned((10, 16), np.float16)
    run(
        device, "ragged_bmm_f16", out.ravel(), lhs.ravel(), weights.ravel(), indptr, 8, 16, 24, 24, 0, 24, 16, 0, 1, 256
    )
    assert_routed(out, lhs, weights.repeat(2, 0), ragged_routes(indptr[:3], 10))


def test_a_transposed_view_of_lhs(device):
    lhs, weights, indptr = random((70, 40), np.float16, 1), random((1, 8, 40), np.float16, 2), indices([1, 99])
    out = poisoned((70, 8), np.float16)
    run(device, "ragged_bmm_f16", out, lhs.T.copy().T, weights.transpose(0, 2, 1), indptr)
    assert_routed(out, lhs, weights, ragged_routes(indptr, 70, HIGHEST))


@pytest.mark.parametrize("type", ["f32", "f16"])
def test_a_transposed_lhs_with_no_room_for_a_copy(device, type, monkeypatch):
    monkeypatch.setattr("singe_ptx.kernels.moe.operands.SPARE_SCRATCH_BYTES", -(2**40))
    assert "transpose.ptx" not in check(device, type, [0, 3, 11], 11, 5, 19, transpose_lhs=1)


def test_65536_segments_of_one_element(gpu):
    lhs, rhs, out = (
        random((65536, 1), np.float32, 1),
        random((65536, 1, 1), np.float32, 2),
        poisoned((65536, 1), np.float32),
    )
    run(gpu, "ragged_bmm_f32", out, lhs, rhs, indices(range(65537)))
    np.testing.assert_array_equal(out, lhs * rhs[:, 0])


@pytest.mark.parametrize("type", DTYPES)
def test_block_scales_with_partial_blocks(device, type):
    plan = check_scaled(device, type, [2, 70, 73], 75, 136, 144, 128, pad=16)
    assert ("scaled_wgmma.ptx" in plan) == device.traits.has_wgmma


@pytest.mark.parametrize(("n", "k", "block"), [(9, 37, 1), (67, 50, 7), (40, 48, 1000), (40, 421, 96), (5, 0, 128)])
def test_any_scale_block_at_any_alignment(device, n, k, block):
    check_scaled(device, "bf16", [0, 4, 9], 9, n, k, block, pad=1, offset=1)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("indptr", "n", "k", "block", "variant"),
    [
        ([0, 130, 200], 504, 1168, 256, "WIDTH=256"),
        ([0, 700], 504, 1168, 128, "WIDTH=256 STAGES=4 CLUSTER=2"),
        ([0, 130, 200], 504, 112, 128, "WIDTH=256"),
        ([10, 110], 136, 912, 128, "CLUSTER=2"),
        ([0, 3, 8], 256, 1296, 128, "WIDTH=128"),
        ([0, 20], 72, 1296, 128, "WIDTH=64"),
        ([0, 3, 8, 9, 10, 15, 16, 20], 520, 16, 128, "WIDTH=128"),
    ],
)
def test_each_fp8_tiling_as_its_ring_wraps(device, indptr, n, k, block, variant):
    assert_planned(device, check_scaled(device, "bf16", indptr, indptr[-1], n, k, block), variant)


def product_of_ones(device, k, lhs_scale):
    rows, lhs_scale = len(lhs_scale), np.array(lhs_scale, np.float32)
    out, rhs_scale = poisoned((rows, 8), np.float32), np.ones((1, 1, lhs_scale.shape[1]), np.float32)
    operands = np.ones((rows, k), FP8), np.ones((1, 8, k), FP8), lhs_scale, rhs_scale, indices([0, rows])
    run(device, "ragged_block_scaled_bmm_f8e4m3_f32", out, *operands, scale_block=128)
    return out


def test_the_last_partial_block_has_its_own_scale(device):
    assert (product_of_ones(device, 192, [[1, 4]]) == 384).all()


def test_no_scale_leaks_between_tiles(device):
    out = product_of_ones(device, 128, [[2]] * 128 + [[4]] * 128)
    assert (out[:128] == 256).all()
    assert (out[128:] == 512).all()


@pytest.mark.tiers(75, 80, 89, 90)
@pytest.mark.parametrize("block", [1, 32])
def test_every_fp8_code_is_read_exactly(device, block):
    codes, lhs, out = np.arange(256, dtype=np.uint8).view(FP8), np.zeros((256, 48), FP8), poisoned((256, 1), np.float32)
    lhs[np.arange(256), np.arange(256) % 7] = codes
    scales = np.ones((256, 48), np.float32), np.ones((1, 1, 48), np.float32)
    operands = lhs, np.ones((1, 1, 48), FP8), *scales, indices([0, 256])
    run(device, "ragged_block_scaled_bmm_f8e4m3_f32", out, *operands, scale_block=block)
    np.testing.assert_array_equal(out[:, 0], codes.astype(np.float32))


@pytest.mark.parametrize("transpose_rhs", [0, 1])
def test_many_waves_of_long_products(gpu, transpose_rhs):
    check(gpu, "bf16", [0, 1000, 1001, 3000, 5000], 5000, 1544, 1032, transpose_rhs=transpose_rhs)


def test_many_waves_of_long_fp8_products(gpu):
    check_scaled(gpu, "f32", [0, 1000, 1001, 3000, 5000], 5000, 1544, 1040, 128)
