"""`scaled_dot_product_attention` against PyTorch's own, in float64."""

import importlib

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops
from tests.conftest import HAS_GPU
from tests.harness import assert_close


@pytest.fixture
def torch_ops(torch):
    return importlib.import_module("singe_ptx.torch_ops")


def random_call(torch, place, seed):
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def draw(*shape):
        swap = len(shape) > 2 and pick(False, True)
        values = torch.randn(
            *shape[:-3], *(shape[-3:][i] for i in (1, 0, 2)) if swap else shape[-3:], generator=generator
        )
        return (values.transpose(-3, -2) if swap else values).to(place, dtype)

    dtype = pick(torch.float16, torch.bfloat16, torch.float32) if HAS_GPU or seed % 8 == 0 else torch.float16
    outer, (queries, keys) = pick((), (4,), (2, 4), (2, 4), (2, 2, 2)), (pick(1, 3, 11) for _ in range(2))
    options = {"scale": pick(None, 0.4), "enable_gqa": bool(outer) and pick(False, True)}
    shared = (
        *(pick(n, n, 1) for n in outer[:-1]),
        *(n // 2 if options["enable_gqa"] else pick(n, 1) for n in outer[-1:]),
    )
    kind = pick("none", "causal", "causal", "bool", "float")
    if kind == "causal":
        options["is_causal"] = True
    elif kind != "none":
        shape = [pick(n, n, 1) for n in (*outer[pick(0, 1) :], queries)]
        mask = draw(*shape, keys) if pick(False, True) else draw(*shape[:-1], keys, shape[-1]).mT
        options["attn_mask"] = mask > -0.5 if kind == "bool" else mask
    return (draw(*outer, queries, 16), draw(*shared, keys, 16), draw(*shared, keys, 8)), options


@pytest.mark.parametrize("seed", range(120 if HAS_GPU else 30))
def test_random_arguments(torch, torch_ops, place, seed):
    arrays, options = random_call(torch, place, seed)
    got = torch_ops.scaled_dot_product_attention(*arrays, **options)
    if "attn_mask" in options and options["attn_mask"].is_floating_point():
        options["attn_mask"] = options["attn_mask"].double()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        exact = torch.nn.functional.scaled_dot_product_attention(*(each.double() for each in arrays), **options)
    assert got.dtype == arrays[0].dtype
    tolerance = {torch.float16: 4e-3, torch.bfloat16: 2.4e-2, torch.float32: 1e-4}[got.dtype]
    assert_close(got.double().cpu().numpy(), exact.cpu().numpy(), tolerance)


def test_the_result_lies_as_the_queries_do(torch, torch_ops, place):
    by_token = torch.randn(1, 3, 2, 8, device=place).half().transpose(1, 2)
    for q in by_token, by_token.contiguous():
        assert torch_ops.scaled_dot_product_attention(q, q, q).stride()[1:] == q.stride()[1:]


def test_dropout_is_refused_also_after_a_call_without(torch, place):
    q = torch.randn(1, 1, 2, 8, device=place).half()
    for _ in range(3):
        ops.scaled_dot_product_attention(q, q, q, None, 0.0)
    with pytest.raises(sp.ArgumentError, match="dropout_p: expected 0"):
        ops.scaled_dot_product_attention(q, q, q, None, 0.1)


def test_shapes_that_pytorch_refuses():
    q, k = np.ones((1, 4, 2, 8), np.float16), np.ones((1, 2, 3, 8), np.float16)
    for options, complaint in [
        ({}, "key: expected axes that broadcast"),
        ({"enable_gqa": True, "attn_mask": np.ones((2, 1, 2, 3), bool)}, "attn_mask: expected a shape that broadcasts"),
    ]:
        with pytest.raises(sp.ArgumentError, match=complaint):
            ops.scaled_dot_product_attention(q, k, k, **options)
