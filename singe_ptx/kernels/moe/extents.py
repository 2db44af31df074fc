"""Checks shared by the kernels whose index data chooses rows: it may choose whatever the arrays hold."""

from ...arguments.layout import Layout
from ..call import Call
from ..stored import Stored
from .problem import MAX_SIZE

UNLIMITED = 2**31  # no i32 index reaches it


def require_extents(call: Call) -> None:
    """Refuses bare addresses, since the arrays' extents bound the index data."""
    for array in call.kernel.arrays:
        call.array(array.name)


def limited(call: Call, name: str, size: int) -> int:
    if size > MAX_SIZE:
        call.refuse(name, f"a size of at most {MAX_SIZE}", size)
    return size


def compact(call: Call, name: str) -> Layout:
    call.require_compact(name)
    return call.array(name)


def leading_length(call: Call, name: str, omitted: str) -> int:
    layout = call.array(name)
    if layout.rank != 2:
        call.refuse(name, f"a matrix, since {omitted} is omitted", f"shape {layout.shape}")
    return layout.shape[0]


def count_from(call: Call, name: str, each: int, formula: str) -> int | None:
    """How many items of `each` elements the redundant length `name` stands for, if it says."""
    length = call.size(name)
    if length is not None and (length % each if each else length):
        call.refuse(name, f"a multiple of {formula} = {each}", length)
    return None if length is None else length // each if each else 0


def choices_per_token(call: Call, assignments: int) -> int:
    """`top_k`, which by default is what the rows of `input` imply."""
    if top_k := call.size("top_k", least=1):
        return top_k
    if not assignments:
        return 1
    tokens = leading_length(call, "input", "top_k")
    if not tokens or assignments % tokens:
        call.refuse("input", f"a number of rows that divides {assignments}, since top_k is omitted", tokens)
    return assignments // tokens


def fit(layout: Layout, stride: int, width: int) -> int:
    """How many pieces of `width` elements, `stride` apart, lie in an array."""
    if layout.span < width:
        return 0
    return min((layout.span - width) // stride + 1, UNLIMITED) if width and stride else UNLIMITED


def leading_stride(call: Call, name: str, parameter: str, rank: int, if_compact: int) -> int:
    """The stride of an array's first axis, whose length is left open."""
    layout, given = call.array(name), call.size(parameter)
    if given is not None:
        return given
    return layout.strides[0] if layout.size and layout.rank == rank and layout.shape[0] > 1 else if_compact


def reached(
    call: Call, name: str, shape: tuple[int, ...], strides: tuple[int, ...], transposed: bool = False
) -> Stored:
    call.reach(name, shape, strides)
    layout = call.array(name)
    return Stored(name, Layout(layout.dtype, shape, strides, layout.misalignment), transposed)


def rows_held(call: Call, name: str, parameter: str, width: int) -> tuple[int, int]:
    """How many rows an array holds, and their stride."""
    stride = leading_stride(call, name, parameter, 2, width)
    return fit(call.array(name), stride, width), stride
