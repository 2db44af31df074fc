"""Matrix products."""

from .calling import operation
from .front import Array
from .recipe import empty, matrices, run, typed


@operation(a="M, K | batch, M, K", b="K, N | batch, K, N")
def matmul(a: Array, b: Array) -> Array:
    """[M, K] @ [K, N], or a batch of them. Transposed views are not copied. 16-bit inputs give an f32 result."""
    out = empty(a, (*a.shape[:-1], b.shape[-1]), "f64" if a.dtype == "f64" else "f32")
    run(typed("bmm_{sums}" if len(a.shape) == 3 else "matmul_{sums}", a), out, matrices(a), matrices(b))
    return out
