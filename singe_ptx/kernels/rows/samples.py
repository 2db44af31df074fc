"""Calls that between them reach every value of every constant that the planners can choose."""

from itertools import cycle, product

from ...arguments.layout import Layout
from ...dtypes import FLOAT, INDEX
from ..signature import Samples

# (rows, columns): a block, a few lanes, one row, odd lengths, clusters, and two passes.
_ROW_SIZES = [
    *((32768, 4096), (65536, 128), (1, 2048), (4096, 7), (4096, 1001)),
    *((1, 32768), (64, 131072), (64, 50257), (64, 100277), (1, 2**21), (4096, 77)),
]
_SHORT_AXES = (8192, 2, 4096), (8192, 4, 4096), (65536, 7, 1), (65536, 32, 1)


def reduction_samples(dtype: str) -> Samples:
    for count in (2**28, 8192, 100, 3):
        yield {"a": Layout.compact(dtype, count), "out": Layout.compact(dtype, 1)}


def axis_reduction_samples(dtype: str) -> Samples:
    for outer, length, inner in ((64, 1024, 4096), (1, 65536, 256), (1, 65536, 3), (4096, 4096, 1), *_SHORT_AXES):
        yield {"a": Layout.compact(dtype, outer, length, inner), "out": Layout.compact(dtype, outer, inner)}


def dense_row_samples(dtype: str, affine: tuple[str, ...]) -> Samples:
    for rows, columns in _ROW_SIZES:
        array = Layout.compact(dtype, rows, columns)
        yield {"input": array, "out": array, **dict.fromkeys(affine, Layout.compact(dtype, columns))}


def in_place_samples(weight_rank: int) -> Samples:
    for (rows, columns), (dtype, weight_type) in zip(_ROW_SIZES, cycle(product(FLOAT, FLOAT))):
        weight = Layout.compact(weight_type, *(1, columns)[-weight_rank:])
        yield {"x": Layout.compact(dtype, rows, 1, columns), **dict.fromkeys("wb" if weight_rank else "", weight)}


def add_norm_samples(has_bias: bool) -> Samples:
    types = [("bf16", "bf16", "bf16"), ("f16", "f32", "f32"), ("f32", "f16", "f16")]
    sizes = (
        (8192, 4096),
        (65536, 128),
        (64, 1001),
        (1, 32768),
        (4, 50257),
        (1, 32768),
        (1, 2**21),
        (1, 2**21),
        (1, 2**21),
    )
    for (rows, columns), (dtype, kept, weight_type) in zip(sizes, cycle(types)):
        arrays = dict.fromkeys(("input", "output"), Layout.compact(dtype, rows, columns))
        affine = dict.fromkeys(("weight", "bias")[: 1 + has_bias], Layout.compact(weight_type, columns))
        yield arrays | affine | {"residual": Layout.compact(kept, rows, columns)}


def topk_samples() -> Samples:
    sizes = (4096, 128, 8), (4096, 8, 2), (1, 131072, 64), (1, 2**22, 64), (1, 131072, 1)
    for (rows, columns, k), (dtype, index) in product(sizes, zip(FLOAT, INDEX, strict=True)):
        yield {
            "input": Layout.compact(dtype, rows, columns),
            "values": Layout.compact(dtype, rows, k),
            "indices": Layout.compact(index, rows, k),
        }
