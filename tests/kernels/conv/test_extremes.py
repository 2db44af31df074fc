import numpy as np
import pytest

from tests.harness import FEW_SMS, assert_within, poisoned, run
from tests.reference.activations import activate
from tests.reference.conv import tolerance
from tests.reference.precision import DTYPES


@pytest.mark.parametrize(
    ("name", "type", "activation", "shape", "weight_shape"),
    [
        *((f"conv2d_bias_gelu_{type}", type, "gelu", (1, 1, 1, 8), (1, 1, 1, 1)) for type in DTYPES),
        *((f"causal_conv1d_prefill_silu_{type}", type, "silu", (1, 1, 8), (1, 1)) for type in DTYPES),
        ("conv1d_causal_bias_gelu_f32_k1", "f32", "gelu_tanh", (1, 8), (1, 1, 1)),
    ],
)
def test_activations_of_huge_and_non_finite_sums(device, name, type, activation, shape, weight_shape):
    dtype, huge = DTYPES[type], 2.0**14 if type == "f16" else 2.0**120
    values = np.array([np.nan, np.inf, -np.inf, huge, -huge, 100, -100, 0], dtype).reshape(shape)
    out = poisoned(shape, dtype)
    run(device, name, out, values, np.full(weight_shape, 2, dtype), np.zeros(1, dtype))
    exact = activate(activation, 2 * values.astype(np.float64))
    assert_within(out, exact, tolerance(dtype) * np.abs(exact) + 1e-30)


def test_an_f16_result_past_the_finite_range_is_infinite(device):
    out, large = poisoned((1, 1, 1, 1), np.float16), np.full((1, 1, 1, 1), 300, np.float16)
    run(device, "conv2d_bias_gelu_f16", out, large, large.copy(), np.zeros(1, np.float16))
    assert out == np.inf


def test_f32_products_keep_all_24_bits(device):
    """One product to an output, with channels enough for Hopper's split operands."""
    values = np.random.default_rng(0).uniform(1, 2, (2, 200, 8)).astype(np.float32) * np.float32(2.0**60)
    scales, out = values[1, :, 0], poisoned((200, 8), np.float32)
    plan = run(device, "conv1d_causal_f32_k1", out, values[0].copy(), np.diag(scales)[..., None])
    assert ("PACKED=split" in plan) == device.traits.has_wgmma or device.traits.sm_count > FEW_SMS
    exact = values[0].astype(np.float64) * scales[:, None]
    assert_within(out, exact, 2.0**-21 * exact)
