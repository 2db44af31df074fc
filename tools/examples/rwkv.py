"""Continues sequences of token ids greedily with an official RWKV-4 or RWKV-7 checkpoint, on these kernels alone.

python -m tools.examples.rwkv MODEL.pth 510,6864,273 12092,13 --steps 32 --quantize int8
"""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import singe_ptx as sp
from singe_ptx import DeviceArray

from .rwkv_checkpoint import read
from .rwkv_model import Pass
from .rwkv_weights import DTYPES, QUANTIZATIONS, Weights

Prompts = Sequence[Sequence[int]]


class Prefill:
    """Feeds prompt b to slot b, in passes of at most `most` tokens that all replay one graph."""

    def __init__(self, weights: Weights, state: DeviceArray, prompts: Prompts, most: int = 8192) -> None:
        self._slots = np.repeat(np.arange(len(prompts)), [len(prompt) for prompt in prompts])
        self._tokens = np.array([token for prompt in prompts for token in prompt], np.int32)
        self._count = max(1, min(most, len(self._tokens)))
        self._pass = Pass(weights, state, self._count)
        self._graph = sp.Graph(self._pass.layers())

    def run(self) -> None:
        for start in range(0, len(self._tokens), self._count):
            part = slice(start, start + self._count)
            self._pass.tokens[: len(self._tokens[part])].copy_from(self._tokens[part])
            self._pass.cursors.copy_from(sp.cursors(np.bincount(self._slots[part]), pad_to=self._count))
            self._graph.run()


class Decoder:
    """One step takes `tokens`, one for each slot, through the model, and replaces them by the likeliest next ones."""

    def __init__(self, weights: Weights, state: DeviceArray) -> None:
        slots, device = state.shape[1], weights.device
        step = Pass(weights, state, slots)
        step.cursors.copy_from(sp.cursors([1] * slots))
        self.tokens, self.logits = step.tokens, sp.empty((slots, weights.sizes.vocabulary), np.float32, device)
        largest = sp.empty((slots, 1), np.float32, device)
        choice = sp.Launcher("topk", device).bind(self.logits, largest, self.tokens[:, None])
        self.launches = [*step.layers(), *step.head(self.logits), choice]
        self._graph = sp.Graph(self.launches)

    def run(self, tokens: Sequence[int], steps: int) -> np.ndarray:
        """The (slots, steps) tokens that follow `tokens`. The host waits only once, at the end."""
        chosen = sp.empty((steps, len(tokens)), np.int32, self.tokens.device)
        self.tokens.copy_from(np.array(tokens, np.int32))
        for step in range(steps):
            self._graph.run()
            chosen[step].copy_from(self.tokens)
        return chosen.numpy().T


def generate(weights: Weights, prompts: Prompts, steps: int) -> None:
    """Prints each prompt's continuation, and the speeds."""
    if not all(0 <= token < weights.sizes.vocabulary for prompt in prompts for token in prompt):
        raise ValueError(f"expected token ids from 0 to {weights.sizes.vocabulary - 1}")
    state = weights.fresh_state(len(prompts))
    # Each prompt's last token is the decoder's first, so a prefill needs no logits.
    prefill, decoder = Prefill(weights, state, [prompt[:-1] for prompt in prompts]), Decoder(weights, state)
    weights.device.synchronize()
    start = time.perf_counter()
    prefill.run()
    weights.device.synchronize()
    prefilled = time.perf_counter()
    chosen = decoder.run([prompt[-1] for prompt in prompts], steps)
    end = time.perf_counter()
    for tokens in chosen:
        print(*tokens, sep=",")
    prefill_count = sum(map(len, prompts)) - len(prompts)
    for phase, count, seconds in [
        ("prefill", prefill_count, prefilled - start),
        ("decode", chosen.size, end - prefilled),
    ]:
        print(f"{phase}: {count} tokens, {count / seconds:.1f} tokens/s on {weights.device.name}", file=sys.stderr)


def token_ids(text: str) -> list[int]:
    return [int(token) for token in text.split(",")]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.examples.rwkv", description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", type=Path, help="a .pth or .safetensors file")
    parser.add_argument("prompts", type=token_ids, nargs="+", help="for each sequence, its token ids joined by commas")
    parser.add_argument("--steps", type=int, default=32, help="tokens to add to each sequence (default: 32)")
    parser.add_argument("--dtype", choices=DTYPES, default="f16", help="of weights and activations (default: f16)")
    parser.add_argument("--quantize", choices=QUANTIZATIONS, help="the blocks' large matrices")
    options = parser.parse_args(arguments)
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        generate(Weights(read(options.checkpoint), options.dtype, options.quantize), options.prompts, options.steps)
    except (OSError, ValueError, ImportError, sp.SingeError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
