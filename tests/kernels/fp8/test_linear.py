"""Dense fp8 layers on each kernel, with each kind of scales and each part of the epilogue."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx import ops
from singe_ptx.calling import named
from singe_ptx.kernels.fp8 import plan as planner
from singe_ptx.kernels.gemm.tiling import tiling_of
from tests.harness import assert_close, laid_out, poisoned, random, run
from tests.kernels.moe.cases import FP8, scales
from tests.kernels.quant.layers import with_sms
from tests.mutation import check_mutations
from tests.reference import layers
from tests.reference.moe import dequantized
from tests.reference.precision import TOLERANCE

F16, BF16, F32 = np.float16, bfloat16, np.float32
EVERYTHING = {"act": "silu", "gated": True, "adds": True}


@pytest.fixture
def cut(monkeypatch):
    """Makes the planner take one tile and split, which it would otherwise choose only at sizes too large to emulate."""

    def choose(tile, splits=1):
        def forced(extent, tiles, traits):
            return tiling_of(extent, tile if tile in tiles else tiles[0], splits)

        monkeypatch.setattr(planner, "choose_tiling", forced)
        named._program.cache_clear()

    yield choose
    named._program.cache_clear()


def operands(tokens, n, k, kind):
    groups = -(-k // 128)
    shapes = {"block": ((tokens, groups), (-(-n // 128), groups)), "row": ((tokens, 1), (n, 1)), "all": ((1, 1),) * 2}
    x_scales, weight_scales = scales(shapes[kind][0], 3), scales(shapes[kind][1], 4) / F32(8 * max(k, 1) ** 0.5)
    return random((tokens, k), FP8, 1), x_scales, random((n, k), FP8, 2), weight_scales


def exact_layer(x, x_scales, weight, weight_scales, **options):
    def values(codes, each):
        rows = 1 if len(each) == len(codes) else 128 if len(each) > 1 else 2**31
        return dequantized(codes, each, rows, 128 if each.shape[1] > 1 else 2**31)

    return layers.linear(values(x, x_scales), values(weight, weight_scales), **options)


def check(device, tokens, n, k, kind, out=BF16, act="none", gated=False, adds=False, **layout):
    """With `adds` there is a bias, and the output is its own residual."""
    given, shape = operands(tokens, n, k, kind), (tokens, n >> gated)
    output = laid_out(random(shape, out, 5) if adds else poisoned(shape, out), **layout)
    options = {"act": act, "gated": gated} | ({"bias": random(n, out, 6), "residual": output} if adds else {})
    exact = exact_layer(*given, **options)
    plan = run(device, "linear_fp8", *(laid_out(each, **layout) for each in given), output, **options)
    is_strict = "decode.ptx" not in plan and (kind == "block" or k <= 128 or "wgmma" not in plan)
    assert_close(output, exact, max(TOLERANCE[output.dtype.name], 4e-3 if is_strict else 1.6e-2) * (1 + 2 * gated))
    return plan


@pytest.mark.tiers(75, 80, 89, 90)
@pytest.mark.parametrize(("kind", "out"), [("block", F32), ("row", F16), ("all", BF16)])
def test_each_kind_of_scales(device, kind, out):
    plan = check(device, 11, 136, 272, kind, out, pad=16)
    assert ("dense_wgmma" in plan) == device.traits.has_wgmma
    assert ("NATIVE=1" in plan) == device.traits.has_fp8_mma


@pytest.mark.tiers(89)
def test_an_activation_without_a_gate(device):
    check(device, 11, 40, 128, "block", F32, "gelu", adds=True)


def name_of(value):
    return f"{value.rows}x{value.columns}-{value.cluster}" if isinstance(value, tuple) else None


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("kind", "tile"),
    [*(("block", tile) for tile in planner.BLOCK_TILES), *(("row", tile) for tile in planner.CHANNEL_TILES)],
    ids=name_of,
)
def test_each_tile_of_wgmma_with_the_whole_epilogue(device, cut, kind, tile):
    cut(tile)
    epilogue = EVERYTHING | {"gated": (kind, tile.columns) != ("block", 192)}
    plan = check(with_sms(device, tile.cluster), tile.rows * tile.cluster - 55, 512, 272, kind, **epilogue)
    assert f"{tile.rows}x{tile.columns}" in plan and "STORE=tma" in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("kind", "tile"),
    [*(("block", planner.BLOCK_TILES[i]) for i in (0, 2, -1)), ("row", planner.CHANNEL_TILES[0])],
    ids=name_of,
)
def test_long_reductions_as_the_ring_and_the_scales_wrap(device, cut, kind, tile):
    cut(tile)
    check(with_sms(device, 1), 70, tile.columns + 8, 1296, kind, F32, "gelu")


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("kind", "tile", "tokens"),
    [
        ("block", planner.BLOCK_TILES[3], 129),
        ("block", planner.BLOCK_TILES[1], 260),
        ("row", planner.CHANNEL_TILES[2], 200),
        ("row", planner.CHANNEL_TILES[-1], 65),
    ],
    ids=name_of,
)
def test_wgmma_backs_away_from_the_bottom_edge_and_adds_to_no_result_twice(device, cut, kind, tile, tokens):
    cut(tile)
    check(with_sms(device, tile.cluster), tokens, 128, 272, kind, adds=True)


@pytest.mark.tiers(75, 89)
@pytest.mark.parametrize("tile", planner.MMA_TILES, ids=name_of)
def test_each_tile_of_mma(device, cut, tile):
    cut(tile)
    check(device, tile.rows + 3, 140, 528 if tile.rows == 32 else 144, "block", F16, **EVERYTHING)


@pytest.mark.parametrize("kind", ["block", "row"])
@pytest.mark.parametrize(("n", "k", "epilogue"), [(67, 133, {"adds": True}), (134, 130, EVERYTHING), (5, 0, {})])
def test_odd_sizes_one_element_into_their_buffers(device, kind, n, k, epilogue):
    check(device, 9, n, k, kind, F16, offset=1, **epilogue)


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize(("kind", "tile"), [("block", planner.BLOCK_TILES[-1]), ("row", planner.CHANNEL_TILES[-1])])
def test_a_split_reduction(device, cut, kind, tile):
    cut(tile if device.traits.has_wgmma else planner.MMA_TILES[-1], 3)
    assert "sum_splits" in check(device, 5, 256, 656, kind, **EVERYTHING)


@pytest.mark.tiers(80)
@pytest.mark.parametrize(("kind", "small_bytes"), [("block", 0), ("row", 2**22)])
def test_many_rows_are_decoded_first_without_fp8_tensor_cores(device, monkeypatch, kind, small_bytes):
    monkeypatch.setattr(planner, "_FEWEST_DECODED_ROWS", 33)
    monkeypatch.setattr(planner, "_SMALL_OPERAND_BYTES", small_bytes)
    assert "decode.ptx" in check(device, 35, 160, 136, kind, **EVERYTHING) or device.traits.arch > 80


@pytest.mark.parametrize("kind", ["block", "row"])
@pytest.mark.parametrize(("tokens", "epilogue"), [(1, {}), (200, EVERYTHING), (2100, {}), (2100, EVERYTHING)])
def test_a_full_size_layer(gpu, kind, tokens, epilogue):
    check(gpu, tokens, 3072, 2320, kind, **epilogue)


@pytest.mark.parametrize("kind", ["block", "row", "all"])
def test_the_function_takes_each_kind_of_scales_flat(kind):
    x, x_scales, weight, weight_scales = operands(3, 8, 144, kind)
    got = ops.linear_fp8(x, x_scales.ravel(), weight, weight_scales.squeeze(), activation="relu", out_dtype=F32)
    assert_close(got, exact_layer(x, x_scales, weight, weight_scales, act="relu"), 4e-3)


def test_two_matrices_that_were_quantised_by_rows():
    x, weight = random((3, 144), F16, 1), random((8, 144), F16, 2)
    operands = *ops.quantize_fp8(x, group=144), *ops.quantize_fp8(weight, group=144)
    assert_close(ops.linear_fp8(*operands), exact_layer(*operands), 1.6e-2)
    with pytest.raises(sp.ArgumentError, match=r"x_scales: expected shape \[M, 1\].*group=K"):
        ops.linear_fp8(*ops.quantize_fp8(x), *operands[2:])


@pytest.mark.tiers(90)
def test_mutations(device):
    names = "input", "input_scales", "weight", "weight_scales"

    def is_right(before, after):
        options = {name: before[name] for name in ("bias", "act", "gated", "residual") if name in before}
        exact = exact_layer(*(np.atleast_2d(before[name]) for name in names), **options)
        assert_close(np.atleast_2d(after["output"]), exact, 1.6e-2)

    def valid():
        return dict(zip(names, operands(3, 8, 144, "block"), strict=True)) | {"output": poisoned((3, 8), F16)}

    check_mutations(device, "linear_fp8", valid, is_right, 24)
