"""A whole layer: streamed for few tokens, and sorted on each routed kernel."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx.kernels.moe import layer, steps, tiling
from tests.harness import assert_close, laid_out, poisoned, random, run
from tests.mutation import check_mutations
from tests.reference import layers
from tests.reference.precision import TOLERANCE

F16, BF16, F32 = np.float16, bfloat16, np.float32


def arrays(tokens, experts, choices, hidden, inner, dtype=F16, index=np.int32):
    return {
        "input": random((tokens, hidden), dtype, 1),
        "gate_up": random((experts, 2 * inner, hidden), dtype, 2, max(hidden, 1) ** -0.5),
        "down": random((experts, hidden, inner), dtype, 3, max(inner, 1) ** -0.5),
        "ids": np.random.default_rng(4).integers(0, max(experts, 1), (tokens, choices)).astype(index),
        "weights": random((tokens, choices), F32, 5),
    }


def biases(experts, hidden, inner):
    return {"gate_up_bias": random((experts, 2 * inner), F16, 6, 4), "down_bias": random((experts, hidden), F16, 7)}


def check(device, given, out=None, pad=0, offset=0, **options):
    exact, dtype = layers.moe_layer(*given.values(), **options), given["input"].dtype
    output = laid_out(poisoned(exact.shape, out or dtype), pad, offset)
    plan = run(device, "moe_layer", *(laid_out(each, pad, offset) for each in given.values()), output, **options)
    assert_close(output, exact, 2 * max(TOLERANCE[dtype.name], TOLERANCE[output.dtype.name]))
    return plan


@pytest.mark.parametrize(("dtype", "index"), [(F16, np.int64), (BF16, np.int32)])
@pytest.mark.parametrize("tokens", [1, 21])
def test_a_layer(device, dtype, index, tokens):
    plan = check(device, arrays(tokens, 3, 2, 136, 72, dtype, index))
    assert ("sort.ptx" in plan) == (tokens > 1)
    assert plan.count("step ") == (4 if tokens > 1 else 2)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(("tokens", "choices", "hidden", "inner"), [(3, 16, 24, 16), (1, 1, 1048, 8), (2, 1, 8, 520)])
def test_a_few_tokens_stream_their_experts(device, tokens, choices, hidden, inner):
    given = arrays(tokens, 8, choices, hidden, inner)
    assert "few_summed" in check(device, given, F32, pad=8, residual=random((tokens, hidden), F16, 8))


@pytest.mark.tiers(90)
def test_one_token_with_more_choices_than_that_takes(device):
    assert "sort.ptx" in check(device, arrays(1, 3, 17, 16, 8))


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("tokens", "experts", "sort"), [(140, 5, "sort.ptx"), (12, 1030, "align.ptx")])
def test_more_assignments_or_experts_than_a_block_has_threads(device, tokens, experts, sort):
    given = arrays(tokens, experts, 8, 8, 8, index=np.int64)
    given["ids"] = experts - 1 - given["ids"] % 5
    assert sort in check(device, given)


@pytest.mark.parametrize("tokens", [1, 19])
@pytest.mark.parametrize(("dtype", "index"), [(F16, np.int64), (BF16, np.uint32)])
def test_biases_a_clamped_gate_a_residual_and_narrow_weights(device, tokens, dtype, index):
    options = biases(2, 40, 88) | {"act": "clamped_swiglu", "residual": random((tokens, 40), F16, 8)}
    given = arrays(tokens, 2, 5, 40, 88, dtype, index)
    check(device, given | {"weights": given["weights"].astype(dtype)}, F16, **options)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("shape", [tiling._NARROW, tiling._WIDE, tiling._PAIRED], ids=str)
def test_each_tiling_of_wgmma(device, monkeypatch, shape):
    monkeypatch.setattr(steps, "choose_tiling", lambda *_: shape)
    plan = check(device, arrays(93 + shape.width // 128 + shape.cluster, 1, 2, 72, 136), **biases(1, 72, 136))
    assert plan.count(f"WIDTH={shape.width}") == 2


@pytest.mark.parametrize("tokens", [1, 9])
def test_odd_sizes_and_strides(device, tokens):
    check(device, arrays(tokens, 2, 3, 37, 21), F32, pad=3, offset=1, **biases(2, 37, 21))


@pytest.mark.parametrize("tokens", [1, 9])
@pytest.mark.parametrize(("index", "outside"), [(np.int32, -1), (np.uint32, 2**31 + 1), (np.int64, 2**32 + 1)])
def test_an_id_outside_the_experts_adds_nothing(device, tokens, index, outside):
    given = arrays(tokens, 3, 3, 16, 8, index=index)
    given["ids"][:, 0], given["ids"][-1, 1], given["ids"][1:2] = outside, 3, outside
    given["weights"][given["ids"] > 2], given["weights"][:, 0] = np.inf, np.nan
    check(device, given, **biases(3, 16, 8))


@pytest.mark.tiers(90)
@pytest.mark.parametrize("sizes", [(0, 2, 2, 8, 8), (3, 0, 2, 8, 8), (3, 2, 0, 8, 8), (3, 2, 2, 0, 8), (3, 2, 2, 8, 0)])
def test_empty_axes(device, sizes):
    check(device, arrays(*sizes), residual=random((sizes[0], sizes[3]), F32))


@pytest.mark.tiers(90)
def test_many_tokens_go_in_parts_that_share_the_scratch(device, monkeypatch):
    monkeypatch.setattr(layer, "SPARE_SCRATCH_BYTES", 0)
    assert check(device, arrays(41, 2, 4, 16, 8)).count("combine.ptx") > 1


@pytest.mark.tiers(90)
def test_the_output_may_be_the_residual_but_not_overlap_it(device):
    given, whole = arrays(5, 2, 2, 16, 8), random((6, 16), F16)
    with pytest.raises(sp.ArgumentError, match="exactly the same view"):
        run(device, "moe_layer", *given.values(), whole[:5], residual=whole[1:])
    exact = layers.moe_layer(*given.values(), residual=whole[:5])
    run(device, "moe_layer", *given.values(), whole[:5], residual=whole[:5])
    assert_close(whole[:5], exact, 4e-3)


@pytest.mark.parametrize("tokens", [1, 3, 32, 700, 3000])
def test_a_full_size_layer(gpu, tokens):
    check(gpu, arrays(tokens, 16, 4, 512, 384, BF16))


@pytest.mark.tiers(90)
def test_mutations(device):
    def is_right(before, after):
        ranks = {"input": 2, "gate_up": 3, "down": 3, "ids": 2, "weights": 2}
        given = [np.array(before[name], ndmin=rank) for name, rank in ranks.items()]
        options = {
            name: np.atleast_2d(before[name]) for name in ("residual", "gate_up_bias", "down_bias") if name in before
        }
        exact = layers.moe_layer(*given, before.get("act", "silu"), **options)
        assert_close(np.atleast_2d(after["output"]), exact, 2 * max(2e-3, TOLERANCE[after["output"].dtype.name]))

    check_mutations(
        device, "moe_layer", lambda: arrays(3, 2, 2, 16, 8) | {"output": poisoned((3, 16), F16)}, is_right, 30
    )
