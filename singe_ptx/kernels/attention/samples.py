"""Calls that between them reach every value of every constant of the attention kernels."""

from ...arguments.layout import Layout
from ...dtypes import FLOAT
from ..signature import Sample, Samples

_array = Layout.compact


def dense_sample(
    batch: int,
    queries: int,
    keys: int,
    size: int = 128,
    dtype: str = "bf16",
    heads: tuple[int, int] = (32, 8),
    value: int = 0,
) -> Sample:
    return {
        "q": _array(dtype, batch, queries, heads[0], size),
        "k": _array(dtype, batch, keys, heads[1], size),
        "v": _array(dtype, batch, keys, heads[1], value or size),
        "output": _array(dtype, batch, queries, heads[0], value or size),
    }


def paged_sample(
    batch: int,
    tokens: int,
    keys: int,
    size: int = 128,
    dtype: str = "bf16",
    heads: tuple[int, int] = (32, 8),
    cache: str = "",
) -> Sample:
    """With pages of 16."""
    q, pages = _array(dtype, tokens, heads[0], size), _array(cache or dtype, batch * keys // 16, 16, heads[1], size)
    indices = {
        "block_table": _array("i32", batch, keys // 16),
        "query_starts": _array("i32", batch + 1),
        "key_lengths": _array("i32", batch),
    }
    return {"q": q, "k_cache": pages, "v_cache": pages, "output": q} | indices


def dense_samples() -> Samples:
    for size in (128, 64, 256):
        yield dense_sample(4, 4096, 4096, size) | {"causal": True}
        yield dense_sample(1, 1, 256, size, "f16")
    for size in (128, 64):
        yield dense_sample(4, 4096, 4096, size) | {"lse": _array("f32", 4, 4096, 32)}
        yield dense_sample(1, 512, 512, size, "f16")
    yield dense_sample(4, 512, 512, 192, "f16", value=128)
    yield dense_sample(4, 512, 512, 192)
    yield dense_sample(1, 16, 8192, 80, "f16") | {"softcap": 30.0}
    yield dense_sample(1, 1, 65536, 80) | {"softcap": 30.0}
    yield dense_sample(2, 300, 300, 32, "f32")
    yield dense_sample(1, 1, 8192, 256, "f32")
    for queries in (512, 1):
        for mask in ("bool", *FLOAT):
            yield dense_sample(4, queries, 512, 64, "f16") | {"mask": _array(mask, queries, 512)}
        yield dense_sample(4, queries, 512, 64) | {"mask": _array("u8", 4, 1, 1, 1)}


def packed_samples() -> Samples:
    q, k, starts = _array("bf16", 8192, 32, 128), _array("bf16", 8192, 8, 128), _array("i32", 17)
    yield {"q": q, "k": k, "v": k, "query_starts": starts, "key_starts": starts, "output": q, "causal": True}


def paged_samples() -> Samples:
    for batch, tokens, keys in (64, 64, 16384), (1, 1, 2048), (64, 1086, 8192), (1, 2048, 2048):
        yield paged_sample(batch, tokens, keys)
        yield paged_sample(batch, tokens, keys, dtype="f16" if batch == 1 else "bf16", cache="f8e4m3")


def merge_samples() -> Samples:
    for number, dtype in enumerate(FLOAT):
        output = _array(FLOAT[number - 1], 512, 32, 128)._replace(misalignment=4 * (number == 2))
        yield {"outputs": _array(dtype, 4, 512, 32, 128), "lses": _array("f32", 4, 512, 32), "output": output}
