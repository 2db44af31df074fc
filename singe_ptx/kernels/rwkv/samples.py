"""Calls that between them reach every value of every constant of the RWKV planners."""

from ...arguments.layout import Layout
from ..signature import Sample, Samples

# (type, another type, a half type, channels)
_TOKENWISE = [("f16", "f16", "f16", 2048), ("bf16", "f32", "bf16", 1001), ("f32", "bf16", "f16", 2048)]

# (type, slots, tokens, heads, head size): decoding, one long sequence, a few, many, and the other head sizes.
_SEQUENCES = [
    ("bf16", 64, 64, 32, 64),
    ("bf16", 256, 256, 64, 64),
    ("f16", 1, 4096, 32, 64),
    ("f16", 8, 4096, 32, 64),
    ("bf16", 16, 4096, 32, 64),
    ("f32", 1, 4096, 32, 128),
    ("f16", 16, 4096, 32, 31),
]


def _sequences(slots: int, tokens: int, rows: int, channels: int) -> Sample:
    return {"cursors": Layout.compact("i32", tokens, 3), "state": Layout.compact("f32", slots, rows, channels)}


def _alike(names: str, dtype: str, *shape: int) -> Sample:
    return dict.fromkeys(names.split(), Layout.compact(dtype, *shape))


def token_shift_samples() -> Samples:
    for dtype, other, half, channels in _TOKENWISE:
        rows = _alike("time_mix", other, 6, 1, channels) | _alike("input", dtype, 64, channels)
        yield (sample := _sequences(8, 64, 1, channels) | rows | _alike("output", dtype, 6, 64, channels))
        yield sample | _alike("norm_weight norm_bias", half, channels)


def channel_mix_samples(names: str) -> Samples:
    for dtype, _, _, channels in _TOKENWISE:
        yield _sequences(8, 64, 1, channels) | _alike(names, dtype, 64, channels)


def control_k_samples() -> Samples:
    for dtype, other, half, channels in _TOKENWISE:
        yield _alike("p", half, channels) | _alike("a", other, 64, channels) | _alike("k", dtype, 64, channels)
    for (dtype, _, half, _), size in zip(_TOKENWISE, (64, 31, 64), strict=True):
        rows = _alike("a k kappa" + " v first_v v_share" * (size == 64), dtype, 64, 32 * size)
        yield _alike("p", half, 32 * size) | _alike("kappa_weight", half, 32, size) | rows


def time_first_samples() -> Samples:
    for (dtype, _, half, _), size in zip(_TOKENWISE, (64, 31, 64), strict=True):
        rows = _alike("r x", dtype, 64, 32, size) | _alike("n", dtype, 4, 64, 32, size)
        yield rows | _alike("u", half, 32, size)
        yield rows | _alike("u norm_weight norm_bias", half, 32, size) | _alike("gate", dtype, 64, 32, size)


def time_mix_v4_samples() -> Samples:
    for dtype, slots, tokens in [("f16", 64, 64), ("bf16", 1, 4096), ("f32", 64, 4096)]:
        rows = _alike("time_decay time_first", "f32", 2048) | _alike("k v r x", dtype, tokens, 2048)
        yield _sequences(slots, tokens, 4, 2048) | rows


def time_mix_samples(version: int) -> Samples:
    for dtype, slots, tokens, heads, size in _SEQUENCES:
        shape = (tokens, heads, size)
        if version == 7:
            rows = _alike("r w x", dtype, *shape) | _alike("n", dtype, 4, *shape)
        else:
            rows = _alike("k v r x", dtype, *shape) | _alike("time_first", "f32", heads, size)
            rows |= _alike("time_decay", "f32", *(shape if version == 6 else shape[1:]))
        yield _sequences(slots, tokens, size + 1, heads * size) | rows
