"""The front end of a user's own PTX. The text goes to the device as it is, never through a template."""

import inspect
import keyword
import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..arguments import scalars
from ..arguments.readers import is_array, read_array
from ..devices.protocol import Device
from ..devices.traits import Geometry, Sides, sides
from ..errors import ArgumentError
from ..kernels.plan import Argument, Code, Late
from ..source import text
from ..source.parser import parse
from ..source.syntax import Variable
from .front import Arguments, Front, signature_of
from .program import LoadedStep, Program

_REQUIRED = inspect.Parameter.empty
_GEOMETRY = {"grid": _REQUIRED, "block": _REQUIRED, "cluster": None, "shared_bytes": 0}
_MAX_PROGRAMS = 256


class UserKernel(Front):
    def __init__(self, ptx: str | os.PathLike[str], entry: str | None) -> None:
        self._code = _read(ptx, entry)
        self.name, self.summary = self._code.entry.name, f"An entry of {self._code.source.name}."
        self._parameters: dict[str, Variable] = {}
        for parameter in self._code.entry.parameters:
            name = re.sub(r"\W", "_", parameter.name)
            while keyword.iskeyword(name) or name in (*_GEOMETRY, "stream", *self._parameters):
                name += "_"
            self._parameters[name] = parameter
        self.positional = tuple(self._parameters)
        by_position = partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
        by_name = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        self.signature = signature_of(
            [by_position(name, annotation=_type_of(parameter)) for name, parameter in self._parameters.items()]
            + [by_name(name, default=default, annotation="int") for name, default in _GEOMETRY.items()]
        )
        self._program = lru_cache(maxsize=_MAX_PROGRAMS)(self._load)

    def read(self, arguments: Arguments, name: str, value: Any) -> None:
        if name == "shared_bytes":
            arguments.settings[name] = scalars.CONVERTERS["u32"](value)
        elif name in _GEOMETRY:
            arguments.settings[name] = _sides(value, least=0 if name == "grid" else 1)
        elif not is_array(value):
            arguments.late[name] = _convert(self._parameters[name], value)
        elif _type_of(self._parameters[name]) not in ("u64", "s64", "b64"):
            raise ArgumentError(f"expected a {_type_of(self._parameters[name])} value; got an array")
        else:
            operand = arguments.operands[name] = read_array(value)
            layout = operand.layout
            if operand.on_host and not layout.is_compact:
                got = f"shape {layout.shape} with strides {layout.strides}"
                raise ArgumentError(f"expected a host array that is contiguous and row-major; got {got}")
            if not operand.read_only:
                arguments.written.add(name)

    def scalar_converter(self, arguments: Arguments, name: str) -> Callable[[float], Any]:
        return partial(_convert, self._parameters[name])

    def program(self, arguments: Arguments, device: Device) -> Program:
        return self._program(device, Geometry(**arguments.settings))

    def _load(self, device: Device, geometry: Geometry) -> Program:
        arguments: list[Argument] = [Late(name) for name in self._parameters]
        step = LoadedStep(device, self._code, geometry, arguments, self._code.source.name)
        return Program(device, [step] if prod(geometry.grid) else [])


def _read(ptx: str | os.PathLike[str], name: str | None) -> Code:
    if isinstance(ptx, os.PathLike):
        source = text.from_file(Path(ptx))
    elif not isinstance(ptx, str):
        raise ArgumentError(f"from_ptx: source: expected a Path, or a str of PTX text; got {type(ptx).__name__}")
    elif ptx.lower().endswith(".ptx") and "\n" not in ptx:
        raise ArgumentError(f"from_ptx: source: a str is taken as PTX text; to load a file, pass Path({ptx!r})")
    else:
        source = text.from_text(ptx)
    source.require_ascii()
    entries = parse(source).entries
    chosen = [entry for entry in entries if name in (None, entry.name)]
    if len(chosen) != 1:
        names = ", ".join(entry.name for entry in entries) or "it has none"
        raise ArgumentError(f"from_ptx: entry: expected the name of one entry of {source.name} ({names}); got {name!r}")
    return Code(source, chosen[0])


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
    if kind.endswith("struct"):
        data = value.tobytes() if isinstance(value, np.generic) else value
        if not isinstance(data, bytes | bytearray) or len(data) != parameter.nbytes:
            got = f"{len(data)} bytes" if isinstance(data, bytes | bytearray) else scalars.shown(value)
            raise ArgumentError(f"expected {parameter.nbytes} bytes; got {got}")
        return bytes(data)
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
