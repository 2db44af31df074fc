"""What an instruction is decoded with: its modifiers, each of which must be taken, and accessors for its operands.

Values are NumPy arrays with an entry for each lane, or one entry for all. A register holds unsigned bits.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...source.syntax import (
    TYPE_BITS,
    Address,
    Constant,
    Displaced,
    Function,
    Label,
    Name,
    Operand,
    Pair,
    Variable,
    Vector,
)
from .addresses import RANK_SHIFT, SHARED_WINDOW
from .batch import Register
from .faults import Fault, Unsupported
from .lanes import Diverted, Lanes
from .linking import Frame, Linked, Statement, Symbol
from .numerics import FORMATS
from .special_registers import SPECIAL_REGISTERS, TIMERS

Read: TypeAlias = Callable[[Lanes], np.ndarray]
Write: TypeAlias = Callable[[Lanes, np.ndarray], None]
Run: TypeAlias = Callable[[Lanes], Diverted | None]
Table: TypeAlias = dict[str, Callable[["Decoder"], Run]]

INTEGERS = tuple(f"{kind}{bits}" for kind in "bus" for bits in (8, 16, 32, 64))
PREDICATE = np.dtype(bool)
DTYPES = {
    "pred": PREDICATE,
    "b128": np.dtype("V16"),
    **{name: np.dtype(f"{'i' if name[0] == 's' else 'u'}{TYPE_BITS[name] // 8}") for name in INTEGERS},
    **{name: format.dtype for name, format in FORMATS.items()},
    **{f"{name}x2": np.dtype(f"u{2 * FORMATS[name].dtype.itemsize}") for name in ("f16", "bf16", "e4m3", "e5m2")},
}
_COMPONENTS = {name: i % 4 for i, name in enumerate("xyzwrgba")}


def unsigned(dtype: np.dtype) -> np.dtype:
    return dtype if dtype == PREDICATE or dtype.itemsize == 16 else np.dtype(f"u{dtype.itemsize}")


def constant_bits(constant: Constant, type: str) -> np.ndarray:
    dtype = DTYPES[type]
    if dtype == PREDICATE:
        return np.array([bool(constant.value)])
    if constant.bits is not None and constant.width == 8 * dtype.itemsize:
        return np.array([constant.bits], unsigned(dtype))
    if isinstance(constant.value, int) and type not in FORMATS:
        return np.array([constant.value % 2 ** (8 * dtype.itemsize)], unsigned(dtype))
    if dtype.itemsize == 1:
        raise Unsupported(f"a floating-point constant as .{type}")
    return np.array([constant.value], dtype if type in FORMATS else f"f{dtype.itemsize}").view(unsigned(dtype))


class Decoder:
    def __init__(self, linked: Linked, pc: int) -> None:
        self.linked, self.pc, self.statement = linked, pc, linked.statements[pc]
        self.opcode, self.operands = self.statement.instruction.opcode, self.statement.instruction.operands
        self.modifiers = list(self.statement.instruction.modifiers)
        self.registers: set[Register] = set()  # all that the instruction names

    def take(self, *choices: str) -> str:
        """Removes and returns the first modifier that is one of `choices`, or returns ""."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise self.unsupported()

    def drop(self, *choices: str) -> None:
        """For modifiers that change nothing here, such as cache hints."""
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in choices]

    def type(self) -> str:
        return self.need(*DTYPES)

    def unsupported(self) -> Fault:
        return Unsupported(self.statement.instruction.mnemonic)

    def operand(self, which: int | Operand) -> Operand:
        if not isinstance(which, int):
            return which
        if which >= len(self.operands):
            raise Fault("an operand is missing")
        return self.operands[which]

    def items(self, which: int | Operand) -> Sequence[Operand]:
        """The parts of a braced list, of `a|b` or of a vector register. Any other operand is its own only part."""
        operand = self.operand(which)
        if isinstance(operand, Vector | Pair):
            return operand.items
        if isinstance(operand, Name) and not operand.part:
            variable = self.statement.scope.find(operand.text)
            if isinstance(variable, Variable) and variable.space == "reg" and variable.vector > 1:
                return [Name(operand.at, operand.text, part) for part in "xyzw"[: variable.vector]]
        return (operand,)

    def integer(self, which: int | Operand) -> int:
        operand = self.operand(which)
        if not isinstance(operand, Constant) or not isinstance(operand.value, int):
            raise Fault("an operand must be an integer constant")
        return operand.value

    def label(self, which: int | Operand) -> Label:
        operand = self.operand(which)
        label = self.statement.scope.find(operand.text) if isinstance(operand, Name) else None
        if not isinstance(label, Label):
            raise Fault("the target is not a label")
        return label

    def register(self, which: int | Operand) -> Register | None:
        operand = self.operand(which)
        register = _register(self.statement, operand) if isinstance(operand, Name) else None
        if register:
            self.registers.add(register)
        return register

    def symbol(self, name: Name) -> Symbol | None:
        variable = self.statement.scope.find(name.text)
        if not isinstance(variable, Variable):
            return None
        return self.statement.frame.symbols.get(variable) or self.linked.symbols.get(variable)

    def read(self, which: int | Operand, type: str) -> Read:
        operand, dtype = self.operand(which), DTYPES[type]
        if isinstance(operand, Constant):
            value = constant_bits(operand, type).view(dtype)
            return lambda lanes: value
        if register := self.register(operand):
            read = reader(register, dtype)
            return (lambda lanes: ~read(lanes)) if isinstance(operand, Name) and operand.negated else read
        if isinstance(operand, Name) and operand.text in TIMERS:
            return lambda lanes: np.array([lanes.batch.grid.steps]).astype(dtype)
        if isinstance(operand, Name):
            address = self._place(operand, 0)
        elif isinstance(operand, Address) and operand.indexed and operand.base:
            address = self._element(operand, self.symbol(operand.base))
        elif isinstance(operand, Displaced):
            symbol = self.symbol(operand.base)
            scale = symbol.variable.element_bytes if symbol and operand.indexed else 1
            address = self._place(operand.base, scale * operand.displacement)
        else:
            raise Unsupported("this kind of operand here")
        return lambda lanes: address(lanes).astype(dtype)

    def write(self, which: int | Operand, type: str) -> Write:
        operand = self.operand(which)
        if isinstance(operand, Name) and operand.text == "_":
            return lambda lanes, values: None
        register = self.register(operand)
        if not register or register.initial:
            raise Fault(f"the result must go to a declared register, which {getattr(operand, 'text', 'this')} is not")
        return writer(register, DTYPES[type])

    def address(self, which: int | Operand, space: str) -> Read:
        """The int64 address that a bracketed operand names in `space`, where "" is the generic space."""
        operand = self.operand(which)
        if isinstance(operand, Displaced) and operand.indexed and (symbol := self.symbol(operand.base)):
            operand = Address(operand.at, operand.base, operand.displacement * symbol.variable.element_bytes)
        if not isinstance(operand, Address):
            raise Fault("an address must be in brackets")
        symbol = self.symbol(operand.base) if operand.base else None
        place = self._element(operand, symbol) if operand.indexed else self._place(operand.base, operand.displacement)
        if symbol and symbol.space == "shared" and not space:
            return lambda lanes: lanes.spread(place(lanes)) + SHARED_WINDOW
        if space.startswith("shared"):
            return lambda lanes: lanes.spread(place(lanes)) & 0xFFFF_FFFF
        return lambda lanes: lanes.spread(place(lanes))

    def compute(self, function: Callable[..., Any], result: str, *types: str) -> Run:
        """The common shape of instruction: the first operand becomes a function of the others."""
        if len(self.operands) != 1 + len(types):
            raise Unsupported(f"{self.statement.instruction.mnemonic} with {len(self.operands)} operands")
        write, reads = self.write(0, result), [self.read(i, type) for i, type in enumerate(types, 1)]
        return lambda lanes: write(lanes, function(*[read(lanes) for read in reads]))

    def _element(self, operand: Address, array: Symbol | None) -> Read:
        """The place of `array[register + constant]`."""
        (index,) = operand.extras
        base, more = (index.base, index.displacement) if isinstance(index, Displaced) else (index, 0)
        if not array or not (register := self.register(base)):
            raise Unsupported("this kind of index")
        size, count = array.variable.element_bytes, reader(register, np.dtype(f"i{register.dtype.itemsize}"))
        start = self._place(operand.base, size * more)
        return lambda lanes: start(lanes) + count(lanes).astype(np.int64) * size

    def _place(self, base: Name | None, displacement: int) -> Read:
        offset = np.array([displacement % 2**64], np.uint64).view(np.int64)
        if base is None:
            return lambda lanes: offset
        if register := self.register(base):
            if register.dtype.itemsize == 8:
                return lambda lanes: lanes.registers[register][lanes.index].view(np.int64) + offset
            return lambda lanes: lanes.registers[register][lanes.index] + offset
        if isinstance(function := self.statement.scope.find(base.text), Function):
            return lambda lanes: offset + self.linked.loaded.addresses[function]
        symbol = self.symbol(base)
        if not symbol:
            raise Fault(f"{base.text} is no register or variable that the emulator knows")
        start = offset + symbol.address
        if symbol.space == "param":
            return lambda lanes: start + lanes.batch.grid.parameters
        if symbol.space == "shared":
            return lambda lanes: start + (lanes.batch.rank[lanes.index] << RANK_SHIFT)
        return lambda lanes: start


def reader(register: Register, dtype: np.dtype) -> Read:
    """A register that is wider than the type gives its low bits."""
    if (register.dtype == PREDICATE) != (dtype == PREDICATE) or register.dtype.itemsize < dtype.itemsize:
        raise Fault("a register does not fit the type of the instruction")
    if register.dtype == dtype:
        return lambda lanes: lanes.registers[register][lanes.index]
    if register.dtype.itemsize == dtype.itemsize:
        return lambda lanes: lanes.registers[register][lanes.index].view(dtype)
    low = unsigned(dtype)
    return lambda lanes: lanes.registers[register][lanes.index].astype(low).view(dtype)


def writer(register: Register, dtype: np.dtype) -> Write:
    """Integers wrap to the type, and a wider register gets them extended by their sign."""
    if (register.dtype == PREDICATE) != (dtype == PREDICATE) or register.dtype.itemsize < dtype.itemsize:
        raise Fault("a register does not fit the type of the instruction")
    bits = unsigned(dtype)

    def write_integers(lanes: Lanes, values: np.ndarray) -> None:
        lanes.registers[register][lanes.index] = values.astype(dtype, copy=False)

    def write_floats(lanes: Lanes, values: np.ndarray) -> None:
        lanes.registers[register][lanes.index] = values.astype(dtype, copy=False).view(bits)

    return write_integers if dtype.kind in "bui" else write_floats


def _frame_register(frame: Frame, variable: Variable, name: str) -> Register:
    if variable.type not in DTYPES:
        raise Unsupported(f"registers of type .{variable.type}")
    return frame.registers.setdefault((variable, name), Register(unsigned(DTYPES[variable.type])))


def _register(statement: Statement, name: Name) -> Register | None:
    variable = statement.scope.find(name.text)
    if variable is None:
        return SPECIAL_REGISTERS.get((name.text, name.part))
    if not isinstance(variable, Variable) or variable.space != "reg":
        return None
    if (variable.vector > 1) != (name.part in _COMPONENTS) or (name.part and variable.vector == 1):
        raise Unsupported(f"the operand {name.text}.{name.part}".rstrip("."))
    return _frame_register(
        statement.frame, variable, f"{name.text}.{_COMPONENTS[name.part]}" if name.part else name.text
    )
