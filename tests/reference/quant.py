"""The stored formats and the layers' products, in float64."""

import numpy as np

from tests.reference.precision import TOLERANCE

from .activations import activate


def _blocks(weights, length):
    """The weights in row-major order, a block to a row. A short last block repeats its last weight."""
    flat = np.asarray(weights).astype(np.float64).ravel()
    return np.pad(flat, (0, -flat.size % length), "edge" if flat.size else "constant").reshape(-1, length)


def _per_weight(statistics, length, shape):
    return np.repeat(statistics.astype(np.float64), length)[: np.prod(shape)].reshape(shape)


def minmax_of(weights):
    blocks = _blocks(weights, 128)
    return np.stack([blocks.min(1), blocks.max(1)], 1).ravel().astype(weights.dtype)


def unrounded_int8_codes(weights):
    minmax = minmax_of(weights)
    least, greatest = (_per_weight(minmax[i::2], 128, weights.shape) for i in (0, 1))
    return 255 * (weights.astype(np.float64) - least) / np.where(greatest > least, greatest - least, 1)


def decode_int8(codes, minmax):
    least, greatest = (_per_weight(minmax[i::2], 128, codes.shape) for i in (0, 1))
    return least + (greatest - least) * codes / 255


def absmax_of(weights):
    return np.abs(_blocks(weights, 64)).max(1).astype(weights.dtype)


def nf4_distances(weights, levels):
    """From each weight's quotient to each level, on a new last axis."""
    scales = _per_weight(absmax_of(weights), 64, weights.shape)
    return np.abs((weights.astype(np.float64) / np.where(scales, scales, 1))[..., None] - levels.astype(np.float64))


def pack_nibbles(codes):
    return (codes[..., 0::2] | codes[..., 1::2] << 4).astype(np.uint8)


def unpack_nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], 2 * packed.shape[-1])


def decode_nf4(packed, levels, absmax):
    codes = unpack_nibbles(packed)
    return _per_weight(absmax, 64, codes.shape) * levels.astype(np.float64)[codes]


def linear(weights, source, act="none", bias=None):
    with np.errstate(invalid="ignore"):
        sums = source.astype(np.float64) @ np.swapaxes(weights.astype(np.float64), -1, -2)
    return activate(act, sums if bias is None else sums + bias.astype(np.float64))


def tolerance(name, matrix, source, output):
    """For `assert_close`, by the kernel's name and its arrays' dtypes."""
    least = TOLERANCE[output.dtype.name]
    if not name.startswith("matmul_mat"):
        return least
    return max(least, 1e-4 if matrix.dtype == source.dtype else 2.4e-2 if source.dtype.name == "bfloat16" else 4e-3)
