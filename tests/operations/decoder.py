"""Calls of what a decoder needs between its products."""

import numpy as np

from tests.harness import random
from tests.reference import decoder as reference
from tests.reference import rows
from tests.reference.pointwise import gated

X, RESIDUAL, WEIGHT = random((2, 3, 16), np.float16), random((2, 3, 16), np.float32, 1), random(16, np.float32, 2)
Q, K, V = (random((3, heads, 8), np.float32, seed) for seed, heads in enumerate((4, 2, 2)))
CACHE, SLOTS, TABLE = random((2, 2, 2, 8), np.float16, 3), np.int64([2, -1, 0]), random((4, 8), np.float32, 4)
SHARES = np.float32([0.1, 0.6, 0.9])


def sample(logits, *options):
    return reference.sample(logits, *(np.reshape(each, logits.shape[:-1] if np.ndim(each) else ()) for each in options))


def write_cache(k, v, k_cache, v_cache, slots):
    return reference.cached(k, k_cache, slots), reference.cached(v, v_cache, slots)


def rope(q, k, positions, cos_sin, interleaved, q_norm, k_norm, eps, *rest):
    q, k = (reference.rope(x, positions, cos_sin, interleaved, norm, eps) for x, norm in ((q, q_norm), (k, k_norm)))
    return q, k, *write_cache(k, *rest)


CALLS = {
    "cast": ((X,), lambda x: x),
    "gated_activation": ((X, "gelu"), gated),
    "add_rms_norm": ((X, WEIGHT, 0.125, RESIDUAL, 1.0), rows.add_rms_norm),
    "add_layer_norm": ((X, WEIGHT, -WEIGHT, 0.125, RESIDUAL), rows.add_layer_norm),
    "rope": ((Q, K, SLOTS + 1, TABLE, True, WEIGHT[:8], WEIGHT[8:], 0.125, V, CACHE, CACHE, SLOTS), rope),
    "write_cache": ((K, V, CACHE, CACHE, SLOTS), write_cache),
    "moe_route": ((RESIDUAL, 3, "sigmoid", True, WEIGHT, 4, 2), reference.moe_route),
    "sample": ((RESIDUAL[0], SHARES, 2 * SHARES, np.int32([3, 0, 5]), 1 - SHARES / 2), sample),
    "random_uniform": ((np.uint32([1, 2, 3, 4]), 6), lambda state, n: reference.random_uniform(state.ravel(), int(n))),
}
