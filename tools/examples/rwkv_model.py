"""RWKV-4 and RWKV-7 as lists of launches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import singe_ptx as sp
from singe_ptx import DeviceArray, Launch

from .rwkv_weights import LOW_RANK_STACKS, TIME_PLANES, Weights, stacked_rank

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
        self._y = self._zeros(count, sizes.channels)
        self._shifted = self._zeros(len(TIME_PLANES[sizes.version]), count, sizes.channels)
        self._hidden = self._zeros(count, sizes.hidden)
        # r, k and v, and in RWKV-7 then a, kappa, the share of the first layer's v, w and the gate.
        self._vectors = self._zeros(8 if self._is_v7 else 3, count, sizes.channels)
        if self._is_v7:
            self._first_v = self._zeros(count, sizes.channels)
            self._low_rank = {stack: self._zeros(2, count, stacked_rank(sizes, stack) + 8) for stack in LOW_RANK_STACKS}
            for inner in self._low_rank.values():
                sp.Launcher("fill", weights.device).run(inner, 1.0)

    def layers(self) -> Launches:
        """From the tokens to the last block, which is all that a prefill needs."""
        weights, residual = self._weights, self._residual
        yield self._bind("embed", self.tokens, weights.outer["emb"], residual)
        yield self._bind("layer_norm", *weights.outer["ln0"], residual, 1e-5)
        for layer, block in enumerate(weights.blocks):
            if layer and layer % weights.halving_period == 0:
                yield self._bind("affine", residual, 0.5, 0.0)
            yield from self._time_mix(block, self._state[layer, :, :-1], layer)
            yield from self._channel_mix(block, self._state[layer, :, -1:])

    def head(self, logits: DeviceArray) -> Launches:
        """`logits`, (tokens, vocabulary), from the last block's result."""
        yield self._bind("blit", self._residual, self._y)
        yield self._bind("layer_norm", *self._weights.outer["ln_out"], self._y, 1e-5)
        yield self._weights.outer["head"].bind(self._y, logits)

    def _time_mix(self, block: Block, state: DeviceArray, layer: int) -> Launches:
        planes, x = TIME_PLANES[self._weights.sizes.version], self._shifted[-1]
        yield self._shift(block["ln1"], block["att.shift"], state)
        yield block["att.rkv"].bind(self._shifted[planes.index("r") :][:3], self._vectors[:3])
        if self._is_v7:
            yield from self._prepare_v7(block, layer)
            yield from self._recur_v7(block, state, x)
        else:
            r, k, v = (self._vectors[plane] for plane in range(3))
            constants = block["att.time_decay"], block["att.time_first"]
            yield self._bind("time_mix_v4", self.cursors, *constants, state, k, v, r, x)
        yield from block["att.output"].add_to(x, self._residual, self._y)

    def _prepare_v7(self, block: Block, layer: int) -> Launches:
        inputs = {"av": self._shifted[0:4:3], "wg": self._shifted[4:6]}
        outputs = {"av": self._vectors[3:6:2], "wg": self._vectors[6:8]}
        for stack, (first_act, second_act) in LOW_RANK_STACKS.items():
            (first, second), inner = block[f"att.{stack}"], self._low_rank[stack]
            yield first.bind(inputs[stack], inner[:, :, :-8], first_act)
            yield second.bind(inner, outputs[stack], second_act)
        k, v, a, kappa, share = (self._vectors[plane] for plane in range(1, 6))
        values = {"v": v, "first_v": self._first_v, "v_share": share} if layer else {}
        yield self._bind("control_k_v7", block["att.k_a"], a, k, kappa=kappa, kappa_weight=block["att.k_k"], **values)
        if not layer:
            yield self._bind("blit", v, self._first_v)

    def _recur_v7(self, block: Block, state: DeviceArray, x: DeviceArray) -> Launches:
        vectors, x = self._by_head(self._vectors), self._by_head(x)
        r, n, w, gate = vectors[0], vectors[1:5], vectors[6], vectors[7]
        norm = {"norm_weight": block["att.ln_x.weight"], "norm_bias": block["att.ln_x.bias"]}
        yield self._bind("time_mix_v7", self.cursors, state, r, w, n, x)
        yield self._bind("time_first_v7", block["att.r_k"], r, n, x, **norm, gate=gate)

    def _channel_mix(self, block: Block, state: DeviceArray) -> Launches:
        yield self._shift(block["ln2"], block["ffn.shift"], state, saves=self._is_v7)
        yield block["ffn.key"].bind(self._shifted[0], self._hidden, "squared_relu")
        if self._is_v7:
            yield from block["ffn.value"].add_to(self._hidden, self._residual, self._y)
            return
        r, x = self._vectors[0], self._shifted[2]
        yield block["ffn.value"].bind(self._hidden, self._y)
        yield block["ffn.receptance"].bind(self._shifted[1], r)
        yield self._bind("channel_mix", self.cursors, state, r, self._y, x)
        yield self._bind("add", x, self._residual)

    def _shift(self, norm: list[DeviceArray], factors: DeviceArray, state: DeviceArray, saves: bool = False) -> Launch:
        """Of the normalised residual stream, to the first planes of `_shifted`."""
        arrays = self.cursors, factors, state, self._residual, self._shifted[: factors.shape[0]]
        options = {"norm_weight": norm[0], "norm_bias": norm[1], "saved": state if saves else None}
        return self._bind("token_shift", *arrays, self._is_v7, **options)

    def _by_head(self, array: DeviceArray) -> DeviceArray:
        return array.reshape(*array.shape[:-1], -1, self._weights.sizes.head_size)

    def _bind(self, kernel: str, *arguments: Any, **options: Any) -> Launch:
        return sp.Launcher(kernel, self._weights.device).bind(*arguments, **options)

    def _zeros(self, *shape: int, dtype: Any = None) -> DeviceArray:
        return sp.zeros(shape, dtype or self._weights.dtype, self._weights.device)
