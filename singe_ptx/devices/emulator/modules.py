"""A loaded module: its checks, its variables in global memory, and its entries."""

from functools import cache
from math import prod

import numpy as np

from ...errors import ArchitectureError, DeviceError
from ...source import checks
from ...source.checks.forms import Target
from ...source.checks.header import Header
from ...source.checks.instructions import lacking
from ...source.checks.resolving import Resolver
from ...source.parser import parse
from ...source.scopes import Scope
from ...source.syntax import Constant, Displaced, Function, Group, Instruction, Name, Operand, Variable, Vector
from ...source.text import Source
from ..traits import Traits
from .addresses import CODE_BASE, FUNCTION_BYTES
from .decoding import constant_bits
from .faults import Fault
from .linking import Linked, Symbol
from .memory import GlobalMemory
from .uses import Uses


class LoadedModule:
    def __init__(self, memory: GlobalMemory, source: Source) -> None:
        source.require_ascii()
        self.module = module = parse(source)
        bodies, problems = checks.check(module)
        for problem in problems:
            if problem.code == "E104":
                raise ArchitectureError(problem.message, *source.position(problem.at))
            if problem.code not in ("W002", "W003"):  # a driver may take these
                raise source.error(problem.at, problem.message)
        self.scope = Scope.of_module(module)
        self.uses = {body.function: Uses.of(body) for body in bodies}
        pairs = (map(self.scope.find, each.arguments[:2]) for each in module.directives if each.name == "alias")
        self.aliases: dict[Function, Function] = dict(map(tuple, pairs))  # type: ignore[arg-type]
        self.addresses = {function: CODE_BASE + FUNCTION_BYTES * i for i, function in enumerate(module.functions)}
        declared = [*module.variables, *(variable for body in bodies for variable in body.variables)]
        self.globals = {
            variable: Symbol("global", memory.allocate(variable.nbytes), variable)
            for variable in declared
            if variable.space in ("global", "const") and variable.linkage != "extern"
        }
        self.by_name = {variable.name: symbol.address for variable, symbol in reversed(self.globals.items())}
        for variable, symbol in self.globals.items():
            data = memory.view(symbol.address, variable.nbytes)
            data[:] = 0
            if variable.initializer:
                lengths = (*variable.dimensions, *([variable.vector] if variable.vector > 1 else []))
                elements = data.view(f"u{variable.element_bytes // variable.vector}")
                self._initialize(elements, lengths, variable.initializer, variable)
        self.entry = cache(self._link)
        self.reach = cache(lambda function: self.uses[function].with_callees(self.uses, self.aliases))

    def require_architecture(self, traits: Traits) -> None:
        """Names the first instruction that the posed architecture lacks, or else the target."""
        module, (version, target) = self.module, Header.of(self.module)
        directive = module.directive("target")
        assert version and target and directive
        if target.arch == traits.arch or (target.arch < traits.arch and not target.suffix):
            return
        steps = (step for body in Resolver(module).bodies for step in body.steps)
        lacks = (
            (step.instruction.at, lacking(step, version, Target(traits.arch, "a" * traits.has_wgmma))) for step in steps
        )
        at, reason = next((lack for lack in lacks if lack[1]), (directive.at, f"the module is for {target}"))
        raise ArchitectureError(f"{reason}, and the emulator poses as sm_{traits.arch}", *module.source.position(at))

    def may_swap(self, call: Instruction, scope: Scope) -> bool:
        """Whether a call may come to an atom.cas."""
        callee = scope.find(next(operand.text for operand in call.operands if isinstance(operand, Name)))
        return callee in self.uses and "swaps" in self.reach(callee).features

    def _link(self, name: str) -> Linked:
        try:
            return Linked(self, next(entry for entry in self.module.entries if entry.name == name))
        except Fault as fault:
            raise DeviceError(f"{name}: {fault.reason}") from None

    def _initialize(self, elements: np.ndarray, lengths: tuple[int, ...], value: Operand, variable: Variable) -> None:
        if isinstance(value, Vector):
            step = prod(lengths[1:])
            for i, item in enumerate(value.items[: len(elements) // max(step, 1)]):
                self._initialize(elements[i * step : (i + 1) * step], lengths[1:], item, variable)
            return
        if isinstance(value, Constant):
            elements[:1] = constant_bits(value, variable.type)
        elif isinstance(value, Group) and isinstance(mask := value.items[0], Constant) and mask.value:
            bits = int(mask.value)  # it picks one byte
            elements[:1] = (self._number(value.items[1], variable) & bits) // (bits & -bits)
        else:
            elements[:1] = self._number(value, variable) % 256**elements.itemsize

    def _number(self, value: Operand, variable: Variable) -> int:
        name, displacement = (value.base, value.displacement) if isinstance(value, Displaced) else (value, 0)
        if isinstance(value, Constant):
            return int(value.value)
        if isinstance(name, Name) and name.text in self.by_name:
            return self.by_name[name.text] + displacement
        if isinstance(name, Name) and isinstance(function := self.scope.find(name.text), Function):
            return self.addresses[function]
        place = self.module.source.position(value.at)
        raise DeviceError(f"{place}: the emulator does not support this initializer of {variable.name}")
