"""The names and parameters of the kernels for positions, the cache, routing and sampling."""

from functools import partial

from ...dtypes import FLOAT, INDEX
from ..signature import Array, Kernel, Scalar
from . import heads, routing, samples, sampling

_CACHE = (*FLOAT, "f8e4m3")
_optional = partial(Array, default=None, keyword_only=True)
_option = partial(Scalar, keyword_only=True)
_SCALES = _option("k_scale", "f32", 1.0), _option("v_scale", "f32", 1.0)

KERNELS = [
    Kernel(
        "rope",
        "turns q and k in place by their positions; it can first norm each head, and then store k and v in a cache",
        (
            Array("q", FLOAT, "inout"),
            Array("k", FLOAT, "inout"),
            Array("positions", INDEX),
            Array("cos_sin", FLOAT),
            _option("interleaved", "bool", False),
            _optional("q_norm", FLOAT),
            _optional("k_norm", FLOAT),
            _option("eps", "f32", 1e-6),
            _optional("v", FLOAT),
            _optional("k_cache", _CACHE, "inout"),
            _optional("v_cache", _CACHE, "inout"),
            _optional("slots", INDEX),
            *_SCALES,
        ),
        heads.describe_rope,
        heads.plan_heads,
        samples.rope_samples,
    ),
    Kernel(
        "write_cache",
        "cache[slots[t] div page, slots[t] mod page] = token t of k and of v; a slot outside the cache is skipped",
        (
            Array("k", FLOAT),
            Array("v", FLOAT),
            Array("k_cache", _CACHE, "inout"),
            Array("v_cache", _CACHE, "inout"),
            Array("slots", INDEX),
            *_SCALES,
        ),
        heads.describe_write_cache,
        heads.plan_heads,
        samples.write_cache_samples,
    ),
    Kernel(
        "moe_route",
        "weights, ids = each token's best experts, by the softmax or the sigmoid of its logits",
        (
            Array("logits", FLOAT),
            Array("weights", ("f32",), "out"),
            Array("ids", INDEX, "out"),
            _option("scoring", "str", "softmax", ("softmax", "sigmoid")),
            _option("renormalize", "bool", True),
            _optional("bias", ("f32",)),
            _option("groups", "i32", 1),
            _option("top_groups", "i32", 1),
            _option("scale", "f32", 1.0),
        ),
        routing.describe_routing,
        routing.plan_routing,
        samples.route_samples,
    ),
    Kernel(
        "sample",
        "tokens = a draw from each row of logits, by temperature, top-k, top-p and min-p",
        (
            Array("logits", FLOAT),
            Array("uniform", ("f32",)),
            Array("tokens", INDEX, "out"),
            _optional("temperature", ("f32",), default=1.0, number="f32"),
            _optional("top_k", INDEX, default=0, number="i32"),
            _optional("top_p", ("f32",), default=1.0, number="f32"),
            _optional("min_p", ("f32",), default=0.0, number="f32"),
        ),
        sampling.describe_sampling,
        sampling.plan_sampling,
        samples.sample_samples,
    ),
    Kernel(
        "random_uniform",
        "output = numbers in [0, 1) from Philox4x32-10, whose state advances",
        (Array("state", ("u32",), "inout"), Array("output", ("f32",), "out")),
        sampling.describe_uniform,
        sampling.plan_uniform,
        samples.uniform_samples,
    ),
]
