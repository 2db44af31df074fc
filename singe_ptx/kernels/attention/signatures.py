"""The names and parameters of the attention kernels."""

from ...dtypes import FLOAT, INDEX
from ..signature import Array, Kernel, Scalar
from .merge import describe_merge, plan_merge
from .plan import plan_attention
from .problem import describe_dense, describe_packed, describe_paged
from .samples import dense_samples, merge_samples, packed_samples, paged_samples

_QKV = Array("q", FLOAT), Array("k", FLOAT), Array("v", FLOAT)
_OUTPUT = Array("output", FLOAT, "out")
_LSE = Array("lse", ("f32",), "out", default=None, keyword_only=True)


def _options(causal: bool) -> tuple[Array | Scalar, ...]:
    return (
        Scalar("scale", "f32", keyword_only=True),
        Scalar("causal", "bool", causal, keyword_only=True),
        Scalar("window", "i64", 0, keyword_only=True),
        Scalar("softcap", "f32", keyword_only=True),
        Array("sinks", ("f32",), default=None, keyword_only=True),
        _LSE,
    )


KERNELS = [
    Kernel(
        "attention",
        "output = softmax(scale * q @ k.T + mask) @ v, for a batch of sequences with shared key heads",
        (
            *_QKV,
            _OUTPUT,
            Array("mask", (*FLOAT, "bool", "u8"), default=None, keyword_only=True),
            Array("key_lengths", INDEX, default=None, keyword_only=True),
            *_options(causal=False),
        ),
        describe_dense,
        plan_attention,
        dense_samples,
    ),
    Kernel(
        "varlen_attention",
        "attention, for sequences that are packed end to end",
        (*_QKV, Array("query_starts", INDEX), Array("key_starts", INDEX), _OUTPUT, *_options(causal=False)),
        describe_packed,
        plan_attention,
        packed_samples,
    ),
    Kernel(
        "paged_attention",
        "attention, for packed queries whose keys and values lie in the pages of a cache",
        (
            Array("q", FLOAT),
            Array("k_cache", (*FLOAT, "f8e4m3")),
            Array("v_cache", (*FLOAT, "f8e4m3")),
            Array("block_table", INDEX),
            Array("query_starts", INDEX),
            Array("key_lengths", INDEX),
            _OUTPUT,
            Scalar("k_scale", "f32", 1.0, keyword_only=True),
            Scalar("v_scale", "f32", 1.0, keyword_only=True),
            *_options(causal=True),
        ),
        describe_paged,
        plan_attention,
        paged_samples,
    ),
    Kernel(
        "merge_attention",
        "joins the results of attention over disjoint sets of keys",
        (Array("outputs", FLOAT), Array("lses", ("f32",)), _OUTPUT, _LSE),
        describe_merge,
        plan_merge,
        merge_samples,
    ),
]
