import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from tests.harness import FEW_SMS, assert_same_bits, assert_within, laid_out, poisoned, random, run
from tests.reference.pointwise import ulp, wide
from tests.reference.precision import DTYPES, NAMES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the references meet NaN and infinities


def check(device, operation, a, offset=0):
    """`a` is 3-d for the axis kernels, and flat for the others."""
    cube = wide(a if a.ndim == 3 else a.reshape(1, a.size, 1))
    divisor = np.float64(cube.shape[1] if operation == "mean" else 1)
    exact = cube.sum(1) / divisor
    out = laid_out(poisoned(exact.shape, a.dtype), 0, offset)
    name = f"{operation}{'_axis' * (a.ndim == 3)}_{NAMES[a.dtype]}"
    plan = run(device, name, laid_out(a, 0, offset) if a.size else a, out)
    assert_within(out, exact, ulp(exact, a.dtype) / 2 + 2.0**-17 * np.abs(cube).sum(1) / divisor)
    return out, plan


def counted(shape, dtype):
    """Small integers, whose f32 sums are exact: the bound on rounding would hide one element lost from a long axis."""
    return np.random.default_rng(0).choice([-2, -1, 1, 2], shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES.values())
@pytest.mark.parametrize(("count", "offset"), [(1, 0), (3, 1), (63, 1), (129, 0), (4099, 1), (100_003, 3)])
def test_whole_arrays(device, dtype, count, offset):
    check(device, "mean", random(count, dtype) + dtype(1), offset)
    a = counted(count, dtype)
    assert check(device, "sum", a, offset)[0] == wide(a).sum().astype(dtype)


@pytest.mark.parametrize(
    ("shape", "passes"),
    [
        ((301, 40, 1), 1),  # a few lanes to a row
        ((5, 3001, 1), 1),  # a block to a row
        ((2, 70_001, 1), 2),
        ((700, 3, 1), 1),  # too short for vectors
        ((300, 7, 1), 1),
        ((301, 29, 1), 1),  # two loads to a lane
        ((9, 2, 264), 1),  # a thread to a column
        ((9, 4, 264), 1),
        ((3, 101, 72), 1),  # threads share a column
        ((2, 67, 33), 1),
        ((150, 50, 2), 1),  # a warp takes several short rows of several columns
        ((1, 20003, 16), 2),
        ((2, 9001, 3), 2),
    ],
)
def test_every_way_to_share_an_axis(device, shape, passes):
    dtype = list(DTYPES.values())[(shape[0] + device.traits.tier // 7) % 3]
    check(device, "mean", random(shape, dtype) + dtype(1))
    a = counted(shape, dtype)
    out, plan = check(device, "sum", a)
    assert (out == wide(a).sum(1).astype(dtype)).all()
    assert plan.count("ptx/rows/") == passes or device.traits.sm_count > FEW_SMS


@pytest.mark.tiers(90)
@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 9), st.integers(1, 600), st.sampled_from([1, 1, 2, 3, 8, 24, 37, 264])),
    dtype=st.sampled_from(list(DTYPES.values())),
    offset=st.sampled_from([0, 0, 1]),
)
def test_random_shapes(device, shape, dtype, offset):
    check(device, "sum", random(shape, dtype), offset)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("shape", [(1_000_000,), (1, 250_000, 4)])
def test_equal_terms_do_not_build_up_rounding_error(device, shape):
    check(device, "sum", np.full(shape, 0.1, np.float32))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("shape", [(70_000,), (2, 40, 8)])
def test_a_mean_is_finite_where_the_sum_overflows(device, shape):
    a = np.full(shape, 60000, np.float16)
    mean, total = check(device, "mean", a)[0], poisoned(a.shape[::2] if a.ndim == 3 else 1, np.float16)
    run(device, "sum_axis_f16" if a.ndim == 3 else "sum_f16", a, total)
    assert (mean == 60000).all()
    assert (total == np.inf).all()


@pytest.mark.tiers(90)
@pytest.mark.parametrize("inner", [1, 8])
def test_infinities_and_nan(device, inner):
    a = random((4, 100, inner), bfloat16)
    a[0, 3] = a[1, 3] = np.inf
    a[1, 99], a[2, 50] = -np.inf, np.nan
    check(device, "sum", a)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("shape", [(0,), (3, 0, 8), (3, 0, 1)])
def test_an_empty_sum_is_zero_and_an_empty_mean_is_nan(device, shape):
    assert (check(device, "sum", np.empty(shape, np.float16))[0] == 0).all()
    assert np.isnan(check(device, "mean", np.empty(shape, np.float16))[0]).all()


@pytest.mark.tiers(90)
def test_the_same_call_gives_the_same_bits(device):
    a = random(200_000, np.float32)
    assert_same_bits(check(device, "sum", a)[0], check(device, "sum", a)[0])


@pytest.mark.tiers(90)
def test_with_sizes_given_the_excess_of_a_buffer_plays_no_part(device):
    a, out = counted(100, np.float32), np.full(9, 7, np.float32)
    run(device, "sum_axis_f32", a, out, 2, 5, 3)
    assert out.tolist() == [*a[:30].reshape(2, 5, 3).sum(1).ravel(), 7, 7, 7]
    run(device, "sum_f32", a, out[6:], 41)
    assert out[6:].tolist() == [a[:41].sum(), 7, 7]
