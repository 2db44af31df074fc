import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from tests.harness import assert_close, assert_planned, laid_out, poisoned, random, run
from tests.kernels.moe.cases import HIGHEST, LOWEST, assert_routed, indices
from tests.reference import moe as reference
from tests.reference.gemm import tolerance
from tests.reference.precision import DTYPES


def check_sorted(device, type, m_sizes, order, n, k, gathers=0, scatters=0, top_k=1, offset=0):
    dtype, m_sizes, order, rows = DTYPES[type], indices(m_sizes), indices(order), len(order)
    lhs, weights = random((rows // top_k if gathers else rows, k), dtype, 1), random((len(m_sizes), n, k), dtype, 2)
    out, *stored = (laid_out(each, 0, offset) for each in (poisoned((rows, n), dtype), lhs, weights))
    listed = order if gathers or scatters else order[:0]
    plan = run(
        device, f"grouped_gemm_{type}", out, *stored, m_sizes, listed, permute_input=gathers, permute_output=scatters
    )
    assert_routed(
        out, lhs, weights, reference.sorted_routes(m_sizes, rows, order, gathers, scatters, top_k, len(lhs), rows)
    )
    return plan


def shuffled(count):
    return np.random.default_rng(count).permutation(count)


@pytest.mark.parametrize(
    ("type", "gathers", "scatters"), [("f16", 0, 0), ("bf16", 1, 0), ("f16", 0, 1), ("f16", 1, 1), ("f32", 1, 1)]
)
def test_sorted_rows_gathered_and_scattered(device, type, gathers, scatters):
    check_sorted(device, type, [70, 0, 5, 3], shuffled(80), 40, 72, gathers, scatters, top_k=2)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("gathers", [0, 1])
def test_long_segments_in_clusters(device, gathers):
    assert_planned(
        device, check_sorted(device, "bf16", [330, 10], shuffled(340), 504, 328, gathers, 1, top_k=4), "CLUSTER=2"
    )


@pytest.mark.parametrize(
    "m_sizes", [[5, -3, 4, 2], [-4, 6, 100], [HIGHEST, HIGHEST, 3], [LOWEST, LOWEST, HIGHEST, HIGHEST, 9]]
)
def test_negative_and_huge_sizes(device, m_sizes):
    check_sorted(device, "f16", m_sizes, range(12), 8, 16)


@pytest.mark.parametrize("type", ["f16", "f32"])
@pytest.mark.parametrize(("gathers", "scatters"), [(1, 0), (0, 1), (1, 1)])
def test_indices_outside_the_arrays_are_skipped(device, type, gathers, scatters):
    check_sorted(device, type, [3, 5], [7, -1, 8, LOWEST, HIGHEST, 0, -2, 3], 8, 16, gathers, scatters, top_k=2)


def test_more_experts_than_one_round_of_the_table(device):
    m_sizes = np.zeros(1100, np.int32)
    m_sizes[[3, 1000, 1030, 1099]] = 4, -2, 3, 2
    check_sorted(device, "f16", m_sizes, shuffled(8), 8, 9, 1, 1, offset=1)


def check_groups(device, type, table, sizes, maxima, transpose_rhs=0, offset=0, planned=""):
    """`sizes` are those of out, lhs and rhs."""
    dtype = DTYPES[type]
    before = np.full(sizes[0], 0.5, dtype)
    out, lhs, rhs = (
        laid_out(each, 0, offset) for each in (before, random(sizes[1], dtype, 1), random(sizes[2], dtype, 2))
    )
    columns = (indices(column) for column in zip(*table, strict=True))
    plan = run(device, f"group_gemm_{type}", out, lhs, rhs, *columns, *maxima, transpose_rhs)
    assert_planned(device, plan, planned)
    exact = reference.groups(
        before, lhs, rhs, table, *maxima[:2], HIGHEST if maxima[2] is None else maxima[2], transpose_rhs
    )
    assert (out[exact == 0.5] == 0.5).all()
    assert_close(out, exact, tolerance(dtype, 1))
    return exact


def packed(shapes, gap):
    """The table of groups that follow one another `gap` apart, and the sizes of their buffers."""
    table, lhs, rhs, out = [], -gap, -gap, -gap
    for m, n, k in shapes:
        table.append((m, n, k, lhs + gap, rhs + gap, out + gap))
        lhs, rhs, out = lhs + gap + m * k, rhs + gap + k * n, out + gap + m * n
    return table, (out, lhs, rhs)


@pytest.mark.parametrize(("type", "transpose_rhs"), [("f32", 0), ("f32", 1), ("f16", 0), ("f16", 1), ("bf16", 1)])
def test_groups_aligned_and_not(device, type, transpose_rhs):
    table, sizes = packed([(136, 72, 24), (8, 136, 264), (3, 5, 0), (0, 4, 4), (7, 9, 67), (1, 1, 1)], gap=8)
    check_groups(device, type, table, sizes, (200, 200, None), transpose_rhs)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("type", "transpose_rhs"), [("bf16", 0), ("f16", 1)])
def test_large_groups_take_wide_tiles(device, type, transpose_rhs):
    shapes = [(136, 264, 392), (40, 1024, 64), (3, 5, 0), (7, 141, 67), (130, 392, 136), (8, 8, 8)]
    table, (_, lhs, rhs) = packed(shapes, gap=8)
    sizes = 2**19, lhs + -lhs % 8, rhs + -rhs % 8
    check_groups(device, type, table, sizes, (200, 1024, None), transpose_rhs, planned="WIDTH=256")


@pytest.mark.parametrize("type", ["f32", "f16"])
@pytest.mark.parametrize("transpose_rhs", [0, 1])
def test_the_maxima_cut_ranges_but_not_strides(device, type, transpose_rhs):
    table, sizes = packed([(16, 24, 32), (3, 4, 5)], gap=0)
    check_groups(device, type, table, sizes, (9, 13, 21), transpose_rhs)


@pytest.mark.parametrize("transpose_rhs", [0, 1])
def test_groups_that_reach_outside_are_skipped_whole(device, transpose_rhs):
    outside = [
        (4, 4, 4, *offsets) for bad in (-1, 49, LOWEST, HIGHEST) for offsets in ((bad, 0, 0), (0, bad, 0), (0, 0, bad))
    ]
    outside += [(HIGHEST, 4, 4, 0, 0, 0), (4, HIGHEST, 4, 0, 0, 0), (4, 4, HIGHEST, 0, 0, 0), (-4, -4, 4, 0, 0, 0)]
    outside += [(65, 1, 0, 0, 0, 0), (1, 65, 0, 0, 0, 0)]
    inside = [(4, 4, 4, 48, 48, 48), (2, 3, -7, LOWEST, HIGHEST, 20)]
    exact = check_groups(device, "f16", outside + inside, (64, 64, 64), (100, 100, 100), transpose_rhs, offset=1)
    assert (exact != 0.5).sum() == 16 + 6


@pytest.mark.parametrize("type", ["f32", "bf16"])
def test_many_waves_of_groups(gpu, type):
    table, sizes = packed([(1500, 2000, 520), (777, 1001, 333), (2048, 1024, 1024)], gap=0)
    check_groups(gpu, type, table, sizes, (2048, 2048, None))


def test_many_waves_of_wide_tiles(gpu):
    table, sizes = packed([(3000, 4000, 520), (776, 1001, 336), (2048, 3072, 1024)], gap=0)
    check_groups(gpu, "bf16", table, sizes, (4096, 4096, None))


@pytest.mark.parametrize("gathers", [0, 1])
@pytest.mark.parametrize(("input_stride", "weight_strides"), [(8, (16, 8)), (24, (24, 48)), (0, (24, 0))])
def test_inputs_that_overlap_interleave_or_repeat(device, gathers, input_stride, weight_strides):
    lhs = as_strided(random(256, np.float16, 1), (6, 24), (2 * input_stride, 2))
    weights = as_strided(random(512, np.float16, 2), (2, 8, 24), (*(2 * each for each in weight_strides), 2))
    out, m_sizes, order = poisoned((6, 8), np.float16), indices([2, 4]), indices(shuffled(6))
    run(device, "grouped_gemm_f16", out, lhs, weights, m_sizes, order, permute_input=gathers)
    assert_routed(out, lhs, weights, reference.sorted_routes(m_sizes, 6, order, gathers, 0, 1, 6, 6))
