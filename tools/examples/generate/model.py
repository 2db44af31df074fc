"""A decoder as a list of launches, eight for each layer."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import singe_ptx as sp
from singe_ptx import DeviceArray, Launch

from .config import Config

_EMBED, _NORM, _LINEAR, _ROPE, _ATTEND = map(
    sp.Launcher, ("embed", "add_rms_norm", "linear", "rope", "paged_attention")
)


class Linear(NamedTuple):
    weight: Any  # an array, or a QuantizedWeight
    bias: DeviceArray | None = None

    def bind(self, input: DeviceArray, output: DeviceArray, **epilogue: Any) -> Launch:
        return _LINEAR.bind(input, self.weight, output, bias=self.bias, **epilogue)


class Layer(NamedTuple):
    attention_norm: DeviceArray
    qkv: Linear
    out: Linear
    mlp_norm: DeviceArray
    gate_up: Linear
    down: Linear
    q_norm: DeviceArray | None = None
    k_norm: DeviceArray | None = None


class Cache(NamedTuple):
    pages: DeviceArray  # [layer, keys or values, page, token, key head, size]
    table: DeviceArray  # the pages of each sequence
    cos_sin: DeviceArray


class Batch(NamedTuple):
    """New tokens of any number of sequences, end to end."""

    tokens: DeviceArray
    positions: DeviceArray
    slots: DeviceArray  # where in the cache each token goes
    starts: DeviceArray  # of each sequence's tokens, and then their end
    lengths: DeviceArray  # of each sequence, with its new tokens


@dataclass
class Model:
    config: Config
    embedding: DeviceArray
    layers: list[Layer]
    norm: DeviceArray
    head: Linear

    @property
    def nbytes(self) -> int:
        """Of the matrices that each step reads."""
        linears = [each for layer in self.layers for each in layer if isinstance(each, Linear)]
        return sum(each.weight.nbytes for each in [*linears, self.head])

    def launches(self, batch: Batch, cache: Cache, logits: DeviceArray | None = None) -> Iterator[Launch]:
        """They add the batch to the cache, and give each token's `logits` if those are wanted."""
        config, count, dtype = self.config, len(batch.tokens), self.embedding.dtype
        heads, key_heads, size, eps = config.heads, config.key_heads, config.head_size, config.eps
        x, normed, inner = (sp.empty((count, width), dtype) for width in (config.hidden, config.hidden, config.inner))
        qkv, attended = sp.empty((count, heads + 2 * key_heads, size), dtype), sp.empty((count, heads, size), dtype)
        q, k, v = qkv[:, :heads], qkv[:, heads:-key_heads], qkv[:, -key_heads:]

        yield _EMBED.bind(batch.tokens[None], self.embedding, x[None])
        for i, (layer, window) in enumerate(zip(self.layers, config.windows, strict=True)):
            keys, values = cache.pages[i, 0], cache.pages[i, 1]
            norms = {"q_norm": layer.q_norm, "k_norm": layer.k_norm, "eps": eps}
            written = {"v": v, "k_cache": keys, "v_cache": values, "slots": batch.slots}
            yield _NORM.bind(x, layer.attention_norm, normed, eps)
            yield layer.qkv.bind(normed, qkv.reshape(count, -1))
            yield _ROPE.bind(q, k, batch.positions, cache.cos_sin, **norms, **written)
            yield _ATTEND.bind(q, keys, values, cache.table, batch.starts, batch.lengths, attended, window=window)
            yield layer.out.bind(attended.reshape(count, -1), x, residual=x)
            yield _NORM.bind(x, layer.mlp_norm, normed, eps)
            yield layer.gate_up.bind(normed, inner, act=config.activation, gated=True)
            yield layer.down.bind(inner, x, residual=x)
        if logits is not None:
            yield _NORM.bind(x, self.norm, normed, eps)
            yield self.head.bind(normed, logits)
