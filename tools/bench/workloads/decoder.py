"""Decoder layers of Llama 3's shapes beside torch.compile."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from singe_ptx import ops
from tools.examples.generate.config import Config

from ..workload import Case, Workload, beside, compiled, nbytes, randn
from .linear import gated_linear

MODELS = {"8B": (4096, 14336, 32), "1B": (2048, 8192, 16)}  # hidden, inner and layers
_HEADS, _KEY_HEADS, _VOCABULARY, _PAGE, _CONTEXT, _EPS = 32, 8, 128256, 16, 2048, 1e-5


def config_of(model: str) -> Config:
    hidden, inner, layers = MODELS[model]
    rope = {"rope_type": "default", "rope_theta": 5e5}
    return Config(_VOCABULARY, hidden, inner, _HEADS, _KEY_HEADS, hidden // _HEADS, (0,) * layers, 8192, rope)


def layer_weights(model: str) -> list[Any]:
    hidden, inner, _ = MODELS[model]
    shapes = (hidden,), (hidden * 3 // 2, hidden), (hidden, hidden), (hidden,), (2 * inner, hidden), (hidden, inner)
    return [randn(*shape, dtype=torch.bfloat16, scale=shape[-1] ** -0.5).add_(len(shape) == 1) for shape in shapes]


def _torch_layer(x: Any, layer: list[Any], k: Any, v: Any, cos_sin: Any, positions: Any) -> Any:
    norm, qkv, out, mlp_norm, gate_up, down = layer
    heads = functional.linear(functional.rms_norm(x, norm.shape, norm, _EPS), qkv).unflatten(-1, (-1, k.shape[-1]))
    (a, b), (cos, sin) = heads[:, :, :-_KEY_HEADS].chunk(2, -1), cos_sin[positions, None].chunk(2, -1)
    turned = torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)
    k.index_copy_(1, positions, turned[:, :, _HEADS:])
    v.index_copy_(1, positions, heads[:, :, -_KEY_HEADS:])
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        q, k, v = (each.transpose(1, 2) for each in (turned[:, :, :_HEADS], k, v))
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=x.shape[1] > 1, enable_gqa=True)
    x = x + functional.linear(seen.transpose(1, 2).flatten(2), out)
    return x + functional.linear(gated_linear(functional.rms_norm(x, norm.shape, mlp_norm, _EPS), gate_up), down)


def _our_layer(x: Any, layer: list[Any], k: Any, v: Any, cos_sin: Any, positions: Any, slots: Any, *pages: Any) -> Any:
    norm, qkv, out, mlp_norm, gate_up, down = layer
    heads = ops.linear(ops.rms_norm(x, norm, _EPS), qkv).view(len(x), -1, k.shape[-1])
    q, new_k, new_v = heads.split_with_sizes([_HEADS, _KEY_HEADS, _KEY_HEADS], 1)
    ops.rope(q, new_k, positions, cos_sin, v=new_v, k_cache=k, v_cache=v, slots=slots)
    x = ops.linear(ops.paged_attention(q, k, v, *pages).flatten(1), out, residual=x)
    inner = ops.linear(ops.rms_norm(x, mlp_norm, _EPS), gate_up, activation="silu", gated=True)
    return ops.linear(inner, down, residual=x)


def four_layers(model: str, batch: int, tokens: int, is_eager: bool = False) -> Case:
    """The peer has a dense cache, and we have pages."""
    config, every = config_of(model), partial(torch.arange, device="cuda")
    layers = [layer_weights(model) for _ in range(4)]
    caches = [
        [randn(batch, _CONTEXT, _KEY_HEADS, config.head_size, dtype=torch.bfloat16) for _ in "kv"] for _ in layers
    ]
    paged = [[each.view(-1, _PAGE, *each.shape[2:]) for each in cache] for cache in caches]
    x, positions = randn(batch, tokens, config.hidden, dtype=torch.bfloat16), every(_CONTEXT - tokens, _CONTEXT)
    cos_sin = torch.from_numpy(config.cos_sin(_CONTEXT)).cuda()
    indices = (
        *(positions.repeat(batch), (every(batch)[:, None] * _CONTEXT + positions).flatten()),
        *(every(batch * _CONTEXT // _PAGE).int().view(batch, -1), every(batch + 1).int() * tokens),
        torch.full((batch,), _CONTEXT, dtype=torch.int32, device="cuda"),
    )

    def ours(x: Any = x.flatten(0, 1)) -> Any:  # noqa: B008
        for layer, (k, v) in zip(layers, paged, strict=True):
            x = _our_layer(x, layer, k, v, cos_sin, *indices)
        return x

    def peer(x: Any = x) -> Any:
        for layer, (k, v) in zip(layers, caches, strict=True):
            x = (_torch_layer if is_eager else compiled(_torch_layer))(x, layer, k, v, cos_sin, positions)
        return x.flatten(0, 1)

    return beside(ours, peer, 4 * nbytes(*layers[0], *caches[0]), 0.12)  # each side rounds to bf16 some thirty times


_GOALS = {
    ("8B", 1, 1): (1.12, 1.22),
    ("8B", 32, 1): (1.03, 1.12),
    ("8B", 1, 2048): (1.03, 1.12),
    ("1B", 1, 1): (1.20, 1.45),
    ("1B", 32, 1): (1.05, 1.20),
    ("1B", 1, 2048): (1.03, 1.15),
}
WORKLOADS = [
    Workload("decoder {} {}x{}".format(*key), "torch.compile", partial(four_layers, *key), *goals)
    for key, goals in _GOALS.items()
]
