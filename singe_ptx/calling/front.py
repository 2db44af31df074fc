"""What a launcher needs from either kind of kernel: a named one, or a user's PTX."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..arguments.layout import Layout
from ..arguments.operand import Operand
from ..devices.protocol import Device
from ..errors import ArgumentError
from ..kernels.plan import Variant
from .program import Program


@dataclass
class Arguments:
    operands: dict[str, Operand] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    settings: dict[str, Any] = field(default_factory=dict)  # the scalars that choose the program
    late: dict[str, Any] = field(default_factory=dict)  # those that are only passed on


class Front(ABC):
    name: str
    summary: str
    signature: inspect.Signature
    positional: tuple[str, ...]

    @abstractmethod
    def read(self, arguments: Arguments, name: str, value: Any) -> None:
        """Checks one argument and adds it."""

    @abstractmethod
    def scalar_converter(self, arguments: Arguments, name: str) -> Callable[[float], Any]:
        """What checks and converts the values of a scalar parameter."""

    @abstractmethod
    def program(self, arguments: Arguments, device: Device) -> Program: ...

    def variants(self, device: Device, layouts: dict[str, Layout], arguments: Arguments) -> list[Variant]:
        """What a call would have to compile, where that depends on its sizes."""
        return []

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in self.signature.parameters.items()}

    def read_all(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        parameters = self.defaults
        if len(args) > len(self.positional):
            takes = f"{len(self.positional)} arguments by position ({', '.join(self.positional)})"
            raise ArgumentError(f"expected at most {takes}; got {len(args)}")
        given = dict(zip(self.positional, args, strict=False))
        for name, value in kwargs.items():
            if name not in parameters:
                raise ArgumentError(f"{name}: there is no such parameter; expected one of {', '.join(parameters)}")
            if name in given:
                raise ArgumentError(f"{name}: expected one value; got one by position and one by name")
            given[name] = value
        arguments = Arguments()
        try:
            for name, default in parameters.items():
                if (value := given.get(name)) is None:
                    value = default
                if value is inspect.Parameter.empty:
                    raise ArgumentError(f"expected a value ({self.signature.parameters[name].annotation}); got none")
                if value is not None:
                    self.read(arguments, name, value)
        except ArgumentError as error:
            raise ArgumentError(f"{name}: {error}") from None
        return arguments


def signature_of(parameters: list[inspect.Parameter]) -> inspect.Signature:
    # Contracts put some required scalars after optional ones, which Python's own signatures forbid.
    return inspect.Signature(parameters, __validate_parameters__=False)
