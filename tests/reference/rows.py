"""Softmax, the norms and top-k in float64, each along the last axis."""

import numpy as np

from .pointwise import wide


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


def _added(input, residual):
    return (
        input if residual is None else (input.astype(np.float32) + residual.astype(np.float32)).astype(residual.dtype)
    )


def add_rms_norm(input, weight, eps=1e-5, residual=None, weight_offset=0.0):
    """The output, and the sum in the residual's type."""
    total = _added(input, residual)
    return rms_norm(total, eps, wide(weight) + weight_offset), total


def add_layer_norm(input, weight, bias=0, eps=1e-5, residual=None):
    total = _added(input, residual)
    return layer_norm(total, eps, weight, bias), total


def l2_norm(x, eps):
    return wide(x) / np.sqrt((wide(x) ** 2).sum(-1, keepdims=True) + eps)


def topk(x, k):
    """NaN counts as the largest value, and the lower index comes first on ties."""
    x = wide(x)
    indices = np.lexsort((np.where(np.isnan(x), 0, -x), ~np.isnan(x)))[..., :k]
    return np.take_along_axis(x, indices, -1), indices
