"""Calls that between them reach every variant of the dense planner."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from ...arguments.layout import Layout

# (rows, columns, reduction): wide tiles, narrow tiles, one block to a cluster, and rows that TMA cannot reach.
_SIZES = [(4096, 4096, 4096), (1024, 1024, 1024), (128, 32768, 512), (128, 1024, 512), (333, 333, 333)]


def plain_samples(dtype: str, out_dtype: str) -> Iterator[dict[str, Any]]:
    for (m, n, k), transpose_lhs, transpose_rhs in product(_SIZES, (0, 1), (0, 1)):
        yield {
            "out": Layout.compact(out_dtype, m, n),
            "lhs": Layout.compact(dtype, *((k, m) if transpose_lhs else (m, k))),
            "rhs": Layout.compact(dtype, *((n, k) if transpose_rhs else (k, n))),
            "transpose_lhs": transpose_lhs,
            "transpose_rhs": transpose_rhs,
        }
