"""RWKV-4 and RWKV-7 as lists of launches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import singe_ptx as sp
from singe_ptx import DeviceArray, Launch

from .rwkv_checkpoint import LOW_RANK_PAIRS
from .rwkv_weights import CHANNEL_PLANES, TIME_PLANES, Weights

Block = dict[str, Any]
Launches = Iterator[Launch]


class Pass:
    """The buffers for a fixed number of tokens, and the launches that take them through the model.

    Write `tokens` and `cursors` before each run. `state` is laid out as `Weights.fresh_state` says.
    """

    def __init__(self, weights: Weights, state: DeviceArray, count: int) -> None:
        sizes = weights.sizes
        self._weights, self._state, self._is_v7 = weights, state, sizes.version == 7
        self.tokens, self.cursors = self._zeros(count, dtype=np.int32), self._zeros(count, 3, dtype=np.int32)
        self._residual = self._zeros(count, sizes.channels, dtype=np.float32)
        self._y, self._added = self._zeros(count, sizes.channels), self._zeros(count, sizes.channels)
        self._shifted = self._zeros(len(TIME_PLANES[sizes.version]), count, sizes.channels)
        self._hidden = self._zeros(count, sizes.hidden)
        self._vectors = self._zeros(5 if self._is_v7 else 3, count, sizes.channels)  # r, k, v, then a and kappa
        if self._is_v7:
            self._w, self._gate, self._first_v, self._v_factor = (self._zeros(count, sizes.channels) for _ in range(4))
            self._low_rank = dict(zip(LOW_RANK_PAIRS, (self._zeros(count, rank) for rank in sizes.ranks), strict=True))

    def layers(self) -> Launches:
        """From the tokens to the last block, which is all that a prefill needs."""
        weights, residual = self._weights, self._residual
        yield self._bind("embed", self.tokens, weights.outer["emb"], residual)
        yield self._bind("layer_norm", *weights.outer["ln0"], residual, 1e-5)
        for layer, block in enumerate(weights.blocks):
            if layer and layer % weights.halving_period == 0:
                yield self._bind("affine", residual, 0.5, 0.0)
            yield from self._time_mix(block, self._state[layer, :, :-1])
            yield from self._channel_mix(block, self._state[layer, :, -1:])

    def head(self, logits: DeviceArray) -> Launches:
        """`logits`, (tokens, vocabulary), from the last block's result."""
        yield from self._normalize(self._weights.outer["ln_out"])
        yield self._weights.outer["head"].bind(self._y, logits)

    def _time_mix(self, block: Block, state: DeviceArray) -> Launches:
        yield from self._normalize(block["ln1"])
        yield self._bind("token_shift", self.cursors, block["att.shift"], state, self._y, self._shifted, self._is_v7)
        yield block["att.rkv"].bind(self._shifted[:3], self._vectors[:3])
        if self._is_v7:
            yield from self._prepare_v7(block)
            yield from self._recur_v7(block, state)
        else:
            r, k, v = (self._vectors[plane] for plane in range(3))
            constants = block["att.time_decay"], block["att.time_first"]
            yield self._bind("time_mix_v4", self.cursors, *constants, state, k, v, r, self._y)
        yield block["att.output"].bind(self._y, self._added)
        yield self._bind("add", self._added, self._residual)

    def _prepare_v7(self, block: Block) -> Launches:
        k, v, a, kappa = (self._vectors[plane] for plane in range(1, 5))
        yield from self._low_rank_pair(block, "w", "tanh", self._w, "none")
        yield from self._low_rank_pair(block, "a", "none", a, "sigmoid")
        yield from self._low_rank_pair(block, "g", "sigmoid", self._gate, "none")
        yield self._bind("blit", k, kappa)
        yield self._bind("mul", block["att.k_k"], kappa)
        yield self._bind("l2_norm", self._by_head(kappa), 1e-12)
        yield self._bind("control_k_v7", block["att.k_a"], a, k)
        if "att.v1" in block:
            yield from self._low_rank_pair(block, "v", "none", self._v_factor, "sigmoid")
            yield self._bind("lerp", self._first_v, v, self._v_factor, True)
        else:
            yield self._bind("blit", v, self._first_v)

    def _recur_v7(self, block: Block, state: DeviceArray) -> Launches:
        r, w, n, x = map(self._by_head, (self._vectors[0], self._w, self._vectors[1:], self._y))
        yield self._bind("time_mix_v7", self.cursors, state, r, w, n, x)
        yield self._bind("group_norm", *block["att.ln_x"], x, 64e-5)
        yield self._bind("time_first_v7", block["att.r_k"], r, n, x)
        yield self._bind("mul", self._gate, self._y)

    def _channel_mix(self, block: Block, state: DeviceArray) -> Launches:
        shifted, r, v = self._shifted[: len(CHANNEL_PLANES[self._weights.sizes.version])], self._vectors[0], self._added
        yield from self._normalize(block["ln2"])
        yield self._bind("token_shift", self.cursors, block["ffn.shift"], state, self._y, shifted, self._is_v7)
        yield block["ffn.key"].bind(shifted[0], self._hidden, "squared_relu")
        yield block["ffn.value"].bind(self._hidden, v)
        if self._is_v7:
            yield self._bind("channel_mix_v7", self.cursors, state, v, self._y)
        else:
            yield block["ffn.receptance"].bind(shifted[1], r)
            yield self._bind("channel_mix", self.cursors, state, r, v, self._y)
        yield self._bind("add", self._y, self._residual)

    def _low_rank_pair(self, block: Block, name: str, inner_act: str, output: DeviceArray, act: str) -> Launches:
        yield block[f"att.{name}1"].bind(self._shifted[TIME_PLANES[7].index(name)], self._low_rank[name], inner_act)
        yield block[f"att.{name}2"].bind(self._low_rank[name], output, act)

    def _normalize(self, weight_and_bias: list[DeviceArray]) -> Launches:
        yield self._bind("blit", self._residual, self._y)
        yield self._bind("layer_norm", *weight_and_bias, self._y, 1e-5)

    def _by_head(self, array: DeviceArray) -> DeviceArray:
        return array.reshape(*array.shape[:-1], -1, self._weights.sizes.head_size)

    def _bind(self, kernel: str, *arguments: Any) -> Launch:
        return sp.Launcher(kernel, self._weights.device).bind(*arguments)

    def _zeros(self, *shape: int, dtype: Any = None) -> DeviceArray:
        return sp.zeros(shape, dtype or self._weights.dtype, self._weights.device)
