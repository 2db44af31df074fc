import numpy as np
import pytest

from tests.harness import assert_planned, assert_same_bits, laid_out, poisoned, random, run
from tests.kernels.moe.cases import FP8
from tests.reference.moe import quantized
from tests.reference.precision import DTYPES


def quantize(device, values, group, pad=0, offset=0):
    groups = (*values.shape[:-1], -(-values.shape[-1] // group))
    arrays = [
        laid_out(each, pad, offset) for each in (values, poisoned(values.shape, FP8), poisoned(groups, np.float32))
    ]
    plan = run(device, "quantize_f8e4m3", *arrays, group)
    return *arrays[1:], plan


def check(device, values, group, pad=0, offset=0):
    *results, plan = quantize(device, values, group, pad, offset)
    for result, exact in zip(results, quantized(values, group), strict=True):
        assert_same_bits(result, exact)
    return plan


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize(("shape", "group"), [((2, 19, 328), 128), ((3, 1200), 4096), ((40,), 8)])
def test_aligned_groups(device, type, shape, group):
    assert "RUN=8" in check(device, random(shape, DTYPES[type], scale=3), group, pad=8)


@pytest.mark.parametrize(
    ("type", "shape", "group"), [("f16", (3, 1001), 128), ("bf16", (2, 2, 7), 1), ("f32", (5, 65), 3)]
)
def test_odd_groups_one_element_into_their_buffers(device, type, shape, group):
    assert "RUN=1" in check(device, random(shape, DTYPES[type]), group, pad=1, offset=1)


@pytest.mark.parametrize("scale", [1, 3, 2.0**-100, 2.0**100, 2.0**-135])
def test_every_code_and_every_tie(device, scale):
    levels = np.arange(127, dtype=np.uint8).view(FP8).astype(np.float64)
    values = np.concatenate([levels, (levels[1:] + levels[:-1]) / 2]) * scale
    check(device, np.stack([values, -values]).astype(np.float32), 256)


@pytest.mark.parametrize(("type", "group"), [("f16", 128), ("bf16", 40), ("bf16", 33000)])
def test_a_large_16_bit_input_goes_four_runs_at_a_time(device, type, group):
    assert_planned(device, check(device, random((8, 33000), DTYPES[type]), group), "RUNS=4")


def test_a_group_of_zeros_has_the_scale_1(device):
    codes, scales, _ = quantize(device, np.zeros((1, 128), np.float16), 128)
    assert scales.tolist() == [[1]]
    assert not codes.view(np.uint8).any()


@pytest.mark.parametrize("special", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_group(device, special):
    values = np.ones(16, np.float32)
    values[3] = special
    codes, scales, _ = quantize(device, values, 8)
    np.testing.assert_array_equal(scales, np.float32([abs(special), 1 / 448]))
    np.testing.assert_array_equal(codes.astype(np.float32), [np.nan] * 8 + [448] * 8)


@pytest.mark.parametrize("type", DTYPES)
def test_many_rows(gpu, type):
    check(gpu, random((1000, 3584), DTYPES[type]), 128)
