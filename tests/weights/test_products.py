"""`linear` with a QuantizedWeight, on each kernel and tile that it can be planned as."""

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops
from singe_ptx.calling import named
from singe_ptx.devices.traits import Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.call import Call
from singe_ptx.kernels.linear.samples import layer_sample
from singe_ptx.kernels.packed import mma, plan, wgmma
from singe_ptx.kernels.packed.samples import sample_packings
from singe_ptx.kernels.quant.tiling import Tiling
from tests.harness import assert_close, assert_planned, laid_out, poisoned, random, run
from tests.kernels.quant.layers import with_sms
from tests.reference import checkpoints as stored
from tests.reference import layers
from tests.weights.layers import BF16, F16, F32, KINDS, TOLERANCE, load


def check(device, checkpoint, tokens, dtype=F16, whole=False, out=None, **layout):
    """With the `whole` epilogue the residual is the output itself."""
    n, k = checkpoint.weight.shape
    x, output, options = random((tokens, k), dtype, 1), laid_out(poisoned((tokens, n), out or dtype), **layout), {}
    if whole:
        output = laid_out(random((tokens, n // 2), out or dtype, 3), **layout)
        options = {"bias": random(n, dtype, 4), "act": "silu", "gated": True, "residual": output}
    exact = layers.linear(x, checkpoint.weight, **options)
    explained = run(device, "linear", laid_out(x, **layout), load(checkpoint, device), output, **options)
    assert_close(output, exact, TOLERANCE[dtype])
    return explained


@pytest.fixture
def force(monkeypatch):
    """Makes the planner take a tile that it would choose only at sizes too large to emulate."""

    def choose(tile):
        is_mma = isinstance(tile, mma.Shape)
        monkeypatch.setattr(plan, "takes_wgmma", lambda *_: not is_mma)
        monkeypatch.setattr(*((mma, "choose_shape") if is_mma else (wgmma, "choose_tiling")), lambda *_: tile)
        named._program.cache_clear()

    yield choose
    named._program.cache_clear()


@pytest.mark.parametrize(("number", "kind"), list(enumerate(KINDS)))
@pytest.mark.parametrize("dtype", [F16, BF16], ids=["f16", "bf16"])
def test_each_format_with_few_tokens(device, number, kind, dtype):
    tokens, whole = (1, 3, 8)[number % 3], (number + (dtype is F16)) % 2
    assert "packed_mma" in check(device, KINDS[kind](42, 288), tokens, dtype, whole)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("number", "kind"), list(enumerate(KINDS)))
@pytest.mark.parametrize("dtype", [F16, BF16], ids=["f16", "bf16"])
def test_each_format_with_more(device, number, kind, dtype):
    whole = (number + (dtype is BF16)) % 2
    assert "packed_wgmma" in check(device, KINDS[kind](138, 288), 27, dtype, whole)


@pytest.mark.tiers(90)
def test_two_blocks_of_levels_to_a_panel(device):
    assert_planned(device, check(device, stored.bitsandbytes(138, 320), 27), "BLOCKS=2 STRIP=576")


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize(
    ("tokens", "stack", "teams"), [(8, 1, 2), (8, 2, 8), (8, 3, 1), (8, 4, 3), (16, 2, 4), (16, 4, 1), (32, 2, 2)]
)
def test_each_shape_of_mma(device, force, tokens, stack, teams):
    force(shape := mma.Shape(tokens, stack, teams, 16))  # with so many to an SM, the rings are short and wrap
    checkpoint = stored.gptq(shape.rows + 10, 128 * min(3 * teams, 9) - 24)
    assert f"{tokens}x{shape.rows}" in check(device, checkpoint, tokens + 3, whole=stack % 2)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("tokens", "groups", "splits"),
    [(16, 1, 4), (32, 2, 2), (64, 1, 2), (64, 3, 1)]
    + [(each.tokens, each.groups, each.splits) for each in wgmma._TILINGS if each.tokens > 64],
)
def test_each_tile_of_wgmma(device, force, tokens, groups, splits):
    force(tiling := Tiling(tokens, groups, 2, splits, 1))
    checkpoint, count = KINDS["symmetric"](tiling.rows + 10, 128 * max(splits, 3) - 24), tokens + 5 * (splits == 1)
    explained = check(with_sms(device, 3), checkpoint, count, BF16, whole=tokens % 64 == 0)
    assert f"{tokens}x{tiling.rows}" in explained


@pytest.mark.parametrize("tokens", [300, 512, 2048, 8192])
@pytest.mark.parametrize(("k", "n"), [(4096, 4096), (4096, 28672), (14336, 4096), (2560, 9728)])
def test_many_tokens_get_tiles_that_the_l2_can_feed(tokens, k, n):
    """Those of 64 x 64 take twice as long."""
    kernel, sample = registry.find("linear"), layer_sample(tokens, k, n) | {"weight": sample_packings(n, k)[0].layout()}
    (step,) = kernel.plan(Call(kernel, sample).describe(), Traits.of(90, 132)).steps
    constants = dict(step.variant.constants)
    assert constants["TOKENS"] * constants["GROUPS"] >= 192


@pytest.mark.tiers(90)
def test_one_token_takes_wgmma_where_its_tiles_fill_the_gpu(device):
    assert "packed_wgmma" in check(with_sms(device, 2), KINDS["symmetric"](250, 256), 1, whole=True)


@pytest.mark.tiers(90)
def test_the_ring_of_wgmma_wraps_between_tiles(device, force):
    force(Tiling(16, 1, 2, 1, 1))
    check(with_sms(device, 1), stored.awq(136, 896), 20)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("tile", [mma.Shape(8, 4, 2, 2), Tiling(16, 1, 2, 1, 2), Tiling(16, 1, 2, 2, 2)], ids=str)
@pytest.mark.parametrize(("kind", "whole"), [("symmetric", True), ("fp8 by row", False)])
def test_rows_are_spread_over_every_sm(device, force, tile, kind, whole):
    force(tile)
    blocks = 5 * getattr(tile, "splits", 1)
    assert f"grid ({blocks}," in check(with_sms(device, blocks), KINDS[kind](250, 256), 3, whole=whole)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("tokens", [2, 27])
@pytest.mark.parametrize(("k", "layout"), [(77, {}), (136, {"offset": 1, "pad": 3})], ids=["odd width", "misaligned"])
def test_inputs_that_need_a_copy(device, tokens, k, layout):
    assert "gather" in check(device, stored.pack_quantized(13, k, -1), tokens, out=F32, **layout)


@pytest.mark.tiers(75, 80)
@pytest.mark.parametrize("kind", ["nf4", "fp8 by block"])
def test_many_tokens_before_hopper(device, kind):
    assert_planned(device, check(device, KINDS[kind](264, 160), 70), "packed_mma")


@pytest.mark.tiers(90)
@pytest.mark.parametrize("tokens", [3, 27])
def test_a_nan_reaches_only_its_own_token(device, tokens):
    checkpoint, x = stored.gptq(16, 136), random((tokens, 136), F16)
    x[1, 5] = np.nan
    assert_close(ops.linear(x, load(checkpoint, device)), layers.linear(x, checkpoint.weight), TOLERANCE[F16])


@pytest.mark.tiers(90)
def test_ops_with_leading_axes_or_no_tokens(device):
    checkpoint, x = stored.gptq(16, 136), random((2, 3, 136), F16)
    weight, exact = load(checkpoint, device), layers.linear(x, checkpoint.weight)
    for _ in range(3):
        assert_close(ops.linear(sp.to_device(x, device), weight, out_dtype=F32).numpy(), exact, TOLERANCE[F16])
    assert ops.linear(x[:, :0], weight).shape == (2, 0, 16)


@pytest.mark.tiers(90)
def test_in_a_graph_that_outlives_the_name_of_its_weight(device):
    checkpoint, x, out = KINDS["act-order"](16, 256), sp.empty((2, 256), F16, device), sp.empty((2, 16), F16, device)
    graph = sp.Graph([sp.Launcher("linear").bind(x, load(checkpoint, device), out)])
    for seed in range(2):
        x.copy_from(values := random(x.shape, F16, seed))
        graph.run()
        assert_close(out.numpy(), layers.linear(values, checkpoint.weight), TOLERANCE[F16])


@pytest.mark.parametrize(("number", "kind"), list(enumerate(KINDS)))
def test_layers_of_real_size(gpu, number, kind):
    checkpoint, dtype = KINDS[kind](2080, 2880), (F16, BF16)[number % 2]
    for turn, tokens in enumerate((1, 16, 50, 128) if "fp8" in kind else (1, 16, 50, 300, 1100)):
        check(gpu, checkpoint, tokens, dtype, whole=(number + turn) % 2)


@pytest.mark.tiers(80, 89, 90)
@pytest.mark.parametrize("kind", ["fp8 by row", "fp8 by block"])
def test_fp8_tensor_cores_take_many_tokens(device, kind):
    checkpoint, x, output = KINDS[kind](40, 160), random((140, 160), BF16), poisoned((140, 40), BF16)
    explained = run(device, "linear", x, load(checkpoint, device), output, bias=(bias := random(40, BF16, 1)))
    exact = layers.linear(x, checkpoint.weight, bias)
    assert ("fp8/dense" in explained) == (device.traits.has_wgmma or device.traits.has_fp8_mma)
    assert np.linalg.norm(output.astype(F32) - exact) < 0.04 * np.linalg.norm(exact)
