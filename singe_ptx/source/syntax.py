"""The tree that the parser builds. Every node has `at`, an offset that `Source.position` makes a line and column."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple, TypeAlias

from .text import Source

TYPE_BITS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    "b128": 128,
    "f16": 16,
    "f16x2": 32,
    "bf16": 16,
    "bf16x2": 32,
    "tf32": 32,
    "f32": 32,
    "f64": 64,
    "texref": 64,
    "samplerref": 64,
    "surfref": 64,
}


@dataclass(slots=True)
class Name:
    """A register, variable, label or function. `part` is what follows a dot: the x of %tid.x."""

    at: int
    text: str
    part: str = ""
    negated: bool = False


@dataclass(slots=True)
class Constant:
    """`bits` is set for a float written in hexadecimal, whose exact pattern matters, and `width` says how many."""

    at: int
    value: int | float
    bits: int | None = None
    width: int = 0


@dataclass(slots=True)
class Displaced:
    """`name + 8`, or with `indexed` `name[2]`, which counts elements."""

    at: int
    base: Name
    displacement: int
    indexed: bool = False


@dataclass(slots=True)
class Address:
    """`[base + displacement]`; `extras` are the further operands inside the brackets, such as tensor coordinates.

    With `indexed` it was written `base[index]`, and its one extra is that index, which counts elements.
    """

    at: int
    base: Name | None
    displacement: int
    extras: tuple["Operand", ...] = ()
    indexed: bool = False


@dataclass(slots=True)
class Vector:
    """`{a, b}`"""

    at: int
    items: tuple["Operand", ...]


@dataclass(slots=True)
class Pair:
    """`d|p`: two results."""

    at: int
    items: tuple["Operand", "Operand"]


@dataclass(slots=True)
class Group:
    """`(a, b)`: the results or arguments of a call."""

    at: int
    items: tuple["Operand", ...]


Operand: TypeAlias = Name | Constant | Displaced | Address | Vector | Pair | Group


@dataclass(slots=True, eq=False)
class Instruction:
    at: int
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Name | None = None

    @property
    def mnemonic(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(slots=True, eq=False)
class Variable:
    """One declared name, or with `count` the numbered registers name0, name1, ... An open dimension is 0."""

    at: int
    name: str
    space: str
    type: str
    vector: int = 1
    dimensions: tuple[int, ...] = ()
    align: int | None = None
    count: int | None = None
    initializer: Operand | None = None
    linkage: str = ""

    @property
    def element_bytes(self) -> int:
        return max(TYPE_BITS[self.type] // 8, 1) * self.vector

    @property
    def nbytes(self) -> int:
        return self.element_bytes * prod(self.dimensions)

    @property
    def alignment(self) -> int:
        return max(self.align or 1, self.element_bytes)


@dataclass(slots=True, eq=False)
class Label:
    """`targets` are those of a .branchtargets or .calltargets list; such a label, like a prototype's, marks no code."""

    at: int
    name: str
    targets: tuple[Name, ...] = ()


@dataclass(slots=True)
class Directive:
    at: int
    name: str
    arguments: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Block:
    at: int
    statements: list["Instruction | Variable | Label | Block"]


@dataclass(slots=True, eq=False)
class Function:
    """An .entry or a .func; one that is only declared has no body. `tuning` holds .maxntid and its like."""

    at: int
    name: str
    is_entry: bool
    parameters: list[Variable]
    results: list[Variable]
    tuning: dict[str, tuple[int, ...]]
    body: Block | None
    linkage: str = ""


class Location(NamedTuple):
    """A .loc: the number of a file and a line in it, and the same for the code that this was inlined into."""

    at: int
    place: tuple[int, ...]
    outermost: tuple[int, ...]


@dataclass(eq=False)
class Module:
    source: Source
    directives: list[Directive] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    files: dict[int, str] = field(default_factory=dict)
    locations: list[Location] = field(default_factory=list)

    @property
    def entries(self) -> list[Function]:
        return [function for function in self.functions if function.is_entry and function.body]

    @property
    def declarations(self) -> list[Variable | Function]:
        """In the order of the text."""
        both: list[Variable | Function] = [*self.variables, *self.functions]
        return sorted(both, key=lambda item: item.at)

    def compiled_from(self, function: Function, at: int) -> str:
        """The line of the compiler's input that an offset stands for, or "" if the module does not say."""
        before = bisect(self.locations, at, key=lambda location: location.at)
        if not before or (location := self.locations[before - 1]).at < function.at:
            return ""
        places = dict.fromkeys((location.place, location.outermost))
        return ", inlined at ".join(f"{self.files.get(file, '?')}:{line}" for file, line in places)

    def directive(self, name: str) -> Directive | None:
        return next((directive for directive in self.directives if directive.name == name), None)


def names_in(operand: Operand) -> Iterator[Name]:
    """Every name that an operand mentions."""
    if isinstance(operand, Name):
        yield operand
    elif isinstance(operand, Address | Displaced):
        if operand.base:
            yield operand.base
        for extra in operand.extras if isinstance(operand, Address) else ():
            yield from names_in(extra)
    elif not isinstance(operand, Constant):
        for item in operand.items:
            yield from names_in(item)
