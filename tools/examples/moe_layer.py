"""A gated mixture-of-experts layer as one CUDA graph, in bf16 and in fp8, checked against NumPy.

python -m tools.examples.moe_layer --tokens 512 --experts 32 --top-k 4 --hidden 1024 --width 512
"""

import argparse
import sys
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn

import singe_ptx as sp
from singe_ptx import DeviceArray

GROUP = 128  # the side of a block of fp8 values that share a scale
BLOCK_SIZE = 16

# The root mean square of the error over that of the result. In fp8 the activations are rounded to 4 bits, twice.
ALLOWED_ERROR = {"bf16": 0.01, "fp8": 0.07}


class Experts(NamedTuple):
    """[experts, columns, reduction], with a scale for each block if they are fp8."""

    values: np.ndarray
    scales: np.ndarray | None = None

    @classmethod
    def random(cls, generator: np.random.Generator, shape: tuple[int, int, int], precision: str) -> "Experts":
        experts, columns, reduction = shape
        values = generator.standard_normal(shape, np.float32) / reduction**0.5
        if precision == "bf16":
            return cls(values.astype(bfloat16))
        blocks = values.reshape(experts, columns // GROUP, GROUP, reduction // GROUP, GROUP)
        scales = np.abs(blocks).max((2, 4), keepdims=True) / 448
        return cls((blocks / scales).astype(float8_e4m3fn).reshape(shape), scales[:, :, 0, :, 0].copy())

    def exact(self, expert: int) -> np.ndarray:
        values = self.values[expert].astype(np.float64)
        return values if self.scales is None else values * self.scales[expert].repeat(GROUP, 0).repeat(GROUP, 1)


class Weights(NamedTuple):
    router: np.ndarray  # [hidden, experts]
    up: Experts  # the first half of the columns is the gate
    down: Experts
    top_k: int

    @classmethod
    def random(cls, experts: int, top_k: int, hidden: int, width: int, precision: str) -> "Weights":
        generator = np.random.default_rng(0)
        router = (generator.standard_normal((hidden, experts)) / hidden**0.5).astype(bfloat16)
        up, down = (experts, 2 * width, hidden), (experts, hidden, width)
        return cls(router, Experts.random(generator, up, precision), Experts.random(generator, down, precision), top_k)


class Layer:
    """Copy tokens into `input`, call `run`, and read `output`. No routing decision ever reaches the host."""

    def __init__(self, weights: Weights, tokens: int, device: Any = None) -> None:
        self._device = device
        self._launches: list[Any] = []
        (hidden, experts), top_k = weights.router.shape, weights.top_k
        self.input = self._empty((tokens, hidden), bfloat16)

        # Route each token to its experts, and sort those assignments by expert.
        scores, chosen = self._empty((tokens, experts), np.float32), self._empty((tokens, top_k), np.int32)
        self._shares = self._empty((tokens, top_k), np.float32)
        self._add("matmul_bf16_f32", scores, self.input, sp.to_device(weights.router, device))
        self._add("softmax", scores)
        self._add("topk", scores, self._shares, chosen, True)
        slots = tokens * top_k + experts * (BLOCK_SIZE - 1)
        self._tables = [self._empty((length,), np.int32) for length in (slots, -(-slots // BLOCK_SIZE), 1)]
        counts = self._empty((experts + 1,), np.int32), self._empty((1,), np.int32)
        self._add("moe_align_block_size_i32", chosen, *self._tables, *counts, block_size=BLOCK_SIZE)

        # From here on there is a row for each assignment, until the last step sums a token's rows.
        both = self._multiply(self.input, weights.up, tokens * top_k, is_weighted=False)
        gate, inner = both[:, : both.shape[1] // 2], both[:, both.shape[1] // 2 :]
        self._add("mul_activate", gate, inner, act_x="silu")
        results = self._multiply(inner, weights.down, tokens * top_k, is_weighted=True)
        self.output = self._empty((tokens, hidden), results.dtype)
        total = "sum_axis_bf16" if weights.down.scales is None else "sum_axis_f32"
        self._add(total, results.reshape((tokens, top_k, hidden)), self.output)
        self._graph = sp.Graph(self._launches)

    def run(self) -> None:
        self._graph.run()

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        return sp.empty(shape, dtype, self._device)

    def _add(self, kernel: str, *args: Any, **kwargs: Any) -> None:
        self._launches.append(sp.Launcher(kernel, self._device).bind(*args, **kwargs))

    def _multiply(self, rows: DeviceArray, experts: Experts, assignments: int, is_weighted: bool) -> DeviceArray:
        out = self._empty((assignments, experts.values.shape[1]), bfloat16 if experts.scales is None else np.float32)
        matrices, routing = sp.to_device(experts.values, self._device), (self._shares, *self._tables)
        scalars = {"block_size": BLOCK_SIZE, "mul_routed_weight": int(is_weighted)}
        if experts.scales is None:
            self._add("fused_moe_bf16", out, rows, matrices, *routing, **scalars)
            return out
        codes = self._empty(rows.shape, float8_e4m3fn)
        scales = self._empty((rows.shape[0], rows.shape[1] // GROUP), np.float32)
        self._add("quantize_f8e4m3", rows, codes, scales, GROUP)
        operands = codes, matrices, scales, sp.to_device(experts.scales, self._device)
        self._add(
            "fused_moe_f8e4m3_block_scaled_f32", out, *operands, *routing, group_n=GROUP, group_k=GROUP, **scalars
        )
        return out


def exact_layer(weights: Weights, tokens: np.ndarray) -> np.ndarray:
    tokens = tokens.astype(np.float64)
    logits = tokens @ weights.router.astype(np.float64)
    chosen = np.argsort(-logits, axis=1, kind="stable")[:, : weights.top_k]
    shares = np.exp(np.take_along_axis(logits, chosen, 1) - logits.max(1, keepdims=True))
    shares /= shares.sum(1, keepdims=True)
    out = np.zeros_like(tokens)
    for expert in np.unique(chosen):
        rows, choices = np.nonzero(chosen == expert)
        gate, inner = np.split(tokens[rows] @ weights.up.exact(expert).T, 2, axis=1)
        out[rows] += shares[rows, choices, None] * (gate / (1 + np.exp(-gate)) * inner @ weights.down.exact(expert).T)
    return out


def error_of(layer: Layer, weights: Weights, seed: int) -> float:
    """Runs the layer on new random tokens."""
    tokens = np.random.default_rng(seed).standard_normal(layer.input.shape).astype(bfloat16)
    layer.input.copy_from(tokens)
    layer.run()
    exact = exact_layer(weights, tokens)
    return float(np.linalg.norm(layer.output.numpy().astype(np.float64) - exact) / np.linalg.norm(exact))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.examples.moe_layer", description=__doc__.splitlines()[0])
    for name, default in {"tokens": 16, "experts": 4, "top-k": 2, "hidden": 256, "width": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)
    if min(vars(options).values()) < 1 or options.top_k > min(options.experts, 64):
        parser.error("sizes must be positive, and --top-k at most --experts and 64")
    if options.hidden % GROUP or options.width % GROUP:
        parser.error(f"--hidden and --width must be multiples of {GROUP}")
    is_right = True
    for precision, allowed in ALLOWED_ERROR.items():
        weights = Weights.random(options.experts, options.top_k, options.hidden, options.width, precision)
        error = error_of(Layer(weights, options.tokens), weights, seed=1)
        print(f"{precision}: relative error {error:.4f}, of {allowed} allowed")
        is_right &= error <= allowed
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
