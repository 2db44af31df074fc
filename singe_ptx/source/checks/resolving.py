"""Functions as flat lists of instructions, with every name looked up where it stands."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from ..scopes import Declaration, Scope
from ..syntax import Block, Function, Instruction, Label, Module, Name, Variable, Vector, names_in
from .forms import Match, Slot, matches
from .header import NEWEST_VERSION, Header
from .problem import Problem
from .special_registers import SPECIAL_REGISTERS

_CONSTANT_BYTES = 65536
_MAX_SUGGESTIONS = 20  # looking for a near name is slow
_TYPES_OF_INSTRUCTIONS_ONLY = {"bf16": "b16", "bf16x2": "b32", "tf32": "b32"}


@dataclass(eq=False)
class Step:
    instruction: Instruction
    names: dict[str, Declaration | None]  # all that it mentions

    @cached_property
    def candidates(self) -> list[tuple[Match, tuple[Slot, ...]]]:
        """The forms that fit its modifiers and its number of operands."""
        each, count = self.instruction, len(self.instruction.operands)
        fitted = ((match, match.form.slots_for(count)) for match in matches(each.opcode, each.modifiers))
        return [(match, slots) for match, slots in fitted if slots is not None]

    def variable(self, name: Name | None) -> Variable | None:
        found = self.names.get(name.text) if name else None
        return found if isinstance(found, Variable) else None


@dataclass(eq=False)
class Body:
    function: Function
    steps: list[Step] = field(default_factory=list)
    labels: dict[Label, int] = field(default_factory=dict)  # the step that each is before
    lists: dict[Label, list[Declaration | None]] = field(default_factory=dict)  # the targets of .branchtargets
    variables: list[Variable] = field(default_factory=list)
    shadows: list[tuple[Variable, Declaration]] = field(default_factory=list)


class Resolver:
    def __init__(self, module: Module) -> None:
        self.problems: list[Problem] = []
        self._source, self._scope = module.source, Scope.of_module(module)
        self._suggestions, self._version = 0, Header.of(module).version or NEWEST_VERSION
        defined = Scope()
        for item in module.declarations:
            if item.body if isinstance(item, Function) else item.linkage != "extern":
                self._declare(defined, item)
        self.bodies = [self._body(function, function.body) for function in module.functions if function.body]

    def _body(self, function: Function, block: Block) -> Body:
        body, scope = Body(function), Scope(self._scope)
        for parameter in (*function.results, *function.parameters):
            self._declare(scope, parameter)
            if function.is_entry and parameter.space != "param":
                self.problems.append(Problem(parameter.at, "E203", "the parameters of an entry must be .param"))
            elif function.is_entry and (0 in parameter.dimensions or parameter.vector > 1):
                reason = "a parameter of an entry cannot be a vector, or an array without a size"
                self.problems.append(Problem(parameter.at, "E203", reason))
        if function.is_entry and "noreturn" in function.tuning:
            self.problems.append(Problem(function.at, "E203", ".noreturn is for a .func, not an entry"))
        for name in ("maxntid", "reqntid", "reqnctapercluster"):
            if not all(function.tuning.get(name, [1]) or [0]):
                self.problems.append(Problem(function.at, "E203", f".{name} needs one to three sides of 1 or more"))
        most = 32764 if self._version >= (8, 1) else 4352
        if function.is_entry and sum(parameter.nbytes for parameter in function.parameters) > most:
            self.problems.append(Problem(function.at, "E203", f"at this .version, parameters may take {most} bytes"))
        self._walk(block, scope, body)
        return body

    def _walk(self, block: Block, scope: Scope, body: Body) -> None:
        for item in block.statements:
            if isinstance(item, Label):
                self._declare(scope, item)
        for item in block.statements:
            if isinstance(item, Instruction):
                names = (name for operand in (item.guard, *item.operands) if operand for name in names_in(operand))
                body.steps.append(Step(item, {name.text: self._find(scope, name, body) for name in names}))
            elif isinstance(item, Block):
                self._walk(item, Scope(scope), body)
            elif isinstance(item, Label):
                body.labels[item] = len(body.steps)
                body.lists[item] = [self._find(scope, name, body) for name in item.targets]
            else:
                if scope.parent and (outer := scope.parent.hidden_by(item)):
                    body.shadows.append((item, outer))
                self._declare(scope, item)
                body.variables.append(item)

    def _declare(self, scope: Scope, declaration: Declaration) -> None:
        if earlier := scope.declare(declaration):
            first, second = sorted((earlier.at, declaration.at))
            message = f"{declaration.name} is declared twice; the first is on line {self._source.position(first).line}"
            self.problems.append(Problem(second, "E202", message))
        if isinstance(declaration, Variable):
            self.problems += (Problem(declaration.at, "E203", reason) for reason in _why_invalid(declaration))

    def _find(self, scope: Scope, name: Name, body: Body) -> Declaration | None:
        found = scope.find(name.text)
        if not found and name.text != "_" and name.text not in SPECIAL_REGISTERS:
            self.problems.append(Problem(name.at, "E201", f"{name.text} is not declared here", self._hint(name, body)))
        return found

    def _hint(self, name: Name, body: Body) -> str:
        self._suggestions += 1
        if self._suggestions > _MAX_SUGGESTIONS:
            return ""
        for variable in body.variables:
            if variable.count is not None and name.text.rstrip("0123456789") == variable.name:
                return f"{variable.name}<{variable.count}> ends at {variable.name}{variable.count - 1}"
        known = [each.name[:100] for each in (*body.function.parameters, *body.variables[:2000])]
        nearest = difflib.get_close_matches(name.text[:100], [*known, *SPECIAL_REGISTERS], n=1, cutoff=0.8)
        return f"did you mean {nearest[0]}?" if nearest and nearest[0] != name.text else ""


def _why_invalid(variable: Variable) -> Iterator[str]:
    if variable.type in _TYPES_OF_INSTRUCTIONS_ONLY:
        yield f".{variable.type} is for instructions only; declare a .{_TYPES_OF_INSTRUCTIONS_ONLY[variable.type]}"
    if variable.align is not None and variable.align.bit_count() != 1:
        yield f"the alignment {variable.align} is not a power of two"
    if variable.type == "pred" and variable.space != "reg":
        yield "a predicate must be a register"
    if variable.initializer and variable.space not in ("global", "const"):
        yield f"a .{variable.space} variable cannot have an initial value"
    if (
        isinstance(variable.initializer, Vector)
        and len(variable.initializer.items) > (*variable.dimensions, variable.vector)[0]
        and "ref" not in variable.type
    ):
        yield f"{variable.name} has more initial values than elements"
    if variable.space == "const" and variable.nbytes > _CONSTANT_BYTES:
        yield f"{variable.name} is larger than the {_CONSTANT_BYTES} bytes of constant memory"
    if variable.space == "reg" and variable.dimensions:
        yield "a register cannot be an array"
    elif 0 in variable.dimensions and variable.linkage != "extern" and variable.space != "param":
        yield f"{variable.name} needs a size, or .extern"
