"""The RWKV operations in float64, one token at a time. Each returns new arrays and changes none.

`cursors` is in the wide form.
"""

import numpy as np
from ml_dtypes import finfo

from tests.reference.activations import activate

STATE_TOLERANCE = 1e-4


def allowed_error(exact, dtype, tolerance):
    """tolerance * (|exact| + its root mean square), plus one unit in the last place."""
    size, info = np.abs(exact), finfo(dtype)
    rms = np.sqrt(np.mean(size**2)) if size.size else 0
    return tolerance * (size + rms) + np.maximum(float(info.eps) * size, float(info.smallest_subnormal))


def doubles(*arrays):
    return [np.array(array, np.float64) for array in arrays]


def sigmoid(z):
    return activate("sigmoid", z)


def valid_tokens(cursors, slots):
    """(token, batch, is_first, is_last) for each valid entry."""
    for token, (batch, first, length) in enumerate(cursors.tolist()):
        if 0 <= batch < slots and 0 <= first <= token < first + length <= len(cursors):
            yield token, batch, token == first, token == first + length - 1


def layer_norm(x, weight, bias, eps):
    x, weight, bias = doubles(x, weight, bias)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def token_shift(cursors, time_mix, state, input, shape, reversed):
    factor, current = (np.broadcast_to(array, shape) for array in doubles(time_mix, input))
    factor = 1 - factor if reversed else factor
    output = np.zeros(shape)
    for t, batch, is_first, _ in valid_tokens(cursors, len(state)):
        previous = state[batch, 0] if is_first else current[:, t - 1]
        output[:, t] = factor[:, t] * current[:, t] + (1 - factor[:, t]) * previous
    return output


def _mix(cursors, state, x, step):
    """(state, x), where step(rows of state after the first, token) gives a token's result and updates those rows."""
    state, x = doubles(state, x)
    for t, batch, _, is_last in valid_tokens(cursors, len(state)):
        if is_last:
            state[batch, 0] = x[t].ravel()
        x[t] = step(state[batch, 1:], t)
    return state, x


def channel_mix(cursors, state, r, v, x):
    r, v = doubles(r, v)
    return _mix(cursors, state, x, lambda _, t: sigmoid(r[t]) * v[t])


def channel_mix_v7(cursors, state, v, x):
    return _mix(cursors, state, x, lambda _, t: v[t])


def time_mix_v4(cursors, time_decay, time_first, state, k, v, r, x):
    w, u, k, v, r = doubles(time_decay, time_first, k, v, r)

    def step(rows, t):
        alpha, beta, p = rows.copy()
        m = np.maximum(p, u + k[t])
        old, new = np.exp(p - m), np.exp(u + k[t] - m)
        result = sigmoid(r[t]) * (old * alpha + new * v[t]) / (old * beta + new)
        m = np.maximum(p + w, k[t])
        old, new = np.exp(p + w - m), np.exp(k[t] - m)
        rows[:] = old * alpha + new * v[t], old * beta + new, m
        return result

    return _mix(cursors, state, x, step)


def time_mix_v6(cursors, time_decay, time_first, state, k, v, r, x):
    d, u, k, v, r = doubles(np.broadcast_to(time_decay, x.shape), time_first, k, v, r)

    def step(rows, t):
        m = rows.reshape(len(rows), *x.shape[1:])  # [key, head, value]
        kv = np.einsum("hi,hj->ihj", k[t], v[t])
        result = np.einsum("hi,ihj->hj", r[t], m + u.T[..., None] * kv)
        m[:] = d[t].T[..., None] * m + kv
        return result

    return _mix(cursors, state, x, step)


time_mix_v5 = time_mix_v6


def time_mix_v7(cursors, state, r, w, n, x):
    r, w, k, v, a, kappa = doubles(r, w, *n)
    d = np.exp(-np.exp(-0.5) * sigmoid(w))

    def step(rows, t):
        m = rows.reshape(len(rows), *x.shape[1:])
        z = np.einsum("hi,ihj->hj", kappa[t], m)
        m[:] = d[t].T[..., None] * m - (a[t] * kappa[t]).T[..., None] * z + k[t].T[..., None] * v[t]
        return np.einsum("hi,ihj->hj", r[t], m)

    return _mix(cursors, state, x, step)


def time_first_v7(u, r, n, x):
    u, r, k, v, x = doubles(u, r, *n[:2], x)
    return x + v * (u * r * k).sum(-1, keepdims=True)


def control_k_v7(p, a, k):
    p, a, k = doubles(p, a, k)
    return k * (1 + p * (a - 1))
