"""A function of `ops` runs once for each kind of call, on stand-ins for its arrays, and so writes a recipe of kernels.

The recipe becomes one plan. Arrays that the function makes and does not return lie in that plan's scratch memory.
"""

import functools
from collections.abc import Collection, Iterable
from math import prod
from typing import Any, NamedTuple

from ..arguments.layout import ALIGNMENT, Layout, compact_strides, merge_axes
from ..arguments.scalars import CONVERTERS, element_pattern
from ..array import DeviceArray, to_device
from ..calling.named import separations_of
from ..calling.program import Separation
from ..devices.protocol import Device
from ..errors import ArgumentError
from ..kernels import registry
from ..kernels.call import Call, Footprint
from ..kernels.plan import SCRATCH, Late, Plan, Pointer, TensorMap
from ..kernels.quant.formats import NF4_LEVELS
from ..kernels.signature import Array, Kernel, Scalar
from ..kernels.strided_copy import plan_strided_copy

OUT = "out"
_NAMED = {Pointer, TensorMap, Late}
_SPELLINGS = {"act": "activation"}  # of the kernels' scalars, in `ops`


class View(NamedTuple):
    """Stands for an array that starts `offset` bytes into the buffer `name`, or with no name at that address.

    A message calls it `label`.
    """

    recipe: "Recipe"
    name: str
    label: str
    layout: Layout
    offset: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.packing.shape if self.layout.packing else self.layout.shape

    @property
    def dtype(self) -> str:
        return self.layout.dtype

    def strided(self, shape: tuple[int, ...], strides: tuple[int, ...], start: int = 0) -> "View":
        """Any view of the same buffer. `start` and the strides count elements."""
        if self.layout.packing:
            raise ArgumentError(f"{self.label}: expected an array; got a QuantizedWeight")
        skipped = start * self.layout.itemsize
        layout = Layout(self.dtype, shape, strides, (self.layout.misalignment + skipped) % ALIGNMENT)
        return View(self.recipe, self.name, self.label, layout, self.offset + skipped)

    def reshape(self, *shape: int) -> "View":
        if shape == self.shape:
            return self
        if self.layout.packing:
            raise ArgumentError(f"{self.label}: expected shape {list(shape)}; got {list(self.shape)}")
        return dense(self).strided(shape, compact_strides(shape))


class _Part(NamedTuple):
    plan: Plan
    views: dict[str, View]
    scalars: dict[str, Any]  # for each late scalar of the kernel: the function's own, or a constant


class Recipe:
    """With no `device` it only makes the results' shapes, which may be symbolic, as when torch traces."""

    def __init__(self, device: Device | None, updated: Collection[str]) -> None:
        self.device, self.updated = device, updated
        self.made: dict[str, Layout] = {}
        self.separations: list[Separation] = []
        self.parts: list[_Part] = []
        self.count = 0  # of the arrays that the function has asked for, but for copies
        self.given: dict[str, Layout] = {}  # the caller's memory for an array that the function makes

    def direct(self, result: View, out: Layout) -> None:
        """Has a result of a trial recipe made in the caller's `out`, if that lies as the function would have it."""
        if (out.dtype, out.shape) != (result.dtype, result.shape):
            raise ArgumentError(f"{OUT}: expected {result.dtype}{list(result.shape)}; got {out.dtype}{list(out.shape)}")
        if min(out.strides, default=0) < 0 or out.repeats_elements():
            raise ArgumentError(f"{OUT}: expected strides that give each element its own address; got {out.strides}")
        if out.axes == result.layout.axes:
            self.given[result.name] = result.layout._replace(misalignment=out.misalignment)

    def plan(self, returned: Iterable[str]) -> Plan:
        whole, homes = Plan(), {}
        whole.reserve(max([part.plan.scratch_bytes for part in self.parts], default=0))
        for name, layout in self.made.items():
            if name not in returned:
                homes[name] = whole.reserve(layout.size * layout.itemsize) if layout.size else Pointer("")
        for plan, views, scalars in self.parts:
            starts: dict[str, tuple[str, int]] = {SCRATCH: (SCRATCH, 0)}
            for key, view in views.items():
                name, offset = homes.get(view.name) or (view.name, 0)
                starts[key] = name, offset + view.offset
            for step in plan.steps:
                renamed = {
                    key: _renamed(each, starts, scalars) for key, each in step.arguments.items() if type(each) in _NAMED
                }
                whole.steps.append(step._replace(arguments={**step.arguments, **renamed}))
        return whole


def _renamed(argument: Any, starts: dict[str, tuple[str, int]], scalars: dict[str, Any]) -> Any:
    if type(argument) is Late:
        return scalars[argument.name]
    if type(argument) is TensorMap:
        return TensorMap(_renamed(argument.base, starts, scalars), argument.tensor)
    name, offset = starts[argument.name]
    return Pointer(name, offset + argument.offset) if name else offset + argument.offset


def empty(like: View, shape: tuple[int, ...], dtype: str | None = None, strides: tuple[int, ...] | None = None) -> Any:
    """A new array. Any `strides` must leave no gaps."""
    recipe = like.recipe
    name, recipe.count = f"<array {recipe.count}>", recipe.count + 1
    layout = Layout(dtype or like.dtype, shape, strides or compact_strides(shape))
    if name in recipe.given and recipe.given[name][:3] == layout[:3]:
        return View(recipe, OUT, OUT, recipe.given[name])
    recipe.made[name] = layout
    return View(recipe, name, "the result", layout)


def zeros(like: View, shape: tuple[int, ...], dtype: str | None = None) -> Any:
    run("fill", result := empty(like, shape, dtype), 0)
    return result


@functools.cache
def _levels_on(device: Device) -> DeviceArray:
    return to_device(NF4_LEVELS, device)


def nf4_levels(like: View) -> Any:
    address = _levels_on(like.recipe.device).pointer if like.recipe.device else 0
    return View(like.recipe, "", "the levels", Layout.compact("f32", len(NF4_LEVELS)), address)


def copy_into(target: View, source: View) -> None:
    if device := source.recipe.device:
        plan = plan_strided_copy(target.layout, source.layout, device.traits)
        source.recipe.parts.append(_Part(plan, {"destination": target, "source": source}, {}))


def dense(view: Any) -> Any:
    """The array itself if it is row-major, else such a copy."""
    if view is None or not view.recipe.device or view.layout.is_compact:
        return view
    if view.name in view.recipe.updated:
        expected = (
            "an array whose leading axes are evenly spaced and whose last is contiguous, since it is changed in place"
        )
        raise ArgumentError(f"{view.label}: expected {expected}; got strides {view.layout.strides}")
    copy = View(view.recipe, f"<copy {len(view.recipe.made)}>", view.label, Layout.compact(view.dtype, *view.shape))
    view.recipe.made[copy.name] = copy.layout
    copy_into(copy, view)
    return copy


def as_rows(view: Any, kept: int = 1) -> Any:
    """With one axis for all but the last `kept`, and the last contiguous. It is copied only if it has no such view."""
    if view is None:
        return None
    if len(view.shape) == kept + 1 and view.layout.is_compact and view.shape[0] > 1:
        return view
    leading, inner = view.shape[:-kept], view.shape[-kept:]
    if view.recipe.device and view.layout.has_compact_rows and view.layout.size and not view.layout.packing:
        (count, stride), *others = merge_axes(leading, view.layout.strides[:-kept])
        if not others:
            return view.strided(
                (count, *inner), (stride if count > 1 else prod(inner), *view.layout.strides[-kept:-1], 1)
            )
    return dense(view).reshape(prod(leading), *inner)


def rows_of(view: Any) -> Any:
    """The array itself if its last axis is contiguous, else a row-major copy."""
    return view if view is None or not view.recipe.device or view.layout.has_compact_rows else dense(view)


def matrices(view: Any) -> Any:
    """The array itself if its rows or its columns are contiguous, else a row-major copy."""
    return view if not view.recipe.device or 1 in view.layout.strides[-2:] else dense(view)


def typed(pattern: str, like: View) -> str:
    """A kernel's name, with the dtype of `like` in the braces. {sums} is f32, but bf16_f32."""
    names = _typed_names(pattern)
    if like.dtype not in names:
        raise ArgumentError(f"{like.label}: expected dtype {' or '.join(names)}; got {like.dtype}")
    return names[like.dtype]


@functools.cache
def _typed_names(pattern: str) -> dict[str, str]:
    dtypes = "f16", "bf16", "f32", "f64"
    names = {each: pattern.format(each, sums=f"{each}_f32" if "16" in each else each) for each in dtypes}
    return {dtype: name for dtype, name in names.items() if name in registry.kernels()}


@functools.cache
def _late_defaults(kernel: Kernel) -> dict[str, Any]:
    return {
        each.name: each.default
        for each in kernel.parameters
        if (each.is_late if isinstance(each, Scalar) else each.number)
    }


def run(kernel: str | Kernel, *args: Any, **kwargs: Any) -> None:
    """Adds a call of a kernel, as its launcher takes it. The first argument is an array."""
    recipe, kernel = args[0].recipe, registry.kernels()[kernel] if isinstance(kernel, str) else kernel
    if not recipe.device:
        return
    given = dict(zip(kernel.by_name, args, strict=False)) | kwargs
    views, scalars = {}, _late_defaults(kernel).copy()
    settings: dict[str, Any] = {}
    try:
        for key, value in given.items():
            if type(value) is View:
                views[key], settings[key] = value, value.layout
            elif type(value) is Late:
                scalars[key] = value
            elif value is not None:
                (scalars if key in scalars else settings)[key] = _converted(kernel.by_name[key], value, views)
        settings |= {key: True for key in kernel.optional_floats if scalars[key] is not None}
        call = Call(kernel, settings)
        recipe.parts.append(_Part(kernel.plan(call.describe(), recipe.device.traits), views, scalars))
    except ArgumentError as error:
        key, _, complaint = str(error).partition(": ")
        raise ArgumentError(f"{views[key].label if key in views else _SPELLINGS.get(key, key)}: {complaint}") from None
    for each in kernel.written:
        if each.name in views and views[each.name].name not in recipe.made:  # what the function made overlaps nothing
            recipe.separations += _among_arguments(separations_of(call), views, recipe)
            break


def _converted(parameter: Any, value: Any, views: dict[str, View]) -> Any:
    try:
        if isinstance(parameter, Array):
            return CONVERTERS[parameter.number](value)
        if parameter.element_of:
            return element_pattern(value, views[parameter.element_of].dtype)
        return parameter.convert(value)
    except ArgumentError as error:
        raise ArgumentError(f"{parameter.name}: {error}") from None


def _among_arguments(separations: list[Separation], views: dict[str, View], recipe: Recipe) -> Iterable[Separation]:
    for written, other, footprints, may_coincide in separations:
        pair = views[written], views[other]
        if all(view.name and view.name not in recipe.made for view in pair):
            first, second = (Footprint(a.layout, a.offset + b.offset) for a, b in zip(footprints, pair, strict=True))
            yield Separation(pair[0].name, pair[1].name, (first, second), may_coincide)
