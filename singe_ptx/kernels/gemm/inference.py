"""The rules by which every matrix kernel fills in omitted sizes, strides and transposes."""

from collections.abc import Mapping
from typing import NamedTuple

from ...arguments.layout import Layout
from ..call import Call
from ..stored import Stored


class Listed(NamedTuple):
    """An array as its contract lists it: the size on each axis, and the stride parameter of each but the last.

    With `flag` on, the last two axes are stored the other way round.
    """

    name: str
    sizes: tuple[str, ...]
    strides: tuple[str, ...]
    flag: str = ""


class Inferred(NamedTuple):
    sizes: dict[str, int]
    arrays: dict[str, Stored]


def infer(
    call: Call, listed: list[Listed], fixed: Mapping[str, int] | None = None, output_sizes: tuple[str, ...] = ()
) -> Inferred:
    """Settles every size and stride, and checks each array's reach.

    `fixed` sizes count as given. If one of `output_sizes` is 0, the call reaches nothing.
    """
    oriented = [_orient(call, array) for array in listed]
    sizes = dict(fixed or {})
    for name in dict.fromkeys(size for array in listed for size in array.sizes):
        if name not in sizes:
            given = call.size(name)
            sizes[name] = _size_from_shapes(call, name, oriented) if given is None else given
    arrays, is_idle = {}, not all(sizes[size] for size in output_sizes)
    for array, layout, transposed in oriented:
        shape = tuple(sizes[size] for size in array.sizes)
        strides = _strides(call, array, layout, shape)
        call.reach(array.name, (0,) * len(shape) if is_idle else shape, strides)
        arrays[array.name] = Stored(array.name, Layout(layout.dtype, shape, strides, layout.misalignment), transposed)
    return Inferred(sizes, arrays)


def _swapped(items: tuple) -> tuple:
    return (*items[:-2], items[-1], items[-2])


def _orient(call: Call, array: Listed) -> tuple[Listed, Layout, bool]:
    """The array's listing and layout with the axes in the order in which they are stored."""
    layout: Layout = call.given(array.name)
    transposed = bool(call.given(array.flag))
    if not layout.has_compact_rows:
        all_omitted = all(call.given(name) is None for name in (*array.sizes, *array.strides, array.flag))
        is_transposed_view = layout.rank == len(array.sizes) > 1 and (layout.strides[-2] == 1 or layout.shape[-2] == 1)
        if not (array.flag and all_omitted and is_transposed_view):
            unless = ", or a transposed view with its sizes, strides and flag omitted" if array.flag else ""
            call.refuse(array.name, f"a contiguous last axis{unless}", f"strides {layout.strides}")
        layout, transposed = layout._replace(shape=_swapped(layout.shape), strides=_swapped(layout.strides)), True
    return array._replace(sizes=_swapped(array.sizes)) if transposed else array, layout, transposed


def _size_from_shapes(call: Call, size: str, oriented: list[tuple[Listed, Layout, bool]]) -> int:
    found: tuple[int, str] | None = None
    for array, layout, _ in oriented:
        if size not in array.sizes:
            continue
        if not layout.known:
            call.refuse(size, f"a value, since {array.name} is a bare address", "none")
        if layout.rank != len(array.sizes):
            call.refuse(array.name, f"shape [{', '.join(array.sizes)}], since {size} is omitted", list(layout.shape))
        length = layout.shape[array.sizes.index(size)]
        found = found or (length, array.name)
        if length != found[0]:
            call.refuse(
                array.name,
                f"{size} = {found[0]}, as in {found[1]}",
                f"{length}, in shape {call.given(array.name).shape}",
            )
    assert found
    return found[0]


def _strides(call: Call, array: Listed, layout: Layout, shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1]
    for axis in reversed(range(len(shape) - 1)):
        compact = shape[axis + 1] * strides[0]
        given = call.given(array.strides[axis])
        if shape[axis] > 1 and all(shape) and given is not None:
            strides.insert(0, call.size(array.strides[axis]) or 0)
        elif shape[axis] > 1 and layout.size and layout.rank == len(shape) and layout.shape[axis] > 1:
            strides.insert(0, layout.strides[axis])
        else:
            strides.insert(0, compact)
    return tuple(strides)
