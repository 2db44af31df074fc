"""What a call of a reduction or a row kernel asks for."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ...arguments.layout import Layout
from ..call import Call
from ..plan import Argument, Late, Pointer

MAX_SIZE = 2**32 - 1  # of the number of rows, and of their length
MAX_K = 64
_AFFINE = "weight", "bias"


class Rows(NamedTuple):
    """The array parameter `name`, seen as [outer, inner, columns]. Strides count bytes."""

    name: str
    layout: Layout
    outer_stride: int
    inner_stride: int

    @property
    def is_aligned(self) -> bool:
        """Whether every row starts on a 16-byte boundary."""
        return not (self.layout.misalignment or self.outer_stride % 16 or self.inner_stride % 16)

    def arguments(self, role: str) -> dict[str, Argument]:
        strides = {f"{role}_outer_stride": self.outer_stride, f"{role}_inner_stride": self.inner_stride}
        return {role: Pointer(self.name), **strides}


class Normalization(NamedTuple):
    """`arrays` go by their roles in the kernel: "input", "out", and any of "residual", "weight" and "bias"."""

    operation: str
    rows: int
    inner_rows: int
    columns: int
    arrays: dict[str, Rows]
    weight_offset: Late | float = 0.0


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
    """Over the middle axis of [outer, length, inner], into a dense array. The input's strides count elements."""

    outer: int
    length: int
    inner: int
    is_mean: bool
    input: Layout
    out: Layout
    outer_stride: int
    length_stride: int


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
    arrays = call.dense("a", prod(sizes)), call.dense("out", outer * inner)
    return Reduction(outer, length, inner, is_mean, *arrays, length * inner, inner)


def describe_view_reduction(call: Call) -> Reduction:
    a = call.rows("a", 3)
    outer, length, inner = a.shape
    is_one_row = outer == inner == a.strides[1] == 1
    if max(a.shape) > MAX_SIZE and not is_one_row:
        call.refuse("a", "fewer than 2**32 elements along the axes, before them and after them", a.shape)
    out = call.dense("out", outer * inner)
    return Reduction(outer, length, inner, call.given("is_mean"), a, out, *a.strides[:2])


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

    arrays = {name: dense_rows(name, rows) for name in ("input", "out")}
    arrays |= {role: dense_rows(name, 1) for role, name in zip(_AFFINE, affine, strict=False)}
    return Normalization(operation, rows, rows, columns, arrays)


def describe_in_place(operation: str, weight_rank: int, call: Call) -> Normalization:
    """`w` and `b` have the last `weight_rank` axes of `x`."""
    shape = _tensor_shape(call, "x")
    names = ("w", "b") if weight_rank else ()
    for name in names:
        _require_shape(call, name, shape[-weight_rank:])
    if names and call.array("b").dtype != call.array("w").dtype:
        call.refuse("b", f"the dtype of w, {call.array('w').dtype}", call.array("b").dtype)
    inner_rows, (x, *affine) = _rows_of(call, shape, "x", *names)
    arrays = {"input": x, "out": x, **dict(zip(_AFFINE, affine, strict=False))}
    return Normalization(operation, prod(shape[:2]), inner_rows, shape[2], arrays)


def describe_views(operation: str, call: Call) -> Normalization:
    """Each array has its own dtype and strides. All but `input` and `output` may be absent."""
    shape, roles = _tensor_shape(call, "input"), {"input": "input"}
    for name, role in ("output", "out"), ("residual", "residual"), ("weight", "weight"), ("bias", "bias"):
        if call.given(name):
            _require_shape(call, name, shape[2:] if name in _AFFINE else shape)
            roles[name] = role
    inner_rows, arrays = _rows_of(call, shape, *roles)
    offset = Late("weight_offset") if "weight_offset" in call.kernel.by_name else 0.0
    by_role = dict(zip(roles.values(), arrays, strict=True))
    return Normalization(operation, shape[0] * shape[1], inner_rows, shape[2], by_role, offset)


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
    if not call.given(name).shape:
        call.refuse(name, "at least one axis", "shape ()")
    if prod(shape[:-1]) > MAX_SIZE or shape[-1] > MAX_SIZE:
        call.refuse(name, "fewer than 2**32 rows, of fewer than 2**32 elements", f"shape {call.array(name).shape}")
    return shape


def _require_shape(call: Call, name: str, shape: tuple[int, ...]) -> None:
    layout = call.array(name)
    call.require_compact_rows(name)
    if not layout.shape or (1,) * (len(shape) - len(layout.shape)) + layout.shape != shape:
        call.refuse(name, f"shape {shape}", f"shape {layout.shape}")


def _rows_of(call: Call, shape: tuple[int, ...], *names: str) -> tuple[int, list[Rows]]:
    """The length of the inner axis of rows, and the arrays; those without a leading axis repeat along it."""
    (outer, inner, _), arrays = shape, []
    for name in names:
        layout = call.given(name)
        outer_stride, inner_stride, _ = (0, 0, *layout.strides)[-3:]
        size = layout.itemsize
        arrays.append(Rows(name, layout, outer_stride * size * (outer > 1), inner_stride * size * (inner > 1)))
    if outer == 1:
        return inner, arrays
    if inner == 1:
        return outer, [Rows(name, layout, 0, stride) for name, layout, stride, _ in arrays]
    are_even = all(array.outer_stride == inner * array.inner_stride for array in arrays)
    return outer * inner if are_even else inner, arrays
