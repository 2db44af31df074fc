"""From a parsed entry to a flat list of statements, with every variable given its place.

A function joins the list when it is first called, once for each depth of call. A thread is in each such copy at most
once at a time, so its registers and local variables need no stack, even when it is recursive.
"""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ...source.scopes import Scope
from ...source.syntax import Block, Function, Instruction, Label, Variable
from ..protocol import ParameterBlock
from .addresses import LOCAL_BASE, RESERVED_START, SHARED_START
from .faults import Fault
from .segments import Segment

if TYPE_CHECKING:
    from .modules import LoadedModule

MAX_STATEMENTS = 1_000_000
MAX_CALL_DEPTH = 256
MAX_LOCAL_BYTES = 512 * 1024
_MAX_SHARED_BYTES = 2**20  # of one array: far more than any launch may have


class Symbol(NamedTuple):
    """A variable's place. For "param", `address` counts from the start of the launch's parameters."""

    space: str
    address: int
    variable: Variable


@dataclass(eq=False)
class Frame:
    """One copy of a function. Registers are told apart by frame, declaration and name."""

    function: Function
    depth: int
    start: int
    end: int = 0  # its last statement, a `ret` that sees its parameters
    labels: dict[Label, int] = field(default_factory=dict)
    symbols: dict[Variable, Symbol] = field(default_factory=dict)
    registers: dict[tuple[Variable, str], Any] = field(default_factory=dict)
    passed: dict[tuple, int] = field(default_factory=dict)  # where its calls' arguments lie, which like ones share
    returns: dict[int, Any] = field(default_factory=dict)  # for each call of it, what hands the results back


@dataclass(slots=True, eq=False)
class Statement:
    instruction: Instruction
    scope: Scope
    frame: Frame


class Linked:
    """An entry, ready to be decoded."""

    def __init__(self, loaded: "LoadedModule", entry: Function) -> None:
        self.loaded, self.source, self.entry = loaded, loaded.module.source, entry
        self.statements: list[Statement] = []
        self.operations: list[Any] = []  # each is decoded when it is first reached
        self.exchanges: dict[int, Any] = {}  # the shuffles and votes among those
        self.decoding = threading.RLock()
        self.symbols = dict(loaded.globals)
        self.shared, self.local = Segment(SHARED_START, gap=256), Segment(16, gap=16)
        self._frames: dict[tuple[Function, int], Frame] = {}

        uses = loaded.reach(entry)
        self.features = uses.features
        self._place_shared(sorted(uses.shared, key=lambda variable: variable.at))
        frame = self.frame(entry, 0)
        for parameter, offset in zip(entry.parameters, ParameterBlock.of(entry).offsets, strict=True):
            frame.symbols[parameter] = Symbol("param", offset, parameter)

    def _place_shared(self, variables: list[Variable]) -> None:
        dynamic = [variable for variable in variables if variable.linkage == "extern"]
        static = [variable for variable in variables if variable.linkage != "extern"]
        self.static_shared_bytes = sum(variable.nbytes for variable in static)
        if "reserved" in self.features:
            self.shared.add_at("(reserved)", RESERVED_START, SHARED_START - RESERVED_START)
        for variable in static:
            offset = self.shared.add(variable.name, variable.nbytes, min(variable.alignment, _MAX_SHARED_BYTES))
            self.symbols[variable] = Symbol("shared", offset, variable)
        self.dynamic_name = dynamic[0].name if dynamic else "(dynamic)"
        self.dynamic_alignment = min(max([16, *(variable.alignment for variable in dynamic)]), _MAX_SHARED_BYTES)
        start = -(-self.shared.end // self.dynamic_alignment) * self.dynamic_alignment
        self.symbols |= {variable: Symbol("shared", start, variable) for variable in dynamic}

    def frame(self, function: Function, depth: int) -> Frame:
        if depth > MAX_CALL_DEPTH:
            raise Fault(f"calls nest deeper than the emulator's limit of {MAX_CALL_DEPTH}")
        if len(self.statements) > MAX_STATEMENTS:
            raise Fault(f"with its calls, the kernel is past the emulator's limit of {MAX_STATEMENTS:,} instructions")
        with self.decoding:
            if (function, depth) not in self._frames:
                self._frames[function, depth] = self._add(function, depth)
            return self._frames[function, depth]

    def _add(self, function: Function, depth: int) -> Frame:
        frame, scope = Frame(function, depth, len(self.statements)), Scope(self.loaded.scope)
        for variable in (*function.results, *function.parameters):
            scope.declare(variable)
            if depth:
                self._place(variable, frame, 0)
        assert function.body
        self._flatten(function.body, scope, frame, 1)
        frame.end = len(self.statements)
        self.statements.append(Statement(Instruction(function.at, "ret", (), ()), scope, frame))
        self.operations += [None] * (len(self.statements) - len(self.operations))
        return frame

    def _flatten(self, block: Block, outer: Scope, frame: Frame, level: int) -> None:
        scope = Scope(outer)
        for item in block.statements:
            if isinstance(item, Label):
                scope.declare(item)
        for item in block.statements:
            if isinstance(item, Label):
                frame.labels[item] = len(self.statements)
            elif isinstance(item, Block):
                self._flatten(item, scope, frame, level + 1)
            elif isinstance(item, Variable):
                if outer.hidden_by(item):  # the statements so far must still see the outer one
                    scope = Scope(scope)
                scope.declare(item)
                self._place(item, frame, level)
            else:
                self.statements.append(Statement(item, scope, frame))

    def _place(self, variable: Variable, frame: Frame, level: int) -> None:
        if variable.space not in ("local", "param"):
            return
        key = variable.space == "param" or variable, variable.name, variable.nbytes, variable.alignment, level
        if key not in frame.passed:
            if self.local.end + variable.nbytes + variable.alignment > MAX_LOCAL_BYTES:
                raise Fault(
                    f"the kernel has more than the limit of {MAX_LOCAL_BYTES >> 10} KiB of local memory a thread"
                )
            frame.passed[key] = self.local.add(variable.name, variable.nbytes, variable.alignment)
        frame.symbols[variable] = Symbol("local", LOCAL_BASE + frame.passed[key], variable)
