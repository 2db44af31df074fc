import numpy as np
import pytest

from tests.harness import assert_close, assert_same_bits, poisoned, random, run
from tests.kernels.conv.calls import check_prefill, filters
from tests.reference import conv as reference
from tests.reference.precision import DTYPES


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize(("width", "length"), [(4, 64), (4, 9), (3, 63), (2, 129)])
def test_prefill_by_vectors_whatever_the_length(device, type, width, length):
    assert "causal_prefill.ptx" in check_prefill(device, type, (4, 6, length), width)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("width", "input_length", "output_length", "offset"),
    [
        (4, 64, 64, 1),
        (4, 64, 60, 0),
        (3, 5, 9, 0),
        (4, 1, 1, 0),
        (1, 8, 8, 0),
        (9, 3, 20, 0),
        (4, 0, 3, 0),
        (4, 3, 0, 0),
    ],
)
def test_prefill_of_any_width_lengths_and_alignment(device, width, input_length, output_length, offset):
    check_prefill(device, "bf16", (2, 3, input_length), width, output_length, offset)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("shape", [(1, 65536, 1), (1, 65536, 8), (1, 8, 4099), (1, 1, 4099)])
def test_prefill_of_many_channels_or_long_rows(device, shape):
    check_prefill(device, "f16", shape, 4)


@pytest.mark.parametrize("type", DTYPES)
def test_a_nan_or_infinity_stays_in_its_row(device, type):
    def spoil(sequences):
        sequences[0, :, -1], sequences[1, ::2, 0], sequences[1, 1::2, 5] = np.nan, np.inf, -np.inf

    assert "causal_prefill.ptx" in check_prefill(device, type, (2, 8, 11), 4, spoil=spoil)


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize(("width", "prompt"), [(4, 9), (4, 2), (1, 3), (9, 0)])
def test_a_prefill_and_then_tokens_equal_one_pass(device, type, width, prompt):
    dtype, rows, tokens = DTYPES[type], (2, 67), 3
    sequences = random((*rows, prompt + tokens), dtype, 1)
    weight, bias = filters((rows[1], width), dtype), random(rows[1], dtype, 3)
    history = np.concatenate([np.zeros((*rows, width), dtype), sequences], 2)
    outputs, state = [poisoned((*rows, prompt), dtype)], poisoned((*rows, width), dtype)
    run(device, f"causal_conv1d_prefill_silu_{type}", outputs[0], sequences[..., :prompt].copy(), weight, bias)
    run(device, f"causal_conv1d_prefill_state_{type}", state, sequences[..., :prompt].copy())
    for t in range(prompt, prompt + tokens):
        assert_same_bits(state, history[..., t : t + width])
        token, out, before = sequences[..., t].copy(), poisoned(rows, dtype), state.copy()
        run(device, f"causal_conv1d_update_silu_{type}", out, state, token, weight, bias)
        assert_same_bits(state, np.concatenate([before[..., 1:], before[..., -1:]], 2))
        run(device, f"causal_conv1d_append_state_{type}", state, token)
        outputs.append(out[..., None])
    exact = reference.causal_silu(sequences, weight, bias, prompt + tokens)
    assert_close(np.concatenate(outputs, 2), exact, reference.tolerance(dtype))


@pytest.mark.tiers(90)
def test_the_oldest_sample_has_no_effect_on_65536_channels(device):
    channels = 65536
    state, token = random((1, channels, 3), np.float32, 1), random((1, channels), np.float32, 4)
    weight, bias, out = filters((channels, 3), np.float32), random(channels, np.float32, 3), poisoned(token.shape, "f4")
    state[..., 0] = np.nan
    exact = reference.causal_silu(np.concatenate([state[..., 1:], token[..., None]], 2), weight, bias, 3)
    run(device, "causal_conv1d_update_silu_f32", out, state, token, weight, bias)
    assert_close(out, exact[..., -1], 2e-5)
