"""A checkpoint's weights on the device, arranged as the kernels take them."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

import singe_ptx as sp
from singe_ptx import DeviceArray, Launch

from .rwkv_checkpoint import LOW_RANK_PAIRS, Checkpoint, Sizes

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
QUANTIZATIONS = ("int8", "nf4")

# The planes of the token shifts. Those that feed a stack of matrices come first, in the order of the stack.
TIME_PLANES = {4: "rkv", 7: "rkvwag"}
CHANNEL_PLANES = {4: "kr", 7: "k"}


@dataclass(frozen=True)
class Linear:
    """A matrix, or a stack of them that one launch multiplies by as many inputs."""

    format: str
    arrays: tuple[DeviceArray, ...]
    bias: DeviceArray | None = None

    def bind(self, input: DeviceArray, output: DeviceArray, act: str = "none") -> Launch:
        launcher = sp.Launcher(f"matmul_mat_{self.format}", output.device)
        return launcher.bind(*self.arrays, input, output, act, bias=self.bias)


class Weights:
    """`outer` has the tensors outside the blocks. They and each block's go by the checkpoint's names.

    `quantize` applies to the blocks' large matrices. Activations take `dtype` too, but the residual stream is f32.
    """

    def __init__(
        self, checkpoint: Checkpoint, dtype: str = "f16", quantize: str | None = None, device: Any = None
    ) -> None:
        if dtype not in DTYPES or quantize not in (None, *QUANTIZATIONS):
            raise ValueError(f"expected one of {[*DTYPES]} and None or one of {QUANTIZATIONS}; got {dtype}, {quantize}")
        self.sizes, self.dtype, self.device = Sizes.of(checkpoint), DTYPES[dtype], sp.get_device(device)
        self._quantize = quantize
        # A deep RWKV-4 outgrows f16, so its residual stream is halved every six layers, and what is added to it too.
        self.halving_period = 6 if (self.sizes.version, dtype) == (4, "f16") else self.sizes.layers
        self.outer: dict[str, Any] = {
            "emb": self._upload(checkpoint["emb.weight"]),
            "ln0": self._norm(checkpoint, "blocks.0.ln0"),
            "ln_out": self._norm(checkpoint, "ln_out"),
            "head": Linear("fp16", (self._upload(checkpoint["head.weight"]),)),
        }
        self.blocks = [self._block(checkpoint, layer) for layer in range(self.sizes.layers)]

    def fresh_state(self, slots: int) -> DeviceArray:
        """f32 (layers, slots, rows, channels). The last row is the channel mix's, and the others the time mix's."""
        sizes = self.sizes
        rows = 5 if sizes.version == 4 else sizes.head_size + 2
        state = sp.zeros((sizes.layers, slots, rows, sizes.channels), np.float32, self.device)
        if sizes.version == 4:
            sp.Launcher("fill", self.device).run(state[:, :, 3], -3.4e38)
        return state

    def _block(self, checkpoint: Checkpoint, layer: int) -> dict[str, Any]:
        prefix, version = f"blocks.{layer}.", self.sizes.version
        stored = {name.removeprefix(prefix): array for name, array in checkpoint.items() if name.startswith(prefix)}
        scale = 0.5 ** (layer // self.halving_period)
        block: dict[str, Any] = {name: self._norm(stored, name) for name in ("ln1", "ln2")}
        block["att.rkv"] = self._large(*(stored[f"att.{name}.weight"] for name in ("receptance", "key", "value")))
        block["ffn.key"] = self._large(stored["ffn.key.weight"])
        for name in ("att.output", "ffn.value"):
            matrix = stored[f"{name}.weight"]
            block[name] = self._large(matrix if scale == 1 else matrix.astype(np.float32) * scale)
        for part, planes in (("att", TIME_PLANES), ("ffn", CHANNEL_PLANES)):
            factors = [stored[f"{part}.{'time_mix' if version == 4 else 'x'}_{plane}"] for plane in planes[version]]
            block[f"{part}.shift"] = self._upload(np.stack([factor.reshape(1, -1) for factor in factors]), np.float32)
        return block | (self._only_v4(stored) if version == 4 else self._only_v7(stored, layer))

    def _only_v4(self, stored: Checkpoint) -> dict[str, Any]:
        return {
            "att.time_decay": self._upload(-np.exp(stored["att.time_decay"].astype(np.float32).ravel()), np.float32),
            "att.time_first": self._upload(stored["att.time_first"].ravel(), np.float32),
            "ffn.receptance": self._large(stored["ffn.receptance.weight"]),
        }

    def _only_v7(self, stored: Checkpoint, layer: int) -> dict[str, Any]:
        block: dict[str, Any] = {name: self._upload(stored[name].ravel()) for name in ("att.k_k", "att.k_a")}
        block["att.r_k"] = self._upload(stored["att.r_k"])
        block["att.ln_x"] = [array.reshape(-1, self.sizes.head_size) for array in self._norm(stored, "att.ln_x")]
        for name in (f"att.{pair}" for pair in LOW_RANK_PAIRS if layer or pair != "v"):
            bias = None if name == "att.g" else self._upload(stored[f"{name}0"].ravel(), np.float32)
            block[f"{name}1"] = Linear("fp16", (self._upload(stored[f"{name}1"].T),))
            block[f"{name}2"] = Linear("fp16", (self._upload(stored[f"{name}2"].T),), bias)
        return block

    def _upload(self, array: np.ndarray, dtype: Any = None) -> DeviceArray:
        return sp.to_device(np.ascontiguousarray(array, dtype or self.dtype), self.device)

    def _norm(self, stored: Checkpoint, name: str) -> list[DeviceArray]:
        return [self._upload(stored[f"{name}.{part}"].ravel()) for part in ("weight", "bias")]

    def _large(self, *matrices: np.ndarray) -> Linear:
        stack = sp.empty((len(matrices), *matrices[0].shape), self.dtype, self.device)
        for index, matrix in enumerate(matrices):
            stack[index].copy_from(matrix.astype(self.dtype, copy=False))
        if not self._quantize:
            return Linear("fp16", (stack,))
        if self._quantize == "int8":
            codes = sp.empty(stack.shape, np.uint8, self.device)
            scales = [sp.empty(2 * -(-stack.size // 128), self.dtype, self.device)]
        else:
            codes = sp.empty((*stack.shape[:2], stack.shape[2] // 2), np.uint8, self.device)
            scales = [sp.to_device(sp.NF4_LEVELS, self.device), sp.empty(-(-stack.size // 64), self.dtype, self.device)]
        sp.Launcher(f"quantize_mat_{self._quantize}", self.device).run(stack, *scales, codes)
        return Linear(self._quantize, (codes, *scales))
