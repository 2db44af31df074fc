import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from tests.harness import assert_within, laid_out, poisoned, random, run
from tests.reference.pointwise import ulp
from tests.reference.rows import topk

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the reference meets NaN and infinities

DTYPES = [np.float16, bfloat16, np.float32]


def check(device, x, k, dtype=None, renormalize=False, pad=0, index=np.int32):
    shape, dtype = (*x.shape[:-1], k), dtype or x.dtype
    values, indices = laid_out(poisoned(shape, dtype), pad), laid_out(poisoned(shape, index), 2 * pad)
    plan = run(device, "topk", x, values, indices, renormalize)
    exact, places = topk(x, k)
    np.testing.assert_array_equal(indices, places)
    if renormalize:
        exact /= exact.sum(-1, keepdims=True)
    assert_within(values, exact, ulp(exact, dtype) / 2 + 4e-6 * np.abs(exact) * renormalize)
    return plan


@pytest.mark.parametrize(("experts", "k"), [(8, 2), (8, 8), (60, 4), (128, 8), (256, 8), (384, 1)])
def test_routers(device, experts, k):
    dtype = DTYPES[(experts + k + device.traits.tier // 7) % 3]
    check(device, np.abs(random((67, experts), dtype)), k, np.float32, renormalize=True)


@pytest.mark.parametrize(("columns", "k", "passes"), [(5000, 64, 1), (50257, 1, 2), (32000, 5, 2), (50257, 64, 2)])
def test_vocabularies(device, columns, k, passes):
    plan = check(device, random((2, columns), DTYPES[(k + device.traits.tier // 7) % 3]), k)
    assert plan.count("topk.ptx") == passes


@pytest.mark.tiers(90)
@pytest.mark.parametrize("index", [np.uint32, np.int64])
def test_other_index_types(device, index):
    check(device, random((2, 3, 40), np.float16), 5, pad=1, index=index)


@pytest.mark.tiers(90)
def test_a_row_that_takes_three_passes(device):
    assert check(device, random(530_001, np.float32), 64).count("topk.ptx") == 3


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("columns", "k"), [(40, 7), (8200, 1), (8200, 20)])
def test_ties_order_and_special_values(device, columns, k):
    x = random((7, columns), np.float32)
    x[0], x[1] = 3, -np.inf
    x[2], x[3] = np.arange(columns), -np.arange(columns)
    x[4, ::2], x[4, 1::2] = -0.0, 0.0
    x[5, [1, 9, -1]] = np.inf, -np.nan, np.nan
    x[6, :-3] = -np.inf
    check(device, x, k)


@pytest.mark.tiers(90)
def test_the_most_keys_that_can_reach_the_threshold(device):
    x = random((32, 16), np.float32)  # a column to each of 16 threads
    x[:, :7] += 100
    check(device, x.reshape(1, -1).repeat(9, 0), 8)


@pytest.mark.tiers(90)
@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 700)),
    k=st.integers(1, 64),
    dtypes=st.tuples(*[st.sampled_from(DTYPES)] * 2),
    pad=st.integers(0, 3),
)
def test_strided_views_and_mixed_types(device, shape, k, dtypes, pad):
    x = laid_out(random(shape, dtypes[0]), pad, pad).transpose(1, 0, 2)
    check(device, x, min(k, shape[2]), dtypes[1], pad=pad)


@pytest.mark.parametrize(("rows", "k"), [(0, 2), (3, 0)])
def test_nothing_to_write_launches_nothing(emulator, rows, k):
    arrays = np.zeros((rows, 8), np.float32), np.empty((rows, k), np.float32), np.empty((rows, k), np.int32)
    assert ".ptx" not in run(emulator, "topk", *arrays)
