"""Calls of the attention functions. Their references allow for tests that change the arrays' shapes."""

import numpy as np

from tests.harness import random
from tests.reference import attention as reference

Q, K, V = (random((2, 3, heads, 8), np.float16, seed) for seed, heads in enumerate((4, 2, 2)))
STARTS, TABLE, LENGTHS = np.int32([0, 1, 3]), np.int32([[1], [0]]), np.int32([3, 2])
MASK = np.array([[True, False, True]] * 3)


def _written(output, starts):
    rows = np.arange(len(output))[:, None, None]
    return np.ma.masked_where(np.broadcast_to((rows < starts[0]) | (rows >= starts[-1]), output.shape), output)


def varlen(q, k, v, query_starts, key_starts):
    return _written(reference.varlen(q, k, v, query_starts, key_starts)[0], query_starts)


def paged(q, k, v, table, starts, lengths):
    lengths = np.minimum(lengths, table.shape[1] * k.shape[1])
    return _written(reference.paged(q, k, v, table, starts, lengths)[0], starts)


def pytorchs(q, k, v, mask):
    scores = q @ k.mT / np.sqrt(q.shape[-1])
    powers = np.exp(scores) * (mask != 0 if mask.dtype.kind in "bu" else np.exp(mask))
    return powers @ v / np.maximum(powers.sum(-1, keepdims=True), 1e-300)


CALLS = {
    "attention": ((Q, K, V, MASK, LENGTHS), lambda *arrays: reference.dense(*arrays)[0]),
    "varlen_attention": ((Q[0], K[0], V[0], STARTS, STARTS), varlen),
    "paged_attention": ((Q[0], K, V, TABLE, STARTS, LENGTHS), paged),
    "merge_attention": ((Q, random((2, 3, 4), np.float32), True), lambda *parts: reference.merge(*parts[:2])),
    "scaled_dot_product_attention": ((Q[:, :, :3].copy(), K, V, MASK[:, :2].copy()), pytorchs),
}
