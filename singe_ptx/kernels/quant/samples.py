"""Calls that between them reach every value of every constant of ptx/quant."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from ...arguments.layout import Layout
from ...dtypes import FLOAT, HALF
from ..activations import ACTIVATIONS
from .formats import STATISTICS, statistics_length, weights_per_element

Sample = dict[str, Any]

# (tokens, rows, reduction)
_FEW_TOKENS = [(1, 14336, 4096), (1, 4096, 1002)]
_MANY_TOKENS = [
    (2048, 14336, 4096),
    (8, 256, 4096),
    (16, 14336, 4096),
    (32, 4096, 4096),
    (64, 2048, 2048),
    (128, 8192, 2048),
]


def _stored(format: str, name: str, dtype: str, rows: int, reduction: int) -> Sample:
    return {
        name: Layout.compact("u8", rows, reduction // weights_per_element(format)),
        STATISTICS[format]: Layout.compact(dtype, statistics_length(format, rows * reduction)),
        **({"quant": Layout.compact("f32", 16)} if format == "nf4" else {}),
    }


def quantisation_samples(format: str) -> Iterator[Sample]:
    for dtype, (rows, reduction) in zip(HALF, [(4096, 4096), (333, 334)], strict=True):
        yield {"input": Layout.compact(dtype, rows, reduction)} | _stored(format, "output", dtype, rows, reduction)


def product_sample(format: str | None, sizes: tuple[int, int, int], weights: str, source: str, result: str) -> Sample:
    tokens, rows, reduction = sizes
    plain = {"matrix": Layout.compact(weights, rows, reduction)}
    arrays = {"input": Layout.compact(source, tokens, reduction), "output": Layout.compact(result, tokens, rows)}
    return (_stored(format, "matrix", weights, rows, reduction) if format else plain) | arrays


def product_samples(format: str | None, many_tokens: bool) -> Iterator[Sample]:
    for sizes, dtype in zip(_MANY_TOKENS if many_tokens else _FEW_TOKENS, cycle(HALF)):
        yield product_sample(format, sizes, dtype, dtype, dtype)
    if many_tokens:
        yield product_sample(format, (64, 1024, 1002), "f16", "f16", "f16")
        yield product_sample(format, (64, 1024, 1024), "bf16", "f32", "f32")
    else:
        yield product_sample(format, (3, 1024, 1024), "f16", "f32", "f32")
    if not format:
        for act, dtype in zip(ACTIVATIONS, cycle(FLOAT)):
            sample = product_sample(format, (8 if many_tokens else 1, 256, 4096), "f16", "f16", dtype)
            yield sample | {"act": act, "bias": Layout.compact(dtype, 256)}


def blend_samples() -> Iterator[Sample]:
    for tokens, dtype in zip((4096, 1), HALF, strict=True):
        xa, xb, output = (Layout.compact(dtype, *shape) for shape in ((4096, 64), (tokens, 64), (tokens, 4096)))
        yield {"factor": Layout.compact("f32", 4), "xa": xa, "xb": xb, "output": output}
