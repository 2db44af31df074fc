"""Whole layers in float64."""

import numpy as np

from .activations import activate


def _wide(array):
    return 0 if array is None else np.asarray(array).astype(np.float64)


def epilogue(sums, bias=None, act="none", gated=False, residual=None):
    z = sums + _wide(bias)
    if not gated:
        return activate(act, z) + _wide(residual)
    gate, up = np.split(z, 2, -1)
    if act == "clamped_swiglu":
        gate = np.minimum(gate, 7)
        return (np.clip(up, -7, 7) + 1) * gate * activate("sigmoid", 1.702 * gate) + _wide(residual)
    return activate(act, gate) * up + _wide(residual)


def linear(x, weight, bias=None, act="none", gated=False, residual=None):
    return epilogue(_wide(x) @ _wide(weight).T, bias, act, gated, residual)


def moe_layer(x, gate_up, down, ids, weights, act="silu", residual=None, gate_up_bias=None, down_bias=None):
    total = np.zeros(x.shape) + _wide(residual)
    for expert in range(len(down)):
        biases = [None if each is None else each[expert] for each in (gate_up_bias, down_bias)]
        chosen = ids == expert
        tokens = chosen.any(-1)
        results = linear(linear(x[tokens], gate_up[expert], biases[0], act, True), down[expert], biases[1])
        total[tokens] += np.where(chosen, _wide(weights), 0).sum(-1)[tokens][..., None] * results
    return total
