"""A loaded module: its checks, its variables in global memory, and its entries."""

import re
from collections.abc import Iterator
from functools import cache
from math import prod

import numpy as np

from ...errors import DeviceError
from ...source.parser import parse
from ...source.syntax import Block, Constant, Displaced, Name, Operand, Variable, Vector
from ...source.text import Source
from ..traits import Traits
from .decoding import constant_bits
from .linking import Linked, Symbol
from .memory import GlobalMemory

NEWEST_VERSION = (9, 0)


class LoadedModule:
    def __init__(self, memory: GlobalMemory, source: Source) -> None:
        source.require_ascii()
        self._module = module = parse(source)
        version = module.directive("version")
        if version and tuple(map(int, version.arguments[0].split("."))) > NEWEST_VERSION:
            newest = "{}.{}".format(*NEWEST_VERSION)
            raise source.error(version.at, f"unsupported .version {version.arguments[0]}; the highest is {newest}")
        bodies = [function.body for function in module.functions if function.body]
        declared = [*module.variables, *(variable for body in bodies for variable in _variables_in(body))]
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
        target = self._module.directive("target")
        match = re.fullmatch(r"(?:sm|compute)_([0-9]+)([af]?)", target.arguments[0]) if target else None
        if target and match and (int(match[1]) > traits.arch or (match[2] and int(match[1]) != traits.arch)):
            place = self._module.source.position(target.at)
            raise DeviceError(
                f"{place}: .target {match[0]} does not run on sm_{traits.arch}, which the emulator poses as"
            )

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


def _variables_in(block: Block) -> Iterator[Variable]:
    for item in block.statements:
        if isinstance(item, Variable):
            yield item
        elif isinstance(item, Block):
            yield from _variables_in(item)
