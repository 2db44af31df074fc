"""What a call of a reduction or a row kernel asks for."""

from dataclasses import dataclass
from math import prod

from ...arguments.layout import Layout, merge_axes
from ..call import Call

MAX_SIZE = 2**32 - 1  # of the number of rows, and of their length
MAX_K = 64


@dataclass(frozen=True)
class Rows:
    """The array parameter `name`, seen as [outer, inner, columns]. Strides count bytes."""

    name: str
    layout: Layout
    outer_stride: int
    inner_stride: int

    @property
    def is_aligned(self) -> bool:
        """Whether every row starts on a 16-byte boundary."""
        return not (self.layout.misalignment or self.outer_stride % 16 or self.inner_stride % 16)


@dataclass(frozen=True)
class Normalization:
    """`input` and `out` have the same strides. `affine` is nothing, the weight, or the weight and the bias."""

    operation: str
    rows: int
    inner_rows: int
    columns: int
    input: Rows
    out: Rows
    affine: tuple[Rows, ...]

    @property
    def row_bytes(self) -> int:
        return self.columns * self.input.layout.itemsize


@dataclass(frozen=True)
class Selection:
    rows: int
    inner_rows: int
    columns: int
    k: int
    renormalize: bool
    input: Rows
    values: Rows
    indices: Rows


@dataclass(frozen=True)
class Reduction:
    """Over the middle axis of a dense [outer, length, inner]."""

    outer: int
    length: int
    inner: int
    is_mean: bool
    input: Layout
    out: Layout


def describe_reduction(is_mean: bool, call: Call) -> Reduction:
    """Over all the elements."""
    count = call.given("n")
    return _reduction(call, is_mean, (1, call.array("a").size if count is None else count, 1), count is None)


def describe_axis_reduction(is_mean: bool, call: Call) -> Reduction:
    names = "outer", "axis_size", "inner"
    if is_inferred := any(call.given(name) is None for name in names):
        sizes = call.array("a").shape
        if len(sizes) != 3:
            call.refuse("a", "shape (outer, axis_size, inner), or all three sizes given", f"shape {sizes}")
        _check_inferred(call, dict(zip(names, sizes, strict=True)), "a")
    else:
        sizes = tuple(map(call.given, names))
    return _reduction(call, is_mean, sizes, is_inferred)


def _reduction(call: Call, is_mean: bool, sizes: tuple[int, ...], is_inferred: bool) -> Reduction:
    outer, length, inner = sizes
    out = call.given("out")
    if is_inferred and out.known and out.size != outer * inner:
        call.refuse("out", f"{outer * inner} element(s)", f"shape {out.shape}")
    return Reduction(outer, length, inner, is_mean, call.dense("a", prod(sizes)), call.dense("out", outer * inner))


def describe_dense_rows(operation: str, affine: tuple[str, ...], call: Call) -> Normalization:
    rows, columns = call.given("rows"), call.given("cols")
    if rows is None or columns is None:
        shape = call.array("input").shape
        if not shape:
            call.refuse("input", "shape (..., cols)", "shape ()")
        rows, columns = prod(shape[:-1]), shape[-1]
        _check_inferred(call, {"rows": rows, "cols": columns}, "input")
        for name, expected in {"out": shape, **dict.fromkeys(affine, (columns,))}.items():
            if call.given(name).known and call.given(name).shape != expected:
                call.refuse(name, f"shape {expected}", f"shape {call.given(name).shape}")

    def dense_rows(name: str, count: int) -> Rows:
        layout = call.dense(name, count * columns)
        return Rows(name, layout, 0, columns * layout.itemsize * (count > 1))

    weights = tuple(dense_rows(name, 1) for name in affine)
    return Normalization(operation, rows, rows, columns, dense_rows("input", rows), dense_rows("out", rows), weights)


def describe_in_place(operation: str, weight_rank: int, call: Call) -> Normalization:
    """`w` and `b` have the last `weight_rank` axes of `x`."""
    shape = _tensor_shape(call, "x")
    names = ("w", "b") if weight_rank else ()
    for name in names:
        _require_shape(call, name, shape[-weight_rank:])
    if names and call.array("b").dtype != call.array("w").dtype:
        call.refuse("b", f"the dtype of w, {call.array('w').dtype}", call.array("b").dtype)
    inner_rows, (x, *affine) = _rows_of(call, shape, "x", *names)
    return Normalization(operation, prod(shape[:2]), inner_rows, shape[2], x, x, tuple(affine))


def describe_topk(call: Call) -> Selection:
    shape, k = _tensor_shape(call, "input"), _tensor_shape(call, "values")[2]
    if k > min(MAX_K, shape[2]):
        call.refuse("values", f"at most {MAX_K} columns, and no more than the {shape[2]} of input", k)
    if shape[2] >= 2**31 or prod(shape) >= 2**40:
        call.refuse("input", "fewer than 2**31 columns, and 2**40 elements in all", f"shape {shape}")
    for name in ("values", "indices"):
        _require_shape(call, name, (*shape[:2], k))
    inner_rows, arrays = _rows_of(call, shape, "input", "values", "indices")
    return Selection(prod(shape[:2]), inner_rows, shape[2], k, call.given("renormalize"), *arrays)


def _check_inferred(call: Call, sizes: dict[str, int], source: str) -> None:
    for name, size in sizes.items():
        call.redundant(name, size, f"what the shape of {source} gives")
        if size > MAX_SIZE:
            call.refuse(source, f"a shape that gives {name} below 2**32", f"shape {call.array(source).shape}")


def _tensor_shape(call: Call, name: str, rank: int = 3) -> tuple[int, ...]:
    shape = call.rows(name, rank).shape
    if not call.array(name).rank:
        call.refuse(name, "at least one axis", "shape ()")
    if max(prod(shape[:-1]), shape[-1]) > MAX_SIZE:
        call.refuse(name, "fewer than 2**32 rows, of fewer than 2**32 elements", f"shape {call.array(name).shape}")
    return shape


def _require_shape(call: Call, name: str, shape: tuple[int, ...]) -> None:
    if _tensor_shape(call, name, len(shape)) != shape:
        call.refuse(name, f"shape {shape}", f"shape {call.array(name).shape}")


def _rows_of(call: Call, shape: tuple[int, ...], *names: str) -> tuple[int, list[Rows]]:
    """The length of the inner axis of rows, and the arrays; those without a leading axis repeat along it."""
    layouts = [call.array(name) for name in names]
    strides = [(0, 0, *(stride * layout.itemsize for stride in layout.strides))[-3:-1] for layout in layouts]
    unused = (1,) + (0,) * len(names)
    axes = merge_axes(shape[:2], *strides) if prod(shape[:2]) > 1 and shape[2] else []
    outer, inner = [unused, unused, *axes][-2:]
    return inner[0], list(map(Rows, names, layouts, outer[1:], inner[1:]))
