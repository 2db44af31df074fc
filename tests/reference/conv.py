"""Convolutions in float64."""

from math import prod

import numpy as np

from tests.reference.precision import TOLERANCE

from .activations import activate


def tolerance(dtype):
    return TOLERANCE[np.dtype(dtype).name]


def taps_along(values, axis, count, stride, first):
    """values[first + t * stride] for t < count, with zeros outside."""
    length = values.shape[axis]
    positions = [first + t * stride for t in range(count)]
    zeros = np.zeros_like(values, shape=(*values.shape[:axis], 1, *values.shape[axis + 1 :]))
    return np.concatenate([values, zeros], axis).take([p if 0 <= p < length else length for p in positions], axis)


def conv2d(images, weight, bias, size, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1, activation="none"):
    """`size` is the output's height and width. A padding may be negative."""
    batch, (channels_out, group_in, *kernel) = len(images), weight.shape
    images, weight = images.astype(np.float64), weight.astype(np.float64)
    total = np.zeros((batch, groups, channels_out // groups, size[0] * size[1]))
    with np.errstate(invalid="ignore"):
        for i, j in np.ndindex(*kernel):
            rows = taps_along(images, 2, size[0], stride[0], i * dilation[0] - padding[0])
            taps = taps_along(rows, 3, size[1], stride[1], j * dilation[1] - padding[1])
            filters = weight[:, :, i, j].reshape(groups, channels_out // groups, group_in)
            total += filters @ taps.reshape(batch, groups, group_in, size[0] * size[1])
    total = total.reshape(batch, channels_out, *size)
    return activate(activation, total if bias is None else total + bias.astype(np.float64)[:, None, None])


def conv1d(sequences, weight, bias, length, stride=1, padding=0, dilation=1, groups=1, activation="none"):
    geometry = (1, length), (1, stride), (0, padding), (1, dilation)
    return conv2d(sequences[:, :, None], weight[:, :, None], bias, *geometry, groups, activation)[:, :, 0]


def causal_silu(sequences, weight, bias, length):
    channels, width = weight.shape
    return conv1d(sequences, weight[:, None], bias, length, padding=width - 1, groups=channels, activation="silu")


def im2col(sequences, length, taps, stride, padding, dilation, groups):
    columns = np.stack([taps_along(sequences, 2, length, stride, k * dilation - padding) for k in range(taps)], -1)
    batch, channels, _ = sequences.shape
    return columns.reshape(batch, groups, channels // groups, length, taps).transpose(0, 1, 3, 2, 4).copy()


def layer(images, weight, bias=None, activation="none", residual=None, stride=1, padding=0, dilation=1, groups=1):
    """`ops.conv2d`, with any leading axes."""
    steps = [np.broadcast_to(each, 2).astype(int).tolist() for each in (stride, padding, dilation)]
    size = [
        (side + 2 * pad - apart * (taps - 1) - 1) // step + 1
        for side, taps, step, pad, apart in zip(images.shape[-2:], weight.shape[2:], *steps, strict=True)
    ]
    leading = images.shape[:-3]
    result = conv2d(images.reshape(prod(leading), *images.shape[-3:]), weight, bias, size, *steps, groups, activation)
    result = result.reshape(*leading, *result.shape[1:])
    return result if residual is None else result + residual.astype(np.float64).reshape(result.shape)
