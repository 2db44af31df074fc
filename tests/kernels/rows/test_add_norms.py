import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.harness import assert_planned, assert_same_bits, assert_within, laid_out, poisoned, random, run
from tests.reference import rows as reference
from tests.reference.pointwise import ulp

f16, f32 = np.float16, np.float32
NAMES = ["add_rms_norm", "add_layer_norm"]


def check(device, name, x, weight_type, residual=None, output=None, has_bias=True):
    output = laid_out(poisoned(x.shape, x.dtype)) if output is None else output
    weight, bias = (laid_out(random(x.shape[-1], weight_type, seed)) for seed in (2, 3))
    options = {"weight_offset": 1.0} if name == "add_rms_norm" else {"bias": bias} if has_bias else {}
    exact, total = getattr(reference, name)(x, weight, residual=residual, **options)
    plan = run(device, name, x, weight, output=output, eps=1e-5, residual=residual, **options)
    assert_within(output, exact, ulp(exact, output.dtype) + 2e-5 * (np.abs(exact) + np.sqrt(np.mean(exact**2))))
    if residual is not None:
        assert_same_bits(residual, total)
    return plan


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "kept", "weight_type", "scope"),
    [
        (37, 64, f16, f32, f32, "warp"),
        (19, 197, bfloat16, bfloat16, f16, "warp"),
        (2, 4096, bfloat16, bfloat16, bfloat16, "block"),
        (3, 1001, f32, f16, f16, "block"),
        (1, 20000, f16, f32, f32, "cluster"),
        (1, 17000, f32, f16, f16, "cluster"),
        (1, 17001, bfloat16, bfloat16, bfloat16, "cluster"),
    ],
)
def test_the_sum_is_rounded_stored_and_normed(device, name, rows, columns, dtype, kept, weight_type, scope):
    x, residual = (laid_out(random((rows, columns), each, seed)) for seed, each in enumerate((dtype, kept)))
    plan = check(device, name, x, weight_type, residual)
    assert_planned(device, plan, f"SCOPE={'finish' if scope == 'cluster' and device.traits.tier < 90 else scope}")


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", NAMES)
def test_views_other_dtypes_and_work_in_place(device, name):
    x, residual = np.split(laid_out(random((5, 2 * 72), f16)), 2, 1)
    check(device, name, x, f32, output=laid_out(poisoned(x.shape, f32), pad=4), has_bias=False)
    check(device, name, x, f32, residual, output=x)


@pytest.mark.tiers(90)
def test_blocks_that_prefetch_both_inputs_for_later_ones(device):
    x, residual = (laid_out(random((420, 1024), f32, seed)) for seed in range(2))
    check(device, "add_rms_norm", x, f32, residual)
