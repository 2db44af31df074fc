"""RoPE, the cache, routing and sampling in float64."""

import numpy as np
from ml_dtypes import float8_e4m3fn

from .activations import activate
from .pointwise import wide
from .rows import rms_norm, softmax


def rope(x, positions, cos_sin, interleaved=False, weight=None, eps=1e-6):
    x = wide(x) if weight is None else rms_norm(x, eps, weight)
    half, positions = cos_sin.shape[-1] // 2, np.asarray(positions, np.int64)
    first, second = (slice(i, 2 * half, 2) if interleaved else slice(i * half, (i + 1) * half) for i in (0, 1))
    turns = (positions >= 0) & (positions < len(cos_sin))
    angles, heads = wide(cos_sin)[positions[turns], None], x[turns]
    a, b, cos, sin = heads[..., first], heads[..., second], angles[..., :half], angles[..., half:]
    heads[..., first], heads[..., second] = a * cos - b * sin, b * cos + a * sin
    x[turns] = heads
    return x


def cached(x, cache, slots, scale=1.0):
    """The cache's new contents, in its own type. An fp8 code is that of the f32 quotient."""
    cache, slots = cache.copy(), np.asarray(slots, np.int64)
    exists = (slots >= 0) & (slots < cache.shape[0] * cache.shape[1])
    x = x.astype(np.float32)
    with np.errstate(all="ignore"):
        stored = np.clip(x / np.float32(scale), -448, 448) if cache.dtype == float8_e4m3fn else x
        cache[np.divmod(slots[exists], cache.shape[1])] = stored[exists].astype(cache.dtype)
    return cache


def moe_route(logits, k, scoring="softmax", renormalize=True, bias=None, groups=1, top_groups=1, scale=1.0):
    scores = softmax(logits) if scoring == "softmax" else activate("sigmoid", logits)
    merits = scores if bias is None else scores + wide(bias)
    grouped = merits.reshape(*merits.shape[:-1], int(groups), -1)
    ranks = np.argsort(-np.sort(grouped)[..., -2:].sum(-1), stable=True).argsort()
    eligible = np.where(ranks[..., None] < top_groups, grouped, -np.inf).reshape(merits.shape)
    ids = np.argsort(-eligible, stable=True)[..., :k]
    weights = np.take_along_axis(scores, ids, -1)
    return scale * (weights / weights.sum(-1, keepdims=True) if renormalize else weights), ids


def probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    """Of each token of one row."""
    logits = np.where(np.isnan(wide(logits)), -np.inf, wide(logits))
    if not temperature > 0 or np.isinf(logits.max()):
        return (np.arange(len(logits)) == logits.argmax()).astype(np.float64)
    masses = np.exp((logits - logits.max()) / float(temperature))
    if 0 < top_k < len(logits):
        masses[logits < np.sort(logits)[-int(top_k)]] = 0
    if top_p < 1:
        order = np.argsort(-logits)
        above = np.concatenate([[0], masses[order].cumsum()])[np.searchsorted(-logits[order], -logits)]
        masses[(above >= top_p * masses.sum()) & (above > 0)] = 0
    masses[masses < min(min_p, 1)] = 0
    return masses / masses.sum()


def draw(shares, uniform):
    return min(np.searchsorted(shares.cumsum(), uniform, "right"), np.flatnonzero(shares)[-1])


def sample(logits, uniform, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    rows = logits.shape[:-1]
    uniform, *options = (np.broadcast_to(each, rows) for each in (uniform, temperature, top_k, top_p, min_p))
    tokens = [draw(probabilities(logits[i], *(each[i] for each in options)), uniform[i]) for i in np.ndindex(rows)]
    return np.reshape(tokens, rows)


def random_uniform(state, count):
    """The numbers, and the new state."""
    keys, first = [int(each) for each in state[:2]], int(state[2]) | int(state[3]) << 32
    counters = np.uint64(first) + np.arange(-(-count // 4), dtype=np.uint64)
    low = 2**32 - 1
    words = [counters & low, counters >> 32, 0 * counters, 0 * counters]
    for _ in range(10):
        left, right = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [right >> 32 ^ words[1] ^ keys[0], right & low, left >> 32 ^ words[3] ^ keys[1], left & low]
        keys = [keys[0] + 0x9E3779B9 & low, keys[1] + 0xBB67AE85 & low]
    after = (first + len(counters)) % 2**64
    return (np.stack(words, 1).ravel()[:count] >> 8) * 2.0**-24, np.uint32([*state[:2], after & low, after >> 32])
