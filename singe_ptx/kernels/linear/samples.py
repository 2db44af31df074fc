"""Calls that between them reach every value of every constant that a layer's epilogue can have."""

from ...arguments.layout import Layout
from ...dtypes import FLOAT, HALF
from ..activations import ACTIVATIONS
from ..packed.samples import sample_packings
from ..signature import Sample, Samples


def layer_sample(tokens: int, inputs: int, outputs: int, dtype: str = "bf16", gated: bool = False) -> Sample:
    shapes = {"input": (tokens, inputs), "weight": (outputs, inputs), "output": (tokens, outputs >> gated)}
    return {name: Layout.compact(dtype, *shape) for name, shape in shapes.items()} | {"gated": gated}


def linear_samples() -> Samples:
    for tokens in (4096, 128, 32, 1):
        yield layer_sample(tokens, 4096, 4096)
        yield layer_sample(tokens, 4096, 28672, gated=True) | {"act": "silu"}
    for number, act in enumerate(ACTIVATIONS[1:]):
        tokens, other = (2048, 24, 2)[number % 3], FLOAT[number // 3 % 3]
        sample = layer_sample(tokens, 1024, 3072, "f16") | {"act": act, "bias": Layout.compact(other, 3072)}
        yield sample | {"residual": Layout.compact(other, tokens, 3072)}
    yield layer_sample(1000, 1024, 1002, "f32", gated=True) | {"act": "gelu"}
    yield layer_sample(1000, 1024, 1002, gated=True) | {"act": "gelu"}
    yield layer_sample(1000, 1024, 1001) | {"act": "relu"}
    yield from _packed_samples()


def _packed_samples() -> Samples:
    for number, packing in enumerate(sample_packings(4096, 4096)):
        for turn, tokens in enumerate((1, (16, 24, 64, 128, 512, 4096)[number])):
            dtype, gated = HALF[(number + turn) % 2], number % 3 == turn
            yield layer_sample(tokens, 4096, 4096, dtype, gated) | {"weight": packing.layout()}
