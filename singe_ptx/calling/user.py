"""The front end of a user's own PTX."""

import inspect
import keyword
import re
import struct
from collections.abc import Callable
from functools import cache, lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from ..arguments import scalars
from ..arguments.readers import is_array, read_array
from ..devices.protocol import Device, TensorShape, code_of
from ..devices.traits import Geometry, Sides, sides
from ..errors import ArgumentError
from ..kernels import plan
from ..kernels.plan import Argument, Code, Late, Pointer
from ..source.parser import parse
from ..source.syntax import Variable
from ..tensor_map import TensorMap
from .front import Arguments, Front, signature_of
from .program import LoadedStep, Program

_REQUIRED = inspect.Parameter.empty
_GEOMETRY = {"grid": _REQUIRED, "block": _REQUIRED, "cluster": None, "shared_bytes": 0}
_FLAGS = "cooperative", "dependent"
_POINTERS = "u64", "s64", "b64"
_MAX_PROGRAMS = 256


class UserKernel(Front):
    def __init__(self, code_for: Callable[[int], Code], tier: int) -> None:
        """`code_for` gives the code for a tier, and `tier` is the one that is expected."""
        self._code_for = cache(code_for)
        self._code = code = self._code_for(tier)
        self.name, self.summary = code.entry.name, f"An entry of {code.source.name}."
        self._parameters: dict[str, Variable] = {}
        for parameter in code.entry.parameters:
            name = re.sub(r"\W", "_", parameter.name)
            while keyword.iskeyword(name) or name in (*_GEOMETRY, "stream", *self._parameters):
                name += "_"
            self._parameters[name] = parameter
        self.positional = tuple(self._parameters)
        # A parameter keeps its name, and then the flag of that name is the one that gives way.
        self._flags = {flag + "_" * (flag in self._parameters): flag for flag in _FLAGS}
        options = _GEOMETRY | dict.fromkeys(_own_geometry(code))
        by_position = partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
        by_name = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        self.signature = signature_of(
            [by_position(name, annotation=_type_of(parameter)) for name, parameter in self._parameters.items()]
            + [by_name(name, default=default, annotation="int") for name, default in options.items()]
            + [by_name(name, default=False, annotation="bool") for name in self._flags]
        )
        self._program = lru_cache(maxsize=_MAX_PROGRAMS)(self._load)

    def read_all(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        def nulled(name: str, value: Any) -> Any:
            is_pointer = name in self._parameters and _type_of(self._parameters[name]) in _POINTERS
            return 0 if value is None and is_pointer else value

        args = (*map(nulled, self.positional, args), *args[len(self.positional) :])
        return super().read_all(args, {name: nulled(name, value) for name, value in kwargs.items()})

    def read(self, arguments: Arguments, name: str, value: Any) -> None:
        if name in self._flags:
            arguments.settings[name] = scalars.flag(value)
        elif name in _GEOMETRY:
            arguments.settings[name] = _geometry_value(name, value)
        elif isinstance(value, TensorMap):
            if (parameter := self._parameters[name]).nbytes != 128 or parameter.alignment < 64:
                needs = "a TensorMap, which needs `.param .align 64 .b8 NAME[128]`"
                raise ArgumentError(f"expected a {_type_of(parameter)} value; got {needs}")
            arguments.operands[name], arguments.settings[name] = value._read()
        elif not is_array(value):
            arguments.late[name] = _convert(self._parameters[name], value)
        elif _type_of(self._parameters[name]) not in _POINTERS:
            raise ArgumentError(f"expected a {_type_of(self._parameters[name])} value; got an array")
        else:
            operand = arguments.operands[name] = read_array(value)
            if operand.layout.packing:
                raise ArgumentError("expected a plain array; got a quantised weight, whose layout is private")
            if operand.on_host and not operand.layout.is_compact and min(operand.layout.strides) < 0:
                raise ArgumentError(f"expected strides that are not negative; got {operand.layout.strides}")
            if not operand.read_only:
                arguments.written.add(name)

    def scalar_converter(self, arguments: Arguments, name: str) -> Callable[[float], Any]:
        return partial(_convert, self._parameters[name])

    def program(self, arguments: Arguments, device: Device) -> Program:
        return self._program(device, tuple(arguments.settings.items()))

    def _load(self, device: Device, settings: tuple[tuple[str, Any], ...]) -> Program:
        code, given = self._code_for(device.traits.tier), dict(settings)
        if list(map(_type_of, code.entry.parameters)) != list(map(_type_of, self._code.entry.parameters)):
            raise ArgumentError(f"the template has other parameters for {device!r}; give from_template that device")
        maps: dict[str, TensorShape] = {name: given.pop(name) for name in self._parameters if name in given}
        flags = {flag: given.pop(name) for name, flag in self._flags.items()}
        flags["dependent"] &= device.traits.arch >= 90
        geometry = Geometry(**_own_geometry(code) | given | flags)
        arguments: list[Argument] = [
            plan.TensorMap(Pointer(name), maps[name]) if name in maps else Late(name) for name in self._parameters
        ]
        step = LoadedStep(device, code, geometry, arguments, code.source.name)
        return Program(device, [step] if prod(geometry.grid) else [])

    def variable(self, name: str, device: Device) -> tuple[int, int]:
        """Its address and its size."""
        source = self._code_for(device.traits.tier).source
        sizes = {
            each.name: each.nbytes
            for each in parse(source).variables
            if each.space in ("global", "const") and each.linkage != "extern"
        }
        if not isinstance(name, str) or name not in sizes:
            expected = f"a .global or .const variable of {source.name} ({', '.join(sizes) or 'it has none'})"
            raise ArgumentError(f"name: expected {expected}; got {scalars.shown(name)}")
        return device.variable(source, name), sizes[name]


def _own_geometry(code: Code) -> dict[str, Any]:
    """What the code itself says about its launch."""
    block = code.entry.tuning.get("reqntid", code.exports.get("THREADS"))
    stated = {"block": block, "shared_bytes": code.exports.get("SHARED_BYTES")}
    return {name: _geometry_value(name, value) for name, value in stated.items() if value is not None}


def _geometry_value(name: str, value: Any) -> Any:
    return scalars.CONVERTERS["u32"](value) if name == "shared_bytes" else _sides(value, least=int(name != "grid"))


def _type_of(parameter: Variable) -> str:
    is_struct = parameter.dimensions or parameter.vector > 1 or parameter.nbytes > 8
    return f"{parameter.nbytes}-byte struct" if is_struct else parameter.type


def _sides(value: Any, least: int) -> Sides:
    lengths = scalars.lengths(value, "one to three sides")
    if not 1 <= len(lengths) <= 3 or min(lengths) < least:
        raise ArgumentError(f"expected one to three sides of {least} or more; got {lengths}")
    return sides(lengths)


def _convert(parameter: Variable, value: Any) -> Any:
    kind, bits = _type_of(parameter), 8 * parameter.nbytes
    if kind.endswith("struct") or isinstance(value, bytes | bytearray):
        data = value.tobytes() if isinstance(value, np.generic) else value
        if not isinstance(data, bytes | bytearray) or len(data) != parameter.nbytes:
            got = f"{len(data)} bytes" if isinstance(data, bytes | bytearray) else scalars.shown(value)
            raise ArgumentError(f"expected {parameter.nbytes} bytes; got {got}")
        return struct.unpack(f"<{code_of(parameter)}", data)[0]
    if (known := kind.replace("s", "i")) in scalars.CONVERTERS:
        return scalars.CONVERTERS[known](value)
    # Untyped bits: only the argument can say whether 2 means an integer or a float.
    if isinstance(value, np.generic) and value.nbytes == parameter.nbytes:
        return int.from_bytes(value.tobytes(), "little")
    if isinstance(value, int | np.integer):
        return scalars.integer(value, -(2 ** (bits - 1)), 2**bits - 1, kind) % 2**bits
    raise ArgumentError(
        f"expected an integer or a {bits}-bit NumPy scalar, since .{kind} has no type; got {scalars.shown(value)}"
    )
