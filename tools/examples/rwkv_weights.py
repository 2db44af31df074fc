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

# The planes of the token shifts. Those that feed one stack of matrices are evenly spaced, and x is the input unshifted.
TIME_PLANES = {4: "rkvx", 7: "arkvwgx"}
CHANNEL_PLANES = {4: "krx", 7: "k"}
# RWKV-7's low-rank pairs go two at a time, with one activation after their first matrices and one after their second.
LOW_RANK_STACKS = {"av": ("none", "sigmoid"), "wg": ("tanh", "none")}


@dataclass(frozen=True)
class Linear:
    """A matrix, or a stack of them that one launch multiplies by as many inputs."""

    format: str
    arrays: tuple[DeviceArray, ...]

    def bind(self, input: DeviceArray, output: DeviceArray, act: str = "none") -> Launch:
        launcher = sp.Launcher(f"matmul_mat_{self.format}", output.device)
        return launcher.bind(*self.arrays, input, output, act)

    def add_to(self, input: DeviceArray, residual: DeviceArray, spare: DeviceArray) -> list[Launch]:
        """The int8 and NF4 kernels take no residual, so their result goes through `spare`."""
        if self.format == "fp16":
            return [sp.Launcher("linear", residual.device).bind(input, self.arrays[0][0], residual, residual=residual)]
        return [self.bind(input, spare), sp.Launcher("add", residual.device).bind(spare, residual)]


def stacked_rank(sizes: Sizes, stack: str) -> int:
    """Of both pairs, once they are padded with zeros to aligned rows."""
    return -(-max(sizes.ranks[LOW_RANK_PAIRS.index(pair)] for pair in stack) // 8) * 8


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
            prefix = f"{part}.{'time_mix' if version == 4 else 'x'}_"
            unshifted = np.full(self.sizes.channels, version == 4)
            factors = [unshifted if plane == "x" else stored[prefix + plane] for plane in planes[version]]
            block[f"{part}.shift"] = self._upload(
                np.stack([np.float32(each).reshape(1, -1) for each in factors]), np.float32
            )
        return block | (self._only_v4(stored) if version == 4 else self._only_v7(stored, layer))

    def _only_v4(self, stored: Checkpoint) -> dict[str, Any]:
        return {
            "att.time_decay": self._upload(-np.exp(stored["att.time_decay"].astype(np.float32).ravel()), np.float32),
            "att.time_first": self._upload(stored["att.time_first"].ravel(), np.float32),
            "ffn.receptance": self._large(stored["ffn.receptance.weight"]),
        }

    def _only_v7(self, stored: Checkpoint, layer: int) -> dict[str, Any]:
        by_head = ("att.k_k", "att.r_k", "att.ln_x.weight", "att.ln_x.bias")
        block: dict[str, Any] = {name: self._upload(stored[name].reshape(-1, self.sizes.head_size)) for name in by_head}
        block["att.k_a"] = self._upload(stored["att.k_a"].ravel())
        return block | {f"att.{stack}": self._low_rank_stack(stored, stack, layer) for stack in LOW_RANK_STACKS}

    def _low_rank_stack(self, stored: Checkpoint, stack: str, layer: int) -> list[Linear]:
        """The first matrices and the second. Those have the bias as a further column, whose input is always 1."""
        rank, channels = stacked_rank(self.sizes, stack), self.sizes.channels
        firsts, seconds = np.zeros((2, rank, channels), np.float32), np.zeros((2, channels, rank + 8), np.float32)
        for index, pair in enumerate(stack):
            if pair == "v" and not layer:
                continue
            first, second = (stored[f"att.{pair}{number}"].astype(np.float32).T for number in (1, 2))
            if pair == "g":  # sigmoid(z) = (1 + tanh(z / 2)) / 2
                first, second = first / np.float32(2), second / np.float32(2)
                bias = second.sum(1)
            else:
                bias = stored[f"att.{pair}0"].ravel()
            firsts[index, : len(first)], seconds[index, :, : len(first)], seconds[index, :, rank] = first, second, bias
        return [Linear("fp16", (self._upload(matrices),)) for matrices in (firsts, seconds)]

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
