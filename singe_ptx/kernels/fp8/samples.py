"""Calls that between them reach every value of every constant of the family's kernels."""

from ...arguments.layout import Layout
from ...dtypes import FLOAT
from ..arithmetic import cdiv
from ..signature import Sample, Samples
from .problem import BLOCK

_compact = Layout.compact


def layer_sample(
    tokens: int, inputs: int, outputs: int, by_channel: bool, gated: bool = False, out: str = "bf16"
) -> Sample:
    groups = 1 if by_channel else cdiv(inputs, BLOCK)
    return {
        "input": _compact("f8e4m3", tokens, inputs),
        "input_scales": _compact("f32", tokens, groups),
        "weight": _compact("f8e4m3", outputs, inputs),
        "weight_scales": _compact("f32", outputs if by_channel else cdiv(outputs, BLOCK), groups),
        "output": _compact(out, tokens, outputs >> gated),
        "gated": gated,
    }


def layer_samples() -> Samples:
    for by_channel in (False, True):
        for tokens in (4096, 640, 384, 8):
            yield layer_sample(tokens, 4096, 4096, by_channel)
        yield layer_sample(4096, 4096, 28672, by_channel, gated=True) | {"act": "silu"}
        yield layer_sample(4096, 1024, 4096, by_channel, out="f32") | {"act": "gelu"}
        yield layer_sample(4096, 1000, 4099, by_channel, out="f16")


def quantization_samples() -> Samples:
    for columns in (32768, 4096, 333):
        for dtype in FLOAT:
            yield {
                "input": _compact(dtype, 512, columns),
                "output": _compact("f8e4m3", 512, columns),
                "scales": _compact("f32", 512, cdiv(columns, BLOCK)),
            }
