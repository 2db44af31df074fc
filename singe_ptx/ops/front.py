"""The front end of a function of `ops`: it reads the arguments, checks their shapes, and has the recipe written."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any, NamedTuple, TypeVar

from ..arguments import scalars
from ..arguments.layout import Layout
from ..arguments.readers import is_array, read_array
from ..calling.front import Arguments, Front
from ..calling.program import LoadedStep, Program, Separation
from ..calling.repeat import MAX_REPEATS
from ..devices.protocol import Device
from ..dtypes import short_name
from ..errors import ArgumentError
from ..kernels.call import Footprint
from ..kernels.plan import Late, Loadable, Variant
from . import kinds
from .ranges import Layouts, Ranges
from .recipe import OUT, Recipe, View, copy_into
from .shapes import Sizes, checked_shape

Array = TypeVar("Array", bound=Any)
Updated = Annotated[Any, "an array that is changed in place"]
OneOrTwo: Any = Array | tuple[Array, Array]  # type: ignore[valid-type]
Pair = int | tuple[int, int]
Axes = int | tuple[int, ...] | None  # a function sees a tuple, or None
DType = Annotated[Any, "a dtype of NumPy, ml_dtypes or torch"]  # a function sees its short name
Zero = Annotated[float, "a parameter of another library's function, whose other values are refused"]

_integer = partial(scalars.integer, low=-(2**63), high=2**63 - 1, type_name="an int")


def _integers(value: Any) -> tuple[int, ...]:
    return tuple(map(_integer, value if isinstance(value, tuple | list) else [value]))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"expected a str; got {scalars.shown(value)}")
    return str(value)


_ARRAYS = (Array, Array | None, Updated, Updated | None, Array | float, Array | int)
# The numbers that a function only passes on to its kernels. It sees a `Late` for each.
_LATE: dict[Any, str] = {float: "f32", float | None: "f32", Array | float: "f32", Array | int: "i32", Zero: "zero"}
# A function sees only Python's own scalars, whose arithmetic cannot wrap as NumPy's does.
_SETTINGS: dict[Any, Callable[[Any], Any]] = {
    int: _integer,
    int | None: _integer,
    Pair: scalars.pair,
    Axes: _integers,
    DType: short_name,
    bool: scalars.flag,
    str: _text,
}


class _Outline(NamedTuple):
    """A program that is yet to be loaded."""

    steps: list[Loadable]
    scratch_bytes: int
    separations: list[Separation]
    results: list[tuple[str, Layout]]


class Operation(Front):
    def __init__(self, function: Callable[..., Any], shapes: Mapping[str, str], counted: str | None = None) -> None:
        """`shapes` has one for each array, in the order in which they are to settle the sizes."""
        self._function, self._shapes = function, shapes
        self.name, self.summary = f"ops.{function.__name__}", function.__doc__ or ""
        self.signature = self.public_signature = inspect.signature(function)
        parameters = self.signature.parameters
        if self.signature.return_annotation in (Array, OneOrTwo):
            out = inspect.Parameter(OUT, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Updated | None)
            self.public_signature = self.signature.replace(parameters=[*parameters.values(), out])
        self.defaults = {name: each.default for name, each in self.public_signature.parameters.items()}
        self.positional = tuple(name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY)
        self.arrays = [name for name, each in parameters.items() if each.annotation in _ARRAYS]
        self.updated = {
            position: name
            for position, (name, each) in enumerate(parameters.items())
            if each.annotation in (Updated, Updated | None)
        }
        self._written = {*self.updated.values(), OUT}
        if set(self.arrays) != set(shapes):
            raise TypeError(f"{self.name} must declare the shape of each of its arrays, {', '.join(self.arrays)}")
        self._settings = {name: _SETTINGS.get(each.annotation) for name, each in parameters.items()}
        self._late = {name: _LATE[each.annotation] for name, each in parameters.items() if each.annotation in _LATE}
        self.program_for = lru_cache(maxsize=MAX_REPEATS)(self._load)
        self._ranges = Ranges(self._outline, counted or self.arrays[0])

    def read(self, arguments: Arguments, name: str, value: Any) -> None:
        if name in self._written:
            operand = arguments.operands[name] = read_array(value)
            arguments.written.add(name)
            if operand.read_only:
                raise ArgumentError(f"expected an array that may be written; got one that may not: {operand.read_only}")
        elif name in self._shapes and (name not in self._late or is_array(value)):
            kinds.require_no_gradient(value)
            operand = read_array(value)
            is_reversed = hasattr(value, "copy") and min(operand.layout.strides, default=0) < 0
            arguments.operands[name] = read_array(value.copy()) if is_reversed else operand
        elif convert := self._settings[name]:
            arguments.settings[name] = convert(value)
        else:
            arguments.late[name] = self.scalar_converter(arguments, name)(value)

    def scalar_converter(self, arguments: Arguments, name: str) -> Callable[[float], Any]:
        return scalars.CONVERTERS[self._late[name]]

    def program(self, arguments: Arguments, device: Device) -> Program:
        return self.program_for(device, *self.key_of(arguments))

    def key_of(self, arguments: Arguments) -> tuple[Layouts, tuple]:
        """All that a program depends on, but for its device."""
        layouts = tuple([(name, operand.layout) for name, operand in arguments.operands.items()])
        return layouts, (*arguments.settings.items(), *[(name, Late(name)) for name in arguments.late])

    def variants(self, device: Device, layouts: dict[str, Layout], arguments: Arguments) -> list[Variant]:
        given = tuple((name, layout) for name, layout in layouts.items() if name in self.defaults)  # and not results
        return [step.variant for step in self._ranges.plan(device, given, self.key_of(arguments)[1]).steps]

    def _load(self, device: Device, layouts: Layouts, settings: tuple) -> Program:
        steps, scratch_bytes, separations, results = self._ranges.plan(device, layouts, settings)
        program = Program(device, [LoadedStep(device, *step) for step in steps], scratch_bytes, separations)
        program.results = dict(results)
        return program

    def _outline(self, device: Device, layouts: Layouts, settings: tuple) -> _Outline:
        recipe, results = self._write(device, dict(layouts), dict(settings))
        plan = recipe.plan(results)
        steps = [step.loadable() for step in plan.steps]
        return _Outline(steps, plan.scratch_bytes, recipe.separations, list(results.items()))

    def _write(
        self, device: Device | None, layouts: dict[str, Layout], settings: dict[str, Any]
    ) -> tuple[Recipe, dict[str, Layout]]:
        """The recipe, and the buffers that a call must make and return."""
        recipe = Recipe(device, self._written)
        if out := layouts.get(OUT):
            settings = {"out_dtype": out.dtype} | settings if "out_dtype" in self._settings else settings
            result, *_ = self._returned(Recipe(None, self._written), layouts, settings)
            recipe.direct(result, out)
        returned = self._returned(recipe, layouts, settings)
        if out and (result := returned.pop(0)).name != OUT:
            copy_into(View(recipe, OUT, OUT, out), result)
        elif out and any(view.name == OUT for part in recipe.parts[:-1] for view in part.views.values()):
            # An earlier kernel's writes must not reach what a later one reads.
            others = ((name, layout) for name, layout in layouts.items() if name != OUT and layout.size and out.size)
            recipe.separations += [
                Separation(OUT, name, (Footprint(out), Footprint(each)), False) for name, each in others
            ]
        return recipe, {each.name: each.layout for each in returned}

    def _returned(self, recipe: Recipe, layouts: Mapping[str, Layout], settings: Mapping[str, Any]) -> list[View]:
        """Runs the function on stand-ins."""
        views: dict[str, View] = {}
        sizes: Sizes = {}
        for name, declared in self._shapes.items():
            if layout := layouts.get(name):
                view = View(recipe, name, name, layout)
                try:
                    if layout.strides and min(layout.strides) < 0 and layout.size:
                        raise ArgumentError(f"expected strides that are not negative; got {layout.strides}")
                    shape = checked_shape(declared, view.shape, sizes)
                except ArgumentError as error:
                    raise ArgumentError(f"{name}: {error}") from None
                views[name] = view.reshape(*shape)
        returned = self._function(**views, **settings)
        return [returned] if isinstance(returned, View) else list(returned or ())

    def sketch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Layout]:
        """The results of a call on tensors that have shapes, but no memory."""
        given = self.signature.bind(*args, **kwargs)
        given.apply_defaults()
        values = {name: value for name, value in given.arguments.items() if value is not None}
        try:
            tensors = {
                name: value for name, value in values.items() if name in self._shapes and hasattr(value, "shape")
            }
            settings = {name: convert(value) for name, value in values.items() if (convert := self._settings[name])}
            settings |= {name: Late(name) for name in values if name in self._late and name not in tensors}
            return self._write(None, kinds.layouts_without_memory(tensors), settings)[1]
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
