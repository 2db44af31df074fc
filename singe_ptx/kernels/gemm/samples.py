"""Calls that between them reach every value of every constant that the dense planner can choose."""

from ...arguments.layout import Layout
from ..signature import Array, Sample, Samples, Scalar

# (rows, columns, reduction), and the operands that are transposed if the kernel has flags for that.
_CASES = [
    ((4096, 4096, 4096), ()),
    ((4096, 4096, 512), ("rhs",)),
    ((3000, 3584, 2048), ("rhs",)),
    ((256, 11008, 4096), ("lhs", "rhs")),
    ((2048, 2560, 768), ("rhs",)),
    ((4224, 1152, 768), ("rhs",)),
    ((1024, 1024, 1024), ()),
    ((256, 256, 256), ()),
    ((512, 4096, 4096), ("lhs",)),
    ((16, 14336, 4096), ()),
    ((16, 14336, 4096), ("rhs",)),
    ((8, 28672, 1024), ("rhs",)),
    ((32, 2048, 8192), ("rhs",)),
    ((8192, 64, 512), ()),
    ((333, 333, 333), ()),
    ((1, 4096, 4096), ("rhs",)),
    ((64, 64, 0), ()),
]


def product_samples(
    parameters: tuple[Array | Scalar, ...], is_batched: bool, transposed: tuple[str, ...] | None
) -> Samples:
    """`transposed` names the operands that the kernel stores transposed, or is None if it has flags for that."""
    dtypes = {array.name: array.dtypes[0] for array in parameters if isinstance(array, Array)}
    batch = (1,) * is_batched
    # A compact kernel has the variants of the one with flags.
    for (m, n, k), flags in _CASES if transposed is None else _CASES[:1]:
        flipped = flags if transposed is None else transposed
        sample: Sample = {"out": Layout.compact(dtypes["out"], *batch, m, n)}
        for name, shape in (("lhs", (m, k)), ("rhs", (k, n))):
            sample[name] = Layout.compact(dtypes[name], *batch, *(shape[::-1] if name in flipped else shape))
        if transposed is None:
            sample |= {f"transpose_{name}": 1 for name in flipped}
        if "masked_rows" in dtypes:
            sample["masked_rows"] = Layout.compact("i32", *batch)
        yield sample
    if is_batched and transposed is None:  # many short tiles, which run two blocks to an SM
        many = {name: Layout.compact(dtypes[name], 4096, 32, 32) for name in ("out", "lhs", "rhs")}
        yield many | ({"masked_rows": Layout.compact("i32", 4096)} if "masked_rows" in dtypes else {})


def matvec_samples(reduction: int) -> Samples:
    yield {
        "out": Layout.compact("f32", 16384),
        "lhs": Layout.compact("f16", reduction),
        "rhs": Layout.compact("f16", 16384, reduction),
    }
