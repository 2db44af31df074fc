"""Calls that between them reach every value of every constant of ptx/quant."""

from ...arguments.layout import Layout
from ...dtypes import FLOAT, HALF
from ..activations import ACTIVATIONS
from ..signature import Sample, Samples
from .formats import STATISTICS, statistics_length, weights_per_element

_F16, _BF16 = ("f16",) * 3, ("bf16",) * 3

# (tokens, rows, reduction), and the types of the weights, the input and the output.
_FEW_TOKENS = [
    ((1, 14336, 4096), _F16),
    ((1, 4096, 1002), _BF16),
    ((2, 14336, 4096), _BF16),
    ((4, 1024, 1024), ("f16", "f32", "f32")),
    ((8, 256, 4096), _BF16),
]
_MANY_TOKENS = [
    ((2048, 14336, 4096), _F16),
    ((16, 14336, 4096), _F16),
    ((32, 4096, 4096), _BF16),
    ((64, 2048, 8192), _F16),
    ((512, 4096, 4096), _BF16),
    ((64, 1024, 1002), _F16),
    ((64, 1024, 1024), ("bf16", "f32", "f32")),
    ((512, 2880, 8192), _F16),
    ((130, 3584, 14336), _BF16),
    ((64, 14336, 4096), _F16),
]


def _stored(format: str, name: str, dtype: str, rows: int, reduction: int) -> Sample:
    return {
        name: Layout.compact("u8", rows, reduction // weights_per_element(format)),
        STATISTICS[format]: Layout.compact(dtype, statistics_length(format, rows * reduction)),
        **({"quant": Layout.compact("f32", 16)} if format == "nf4" else {}),
    }


def quantisation_samples(format: str) -> Samples:
    for dtype, (rows, reduction) in zip(HALF, [(4096, 4096), (333, 334)], strict=True):
        yield {"input": Layout.compact(dtype, rows, reduction)} | _stored(format, "output", dtype, rows, reduction)


def product_sample(format: str | None, sizes: tuple[int, int, int], weights: str, source: str, result: str) -> Sample:
    tokens, rows, reduction = sizes
    plain = {"matrix": Layout.compact(weights, rows, reduction)}
    arrays = {"input": Layout.compact(source, tokens, reduction), "output": Layout.compact(result, tokens, rows)}
    return (_stored(format, "matrix", weights, rows, reduction) if format else plain) | arrays


def product_samples(format: str | None, many_tokens: bool) -> Samples:
    # The formats share out the activations and the types of bias.
    turn = (None, "int8", "nf4").index(format)
    for number, (sizes, types) in enumerate(_MANY_TOKENS if many_tokens else _FEW_TOKENS):
        sample = product_sample(format, sizes, *types)
        if number:
            sample["act"] = ACTIVATIONS[(3 * number + turn) % len(ACTIVATIONS)]
            sample["bias"] = Layout.compact(FLOAT[turn], sizes[1])
        yield sample
    if format == "int8":
        sample = product_sample(format, (64 if many_tokens else 1, 1024, 1024), *_F16)
        yield sample | {"minmax": sample["minmax"]._replace(misalignment=2)}
    if many_tokens and format:
        for tokens in {"int8": (96, 112, 192), "nf4": (160, 224)}[format]:
            yield product_sample(format, (tokens, 14336, 4096), *_F16)


def blend_samples() -> Samples:
    for tokens, dtype in zip((4096, 1), HALF, strict=True):
        xa, xb, output = (Layout.compact(dtype, *shape) for shape in ((4096, 64), (tokens, 64), (tokens, 4096)))
        yield {"factor": Layout.compact("f32", 4), "xa": xa, "xb": xb, "output": output}
