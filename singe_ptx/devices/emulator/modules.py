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
from ...source.syntax import Constant, Displaced, Name, Operand, Variable, Vector
from ...source.text import Source
from ..traits import Traits
from .decoding import constant_bits
from .linking import Linked, Symbol
from .memory import GlobalMemory


class LoadedModule:
    def __init__(self, memory: GlobalMemory, source: Source) -> None:
        source.require_ascii()
        self._module = module = parse(source)
        bodies, problems = checks.check(module)
        for problem in problems:
            if problem.code == "E104":
                raise ArchitectureError(problem.message, *source.position(problem.at))
            if problem.code != "W002" and problem.message != ".address_size is missing":  # a driver may take these
                raise source.error(problem.at, problem.message)
        declared = [*module.variables, *(variable for body in bodies for variable in body.variables)]
        self._globals = {
            variable: Symbol("global", memory.allocate(variable.nbytes), variable)
            for variable in declared
            if variable.space in ("global", "const") and variable.linkage != "extern"
        }
        for variable, symbol in self._globals.items():
            data = memory.view(symbol.address, variable.nbytes)
            data[:] = 0
            if variable.initializer:
                lengths = (*variable.dimensions, *([variable.vector] if variable.vector > 1 else []))
                elements = data.view(f"u{variable.element_bytes // variable.vector}")
                self._initialize(elements, lengths, variable.initializer, variable)
        self.entry = cache(self._link)

    def require_architecture(self, traits: Traits) -> None:
        """Names the first instruction that the posed architecture lacks, or else the target."""
        module, (version, target) = self._module, Header.of(self._module)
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

    def _link(self, name: str) -> Linked:
        entry = next(entry for entry in self._module.entries if entry.name == name)
        return Linked(self._module, entry, self._globals)

    def _initialize(self, elements: np.ndarray, lengths: tuple[int, ...], value: Operand, variable: Variable) -> None:
        if isinstance(value, Vector):
            step = prod(lengths[1:])
            for i, item in enumerate(value.items[: len(elements) // max(step, 1)]):
                self._initialize(elements[i * step : (i + 1) * step], lengths[1:], item, variable)
            return
        name = value.base if isinstance(value, Displaced) else value
        addresses = {symbol.variable.name: symbol.address for symbol in self._globals.values()}
        if isinstance(value, Constant):
            elements[:1] = constant_bits(value, variable.type)
        elif isinstance(name, Name) and name.text in addresses and elements.itemsize == 8:
            elements[:1] = addresses[name.text] + (value.displacement if isinstance(value, Displaced) else 0)
        else:
            place = self._module.source.position(value.at)
            raise DeviceError(f"{place}: the emulator does not support this initializer of {variable.name}")
