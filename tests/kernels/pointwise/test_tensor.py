"""The in-place pointwise kernels on (B, T, C) views."""

from itertools import product

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx.kernels.activations import ACTIVATIONS
from tests.harness import assert_same_bits, assert_within, laid_out, random, run
from tests.reference.activations import activate
from tests.reference.pointwise import apply, tensor_bound, wide
from tests.reference.precision import DTYPES

FLOATS = [np.dtype(dtype) for dtype in DTYPES.values()]
SHAPE = (3, 5, 56)
# (channels, padding, offset): whole units, a gap after each row, and rows at every alignment.
LAYOUTS = [(56, 0, 0), (48, 8, 0), (53, 3, 0), (7, 0, 1), (1, 0, 0)]


def assert_right(got, exact):
    assert_within(got, exact, tensor_bound(exact, got.dtype))


@pytest.mark.parametrize("name", ["add", "mul"])
@pytest.mark.parametrize(("source", "result"), list(product(FLOATS, FLOATS)), ids=str)
@pytest.mark.tiers(75, 90)
def test_each_array_has_its_own_dtype(device, name, source, result):
    x, y = random(SHAPE, source, 1), random(SHAPE, result, 2)
    exact = apply(name, x, y)
    run(device, name, x, y)
    assert_right(y, exact)


@pytest.mark.parametrize(("channels", "pad", "offset"), LAYOUTS)
def test_batches_and_tokens_broadcast_each_on_its_own(device, channels, pad, offset):
    for leading in [(3, 8), (1, 8), (3, 1), (1, 1), (8,), ()]:
        x = laid_out(random((*leading, channels), np.float32, 1), pad, offset)
        y = laid_out(random((3, 8, channels), np.float16, 2), pad, offset)
        exact = apply("add", x, y)
        run(device, "add", x, y)
        assert_right(y, exact)


@pytest.mark.tiers(90)
def test_the_source_may_be_the_result_or_lie_between_its_rows(device):
    both = random((2, 3, 48), np.float32)
    left, right = both[..., :24], both[..., 24:]
    exact = wide(left) ** 2 + wide(right)
    run(device, "mul", left, left)
    run(device, "add", right, left)
    assert_right(left, exact)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("first", range(len(ACTIVATIONS)))
def test_every_activation_in_every_place(device, first):
    act_x, act_y, act_out = (ACTIVATIONS[first - shift] for shift in (0, 3, 7))
    name = ("add", "mul")[first % 2]
    x, y = random((5, 56), FLOATS[first % 3], 1, 0.5), random(SHAPE, FLOATS[first // 2 % 3], 2, 0.5)
    exact = activate(act_out, apply(name, activate(act_x, x), activate(act_y, y)))
    run(device, f"{name}_activate", x, y, act_x, act_y, act_out)
    assert_right(y, exact)


@pytest.mark.parametrize("act", ACTIVATIONS)
def test_activate(device, act):
    x = laid_out(random(SHAPE, np.float32, scale=3), pad=8)
    exact = activate(act, x)
    run(device, "activate", x, act)
    assert_right(x, exact)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("act", "argument", "value"),
    [("softplus", 100, 100), ("softplus", -30, 9.357623e-14), ("tanh", 200, 1), ("tanh", -200, -1), ("silu", -200, 0)],
)
def test_activations_far_from_zero(device, act, argument, value):
    x = np.float32([argument, np.nan, argument, argument])
    run(device, "activate", x, act)
    assert_within(x, [value, np.nan, value, value], 1e-6 * abs(value))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_affine(device, dtype):
    x = laid_out(random(SHAPE, dtype), pad=1)
    exact = 1.5 * wide(x) - 0.25
    run(device, "affine", x, 1.5, -0.25)
    assert_right(x, exact)


def test_blend_ignores_the_last_two_factors(device):
    x, y = random(SHAPE, bfloat16, 1), random(SHAPE, np.float16, 2)
    exact = 0.75 * wide(x) - 2 * wide(y)
    run(device, "blend", laid_out(np.float32([0.75, -2, np.nan, np.nan]), offset=1), x, y)
    assert_right(y, exact)


@pytest.mark.parametrize("reversed", [False, True])
@pytest.mark.parametrize(
    ("shape", "factor_shape", "dtype"),
    [(SHAPE, (56,), np.float16), (SHAPE, (3, 1, 56), bfloat16), ((3, 8, 1), (3, 1, 1), np.float32)],
)
def test_lerp_updates_everything_and_does_not_clamp(device, reversed, shape, factor_shape, dtype):
    x, y, factor = random(shape, np.float32, 1), random(shape, np.float16, 2), random(factor_shape, dtype, 3)
    weight = 1 - wide(factor) if reversed else wide(factor)
    exact = (1 - weight) * wide(x) + weight * wide(y)
    run(device, "lerp", x, y, factor, reversed)
    assert_right(y, exact)


@pytest.mark.parametrize("reversed", [False, True])
def test_inputs_may_repeat_by_their_strides(device, reversed):
    x, factor = (np.broadcast_to(random((3, 1, 1), np.float16, seed), (3, 8, 1)) for seed in (1, 3))
    y = random((3, 8, 1), np.float16, 2)
    weight = 1 - wide(factor) if reversed else wide(factor)
    exact = (1 - weight) * wide(x) + weight * wide(y)
    run(device, "lerp", x, y, factor, reversed)
    assert_right(y, exact)


@pytest.mark.tiers(90)
def test_lerp_is_exact_at_its_ends(device):
    x, y = np.float32([1e-9, 3e38]), np.float32([-3e38, 1e-9])
    run(device, "lerp", x, y, np.float32([0, 1]))
    assert_same_bits(y, np.float32([1e-9, 1e-9]))


@pytest.mark.parametrize("shape", [(0, 2, 4), (2, 0, 4), (2, 2, 0)])
def test_an_empty_output_launches_nothing(emulator, shape):
    assert "map.ptx" not in run(emulator, "add", np.zeros(shape[-1], np.float32), np.zeros(shape, np.float32))


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


_BUFFER = zeros(2, 3, 8)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("add", (zeros(2, 3, 1), zeros(2, 3, 8)), r"input: expected shape \(2 or 1, 3 or 1, 8\)"),
        ("add", (zeros(2, 3, 8), zeros(3, 8)), r"input: expected shape \(1 or 1, 3 or 1, 8\)"),
        ("add", (zeros(8), zeros(1, 2, 3, 8)), "output: expected a rank of at most 3"),
        ("add", (zeros(16)[::2], zeros(8)), "input: expected a contiguous last axis"),
        ("add", (zeros(8, dtype=np.int32), zeros(8)), "input: expected dtype"),
        ("mul", (_BUFFER[0], _BUFFER), "output: expected an array that shares no element with input"),
        ("activate", (zeros(8), "swish"), "act: expected one of"),
        ("affine", (zeros(8), 2.0), "bias: expected a value"),
        ("blend", (zeros(2), zeros(8), zeros(8)), r"factor: expected shape \(4,\)"),
        ("blend", (zeros(4), zeros(8), zeros(2, 8)), r"input: expected shape \(1, 2, 8\)"),
        ("lerp", (zeros(8), zeros(2, 8), zeros(8)), r"input: expected shape \(1, 2, 8\)"),
        ("lerp", (zeros(2, 3, 8), _BUFFER, _BUFFER), "output: expected an array that shares no element with factor"),
    ],
)
def test_bad_calls_are_refused(emulator, name, arguments, message):
    with pytest.raises(sp.ArgumentError, match=message):
        sp.Launcher(name, emulator).run(*arguments)
