"""Contracts of the elementwise and broadcast kernels: the typed ones, whose arrays are dense, and those of `ops`."""

from itertools import zip_longest

from ...arguments.layout import Layout
from ..call import Call
from ..plan import Argument, Late
from .problem import Map, moved, region_of

MAX_RANK = 8


def describe_elementwise(operation: str, function: str, call: Call) -> Map:
    layouts = _dense_layouts(call)
    count = call.size("n")
    if count is None:
        count = call.array("a").size
        for name in layouts:
            if call.array(name).size != count:
                call.refuse(name, f"{count} elements, as a has", f"shape {layouts[name].shape}")
    for name in layouts:
        call.reach(name, (count,), (1,))
    flat = {name: (name, layout._replace(shape=(count,), strides=(1,))) for name, layout in layouts.items()}
    arguments: dict[str, Argument] = {"alpha": Late("scale")} if operation == "scale" else {}
    return Map(operation, (region_of((count,), **flat),), arguments, act_out=function)


def describe_broadcast(operation: str, call: Call) -> Map:
    return _broadcast(operation, call, _dense_layouts(call))


def describe_views(operation: str, function: str, call: Call) -> Map:
    """The arrays have any strides, and one of two operands may be a number."""
    layouts = _layouts(call)
    if len(layouts) == 3:
        return _broadcast(operation, call, layouts)
    region = region_of(layouts["out"].shape, **{name: (name, layout) for name, layout in layouts.items()})
    if operation == "copy":
        return moved(operation, region)
    number = next((name for name in "ab" if name in call.kernel.by_name and name not in layouts), "")
    return Map(operation, (region,), {"alpha": Late(number)} if number else {}, act_out=function, number=number)


def _broadcast(operation: str, call: Call, layouts: dict[str, Layout]) -> Map:
    for name in layouts:
        if call.array(name).rank > MAX_RANK:
            call.refuse(name, f"at most {MAX_RANK} axes", f"shape {layouts[name].shape}")
    a, b = layouts["a"].shape, layouts["b"].shape
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        call.refuse("b", f"a shape that broadcasts with a's, {a}", b)
    shape = tuple(right if left == 1 else left for left, right in reversed(pairs))
    if layouts["out"].shape != shape:
        call.refuse("out", f"the broadcast shape {shape}", layouts["out"].shape)
    return Map(operation, (region_of(shape, **{name: (name, layout) for name, layout in layouts.items()}),))


def _layouts(call: Call) -> dict[str, Layout]:
    """The parameters are named for their roles."""
    return {name: call.given(name) for name in ("out", "a", "b") if call.given(name)}


def _dense_layouts(call: Call) -> dict[str, Layout]:
    layouts = _layouts(call)
    for name in layouts:
        call.require_compact(name)
    return layouts
