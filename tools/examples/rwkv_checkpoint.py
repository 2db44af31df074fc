"""Official RWKV-4 and RWKV-7 checkpoints: reading them, the shapes of their tensors, and making random ones."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

Checkpoint = Mapping[str, np.ndarray]
Shapes = Iterator[tuple[str, tuple[int, ...]]]

LOW_RANK_PAIRS = "wavg"  # RWKV-7's att.w1 and att.w2, and so on


@dataclass(frozen=True)
class Sizes:
    version: int
    layers: int
    vocabulary: int
    channels: int
    hidden: int  # of the channel mix
    head_size: int = 0  # RWKV-7 only, as are the ranks
    ranks: tuple[int, ...] = ()  # of LOW_RANK_PAIRS

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Sizes":
        """Raises ValueError unless the checkpoint has every tensor of such a model, in its shape."""

        def length(name: str, axis: int) -> int:
            if name not in checkpoint or checkpoint[name].ndim != 2 or not checkpoint[name].size:
                raise ValueError(f"this is no official RWKV-4 or RWKV-7 checkpoint: it has no matrix {name}")
            return checkpoint[name].shape[axis]

        layers = next(layer for layer in count() if f"blocks.{layer}.ln1.weight" not in checkpoint)
        common = layers, length("emb.weight", 0), length("emb.weight", 1), length("blocks.0.ffn.key.weight", 0)
        if "blocks.0.att.ln_x.weight" not in checkpoint:
            sizes = cls(4, *common)
        else:
            size = length("blocks.0.att.r_k", 1)
            ranks = (
                length(f"blocks.{layers - 1}.att.{x}1", 1) if layers > 1 or x != "v" else 0 for x in LOW_RANK_PAIRS
            )
            sizes = cls(7, *common, size, tuple(ranks))
        for name, shape in sizes.shapes():
            got = checkpoint[name].shape if name in checkpoint else None
            if got != shape and (got, len(shape)) != ((1, 1, *shape), 1):
                raise ValueError(f"{name}: expected shape {shape} in an RWKV-{sizes.version} checkpoint; got {got}")
        return sizes

    def shapes(self) -> Shapes:
        """Each tensor that the model uses. A checkpoint may store a vector as (1, 1, channels)."""
        yield from ((f"{name}.weight", (self.vocabulary, self.channels)) for name in ("emb", "head"))
        yield from self._norms("blocks.0.ln0", "ln_out")
        for layer in range(max(self.layers, 1)):
            yield from ((f"blocks.{layer}.{name}", shape) for name, shape in self._block_shapes(layer))

    def _norms(self, *names: str) -> Shapes:
        return ((f"{name}.{part}", (self.channels,)) for name in names for part in ("weight", "bias"))

    def _block_shapes(self, layer: int) -> Shapes:
        width = self.channels
        yield from self._norms("ln1", "ln2")
        yield from ((f"att.{name}.weight", (width, width)) for name in ("receptance", "key", "value", "output"))
        yield from [("ffn.key.weight", (self.hidden, width)), ("ffn.value.weight", (width, self.hidden))]
        if self.version == 4:
            yield "ffn.receptance.weight", (width, width)
            vectors = [f"att.time_{name}" for name in ("decay", "first", "mix_k", "mix_v", "mix_r")]
            vectors += ["ffn.time_mix_k", "ffn.time_mix_r"]
        else:
            yield from self._norms("att.ln_x")
            yield "att.r_k", (width // self.head_size, self.head_size)
            vectors = [*(f"att.x_{name}" for name in "rwkvag"), "att.k_k", "att.k_a", "ffn.x_k"]
            for name, rank in zip(LOW_RANK_PAIRS, self.ranks, strict=True):
                if layer or name != "v":
                    yield from [(f"att.{name}1", (width, rank)), (f"att.{name}2", (rank, width))]
                    vectors += [f"att.{name}0"] * (name != "g")
        yield from ((name, (width,)) for name in vectors)


def read(path: Path) -> Checkpoint:
    """A .safetensors file, or a .pth file, which takes PyTorch and is never allowed to run code."""
    if path.suffix == ".safetensors":
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        try:
            return load_file(path)
        except SafetensorError as error:
            raise ValueError(f"{path} is no safetensors file: {error}") from None
    if path.suffix != ".pth":
        raise ValueError(f"expected a .pth or .safetensors file; got {path}")
    import torch

    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        tensors = None
    if not isinstance(tensors, dict) or not all(isinstance(tensor, torch.Tensor) for tensor in tensors.values()):
        raise ValueError(f"{path} is no PyTorch file that holds only named tensors")
    return {
        name: tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        if tensor.dtype == torch.bfloat16
        else tensor.detach().numpy()
        for name, tensor in tensors.items()
    }


def random_checkpoint(sizes: Sizes, normal: Callable[[tuple[int, ...]], Any]) -> dict[str, Any]:
    """Weights that keep activations near 1, in the array type of `normal`, which draws standard normal values."""
    checkpoint = {}
    for name, shape in sizes.shapes():
        if name.endswith("r_k"):
            mean, spread = 0.0, 0.1
        elif len(shape) == 2:
            mean, spread = 0.0, shape[1 if name.endswith("weight") else 0] ** -0.5
        elif name.endswith(("weight", "k_k", "k_a")):
            mean, spread = 1.0, 0.1
        else:
            mean, spread = (0.5, 0.15) if "time_mix" in name or ".x_" in name else (0.0, 0.5)
        checkpoint[name] = normal(shape) * spread + mean
    return checkpoint
