"""`moe_layer` with quantised experts."""

import numpy as np
import pytest

from singe_ptx import weights
from tests.harness import assert_close, poisoned, random, run
from tests.reference import checkpoints as stored
from tests.reference import layers
from tests.weights.layers import BF16, F16, F32, KINDS, TOLERANCE, load


def experts_of(device, kind, count, n, k):
    """A `kind` of None is plain f16."""
    if not kind:
        return (plain := random((count, n, k), F16, 2, k**-0.5)), plain
    parts = [KINDS[kind](n, k, seed=expert + n) for expert in range(count)]
    return weights.stack([load(each, device) for each in parts]), np.stack([each.weight for each in parts])


def run_layer(device, kinds, ids, experts, dtype=F16, whole=False, hidden=160, inner=32):
    gate_up, exact_gate_up = experts_of(device, kinds[0], experts, 2 * inner, hidden)
    down, exact_down = experts_of(device, kinds[1], experts, hidden, inner)
    x, shares, options = random((len(ids), hidden), dtype, 1), random(ids.shape, F32, 5), {}
    if whole:
        options = {"gate_up_bias": random((experts, 2 * inner), F16, 6), "down_bias": random((experts, hidden), F16, 7)}
        options |= {"act": "clamped_swiglu", "residual": random(x.shape, dtype, 8)}
    output = poisoned(x.shape, dtype)
    explained = run(device, "moe_layer", x, gate_up, down, ids, shares, output, **options)
    return output, layers.moe_layer(x, exact_gate_up, exact_down, ids, shares, **options), explained


def check(device, kinds, ids, experts, dtype=F16, **options):
    output, exact, explained = run_layer(device, kinds, ids, experts, dtype, **options)
    assert_close(output, exact, 3 * TOLERANCE[dtype])
    return explained


def routing(tokens, choices, experts, index=np.int32):
    """Some ids lie outside the experts."""
    return np.random.default_rng(4).integers(-1, experts + 1, (tokens, choices)).astype(index)


@pytest.mark.parametrize(("kind", "dtype", "index"), [("symmetric", BF16, np.int32), ("mxfp4", F16, np.int64)])
def test_one_token_is_not_sorted(device, kind, dtype, index):
    explained = check(device, [kind] * 2, np.array([[1, -1, 0, 2, 1]], index), 2, dtype, whole=kind == "mxfp4")
    assert explained.count("step ") == 3


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize(("kind", "whole"), [("act-order", False), ("nf4", True), ("fp8 by block", True)])
def test_a_few_tokens(device, kind, whole):
    ids = routing(7, 2, 3)
    ids[:, 0], ids[:3, 1] = 2, 2  # more than a tile holds
    assert "packed_mma" in check(device, [kind] * 2, ids, 3, whole=whole, inner=160 if kind == "act-order" else 32)


@pytest.mark.parametrize(("kind", "dtype", "whole"), [("mxfp4", BF16, True), ("groups of 32", F16, False)])
def test_many_tokens(device, kind, dtype, whole):
    ids = routing(27, 2, 3)
    ids[ids == 1] = 0  # so that one has no tokens, and one several tiles
    explained = check(device, [kind] * 2, ids, 3, dtype, whole=whole)
    assert ("packed_wgmma" in explained) == device.traits.has_wgmma


@pytest.mark.tiers(90)
@pytest.mark.parametrize("kinds", [(None, "symmetric"), ("symmetric", None)])
def test_beside_plain_experts(device, kinds):
    check(device, kinds, routing(4, 2, 2), 2)


@pytest.mark.tiers(89, 90)
def test_fp8_experts_quantise_many_tokens(device):
    output, exact, explained = run_layer(device, ["fp8 by row"] * 2, routing(300, 1, 1) * 0, 1, whole=True, hidden=48)
    assert "quantize" in explained or not device.traits.has_wgmma
    assert np.linalg.norm(output - exact) < 0.12 * np.linalg.norm(exact)


@pytest.mark.parametrize("tokens", [1, 32, 700])
def test_a_layer_of_real_size(gpu, tokens):
    check(gpu, ["symmetric", "mxfp4"], routing(tokens, 4, 24), 24, BF16, whole=True, hidden=1056, inner=384)


@pytest.mark.tiers(90)
def test_the_experts_of_gpt_oss(device, torch):
    pytest.importorskip("transformers")
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors
    from transformers.models.gpt_oss.modeling_gpt_oss import GptOssConfig, GptOssExperts

    theirs = GptOssExperts(GptOssConfig(hidden_size=64, intermediate_size=32, num_local_experts=3))
    ours, biases = {}, {}
    for name, shape in ("gate_up", (64, 64)), ("down", (64, 32)):
        checkpoint, bias = stored.mxfp4(*shape, (3,)), random((3, shape[0]), F32, 3)
        ours[name] = load(checkpoint, device, interleaved=name == "gate_up")
        biases[f"{name}_bias"] = np.hstack([bias[:, ::2], bias[:, 1::2]]) if name == "gate_up" else bias
        packed = map(torch.from_numpy, checkpoint.tensors.values())
        getattr(theirs, f"{name}_proj").data = convert_moe_packed_tensors(*packed, dtype=torch.float32)
        getattr(theirs, f"{name}_proj_bias").data = torch.from_numpy(bias)
    x, shares, ids = (
        random((5, 64), F16, 1, 6),
        random((5, 2), F32, 2),
        np.array([[0, 1], [2, 0], [1, 2], [2, 1], [0, 2]]),
    )
    with torch.no_grad():
        exact = theirs(*map(torch.from_numpy, (x.astype(F32), ids, shares))).numpy()
    output = poisoned(x.shape, F16)
    run(device, "moe_layer", x, *ours.values(), ids, shares, output, act="clamped_swiglu", **biases)
    assert_close(output, exact, 3 * TOLERANCE[F16])
