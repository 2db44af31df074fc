"""A checked call, with its program."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ..arguments.placement import choose_device, choose_stream, hold_borrowed
from ..arguments.staging import Staging
from ..devices.protocol import Device
from ..errors import ArgumentError, LaunchLimitError
from .front import Arguments, Front
from .program import Program, Values

# Host and device addresses may coincide by chance; this keeps them apart for the overlap check.
_HOST_SPACE = 2**64

# While it holds a list, every call takes the general way, and is added to it.
recording: ContextVar[list[tuple[Front, "BoundCall"]] | None] = ContextVar("recording", default=None)


@dataclass
class BoundCall:
    name: str
    arguments: Arguments
    program: Program

    @classmethod
    def of(
        cls, front: Front, preferred: Device | str | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "BoundCall":
        try:
            arguments = front.read_all(args, kwargs)
            operands = arguments.operands
            program = front.program(arguments, choose_device(operands, preferred))
            if program.separations:
                program.check_overlap(
                    {key: each.address + _HOST_SPACE * each.on_host for key, each in operands.items()}
                )
        except LaunchLimitError:
            raise
        except ArgumentError as error:
            raise ArgumentError(f"{front.name}: {error}") from None
        call = cls(front.name, arguments, program)
        if (calls := recording.get()) is not None:
            calls.append((front, call))
        return call

    @property
    def is_on_device(self) -> bool:
        return not any(operand.on_host for operand in self.arguments.operands.values())

    def values(self) -> Values:
        return self.arguments.late | {name: operand.address for name, operand in self.arguments.operands.items()}

    def run(self, stream: Any) -> None:
        device, operands = self.program.device, self.arguments.operands
        try:
            handle = choose_stream(device, operands.values(), stream)
        except ArgumentError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
        if not self.program.steps:
            return
        staging = Staging(device, operands, handle)
        self.program.run(self.values() | staging.addresses, handle)
        staging.copy_back(self.arguments.written)
        hold_borrowed(device, operands.values(), handle)
