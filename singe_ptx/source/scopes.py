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
        self._lowest: dict[str, tuple[int, Declaration]] = {}  # of the names that end in a number, by what precedes it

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
        earlier = self._clash_here(declaration)
        if isinstance(declaration, Variable) and declaration.count is not None:
            self._ranges[declaration.name] = declaration
        else:
            self._names[declaration.name] = declaration
            if match := _NUMBERED.fullmatch(declaration.name):
                lowest = self._lowest.get(match[1])
                if not lowest or int(match[2]) < lowest[0]:
                    self._lowest[match[1]] = int(match[2]), declaration
        return earlier

    def hidden_by(self, declaration: Declaration) -> Declaration | None:
        """What a declaration in an inner scope would hide, of this scope or those around it."""
        return self._clash_here(declaration) or (self.parent.hidden_by(declaration) if self.parent else None)

    def _clash_here(self, declaration: Declaration) -> Declaration | None:
        if not isinstance(declaration, Variable) or declaration.count is None:
            return self._find_here(declaration.name)
        number, single = self._lowest.get(declaration.name, (0, None))
        return self._ranges.get(declaration.name) or (single if number < declaration.count else None)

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
