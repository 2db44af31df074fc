"""Name lookup through nested blocks."""

import re
from typing import TypeAlias

from .syntax import Function, Label, Module, Variable

Declaration: TypeAlias = Variable | Label | Function

_NUMBERED = re.compile(r"(.*[^0-9])([0-9]{1,10})")


class Scope:
    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self._names: dict[str, Declaration] = {}
        self._ranges: dict[str, Variable] = {}

    @classmethod
    def of_module(cls, module: Module) -> "Scope":
        """The module's variables and functions; a definition wins over a declaration of the same name."""
        scope = cls()
        for variable in sorted(module.variables, key=lambda variable: variable.linkage != "extern"):
            scope.declare(variable)
        for function in sorted(module.functions, key=lambda function: function.body is not None):
            scope.declare(function)
        return scope

    def declare(self, declaration: Declaration) -> Declaration | None:
        """Adds a name, and returns the declaration in this same scope that it clashes with, if any."""
        if isinstance(declaration, Variable) and declaration.count is not None:
            earlier: Declaration | None = self._ranges.get(declaration.name)
            self._ranges[declaration.name] = declaration
        else:
            earlier = self._find_here(declaration.name)
            self._names[declaration.name] = declaration
        return earlier

    def find(self, name: str) -> Declaration | None:
        scope: Scope | None = self
        while scope:
            if found := scope._find_here(name):
                return found
            scope = scope.parent
        return None

    def _find_here(self, name: str) -> Declaration | None:
        if found := self._names.get(name):
            return found
        if self._ranges and (match := _NUMBERED.fullmatch(name)):
            numbered = self._ranges.get(match[1])
            if numbered and int(match[2]) < (numbered.count or 0):
                return numbered
        return None
