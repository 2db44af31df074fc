"""Calls that between them reach every value of every constant that the planners can choose."""

from ...arguments.layout import Layout
from ..signature import Sample, Samples

_array = Layout.compact


def cache_sample(tokens: int, heads: int, size: int, dtype: str, cache: str, index: str) -> Sample:
    new, stored = _array(dtype, tokens, heads, size), _array(cache, 1024, 16, heads, size)
    return {"k": new, "v": new, "k_cache": stored, "v_cache": stored, "slots": _array(index, tokens)}


def rope_sample(tokens: int, heads: int, key_heads: int, size: int, dtype: str, table: str, index: str) -> Sample:
    arrays = {"q": _array(dtype, tokens, heads, size), "k": _array(dtype, tokens, key_heads, size)}
    return arrays | {"positions": _array(index, tokens), "cos_sin": _array(table, 8192, size)}


def write_cache_samples() -> Samples:
    yield cache_sample(512, 8, 128, "bf16", "bf16", "i64")
    yield cache_sample(512, 8, 64, "f16", "f8e4m3", "i32")
    yield cache_sample(512, 8, 6, "f32", "f16", "u32") | {"v": _array("bf16", 512, 8, 6)}


def rope_samples() -> Samples:
    def normed(dtype: str, size: int) -> Sample:
        return dict.fromkeys(("q_norm", "k_norm"), _array(dtype, size))

    llama = rope_sample(512, 32, 8, 128, "bf16", "f32", "i64")
    yield llama | cache_sample(512, 8, 128, "bf16", "bf16", "i64")
    yield llama | cache_sample(512, 8, 128, "bf16", "f8e4m3", "i64") | normed("bf16", 128)
    yield rope_sample(512, 12, 12, 64, "f16", "f16", "i32") | {"interleaved": True}
    yield (
        rope_sample(4, 2, 1, 64, "f32", "bf16", "u32") | cache_sample(4, 1, 64, "f32", "f32", "i32") | normed("f16", 64)
    )
    yield rope_sample(4, 2, 1, 130, "f16", "f32", "i32") | normed("f32", 130) | {"k": _array("f32", 4, 1, 130)}


def route_sample(tokens: int, experts: int, k: int, dtype: str, index: str) -> Sample:
    return {
        "logits": _array(dtype, tokens, experts),
        "weights": _array("f32", tokens, k),
        "ids": _array(index, tokens, k),
    }


def route_samples() -> Samples:
    grouped = {"scoring": "sigmoid", "groups": 8, "top_groups": 4}
    yield route_sample(512, 128, 8, "bf16", "i32")
    yield route_sample(512, 256, 8, "f32", "i64") | grouped | {"bias": _array("f32", 256)}
    for experts in 8, 64, 512, 1024:
        yield route_sample(512, experts, 2, "f16", "u32")
    yield route_sample(512, 2048, 8, "f32", "i32") | grouped


def sample_samples() -> Samples:
    for rows, columns, dtype, index, top_k in [
        (1, 128256, "f32", "i32", None),
        (64, 151936, "bf16", "i64", "i32"),
        (8, 50257, "f16", "u32", "i64"),
        (8, 1001, "f32", "i32", "u32"),
    ]:
        arrays = {"logits": _array(dtype, rows, columns), "uniform": _array("f32", rows), "tokens": _array(index, rows)}
        yield arrays | ({"top_k": _array(top_k, rows)} if top_k else {})


def uniform_samples() -> Samples:
    for count in 64, 2**24:
        yield {"state": _array("u32", 4), "output": _array("f32", count)}
