"""The PTX parser: text to a `Module`, in one pass. The only exception it raises is `CompileError`."""

import re
from dataclasses import replace

from . import expressions, operands
from .syntax import (
    TYPE_BITS,
    Block,
    Directive,
    Function,
    Instruction,
    Label,
    Location,
    Module,
    Operand,
    Variable,
    Vector,
)
from .text import Source
from .tokens import END, Cursor, is_name

MAX_DIMENSIONS = 16

_LINKAGES = {".visible", ".extern", ".weak", ".common"}
_SPACES = {".reg", ".global", ".shared", ".local", ".const", ".param", ".tex"}
_VECTORS = {".v2": 2, ".v4": 4, ".v8": 8}
_TUNING = {
    *(".maxntid", ".reqntid", ".minnctapersm", ".maxnctapersm", ".maxnreg", ".noreturn", ".abi_preserve"),
    *(".reqnctapercluster", ".explicitcluster", ".maxclusterrank", ".blocksareclusters", ".abi_preserve_control"),
}
_AFTER_DECLARATION = {*_LINKAGES, *_SPACES, ".entry", ".func", ".alias", ".file", ".section", END} - {".reg", ".param"}
_VERSION = re.compile(r"[0-9]{1,3}\.[0-9]{1,3}")


def parse(source: Source) -> Module:
    return _Parser(source).module()


def first_entry(source: Source) -> Function:
    """The name, parameters and tuning of the first entry, without the cost of reading its body."""
    parser = _Parser(source)
    while parser.token not in (".entry", END):
        parser.advance()
    return parser.heading("")


class _Parser(Cursor):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._module = Module(source)
        self._outermost: dict[tuple[int, ...], tuple[int, ...]] = {}  # for each place in the source, what inlined it

    def module(self) -> Module:
        module = self._module
        while self.token is not END:
            if self.token in (".version", ".target", ".address_size", ".alias"):
                module.directives.append(self._directive())
            elif not self._skip_annotation():
                linkage = self.advance()[1:] if self.token in _LINKAGES else ""
                if self.token in (".entry", ".func"):
                    module.functions.append(self._function(linkage))
                elif self.token in _SPACES or self.token == ".align":
                    module.variables += self._declaration(linkage)
                else:
                    raise self.unexpected("a directive, a variable, .entry or .func")
        return module

    def _directive(self) -> Directive:
        at, name = self.at, self.advance()[1:]
        if name == "version":
            if not _VERSION.fullmatch(self.token):
                raise self.unexpected("a version such as 8.0")
            return Directive(at, name, (self.advance(),))
        if name == "address_size":
            return Directive(at, name, (str(expressions.natural(self)),))
        arguments = [self.name("a name")]
        while self.accept(","):
            arguments.append(self.name("a name"))
        if name == "alias":
            self.expect(";")
        return Directive(at, name, tuple(arguments))

    def _skip_annotation(self) -> bool:
        """Passes over debug information and pragmas, which change nothing that a kernel computes."""
        if self.accept(".pragma"):
            self._string()
            while self.accept(","):
                self._string()
            self.expect(";")
        elif self.accept(".file"):
            number = expressions.natural(self)
            self._module.files[number] = self._string()
            while self.accept(","):
                expressions.natural(self)
        elif self.accept(".loc"):
            self._location()
        elif self.accept(".section"):
            self.advance()
            self.expect("{")
            while not self.accept("}"):
                if self.advance() is END:
                    raise self.unexpected("'}'")
        else:
            return False
        return True

    def _location(self) -> None:
        at = self.at
        place = outermost = tuple(expressions.natural(self) for _ in range(3))
        if self.accept(","):
            self.expect("function_name")
            self.advance()
            if self.accept("+"):
                expressions.natural(self)
            self.expect(",")
            self.expect("inlined_at")
            caller = tuple(expressions.natural(self) for _ in range(3))
            outermost = self._outermost.get(caller, caller)
        self._outermost[place] = outermost
        self._module.locations.append(Location(at, place[:2], outermost[:2]))

    def _string(self) -> str:
        if len(self.token) < 2 or self.token[0] != '"' or self.token[-1] != '"':
            raise self.unexpected("a quoted string")
        return self.advance()[1:-1]

    def _skip_attribute(self) -> bool:
        if not self.accept(".attribute"):
            return False
        self.expect("(")
        depth = 1
        while depth:
            if self.token is END:
                raise self.unexpected("')'")
            depth += {"(": 1, ")": -1}.get(self.advance(), 0)
        return True

    def heading(self, linkage: str) -> Function:
        is_entry = self.advance() == ".entry"
        self._skip_attribute()
        results = [] if is_entry else self._parameters()
        at, name = self.at, self.name("the name of the function")
        return Function(at, name, is_entry, self._parameters(), results, self._tuning(), None, linkage)

    def _tuning(self) -> dict[str, tuple[int, ...]]:
        tuning = {}
        while self.token in _TUNING or self.token == ".pragma":
            if self._skip_annotation():
                continue
            name = self.advance()[1:]
            values = [expressions.natural(self)] if self.token[0].isdigit() else []
            while 0 < len(values) < 3 and self.accept(","):
                values.append(expressions.natural(self))
            tuning[name] = tuple(values)
        return tuning

    def _function(self, linkage: str) -> Function:
        function = self.heading(linkage)
        if self.token == "{":
            function.body = self._block()
        elif not self.accept(";") and linkage != "extern" and self.token not in _AFTER_DECLARATION:
            raise self.unexpected("'{' or ';'")
        return function

    def _parameters(self) -> list[Variable]:
        parameters: list[Variable] = []
        if self.accept("("):
            while not self.accept(")"):
                if parameters and not self.accept(","):
                    raise self.unexpected("',' or ')'")
                if self.token not in (".param", ".reg"):
                    raise self.unexpected(".param")
                parameters.append(self._declarator(self._specifiers("")))
        return parameters

    def _declaration(self, linkage: str) -> list[Variable]:
        specified = self._specifiers(linkage)
        variables = [self._declarator(specified)]
        while self.accept(","):
            variables.append(self._declarator(specified))
        self.expect(";")
        return variables

    def _specifiers(self, linkage: str) -> Variable:
        """What the names of one declaration share, as a variable that has no name yet."""
        variable = Variable(self.at, "", "", "", linkage=linkage)
        pointer = False  # after .ptr, a space and an alignment describe what is pointed at
        while self.token[0] == ".":
            if self.accept(".align"):
                align = expressions.natural(self)
                variable.align = variable.align if pointer else align
            elif self.token in _SPACES and (pointer or not variable.space):
                space = self.advance()[1:]
                variable.space = variable.space or space
            elif self.token in _VECTORS:
                variable.vector = _VECTORS[self.advance()]
            elif self.token[1:] in TYPE_BITS and not variable.type:
                variable.type = self.advance()[1:]
            elif self.accept(".ptr"):
                pointer = True
            elif not self._skip_attribute():
                break
        if not variable.type or not variable.space:
            raise self.unexpected("a state space" if variable.type else "a type such as .b32")
        return variable

    def _declarator(self, specified: Variable) -> Variable:
        variable = replace(specified, at=self.at, name=self.name("a name"))
        if self.accept("<"):
            variable.count = expressions.natural(self)
            self.expect(">")
        while self.accept("["):
            if len(variable.dimensions) == MAX_DIMENSIONS:
                raise self.error(f"an array has more than the limit of {MAX_DIMENSIONS} dimensions")
            variable.dimensions += (0 if self.token == "]" else expressions.natural(self),)
            self.expect("]")
        if self.accept("="):
            variable.initializer = operands.initializer(self)
            if variable.dimensions[:1] == (0,) and isinstance(variable.initializer, Vector):
                variable.dimensions = (len(variable.initializer.items), *variable.dimensions[1:])
        return variable

    def _block(self) -> Block:
        block = Block(self.at, [])
        self.advance()
        with self.nested():
            while not self.accept("}"):
                if self.token == "@" or is_name(self.token):
                    block.statements.append(self._instruction_or_label())
                elif self.token == "{":
                    block.statements.append(self._block())
                elif self.token in _SPACES or self.token in _LINKAGES or self.token == ".align":
                    block.statements += self._declaration(self.advance()[1:] if self.token in _LINKAGES else "")
                elif not self._skip_annotation():
                    raise self.unexpected("'}'" if self.token is END else "an instruction, a label or a declaration")
        return block

    def _instruction_or_label(self) -> Instruction | Label:
        guard = operands.name(self, self.accept("!")) if self.accept("@") else None
        at = self.at
        if not is_name(self.token):
            raise self.unexpected("an instruction")
        opcode, *modifiers = self.advance().split(".")
        if not guard and not modifiers and self.accept(":"):
            return self._label(at, opcode)
        while self.token[0] == "." and not self.token[1:].isdigit():
            modifiers.append(self.advance()[1:])
        items: list[Operand] = []
        if self.token != ";":
            items.append(operands.operand(self, opcode == "call"))
            while self.accept(","):
                items.append(operands.operand(self, opcode == "call"))
        if not self.accept(";"):
            raise self.unexpected("',' or ';'")
        return Instruction(at, opcode, tuple(modifiers), tuple(items), guard)

    def _label(self, at: int, name: str) -> Label:
        if self.accept(".callprototype"):
            self._parameters()
            self.name("'_'")
            self._parameters()
            self._tuning()
            self.expect(";")
            return Label(at, name)
        if not (self.accept(".branchtargets") or self.accept(".calltargets")):
            return Label(at, name)
        targets = [operands.name(self)]
        while self.accept(","):
            targets.append(operands.name(self))
        self.expect(";")
        return Label(at, name, targets=tuple(targets))
