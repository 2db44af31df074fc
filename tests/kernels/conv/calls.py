"""Calls on random data, checked against float64. Each returns its plan."""

import numpy as np

from tests.harness import assert_close, laid_out, poisoned, random, run
from tests.reference import conv as reference
from tests.reference.precision import DTYPES


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def placed(array, gap=0, offset=0):
    """A copy with `gap` spare elements after each batch, which starts `offset` elements past a 16-byte boundary."""
    if not array.size:
        return array
    return laid_out(array.reshape(len(array), -1), gap, offset).reshape(array.shape)


def filters(shape, dtype):
    return random(shape, dtype, 2, max(1, np.prod(shape[1:])) ** -0.5)


def check_conv2d(
    device, type, shape, channels_out, kernel, stride=1, padding=0, dilation=1, groups=1, *, size=None, gap=0,
    offset=0, spoil=None,
):  # fmt: skip
    """`spoil` may change the images before the call."""
    dtype, (kernel, stride, padding, dilation) = DTYPES[type], map(pair, (kernel, stride, padding, dilation))
    size = size or tuple(
        (shape[2 + i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1 for i in range(2)
    )
    images, bias = random(shape, dtype, 1), random(channels_out, dtype, 3)
    weight = filters((channels_out, shape[1] // groups, *kernel), dtype)
    if spoil:
        spoil(images)
    out = placed(poisoned((shape[0], channels_out, *size), dtype), gap, offset)
    steps = {"stride": stride, "padding": padding, "dilation": dilation}
    scalars = {f"{name}_{side}": value[i] for name, value in steps.items() for i, side in enumerate("hw")}
    arrays = out, placed(images, gap, offset), placed(weight, 0, offset), placed(bias, 0, offset)
    plan = run(device, f"conv2d_bias_gelu_{type}", *arrays, **scalars)
    exact = reference.conv2d(images, weight, bias, size, stride, padding, dilation, groups, "gelu")
    assert_close(out, exact, reference.tolerance(dtype))
    return plan


def arranged(array, layout, offset=0):
    """A copy that is "planar" or "last"; a "slice" of a channels-last one's channels; or a "crop" of a planar one."""
    if not array.size:
        return array
    if layout in ("planar", "crop"):
        return laid_out(array, pad=layout == "crop", offset=offset)
    return laid_out(array.transpose(0, 2, 3, 1), pad=8 * (layout == "slice"), offset=offset).transpose(0, 3, 1, 2)


def check_layer(
    device, type, shape, channels_out, kernel, stride=1, padding=0, dilation=1, groups=1, *, input="last", weight=None,
    output=None, residual=None, bias=True, act="relu", out_type=None, offset=0, spoil=None,
):  # fmt: skip
    """Of `conv2d`. Each array's argument is its layout, by default the input's. A residual may also be "in place"."""
    dtype, out_dtype = DTYPES[type], DTYPES[out_type or type]
    images, weights = random(shape, dtype, 1), filters((channels_out, shape[1] // groups, *pair(kernel)), dtype)
    if spoil:
        spoil(images)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    biases = random(channels_out, dtype, 3) if bias else None
    exact = reference.layer(images, weights, biases, act, **options)
    out = arranged(poisoned(exact.shape, out_dtype), output or input, offset)
    if bias:
        options["bias"] = placed(biases, 0, offset)
    if residual:
        options["residual"] = out if residual == "in place" else arranged(out, residual, offset)
        options["residual"][...] = random(exact.shape, out_dtype, 4)
        exact += options["residual"].astype(np.float64)
    weight = weight or ("planar" if input in ("planar", "crop") else "last")
    arrays = arranged(images, input, offset), arranged(weights, weight, offset), out
    plan = run(device, "conv2d", *arrays, act=act, **options)
    assert_close(out, exact, reference.tolerance(out_dtype))
    return plan


def check_batched(device, type, shape, channels_out, taps, stride=1, padding=0, dilation=1, groups=1, *, gap=0):
    dtype, length = DTYPES[type], (shape[2] - 1) // stride + 1
    sequences, weight = random(shape, dtype, 1), filters((channels_out, shape[1] // groups, taps), dtype)
    out = placed(poisoned((shape[0], channels_out, length), np.float32), gap)
    name = f"conv1d_batched_{type}{'_f32' * (type != 'f32')}_k{taps}"
    plan = run(
        device, name, out, placed(sequences, gap), weight, stride=stride, dilation=dilation, left_padding=padding
    )
    assert_close(out, reference.conv1d(sequences, weight, None, length, stride, padding, dilation, groups), 2e-5)
    return plan


def check_prefill(device, type, shape, width, length=None, offset=0, spoil=None):
    dtype, length = DTYPES[type], shape[2] if length is None else length
    sequences, weight, bias = random(shape, dtype, 1), filters((shape[1], width), dtype), random(shape[1], dtype, 3)
    if spoil:
        spoil(sequences)
    out = placed(poisoned((*shape[:2], length), dtype), 0, offset)
    plan = run(device, f"causal_conv1d_prefill_silu_{type}", out, placed(sequences, 0, offset), weight, bias)
    assert_close(out, reference.causal_silu(sequences, weight, bias, length), reference.tolerance(dtype))
    return plan
