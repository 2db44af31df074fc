import numpy as np
import pytest

from tests.harness import assert_close, assert_same_bits, poisoned, random, run
from tests.kernels.conv.calls import check_batched, filters, placed
from tests.reference import conv as reference
from tests.reference.precision import DTYPES

TAPS = (1, 2, 3, 5)
CHUNKED = {  # stem: (type, has a bias, activation)
    "f32": ("f32", False, "none"),
    "f16_f32": ("f16", False, "none"),
    "bf16_f32": ("bf16", False, "none"),
    "bias_f32": ("f32", True, "none"),
    "bias_gelu_f32": ("f32", True, "gelu_tanh"),
}


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("taps", TAPS)
def test_batched(device, type, taps):
    check_batched(device, type, (2, 32, 45), 68, taps, stride=1 + taps % 2, padding=taps // 2, gap=3)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("taps", TAPS)
@pytest.mark.parametrize("length", [1, 3, 63, 64, 65, 129, 4099])
def test_depthwise_in_buffers_of_exactly_their_size(device, taps, length):
    check_batched(device, "bf16", (2, 3, length), 3, taps, padding=taps - 1, groups=3)


@pytest.mark.tiers(80, 90)
def test_a_long_reduction_is_not_left_to_the_tensor_cores_alone(device):
    plan = check_batched(device, "f16", (1, 1664, 12), 16, 5, padding=2)
    assert ("ROUND=32" if device.traits.has_wgmma else "MMA=0") in plan


def check_stream(device, stem, taps, channels, groups, stride, dilation, chunks):
    """Feeds a stream in chunks of outputs, each given only the inputs that it reads."""
    (type, has_bias, activation), padding = CHUNKED[stem], (taps - 1) * dilation
    stream = random((channels, stride * sum(chunks)), DTYPES[type], 1)
    weight = filters((channels, channels // groups, taps), DTYPES[type])
    bias = random(channels, np.float32, 3) if has_bias else None
    outputs, start = [], 0
    for count in chunks:
        first = max(0, start * stride - padding)
        window = stream[:, first : (start + count - 1) * stride + 1].copy()
        outputs.append(poisoned((channels, count), np.float32))
        run(
            device, f"conv1d_causal_{stem}_k{taps}", outputs[-1], window, weight, *([bias] if has_bias else []),
            input_start=first, output_start=start, stride=stride, dilation=dilation, left_padding=padding,
        )  # fmt: skip
        start += count
    exact = reference.conv1d(stream[None], weight, bias, start, stride, padding, dilation, groups, activation)
    assert_close(np.concatenate(outputs, 1), exact[0], 2e-5)


@pytest.mark.parametrize("stem", CHUNKED)
@pytest.mark.parametrize("taps", TAPS)
def test_a_stream_in_chunks_equals_one_pass(device, stem, taps):
    check_stream(device, stem, taps, 4, 2, 1 + taps % 2, 1 + taps // 5, chunks=(5, 1, 10))


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize("stem", ["bf16_f32", "bias_gelu_f32"])
@pytest.mark.parametrize("taps", [1, 3])
def test_a_stream_of_many_channels_in_chunks(device, stem, taps):
    check_stream(device, stem, taps, 72, 1, 2, 3, chunks=(2, 12))


@pytest.mark.tiers(90)
def test_stream_positions_past_32_bits(device):
    window, weight, start = random((2, 9), np.float32, 1), filters((2, 2, 3), np.float32), 2**31 - 4
    out = poisoned((2, 4), np.float32)
    run(device, "conv1d_causal_f32_k3", out, window, weight, input_start=start, output_start=2**30, stride=2)
    assert_close(out, reference.conv1d(window[None], weight, None, 4, 2, start - 2**31)[0], 2e-5)
    run(device, "conv1d_causal_f32_k3", out, window, weight, output_start=2**30, stride=4)
    assert not out.any()


@pytest.mark.tiers(90)
def test_every_batch_may_read_the_same_input(device):
    sequence, weight = random((1, 64, 64), np.float16, 1), filters((32, 64, 1), np.float16)
    out, repeated = poisoned((3, 32, 64), np.float32), np.broadcast_to(sequence, (3, 64, 64))
    run(device, "conv1d_batched_f16_f32_k1", out, repeated, weight)
    assert_close(out, reference.conv1d(repeated, weight, None, 64), 2e-5)


@pytest.mark.parametrize(
    ("taps", "channels", "groups", "length", "stride", "dilation"),
    [(1, 2, 2, 2100, 1, 1), (2, 70, 1, 65, 1, 3), (3, 6, 2, 129, 2, 1), (5, 3, 1, 4, 2**30, 2)],
)
@pytest.mark.parametrize("merged", [False, True])
def test_im2col_copies_bits(device, taps, channels, groups, length, stride, dilation, merged):
    sequences = random((2, channels, length), np.float32)
    sequences[0, 0, 0] = np.uint32(0xFFC01234).view(np.float32)
    expected = reference.im2col(sequences, length + 1, taps, stride, 2, dilation, groups)
    out = poisoned((*expected.shape[:3], channels // groups * taps) if merged else expected.shape, np.float32)
    name = f"conv1d_batched_im2col_f32_k{taps}"
    run(device, name, out, placed(sequences, 3, 1), stride=stride, dilation=dilation, left_padding=2)
    assert_same_bits(out.reshape(expected.shape), expected)
