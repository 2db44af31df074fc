"""The values of the elementwise kernels, over the whole range of each type."""

from functools import cache

import numpy as np
import pytest

from tests.harness import assert_same_bits, assert_within, poisoned, random, run
from tests.reference.activations import activate
from tests.reference.pointwise import BINARY, F32_ULPS, apply, rounded, ulp, ulps_off, unary_excess, wide
from tests.reference.precision import DTYPES, TOLERANCE

pytestmark = pytest.mark.tiers(75, 90)  # the middle tier has no instruction of its own here


def random_bits(count, dtype, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype).copy()


@cache
def inputs(type, count=2**15):
    """Every 16-bit pattern. For f32: those of bf16, random bits, and the places where formulas change or overflow."""
    if type != "f32":
        return np.arange(2**16, dtype=np.uint16).view(DTYPES[type])
    marks = np.float32([0.6, 2 / 3, 1, 4 / 3, 16, 87, 87.33655, 88.72284, 103.97208, 1e-30, 2.0**-126, 3.4028e38])
    near = (np.r_[marks, -marks].view(np.int32)[:, None] + np.arange(-100, 100, dtype=np.int32)).view(np.float32)
    spread = (random(count, np.float32, seed, scale) for seed, scale in enumerate((1, 40)))
    every_bf16 = (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32)
    return np.concatenate([every_bf16, random_bits(count, DTYPES[type]), near.ravel(), *spread])


def check_unary(device, name, type, a):
    out = poisoned(a.shape, a.dtype)
    run(device, f"{name}_{type}", a, out)
    excess = unary_excess(name, a, out)
    worst = excess.argmax()
    assert excess[worst] <= 0, f"{name}({a[worst]}) = {out[worst]}; {(excess > 0).sum()} results are too far off"


def assert_exact(got, exact):
    assert not ulps_off(got, exact).any()
    zeros = exact == 0
    assert_same_bits(got[zeros], exact[zeros].astype(got.dtype))


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("name", F32_ULPS)
def test_unary_bounds_hold_for_every_input(device, name, type):
    check_unary(device, name, type, inputs(type))


@pytest.mark.parametrize("name", F32_ULPS)
def test_f32_bounds_survive_the_approximate_instructions(gpu, name):
    check_unary(gpu, name, "f32", inputs("f32", 2**19))


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_binary_results_are_correctly_rounded(device, name, type):
    dtype = DTYPES[type]
    tiny = ulp(0.0, dtype)
    special = rounded(np.array([0, 1, 3, 0.5, tiny, 3 * tiny, 65504, 3.3e38, np.inf, np.nan]), dtype)
    pairs = (each.ravel() for each in np.meshgrid(*[np.concatenate([special, -special])] * 2))
    a, b = (
        np.concatenate([each, random_bits(2**14, dtype, seed), random(2**14, dtype, seed)])
        for seed, each in enumerate(pairs)
    )
    out = poisoned(a.shape, dtype)
    run(device, f"{name}_{type}", a, b, out)
    assert_exact(out, apply(name, a, b))


@pytest.mark.parametrize("type", DTYPES)
def test_the_scale_is_not_narrowed(device, type):
    a = inputs(type)[::5].copy()
    out = poisoned(a.shape, a.dtype)
    for scale in (1.0003, -1e-6, 1e5):
        run(device, f"scale_{type}", a, out, scale)
        assert_exact(out, wide(rounded(apply("mul", a, np.float32(scale)), np.float32)))


@pytest.mark.parametrize("type", DTYPES)
def test_negation_turns_the_sign_of_zero(device, type):
    a = np.array([0.0, -0.0], DTYPES[type])
    run(device, f"neg_{type}", a, a)
    assert_same_bits(a, np.array([-0.0, 0.0], DTYPES[type]))


@pytest.mark.tiers(90)
@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("act", ["squared_relu", "softplus", "stable_exp", "opposite_exp", "gelu", "silu"])
def test_each_activated_value_is_right_on_its_own(device, act, type):
    """So that the bound holds whatever the rest of the array, and thus its root mean square, may be."""
    x = inputs(type)[::3].copy()
    exact = activate(act, x)
    run(device, "activate", x, act)
    exact = np.where(np.isinf(wide(rounded(exact, x.dtype))), np.copysign(np.inf, exact), exact)
    tolerance = TOLERANCE[x.dtype.name]
    underflow = 2.0**-119 if act in ("gelu", "silu") else 0
    assert_within(x, exact, tolerance * np.abs(exact) + ulp(exact, x.dtype) + underflow)
