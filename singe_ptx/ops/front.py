"""The front end of a function of `ops`: it reads the arguments, checks their shapes, and has the recipe written."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any, TypeVar

from ..arguments import scalars
from ..arguments.layout import Layout
from ..arguments.readers import is_array, read_array
from ..calling.front import Arguments, Front
from ..calling.named import MAX_PROGRAMS
from ..calling.program import Program
from ..devices.protocol import Device
from ..dtypes import short_name
from ..errors import ArgumentError
from ..kernels.plan import Late
from . import kinds
from .recipe import Recipe, View
from .shapes import Sizes, checked_shape

Array = TypeVar("Array", bound=Any)
Updated = Annotated[Any, "an array that is changed in place"]
Pair = int | tuple[int, int]
DType = Annotated[Any, "a dtype of NumPy, ml_dtypes or torch"]  # a function sees its short name

_integer = partial(scalars.integer, low=-(2**63), high=2**63 - 1, type_name="an int")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"expected a str; got {scalars.shown(value)}")
    return str(value)


_ARRAYS = (Array, Array | None, Updated, Updated | None, Array | float, Array | int)
# The numbers that a function only passes on to its kernels. It sees a `Late` for each.
_LATE: dict[Any, str] = {float: "f32", float | None: "f32", Array | float: "f32", Array | int: "i32"}
# A function sees only Python's own scalars, whose arithmetic cannot wrap as NumPy's does.
_SETTINGS: dict[Any, Callable[[Any], Any]] = {
    int: _integer,
    int | None: _integer,
    Pair: scalars.pair,
    DType: short_name,
    bool: scalars.flag,
    str: _text,
}


class Operation(Front):
    def __init__(self, function: Callable[..., Any], shapes: Mapping[str, str]) -> None:
        """`shapes` has one for each array, in the order in which they are to settle the sizes."""
        self._function, self._shapes = function, shapes
        self.name, self.summary = f"ops.{function.__name__}", function.__doc__ or ""
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters
        self.positional = tuple(name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY)
        self.arrays = [name for name, each in parameters.items() if each.annotation in _ARRAYS]
        self.updated = [name for name, each in parameters.items() if each.annotation in (Updated, Updated | None)]
        if set(self.arrays) != set(shapes):
            raise TypeError(f"{self.name} must declare the shape of each of its arrays, {', '.join(self.arrays)}")
        self._settings = {name: _SETTINGS.get(each.annotation) for name, each in parameters.items()}
        self._late = {name: _LATE[each.annotation] for name, each in parameters.items() if each.annotation in _LATE}
        self._program = lru_cache(maxsize=MAX_PROGRAMS)(self._load)

    def read(self, arguments: Arguments, name: str, value: Any) -> None:
        if name in self.updated:
            operand = arguments.operands[name] = read_array(value)
            arguments.written.add(name)
            if operand.read_only:
                raise ArgumentError(f"expected an array that may be written; got one that may not: {operand.read_only}")
        elif name in self._shapes and (name not in self._late or is_array(value)):
            kinds.require_no_gradient(value)
            operand = read_array(value)
            is_reversed = min(operand.layout.strides, default=0) < 0 and hasattr(value, "copy")
            arguments.operands[name] = read_array(value.copy()) if is_reversed else operand
        elif convert := self._settings[name]:
            arguments.settings[name] = convert(value)
        else:
            arguments.late[name] = self.scalar_converter(arguments, name)(value)

    def scalar_converter(self, arguments: Arguments, name: str) -> Callable[[float], Any]:
        return scalars.CONVERTERS[self._late[name]]

    def program(self, arguments: Arguments, device: Device) -> Program:
        layouts = tuple([(name, operand.layout) for name, operand in arguments.operands.items()])
        numbers = [(name, Late(name)) for name in arguments.late]
        return self._program(device, layouts, (*arguments.settings.items(), *numbers))

    def _load(self, device: Device, layouts: tuple[tuple[str, Layout], ...], settings: tuple) -> Program:
        recipe = Recipe(device, self.updated)
        results = self.write(recipe, dict(layouts), dict(settings))
        program = Program.of_plan(device, recipe.plan(results), recipe.separations)
        program.results = results
        return program

    def write(self, recipe: Recipe, layouts: Mapping[str, Layout], settings: Mapping[str, Any]) -> dict[str, Layout]:
        """Runs the function on stand-ins, and gives the buffers that it returns."""
        views: dict[str, View] = {}
        sizes: Sizes = {}
        for name, declared in self._shapes.items():
            if layout := layouts.get(name):
                view = View(recipe, name, name, layout)
                try:
                    if min(layout.strides, default=0) < 0 and layout.size:
                        raise ArgumentError(f"expected strides that are not negative; got {layout.strides}")
                    shape = checked_shape(declared, view.shape, sizes)
                except ArgumentError as error:
                    raise ArgumentError(f"{name}: {error}") from None
                views[name] = view.reshape(*shape)
        returned = self._function(**views, **settings)
        return {each.name: each.layout for each in ([returned] if isinstance(returned, View) else returned or ())}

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
            layouts = kinds.layouts_without_memory(tensors)
            return self.write(Recipe(None, self.updated), layouts, settings)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
