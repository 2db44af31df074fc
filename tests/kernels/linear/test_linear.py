"""Each kernel that a layer can be planned as, with each part of the epilogue."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx.devices.traits import Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.activations import ACTIVATIONS
from singe_ptx.kernels.call import Call
from singe_ptx.kernels.gemm import tiling
from singe_ptx.kernels.linear.samples import layer_sample
from singe_ptx.kernels.quant import fma, wgmma
from singe_ptx.kernels.quant.tiling import Tiling
from tests.harness import assert_close, assert_planned, laid_out, poisoned, random, run
from tests.kernels.quant.layers import with_sms
from tests.mutation import check_mutations
from tests.reference import layers
from tests.reference.precision import TOLERANCE

F16, BF16, F32 = np.float16, bfloat16, np.float32
NARROW_TILES = [tile for tile in tiling.WGMMA_TILES if tile.columns <= 128]
EVERYTHING = {"bias": True, "act": "silu", "gated": True, "residual": True}


def assert_right(output, exact):
    assert_close(output, exact, max(1e-4, TOLERANCE[output.dtype.name]))


def check(device, tokens, n, k, dtype=F16, out=None, act="none", gated=False, bias=None, residual=None, **layout):
    """`bias` and `residual` are dtypes, or True for the usual ones. A `residual` of "output" is that very view."""
    is_transposed, out = layout.pop("transposed", False), out or dtype
    x, weight, shape = random((tokens, k), dtype, 1), random((n, k), dtype, 2, max(k, 1) ** -0.5), (tokens, n >> gated)
    output = laid_out(random(shape, out, 3) if residual == "output" else poisoned(shape, out), **layout)
    options = {"act": act, "gated": gated}
    if bias:
        options["bias"] = laid_out(random(n, dtype if bias is True else bias, 4), offset=layout.get("offset", 0))
    if residual:
        own = random(shape, out if residual in (True, "output") else residual, 5)
        options["residual"] = output if residual == "output" else laid_out(own, **layout)
    exact = layers.linear(x, weight, **options)
    stored = laid_out(weight.T, **layout).T if is_transposed else laid_out(weight, **layout)
    plan = run(device, "linear", laid_out(x, **layout), stored, output, **options)
    assert_right(output, exact)
    return plan


@pytest.mark.parametrize("tokens", [1, 2, 3, 13, 40, 75])
@pytest.mark.parametrize("epilogue", [{}, EVERYTHING], ids=["bare", "everything"])
def test_any_number_of_tokens(device, tokens, epilogue):
    check(device, tokens, 144, 136, pad=8, **epilogue)


@pytest.mark.parametrize(("number", "act"), list(enumerate(ACTIVATIONS)))
@pytest.mark.parametrize("tokens", [2, 9, 70])
@pytest.mark.tiers(80, 90)
def test_every_activation_and_type(device, take_dense_kernels, number, act, tokens):
    if tokens == 70:
        take_dense_kernels()
    out, bias, residual = ((F16, BF16, F32)[(number + shift) % 3] for shift in (0, number // 3, 1 + number // 3))
    check(device, tokens, 48, 64, (F16, BF16)[number % 2], out, act, number % 4 == 3, bias, residual)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("tile", tiling.WGMMA_TILES, ids="{0.rows}x{0.columns}-{0.cluster}{0.abreast}".format)
@pytest.mark.parametrize("gated", [False, True])
def test_each_tile_of_wgmma(device, cut, tile, gated):
    cut(tile)
    tokens = tile.rows - 3 if tile.blocks > 1 else tile.rows + 9
    plan = check(
        with_sms(device, tile.cluster * tile.abreast),
        tokens,
        tile.columns + 48,
        136,
        BF16,
        **EVERYTHING | {"gated": gated},
    )
    assert f"{tile.rows}x{tile.columns}" in plan and "STORE=tma" in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize("k", [40, 584], ids=["fewer stages than held chunks", "more"])
@pytest.mark.parametrize(
    ("n", "out", "gated", "store"),
    [
        (752, F16, 0, "tma"),
        (752, F32, 1, "tma"),
        (760, F32, 0, "tma"),
        (754, F16, 1, "runs"),
        (757, BF16, 0, "elements"),
    ],
)
def test_the_epilogue_runs_during_the_next_tile(device, cut, k, n, out, gated, store):
    cut(tiling.WGMMA_TILES[0])
    plan = check(with_sms(device, 1), 70, n, k, F16, out, "gelu", bool(gated), True, "output")
    assert f"STORE={store}" in plan


@pytest.mark.tiers(75, 80)
@pytest.mark.parametrize("tile", tiling.MMA_TILES, ids=lambda tile: f"{tile.rows}x{tile.columns}")
def test_each_tile_of_mma(device, cut, tile):
    cut(tile)
    plan = check(device, tile.rows + 9, tile.columns + 44, 136, **EVERYTHING)
    assert "dense_mma" in plan or device.traits.has_wgmma


@pytest.mark.parametrize("tokens", [1, 4, 21])
@pytest.mark.parametrize(("n", "gated"), [(140, True), (133, False)])
def test_f32(device, tokens, n, gated):
    check(device, tokens, n, 52, F32, **EVERYTHING | {"gated": gated})


@pytest.mark.tiers(89)
@pytest.mark.parametrize(("dtype", "file"), [(BF16, "dense_mma"), (F32, "dense_fma")])
def test_with_the_least_shared_memory(device, dtype, file):
    assert_planned(device, check(device, 140, 136, 264, dtype, **EVERYTHING), file)


@pytest.mark.tiers(75)
@pytest.mark.parametrize("act", ACTIVATIONS)
@pytest.mark.parametrize("splits", [1, 2])
def test_every_activation_after_multiply_adds_and_after_a_split(device, cut, act, splits):
    cut(None, splits)
    assert ("sum_splits" in check(device, 9, 24, 72, F32, act=act, bias=BF16)) == (splits > 1)


@pytest.mark.tiers(90)
def test_f32_on_the_tensor_cores(device, monkeypatch):
    monkeypatch.setattr("singe_ptx.kernels.gemm.plan._planes_pay", lambda *_: True)
    assert "bf16x3" in check(device, 40, 144, 256, F32, **EVERYTHING)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("n", "residual"), [(72, BF16), (296, "output")])
@pytest.mark.parametrize("tile", NARROW_TILES, ids="{0.rows}x{0.columns}-{0.cluster}{0.abreast}".format)
def test_short_tiles_keep_their_residual_in_shared_memory(device, cut, tile, n, residual):
    cut(tile, keeps_residual=True)
    tokens = tile.rows - 3 if tile.blocks > 1 else 2 * tile.rows + 9
    plan = check(with_sms(device, 2), tokens, n * tile.abreast, 72, act="relu", bias=True, residual=residual)
    assert f"{tile.rows}x{tile.columns}" in plan and "KEEPS=1" in plan


@pytest.mark.parametrize("dtype", [F16, F32])
@pytest.mark.parametrize(("n", "gated"), [(72, True), (54, True), (53, False)])
def test_a_split_reduction(device, cut, dtype, n, gated):
    cut(None, 3)
    assert "sum_splits" in check(device, 67, n, 168, dtype, **EVERYTHING | {"gated": gated, "residual": "output"})


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("tokens", "shape"), [(9, (16, 1, 2, 1, 2)), (60, (64, 2, 1, 2, 1)), (19, (32, 1, 2, 4, 2)), (11, (16, 1, 2, 8, 2))]
)
@pytest.mark.parametrize(("n", "gated"), [(140, True), (138, True), (71, False)])
def test_few_tokens_with_the_reduction_shared_by_a_cluster(device, monkeypatch, tokens, shape, n, gated):
    monkeypatch.setattr("singe_ptx.kernels.quant.plan._FEWEST_CONTESTED_TOKENS", 65)
    monkeypatch.setattr(wgmma, "choose_tiling", lambda *_: Tiling(*shape))
    plan = check(with_sms(device, 1), tokens, n, 1000, **EVERYTHING | {"gated": gated, "residual": "output"})
    assert f"SPLITS={shape[3]}" in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize("tokens", [1, 2])
def test_a_large_layer_for_one_token(device, monkeypatch, tokens):
    monkeypatch.setattr(fma, "_SMALL_BYTES", 0)
    assert "ROWS=4" in check(with_sms(device, 1), tokens, 150, 544, **EVERYTHING)


@pytest.mark.tiers(80, 90)
def test_the_last_gated_columns_in_a_launch_of_their_own(device, monkeypatch, take_dense_kernels):
    monkeypatch.setattr("singe_ptx.kernels.gemm.plan._SECOND_LAUNCH_MARGIN", 0)
    take_dense_kernels()
    assert check(device, 66, 256 * device.traits.sm_count + 16, 24, **EVERYTHING).count("ptx/gemm/dense_") == 2


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize("gated", [False, True])
def test_a_weight_that_is_contiguous_along_its_outputs(device, tokens, gated):
    plan = check(device, tokens, 80, 72, transposed=True, **EVERYTHING | {"gated": gated})
    assert ("transpose.ptx" in plan) == gated


@pytest.mark.parametrize("sizes", [(0, 8, 8), (3, 0, 8), (3, 8, 0), (9, 8, 0), (70, 8, 0)])
def test_empty_axes(device, sizes):
    check(device, *sizes, **EVERYTHING)


@pytest.mark.tiers(75, 90)
@settings(max_examples=16)
@given(
    sizes=st.tuples(st.sampled_from([1, 3, 7, 33, 66]), st.integers(1, 50), st.sampled_from([1, 30, 64, 104])),
    types=st.tuples(*[st.sampled_from([F16, BF16, F32])] * 2),
    gated=st.booleans(),
    addends=st.tuples(st.sampled_from([None, F16, F32]), st.sampled_from([None, BF16, F32, "output"])),
    layout=st.fixed_dictionaries(
        {"pad": st.sampled_from([0, 1, 8]), "offset": st.integers(0, 1), "transposed": st.booleans()}
    ),
)
def test_any_layer(device, sizes, types, gated, addends, layout):
    check(device, sizes[0], sizes[1] << gated, sizes[2], *types, "tanh", gated, *addends, **layout)


@pytest.mark.parametrize("tokens", [1, 8, 50, 130, 520, 1100])
@pytest.mark.parametrize("gated", [False, True])
def test_a_full_size_layer(gpu, tokens, gated):
    plan = check(gpu, tokens, 4608, 1024, BF16, **EVERYTHING | {"gated": gated, "residual": "output"})
    assert_planned(gpu, plan, "step 1")


@pytest.mark.parametrize("arch", [75, 80, 90])
@pytest.mark.parametrize("tokens", [1, 8, 32, 128, 512, 4096])
def test_the_epilogue_does_not_choose_the_main_loop(arch, tokens):
    kernel = registry.find("linear")

    def loops(sample):
        steps = kernel.plan(Call(kernel, sample).describe(), Traits.of(arch, 132)).steps
        return [re.sub(r" (ACT|GATED|INTERLEAVED|OUT|RESIDUAL)=\w+", "", str(step.variant)) for step in steps]

    bare = layer_sample(tokens, 4096, 28672)
    with_all = layer_sample(tokens, 4096, 28672, gated=True)
    with_all |= {
        "act": "gelu",
        "bias": bare["weight"]._replace(shape=(28672,), strides=(1,)),
        "residual": with_all["output"],
    }
    assert loops(with_all) == loops(bare)


def test_bad_calls_are_refused_before_anything_is_written(device):
    x, weight, whole = random((4, 8), F16), random((6, 8), F16), random((5, 6), F16)
    before, linear = whole.copy(), sp.Launcher("linear", device)
    for arrays, options, complaint in [
        ((x, weight[:5], whole[:4, :2]), {"gated": True}, "weight: expected an even number of rows"),
        ((x, weight, whole[:4]), {"gated": True}, r"output: expected shape \(T, N/2\)"),
        ((x, weight, whole[:4]), {"residual": whole[1:]}, "output: .* or is exactly the same view"),
        ((x, weight, whole[:4]), {"residual": x}, "residual: expected shape"),
        ((x, weight, whole[:4]), {"bias": x[0]}, "bias: expected shape"),
        ((x, weight.astype(F32), whole[:4]), {}, "weight: expected dtype f16"),
        ((x[:, :4], weight[:, ::2], whole[:4]), {}, "weight: expected one contiguous axis"),
    ]:
        with pytest.raises(sp.ArgumentError, match=complaint):
            linear.run(*arrays, **options)
    assert np.array_equal(whole, before)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("tokens", [2, 9])
def test_mutations(device, tokens):
    def valid():
        arrays = {"input": (tokens, 16), "weight": (12, 16), "bias": 12, "residual": (tokens, 6), "output": (tokens, 6)}
        return {name: random(shape, F16, len(name), 0.5) for name, shape in arrays.items()} | {
            "act": "relu",
            "gated": True,
        }

    def is_right(before, after):
        options = {name: before[name] for name in ("bias", "act", "gated", "residual") if name in before}
        exact = layers.linear(np.atleast_2d(before["input"]), np.atleast_2d(before["weight"]), **options)
        assert_right(np.atleast_2d(after["output"]), exact)

    check_mutations(device, "linear", valid, is_right, examples=30)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("tokens", "splits", "k"), [(16, 1, 1352), (32, 2, 1000), (64, 1, 904), (64, 2, 264)])
def test_a_long_layer_takes_four_boxes_at_a_time(device, monkeypatch, tokens, splits, k):
    monkeypatch.setattr("singe_ptx.kernels.quant.tiling._FEWEST_SETTLED_WEIGHTS", 0)
    monkeypatch.setattr("singe_ptx.kernels.quant.plan._FEWEST_CONTESTED_TOKENS", 65)
    monkeypatch.setattr(wgmma, "choose_tiling", lambda *_: Tiling(tokens, 1, 2, splits, 2))
    assert "BOXES=4" in check(device, tokens - 3, 104 if splits > 1 else 328, k, **EVERYTHING)
