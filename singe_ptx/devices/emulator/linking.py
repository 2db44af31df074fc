"""From a parsed entry to a flat list of statements, with calls inlined and every variable given its place."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...errors import DeviceError
from ...source.scopes import Scope
from ...source.syntax import Block, Function, Group, Instruction, Label, Module, Name, Variable, names_in
from ..protocol import ParameterBlock
from .addresses import LOCAL_BASE, SHARED_START

MAX_STATEMENTS = 1_000_000
MAX_CALL_DEPTH = 16
MAX_LOCAL_BYTES = 512 * 1024


class Symbol(NamedTuple):
    """A variable's place. For "param", `address` counts from the start of the launch's parameters."""

    space: str
    address: int
    variable: Variable


class Segment:
    """The arrays of a block's shared memory, or of a thread's local memory, with gaps that no access may touch."""

    def __init__(self, start: int, gap: int) -> None:
        self.end, self._gap = start, gap
        self.arrays: list[tuple[str, int, int]] = []  # name, offset and size

    def add(self, name: str, nbytes: int, alignment: int) -> int:
        offset = -(-self.end // alignment) * alignment
        self.arrays.append((name, offset, nbytes))
        self.end = offset + nbytes + self._gap
        return offset

    def room(self) -> np.ndarray:
        """For each offset, how many bytes its array has from there on. The last entry is 0."""
        room = np.zeros(-(-(self.end + 1) // 128) * 128, np.int32)
        for _, offset, nbytes in self.arrays:
            room[offset : offset + nbytes] = np.arange(nbytes, 0, -1)
        return room

    def why_outside(self, offset: int, nbytes: int, space: str) -> str:
        if not self.arrays:
            return f"the kernel has no {space} memory"
        name, start, size = min(self.arrays, key=lambda array: max(array[1] - offset, offset - array[1] - array[2]))
        return f"{nbytes} bytes at offset {offset - start} lie outside the {space} array {name} of {size} bytes"


@dataclass(eq=False)
class Frame:
    """One inlined copy of a function. Registers are told apart by frame, declaration and name."""

    function: Function
    caller: "Frame | None" = None
    labels: dict[Label, int] = field(default_factory=dict)
    symbols: dict[Variable, Symbol] = field(default_factory=dict)
    registers: dict[tuple[Variable, str], Any] = field(default_factory=dict)
    results: dict[Variable, tuple["Statement", Name]] = field(default_factory=dict)  # the caller's own registers
    end: int = 0

    def chain(self) -> Iterator[Function]:
        frame: Frame | None = self
        while frame:
            yield frame.function
            frame = frame.caller


@dataclass(slots=True, eq=False)
class Statement:
    instruction: Instruction
    scope: Scope
    frame: Frame
    callee: Frame | None = None


def call_parts(call: Instruction) -> tuple[tuple, Name | None, tuple]:
    """The results, the function and the arguments of a call."""
    at = next((i for i, operand in enumerate(call.operands) if isinstance(operand, Name)), None)
    if at is None:
        return (), None, ()
    before, target, after = call.operands[:at], call.operands[at], call.operands[at + 1 :]
    results, arguments = (part[0].items if part and isinstance(part[0], Group) else () for part in (before, after))
    return results, target if isinstance(target, Name) else None, arguments


class Linked:
    """An entry, ready to be decoded. `globals` are the module's variables in global and constant memory."""

    def __init__(self, module: Module, entry: Function, globals: dict[Variable, Symbol]) -> None:
        self.source, self.entry = module.source, entry
        self.statements: list[Statement] = []
        self.symbols = dict(globals)
        self.shared, self.local = Segment(SHARED_START, gap=256), Segment(16, gap=16)
        self._dynamic: list[Variable] = []
        self._module_scope = Scope.of_module(module)

        frame = Frame(entry)
        for parameter, offset in zip(entry.parameters, ParameterBlock.of(entry).offsets, strict=True):
            frame.symbols[parameter] = Symbol("param", offset, parameter)
        self._inline(frame)
        self.statements.append(Statement(Instruction(entry.at, "exit", (), ()), self._module_scope, frame))
        if self.local.end > MAX_LOCAL_BYTES:
            raise DeviceError(
                f"{entry.name} has more than the limit of {MAX_LOCAL_BYTES >> 10} KiB of local memory a thread"
            )
        self._place_module_shared(module)
        self.static_shared_bytes = sum(nbytes for _, _, nbytes in self.shared.arrays)
        self.dynamic_name = self._dynamic[0].name if self._dynamic else "(dynamic)"
        self.dynamic_alignment = max([16, *(variable.alignment for variable in self._dynamic)])
        start = -(-self.shared.end // self.dynamic_alignment) * self.dynamic_alignment
        self.symbols |= {variable: Symbol("shared", start, variable) for variable in self._dynamic}
        self.opcodes = {statement.instruction.opcode for statement in self.statements}
        self.operations: list[Any] = [None] * len(self.statements)  # each is decoded when it is first reached

    def _inline(self, frame: Frame) -> None:
        scope = Scope(self._module_scope)
        for variable in (*frame.function.results, *frame.function.parameters):
            scope.declare(variable)
        assert frame.function.body
        self._flatten(frame.function.body, scope, frame)
        frame.end = len(self.statements)
        if frame.end > MAX_STATEMENTS:
            limit = f"the emulator's limit of {MAX_STATEMENTS:,} instructions"
            raise DeviceError(f"{self.entry.name} is longer, with its calls inlined, than {limit}")

    def _flatten(self, block: Block, outer: Scope, frame: Frame) -> None:
        scope = Scope(outer)
        for item in block.statements:
            if isinstance(item, Label):
                scope.declare(item)
        for item in block.statements:
            if isinstance(item, Label):
                frame.labels[item] = len(self.statements)
            elif isinstance(item, Block):
                self._flatten(item, scope, frame)
            elif isinstance(item, Variable):
                if outer.hidden_by(item):  # the statements so far must still see the outer one
                    scope = Scope(scope)
                scope.declare(item)
                self._place(item, frame)
            else:
                self.statements.append(Statement(item, scope, frame))
                if item.opcode == "call":
                    self._call(self.statements[-1])

    def _place(self, variable: Variable, frame: Frame) -> None:
        if variable.space in ("local", "param"):
            offset = self.local.add(variable.name, variable.nbytes, variable.alignment)
            frame.symbols[variable] = Symbol("local", LOCAL_BASE + offset, variable)
        elif variable.space == "shared":
            self._place_shared(variable)

    def _place_shared(self, variable: Variable) -> None:
        if variable.linkage == "extern":
            self._dynamic.append(variable)
        elif variable not in self.symbols:
            offset = self.shared.add(variable.name, variable.nbytes, variable.alignment)
            self.symbols[variable] = Symbol("shared", offset, variable)

    def _place_module_shared(self, module: Module) -> None:
        """Only those that this entry names take up its shared memory."""
        if variables := [variable for variable in module.variables if variable.space == "shared"]:
            operands = (operand for statement in self.statements for operand in statement.instruction.operands)
            named = {name.text for operand in operands for name in names_in(operand)}
            for variable in variables:
                if variable.name in named:
                    self._place_shared(variable)

    def _call(self, call: Statement) -> None:
        """Inlines the function after a jump over it, which is for the threads that a guard keeps from calling."""
        results, target, arguments = call_parts(call.instruction)
        function = call.scope.find(target.text) if target else None
        chain = list(call.frame.chain())
        if not isinstance(function, Function) or not function.body or function in chain or len(chain) > MAX_CALL_DEPTH:
            return
        call.callee = callee = Frame(function, call.frame)
        for variable, operand in (
            *zip(function.results, results, strict=False),
            *zip(function.parameters, arguments, strict=False),
        ):
            passed = call.scope.find(operand.text) if isinstance(operand, Name) else None
            if variable.space == "param" and isinstance(passed, Variable) and passed in call.frame.symbols:
                callee.symbols[variable] = call.frame.symbols[passed]
            elif variable.space == "param":
                self._place(variable, callee)
            elif variable in function.results and isinstance(operand, Name):
                callee.results[variable] = (call, operand)
        self.statements.append(Statement(Instruction(call.instruction.at, "ret", (), ()), call.scope, callee))
        self._inline(callee)
