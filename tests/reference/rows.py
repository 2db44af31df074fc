"""Softmax, the norms and top-k in float64, each along the last axis."""

import ml_dtypes
import numpy as np


def ulp(exact, dtype):
    """The spacing of `dtype` at each value."""
    info = ml_dtypes.finfo(dtype)
    magnitude = np.maximum(np.abs(np.nan_to_num(exact)), float(info.smallest_normal))
    return np.ldexp(1.0, np.frexp(magnitude)[1] - 1 - info.nmant)


def wide(array):
    with np.errstate(invalid="ignore"):
        return np.asarray(array).astype(np.float64)


def mean(x):
    return wide(x).mean(-1, keepdims=True)


def inverse_rms(x, eps):
    return 1 / np.sqrt(mean(wide(x) ** 2) + eps)


def softmax(x):
    powers = np.exp(wide(x) - wide(x).max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def recenter(x):
    return wide(x) - mean(x)


def rms_norm(x, eps, weight, bias=0):
    return wide(x) * inverse_rms(x, eps) * wide(weight) + wide(bias)


def layer_norm(x, eps, weight, bias):
    return rms_norm(recenter(x), eps, weight, bias)


def l2_norm(x, eps):
    return wide(x) / np.sqrt((wide(x) ** 2).sum(-1, keepdims=True) + eps)


def topk(x, k):
    """NaN counts as the largest value, and the lower index comes first on ties."""
    x = wide(x)
    indices = np.lexsort((np.where(np.isnan(x), 0, -x), ~np.isnan(x)))[..., :k]
    return np.take_along_axis(x, indices, -1), indices
