"""The front end of the package's own kernels."""

import inspect
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from ..arguments.layout import Layout
from ..arguments.readers import is_array, read_address, read_array
from ..arguments.scalars import CONVERTERS, element_pattern
from ..devices.protocol import Device
from ..errors import ArgumentError
from ..kernels import registry
from ..kernels.call import Call
from ..kernels.plan import Variant
from ..kernels.signature import REQUIRED, Array, Kernel, Scalar
from .front import Arguments, Front, signature_of
from .program import Program, Separation

MAX_PROGRAMS = 2048


class NamedKernel(Front):
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.name, self.summary = kernel.name, kernel.summary
        self.positional = tuple(parameter.name for parameter in kernel.parameters if not parameter.keyword_only)
        self.signature = signature_of([_python_parameter(parameter) for parameter in kernel.parameters])

    def read(self, arguments: Arguments, name: str, value: Any) -> None:
        parameter = self._kernel.by_name[name]
        if isinstance(parameter, Scalar):
            convert = self.scalar_converter(arguments, name)
            (arguments.late if parameter.is_late else arguments.settings)[name] = convert(value)
            return
        if parameter.number and not is_array(value):
            arguments.late[name] = self.scalar_converter(arguments, name)(value)
            return
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            if len(parameter.dtypes) > 1:
                raise ArgumentError(
                    "expected an array of known dtype (see DeviceArray.from_pointer); got a bare address"
                )
            operand = read_address(int(value), parameter.dtypes[0])
        else:
            operand = read_array(value)
        if parameter.role != "in":
            if operand.read_only:
                raise ArgumentError(f"expected an array that may be written; got one that may not: {operand.read_only}")
            arguments.written.add(name)
        arguments.operands[name] = operand

    def scalar_converter(self, arguments: Arguments, name: str) -> Callable[[float], Any]:
        parameter = self._kernel.by_name[name]
        if isinstance(parameter, Array):
            return CONVERTERS[parameter.number]
        if parameter.element_of:
            return partial(element_pattern, dtype=arguments.operands[parameter.element_of].layout.dtype)
        return parameter.convert

    def program(self, arguments: Arguments, device: Device) -> Program:
        layouts = ((name, operand.layout) for name, operand in arguments.operands.items())
        floats = ((name, True) for name in self._kernel.optional_floats if name in arguments.late)
        return _program(self._kernel, device, (*layouts, *arguments.settings.items(), *floats))

    def variants(self, device: Device, layouts: dict[str, Layout], arguments: Arguments) -> list[Variant]:
        floats = {name: True for name in self._kernel.optional_floats if name in arguments.late}
        plan = self._kernel.plan(Call(self._kernel, layouts | arguments.settings | floats).describe(), device.traits)
        return [step.variant for step in plan.steps]


@cache
def _front(kernel: Kernel) -> NamedKernel:
    return NamedKernel(kernel)


def named_kernel(name: str) -> NamedKernel:
    return _front(registry.find(name))


@lru_cache(maxsize=MAX_PROGRAMS)
def _program(kernel: Kernel, device: Device, arguments: tuple[tuple[str, Any], ...]) -> Program:
    call = Call(kernel, dict(arguments))
    return Program.of_plan(device, kernel.plan(call.describe(), device.traits), separations_of(call))


def separations_of(call: Call) -> list[Separation]:
    """Of a call that has been described."""
    footprints = {name: footprint for name, footprint in call.footprints().items() if footprint.layout.size}
    return [
        Separation(array.name, other, (footprints[array.name], footprints[other]), other in array.same_view_as)
        for array in call.kernel.written
        if array.name in footprints
        for other in footprints
        if other != array.name
    ]


def _python_parameter(parameter: Array | Scalar) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY if parameter.keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
    default = inspect.Parameter.empty if parameter.default is REQUIRED else parameter.default
    return inspect.Parameter(parameter.name, kind, default=default, annotation=parameter.annotation)
