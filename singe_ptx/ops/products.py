"""Matrix products."""

from dataclasses import replace
from functools import cache
from itertools import zip_longest
from math import prod
from typing import Any

from ..arguments.layout import merge_axes
from ..dtypes import FLOAT
from ..errors import ArgumentError
from ..kernels import registry
from ..kernels.signature import Kernel
from .calling import operation
from .front import Array, DType
from .recipe import as_rows, dense, empty, matrices, run, typed


@operation(a="...a, K", b="K | ...b, K, N")
def matmul(a: Array, b: Array, out_dtype: DType = None) -> Array:
    """a @ b, with NumPy's rules for ranks and broadcasting. By default 16-bit inputs give an f32 result.

    Transposed views are not copied.
    """
    name = typed("bmm_{sums}", a)
    dtypes = ("f64",) if a.dtype == "f64" else FLOAT
    if out_dtype not in (None, *dtypes):
        raise ArgumentError(f"out_dtype: expected {' or '.join(dtypes)}, for inputs of {a.dtype}; got {out_dtype}")
    batches = _broadcast(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    out = empty(a, (*batches, *rows, *columns), out_dtype or dtypes[-1])
    if not a.recipe.device:
        return out
    b = b if columns else b.strided((*b.shape, 1), (*b.layout.strides, 1))
    if not rows or (len(a.shape) > 2 and prod(b.shape[:-2]) == 1):  # one product serves every row
        a = as_rows(a)
        batches = batches if not rows else ()
    lhs, rhs = _batch(a, batches), _batch(b, batches)
    run(_into_any(name, dtypes), out.reshape(lhs.shape[0], lhs.shape[1], rhs.shape[2]), lhs, rhs)
    return out


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=1))[::-1]
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ArgumentError(f"b: expected leading axes that broadcast with a's {list(first)}; got {list(second)}")
    return tuple(m if n == 1 else n for m, n in pairs)


def _batch(view: Any, batches: tuple[int, ...]) -> Any:
    """As [batch, rows, columns], broadcast to `batches`. It is copied if its matrices are not evenly spaced."""
    view = matrices(view)
    (*lengths, rows, columns), (*strides, down, across) = view.shape, view.layout.strides
    steps = (0,) * len(batches) + tuple(stride * (length > 1) for length, stride in zip(lengths, strides, strict=True))
    steps = steps[len(steps) - len(batches) :]
    (count, step), *others = merge_axes(batches, steps)
    if others:
        return dense(view.strided((*batches, rows, columns), (*steps, down, across))).reshape(
            prod(batches), rows, columns
        )
    return view.strided((count, rows, columns), (step if count > 1 else 0, down, across))


@cache
def _into_any(name: str, dtypes: tuple[str, ...]) -> Kernel:
    """The epilogue can round to any of them, where a kernel's name fixes one."""
    kernel = registry.kernels()[name]
    return replace(kernel, parameters=(replace(kernel.arrays[0], dtypes=dtypes), *kernel.parameters[1:]))
