"""Linear and MoE layers."""

from itertools import product

from singe_ptx.arguments.layout import Layout
from singe_ptx.kernels.linear.samples import layer_sample

from . import Calls

# Inputs x outputs, of Llama 3 1B and 8B, Qwen3 0.6B, SmolLM2 135M and BERT.
LINEAR = [
    *((2048, 3072), (2048, 16384), (8192, 2048), (4096, 6144), (4096, 4096), (4096, 28672), (14336, 4096)),
    *((1024, 4096), (3072, 1024), (576, 960), (1536, 576), (768, 3072), (4096, 128256)),
]
# Experts, choices, and the outer and inner widths, of Qwen3 30B, Mixtral and OLMoE.
EXPERTS = [(128, 8, 2048, 768), (8, 2, 4096, 14336), (64, 8, 2048, 1024)]
TOKENS = (1, 3, 8, 24, 48, 100, 200, 384, 700, 2048, 8192)


def _linear() -> Calls:
    array = Layout.compact
    for (k, n), tokens in product(LINEAR, TOKENS):
        layer = {"input": array("bf16", tokens, k), "output": array("bf16", tokens, n)}
        weights = {
            "fp16": {"matrix": array("bf16", n, k)},
            "int8": {"matrix": array("u8", n, k), "minmax": array("bf16", n * k // 64)},
            "nf4": {"matrix": array("u8", n, k // 2), "quant": array("f32", 16), "absmax": array("bf16", n * k // 64)},
        }
        for format, weight in weights.items():
            yield f"matmul_mat_{format}", layer | weight
            yield f"matmul_mat_{format}", layer | weight | {"bias": array("bf16", n), "act": "gelu"}


def _layers() -> Calls:
    for (k, n), tokens in product(LINEAR, TOKENS):
        yield "linear", layer_sample(tokens, k, n)
        yield "linear", layer_sample(tokens, k, n) | {"act": "gelu"}
        yield "linear", layer_sample(tokens, k, n, gated=True) | {"act": "silu"}
    for (experts, choices, k, inner), tokens in product(EXPERTS, TOKENS):
        shapes = {
            "input": (tokens, k),
            "gate_up": (experts, 2 * inner, k),
            "down": (experts, k, inner),
            "output": (tokens, k),
        }
        routing = {"ids": Layout.compact("i32", tokens, choices), "weights": Layout.compact("f32", tokens, choices)}
        yield "moe_layer", {name: Layout.compact("bf16", *shape) for name, shape in shapes.items()} | routing


def calls() -> Calls:
    yield from _linear()
    yield from _layers()
