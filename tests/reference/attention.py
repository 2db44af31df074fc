"""Attention in float64."""

from itertools import pairwise, starmap

import numpy as np


def attend(q, k, v, scale=None, causal=False, window=0, softcap=None, sinks=None, mask=None):
    """The output and lse of one sequence, whose arrays are [token, head, size]. `mask` broadcasts to [H, Tq, Tk]."""
    q, k, v = (np.asarray(each).astype(np.float64).transpose(1, 0, 2) for each in (q, k, v))
    k, v = (each.repeat(len(q) // len(each), 0) for each in (k, v))
    queries, keys = q.shape[1], k.shape[1]
    scores = q @ k.transpose(0, 2, 1) * (q.shape[2] ** -0.5 if scale is None else scale)
    if softcap and 0 < softcap < np.inf:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype.kind in "bu" else scores + mask.astype(np.float64)
    distance = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    scores[:, (bool(causal) & (distance < 0)) | ((window > 0) & (np.abs(distance) >= window))] = -np.inf
    sink = np.full(len(q), -np.inf) if sinks is None else sinks.astype(np.float64)
    scores = np.concatenate([scores, np.broadcast_to(sink[:, None, None], (len(q), queries, 1))], 2)
    weights, lse = _softmax(scores, 2)
    return (weights[..., :-1] @ v).transpose(1, 0, 2), lse.T


def _softmax(scores, axis):
    top = scores.max(axis, keepdims=True, initial=np.finfo(np.float64).min)
    powers = np.exp(scores - top)
    total = powers.sum(axis, keepdims=True)
    with np.errstate(divide="ignore"):
        return powers / np.where(total > 0, total, 1), (np.log(total) + top).squeeze(axis)


def dense(q, k, v, mask=None, key_lengths=None, **options):
    results = []
    for b, length in enumerate([k.shape[1]] * len(q) if key_lengths is None else key_lengths.ravel()):
        full = (len(q), q.shape[2], q.shape[1], k.shape[1])
        own = None if mask is None else np.broadcast_to(mask, full)[b, ..., :length]
        results.append(attend(q[b], k[b, :length], v[b, :length], mask=own, **options))
    return tuple(np.stack(each) for each in zip(*results, strict=True))


def _packed(q, query_starts, keys_and_values, size, options):
    """Rows outside every sequence are NaN."""
    output, lse = np.full((*q.shape[:2], size), np.nan), np.full(q.shape[:2], np.nan)
    for (begin, end), (k, v) in zip(pairwise(query_starts.ravel()), keys_and_values, strict=True):
        output[begin:end], lse[begin:end] = attend(q[begin:end], k, v, **options)
    return output, lse


def varlen(q, k, v, query_starts, key_starts, **options):
    spans = starmap(slice, pairwise(key_starts.ravel()))
    return _packed(q, query_starts, ((k[span], v[span]) for span in spans), v.shape[2], options)


def paged(q, k_cache, v_cache, block_table, query_starts, key_lengths, k_scale=1.0, v_scale=1.0, **options):
    """NaN in a cache counts as 0 here, since it may lie in pages before the window."""
    page = k_cache.shape[1]

    def gathered(pages, length):
        places = np.divmod(np.arange(length), page)
        slots = np.clip(pages[places[0]], 0, len(k_cache) - 1), places[1]
        return [
            np.nan_to_num(cache[slots].astype(np.float64)) * s for cache, s in ((k_cache, k_scale), (v_cache, v_scale))
        ]

    keys_and_values = (gathered(pages, length) for pages, length in zip(block_table, key_lengths.ravel(), strict=True))
    return _packed(q, query_starts, keys_and_values, v_cache.shape[3], {"causal": True} | options)


def merge(outputs, lses):
    weights, lse = _softmax(lses.astype(np.float64), 0)
    return (np.where(lses[..., None] > -np.inf, outputs.astype(np.float64), 0) * weights[..., None]).sum(0), lse
