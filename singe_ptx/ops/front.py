"""The front end of a function of `ops`: it reads the arguments, checks their shapes, and has the recipe written."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any, TypeVar

from ..arguments import scalars
from ..arguments.layout import Layout
from ..arguments.readers import read_array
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
Pair = int | tuple[int, int]
DType = Annotated[Any, "a dtype of NumPy, ml_dtypes or torch"]  # a function sees its short name

_integer = partial(scalars.integer, low=-(2**63), high=2**63 - 1, type_name="an int")


def _pair(value: Any) -> tuple[int, int]:
    first, second = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    return _integer(first), _integer(second)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"expected a str; got {scalars.shown(value)}")
    return str(value)


# A function sees only Python's own scalars, whose arithmetic cannot wrap as NumPy's does.
_SETTINGS: dict[Any, Callable[[Any], Any]] = {
    int: _integer,
    int | None: _integer,
    Pair: _pair,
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
        self.arrays = [name for name, each in parameters.items() if each.annotation in (Array, Array | None)]
        if set(self.arrays) != set(shapes):
            raise TypeError(f"{self.name} must declare the shape of each of its arrays, {', '.join(self.arrays)}")
        self._settings = {name: _SETTINGS.get(each.annotation) for name, each in parameters.items()}
        self._floats = {name: Late(name) for name, each in parameters.items() if each.annotation is float}
        self._program = lru_cache(maxsize=MAX_PROGRAMS)(self._load)

    def read(self, arguments: Arguments, name: str, value: Any) -> None:
        if name in self._shapes:
            kinds.require_no_gradient(value)
            operand = read_array(value)
            is_reversed = min(operand.layout.strides, default=0) < 0 and hasattr(value, "copy")
            arguments.operands[name] = read_array(value.copy()) if is_reversed else operand
        elif convert := self._settings[name]:
            arguments.settings[name] = convert(value)
        else:
            arguments.late[name] = self.scalar_converter(arguments, name)(value)

    def scalar_converter(self, arguments: Arguments, name: str) -> Callable[[float], Any]:
        return scalars.CONVERTERS["f32"]

    def program(self, arguments: Arguments, device: Device) -> Program:
        layouts = tuple([(name, operand.layout) for name, operand in arguments.operands.items()])
        return self._program(device, layouts, tuple(arguments.settings.items()))

    def _load(self, device: Device, layouts: tuple[tuple[str, Layout], ...], settings: tuple) -> Program:
        recipe = Recipe(device)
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
                try:
                    if min(layout.strides, default=0) < 0 and layout.size:
                        raise ArgumentError(f"expected strides that are not negative; got {layout.strides}")
                    shape = checked_shape(declared, layout.shape, sizes)
                except ArgumentError as error:
                    raise ArgumentError(f"{name}: {error}") from None
                views[name] = View(recipe, name, name, layout).reshape(*shape)
        returned = self._function(**views, **settings, **self._floats)
        return {each.name: each.layout for each in ([returned] if isinstance(returned, View) else returned or ())}

    def sketch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Layout]:
        """The results of a call on tensors that have shapes, but no memory."""
        given = self.signature.bind(*args, **kwargs)
        given.apply_defaults()
        values = {name: value for name, value in given.arguments.items() if value is not None}
        try:
            layouts = kinds.layouts_without_memory({name: values[name] for name in self.arrays if name in values})
            settings = {name: convert(value) for name, value in values.items() if (convert := self._settings[name])}
            return self.write(Recipe(None), layouts, settings)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
