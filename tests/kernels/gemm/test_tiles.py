"""Each tile of each kernel, with partial tiles on both edges and a reduction that wraps the ring."""

import pytest

from singe_ptx.devices.traits import Traits
from singe_ptx.kernels.gemm import plan as planner
from singe_ptx.kernels.gemm import tiling
from tests.harness import assert_planned
from tests.kernels.gemm.products import check
from tests.kernels.quant.layers import with_sms

LAYOUTS = [(0, 0), (0, 1), (1, 0), (1, 1)]


def with_layouts(tiles):
    """The first tile in every layout, and the others in one or two. A side that is no multiple of 64 is K-major."""
    return [
        pytest.param(tile, layout, id=f"{tile.rows}x{tile.columns}-{tile.cluster}{tile.abreast}-{layout[0]}{layout[1]}")
        for i, tile in enumerate(tiles)
        for layout in (LAYOUTS if not i else [(0, 1), (1, 0)] if tile.cluster > 1 else [LAYOUTS[i // 2 % 4]])
        for layout in [(int(layout[0] and tile.rows >= 64), int(layout[1] or tile.columns % 64 > 0))]
    ]


def wgmma_tile(rows, columns, cluster=1, abreast=1):
    wanted = rows, columns, cluster, abreast
    return next(each for each in tiling.WGMMA_TILES if (each.rows, each.columns, each.cluster, each.abreast) == wanted)


def sides(tile):
    return tile.rows - 3 if tile.blocks > 1 else tile.rows + 8, tile.columns + 40


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("tile", "layout"), with_layouts(tiling.WGMMA_TILES))
def test_wgmma(device, cut, tile, layout):
    cut(tile)
    plan = check(device, "bmm_bf16_f32", *sides(tile), 200, layout, pad=8, batches=3)
    assert f"dense_wgmma_bf16_f32_{tile.rows}x{tile.columns}" in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layout", [(0, 1), (1, 0)])
@pytest.mark.parametrize("cluster", [(2, 1), (1, 2), (2, 2), (4, 1)])
def test_wgmma_in_a_cluster_that_overhangs_the_output(device, cut, monkeypatch, cluster, layout):
    tile = tiling.Tile(64, 64, 100, cluster=cluster[0], abreast=cluster[1])
    monkeypatch.setattr(tiling, "WGMMA_TILES", [tile])
    cut(tile)
    assert f"cluster {(*cluster, 1)}" in check(device, "matmul_alpha_beta_f16_f32", 406, 168, 136, layout, pad=8)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("k", [40, 520], ids=["fewer stages than held chunks", "more"])
@pytest.mark.parametrize(
    ("name", "n", "store"),
    [
        ("matmul_f16_f32", 760, "tma"),
        ("matmul_alpha_beta_f16_f32", 760, "tma"),
        ("matmul_alpha_beta_f16_f32", 757, "elements"),
        ("masked_bmm_bf16", 504, "tma"),
        ("masked_bmm_f16", 501, "elements"),
    ],
)
def test_wgmma_stores_held_results_during_the_next_tile(device, cut, name, n, store, k):
    cut(tiling.WGMMA_TILES[1])
    assert f"STORE={store}" in check(device, name, 200, n, k, (0, 1))


@pytest.mark.tiers(90)
@pytest.mark.parametrize("splits", [1, 2])
def test_tma_stops_at_any_mask(device, cut, splits):
    cut(tiling.WGMMA_TILES[0], splits)
    plan = check(device, "masked_bmm_f16", 41, 72, 128, (0, 1), pad=8, valid=[1, 0, 15, 16, 17, 40, 41, 99])
    assert "STORE=tma CLIPS=1" in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("name", "n", "store"),
    [
        ("bmm_f16_f32", 56, "fragments"),
        ("bmm_f16_f32", 200, "tma"),
        ("masked_bmm_f16", 88, "tma"),
        ("bmm_f16_f32", 87, "elements"),
    ],
)
@pytest.mark.parametrize("rows", [32, 64])
def test_a_small_tile_of_bare_sums_leaves_from_its_registers(device, cut, name, n, store, rows):
    cut(wgmma_tile(rows, 64))
    assert_planned(device, check(device, name, 45, n, 72, (0, 1)), f"STORE={store}")


@pytest.mark.tiers(75, 80)
@pytest.mark.parametrize(("tile", "layout"), with_layouts([*tiling.MMA_TILES[1:], tiling.MMA_TILES[0]]))
def test_mma(device, cut, tile, layout):
    cut(tile)
    name = "matmul_f16_f32" if device.traits.arch == 75 else "matmul_bf16_f32"
    assert ("dense_mma_" in check(device, name, *sides(tile), 264, layout, pad=8)) != device.traits.has_wgmma


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize(("tile", "layout"), with_layouts(tiling.MMA_F64_TILES))
def test_mma_f64(device, cut, tile, layout):
    cut(tile)
    plan = check(device, "matmul_f64", tile.rows + 5, tile.columns + 35, 75, layout, offset=1)
    assert f"dense_mma_f64_{tile.rows}x{tile.columns}" in plan


@pytest.mark.tiers(89, 90)
@pytest.mark.parametrize("layout", [(0, 0), (1, 1)])
def test_mma_f64_on_whole_chunks(device, cut, layout):
    cut(tiling.MMA_F64_TILES[0])
    assert "UNIT=2" in check(device, "matmul_f64", 70, 134, 70, layout)


@pytest.mark.tiers(75, 80)
@pytest.mark.parametrize(("tile", "layout"), with_layouts(tiling.FMA_TILES))
def test_fma(device, cut, tile, layout):
    cut(tile)
    plan = check(device, "matmul_f32", tile.rows + 5, tile.columns + 36 + layout[0], 75, layout, pad=layout[1])
    assert f"dense_fma_f32_f32_{tile.rows}x{tile.columns}" in plan


@pytest.mark.parametrize(
    "name", ["matmul_alpha_beta_f16_f32", "matmul_alpha_beta_f64", "bmm_f32", "masked_bmm_f16", "masked_bmm_bf16"]
)
@pytest.mark.parametrize(("n", "splits"), [(72, 2), (53, 11)])
def test_a_split_reduction(device, cut, name, n, splits):
    cut(None, splits)
    assert "sum_splits" in check(device, name, 19, n, 64 * splits - 24, (0, 1))


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("shape", "m"),
    [((128, 256, 1), m) for m in (129, 200)]
    + [
        ((128, 256, 2), 300),
        ((128, 64, 1), 137),
        ((192, 96, 1), 195),
        ((192, 192, 2), 400),
        ((64, 64, 1), 70),
        ((64, 64, 2), 70),
        ((32, 64, 1), 45),
    ],
)
def test_wgmma_backs_away_from_the_bottom_edge(device, cut, monkeypatch, shape, m):
    tile = wgmma_tile(*shape)
    monkeypatch.setattr(tiling, "WGMMA_TILES", [tile])
    cut(tile)
    check(device, "matmul_f16_f32", m, 72, 72, (0, 1))


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("shape", "n", "transposed"),
    [((128, 256), n, 1) for n in (264, 288, 387, 480)]
    + [((128, 256, 2), 300, 0), ((192, 192), 200, 0), ((64, 96, 1, 2), 200, 1), ((64, 96, 1, 2), 328, 1)],
)
def test_wgmma_backs_away_from_the_right_edge_and_adds_to_no_result_twice(device, cut, shape, n, transposed):
    cut(tile := wgmma_tile(*shape))
    plan = check(with_sms(device, 2), "matmul_alpha_beta_f16_f32", tile.rows + 5, n, 136, (0, transposed))
    assert f"{tile.rows}x{tile.columns}" in plan


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize(
    ("name", "m", "n", "k", "warps"),
    [
        ("matmul_alpha_beta_bf16_f32", 16, 45, 1096, 8),
        ("bmm_f16_f32", 3, 141, 520, 4),
        ("masked_bmm_f16", 11, 24, 512, 8),
        ("masked_bmm_bf16", 1, 24, 512, 8),
    ],
)
def test_few_rows(device, name, m, n, k, warps):
    plan = check(device, name, m, n * (device.traits.sm_count // 4), k, (0, 1), pad=8)
    assert "few_rows" in plan
    assert f"WARPS={warps}" in plan


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize("transpose_rhs", [0, 1])
def test_the_last_columns_in_a_launch_of_their_own(device, monkeypatch, transpose_rhs):
    monkeypatch.setattr(planner, "cut_columns", planner.cut_columns.__wrapped__)
    monkeypatch.setattr(planner, "_SECOND_LAUNCH_MARGIN", 0)
    n = 256 * device.traits.sm_count + 3
    assert check(device, "matmul_alpha_beta_f16_f32", 35, n, 21, (0, transpose_rhs)).count("ptx/gemm/dense_") == 2


@pytest.mark.parametrize("columns", [16, 32, 64])
def test_a_batch_of_narrow_matrices_takes_two_narrow_tiles_to_an_sm(columns):
    extent = tiling.Extent(
        4096, 32, columns, 32, itemsize=2, out_itemsize=4, lhs_k_major=1, rhs_k_major=0, rhs_slabs=4096
    )
    [(_, chosen)] = planner.cut_columns(extent, True, Traits.of(90, 132))
    assert (chosen.tile.rows, chosen.tile.columns) == (64, 64)
    assert chosen.together(extent, Traits.of(90, 132)) == 2


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", ["bmm_bf16_f32", "masked_bmm_f16"])
def test_many_short_tiles_run_two_blocks_to_an_sm(device, cut, name):
    cut(next(tile for tile in tiling.WGMMA_TILES if tile.blocks == 2))
    blocks = 2 * device.traits.sm_count
    assert f"grid ({blocks}, 1, 1)" in check(device, name, 29, 56, 40, (0, 0), batches=2 * blocks + 3)
