"""Calls that between them reach every value of every constant that the dense planner can choose."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from ...arguments.layout import Layout
from ..signature import Array, Scalar

# (rows, columns, reduction): one for each tile, then a split reduction, odd sizes, one row and an empty sum.
_SIZES = [
    (4096, 4096, 4096),
    (1024, 1024, 1024),
    (2048, 1024, 1024),
    (16, 14336, 4096),
    (16, 8192, 256),
    (32, 32768, 1024),
    (128, 4096, 14336),
    (2048, 1536, 2048),
    (333, 333, 333),
    (1, 4096, 4096),
    (64, 64, 0),
]


def product_samples(
    parameters: tuple[Array | Scalar, ...], is_batched: bool, transposed: tuple[str, ...] | None
) -> Iterator[dict[str, Any]]:
    """`transposed` names the operands that the kernel stores transposed, or is None if it has flags for that."""
    dtypes = {array.name: array.dtypes[0] for array in parameters if isinstance(array, Array)}
    choices = [(), ("rhs",), ("lhs", "rhs"), ("rhs",)] if transposed is None else [transposed]
    batch = (1,) * is_batched
    for (m, n, k), flipped in zip(_SIZES, cycle(choices), strict=False):
        sample: dict[str, Any] = {"out": Layout.compact(dtypes["out"], *batch, m, n)}
        for name, shape in (("lhs", (m, k)), ("rhs", (k, n))):
            sample[name] = Layout.compact(dtypes[name], *batch, *(shape[::-1] if name in flipped else shape))
        if transposed is None:
            sample |= {f"transpose_{name}": 1 for name in flipped}
        if "masked_rows" in dtypes:
            sample["masked_rows"] = Layout.compact("i32", *batch)
        yield sample


def matvec_samples(reduction: int) -> Iterator[dict[str, Any]]:
    yield {
        "out": Layout.compact("f32", 16384),
        "lhs": Layout.compact("f16", reduction),
        "rhs": Layout.compact("f16", 16384, reduction),
    }
