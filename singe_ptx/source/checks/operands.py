"""Whether an instruction's operands fit the slots of a form."""

import re
from collections.abc import Iterator

from ..syntax import TYPE_BITS, Address, Constant, Displaced, Label, Name, Operand, Pair, Variable, Vector
from .forms import Match, Slot
from .problem import Problem
from .resolving import Step
from .special_registers import SPECIAL_REGISTERS

_FRAGMENT_BITS = {"e4m3": 8, "e5m2": 8, "s4": 4, "u4": 4}
_SPACES = ("global", "shared", "local", "const", "param")
_TAKES_SPECIAL = ("mov", "cvt")


def operand_problems(step: Step, match: Match, slots: tuple[Slot, ...]) -> Iterator[Problem]:
    instruction, checker = step.instruction, _Checker(step, match)
    if instruction.guard and (reason := checker.why_not_scalar(instruction.guard, "pred", "")):
        yield Problem(instruction.guard.at, "E302", f"the guard {reason}")
    for number, (slot, operand) in enumerate(zip(slots, instruction.operands, strict=True), 1):
        if reason := checker.why_not(slot, operand):
            yield Problem(operand.at, "E302", f"operand {number} of {instruction.mnemonic} {reason}")


def _fits(declared: str, wanted: str, may_be_wider: bool) -> bool:
    have, want = TYPE_BITS[declared], TYPE_BITS[wanted]
    if have < want or (have > want and not may_be_wider) or "pred" in (declared, wanted):
        return declared == wanted
    if re.fullmatch(r"b\d+", wanted) or declared[0] == "b" or declared == wanted:
        return True
    return wanted[0] in "us" and (declared[0] in "us" or declared == "f16x2")


class _Checker:
    """Each method says why an operand does not fit, or returns ""."""

    def __init__(self, step: Step, match: Match) -> None:
        self._step, self._chosen, self._instruction = step, match.chosen, step.instruction

    def why_not(self, slot: Slot, operand: Operand) -> str:
        if slot.kind == "any":
            return ""
        if slot.kind == "#":
            return (
                ""
                if isinstance(operand, Constant) and isinstance(operand.value, int)
                else "must be an integer constant"
            )
        if slot.kind == "label":
            is_label = isinstance(operand, Name) and isinstance(self._step.names[operand.text], Label | None)
            return "" if is_label else "must be a label"
        if slot.kind[0] == "[":
            return self._why_not_address(operand, slot.kind == "[t]")
        type, marks = self._chosen.get(slot.kind, slot.kind), slot.role + slot.marks
        if slot.kind == "2T":
            type = f"{self._chosen['T'][0]}{2 * TYPE_BITS[self._chosen['T']]}"
        if isinstance(operand, Pair) and slot.may_pair:
            first, second = operand.items
            return self.why_not_scalar(first, type, marks) or self.why_not_scalar(second, "pred", "=_")
        if slot.parts == "P":  # mov packs and unpacks
            if not isinstance(operand, Vector):
                return "" if self._is_vector_register(operand) else self.why_not_scalar(operand, type, marks)
            part = f"b{TYPE_BITS[type] // max(len(operand.items), 1)}"
            if len(operand.items) not in (1, 2, 4) or part not in TYPE_BITS:
                return f"must have 2 or 4 parts that make up {TYPE_BITS[type]} bits"
            return self._why_not_list(operand, len(operand.items), part, marks)
        if slot.parts == "W" and not isinstance(operand, Vector):  # a descriptor in place of a fragment
            return self.why_not_scalar(operand, "b64", marks)
        if slot.parts == "V":
            return self._why_not_list(operand, int(self._chosen.get("V", "v1")[1]), type, marks)
        if slot.parts:
            return self._why_not_list(operand, *self._fragment(slot.parts, type), marks)
        return self.why_not_scalar(operand, type, marks)

    def _fragment(self, which: str, type: str) -> tuple[int, str]:
        """How many registers a matrix fragment takes, and of what type."""
        m, n, k = map(int, re.findall(r"\d+", self._chosen["S"]))
        elements = {"A": m * k, "W": m * k, "B": n * k, "C": m * n}[which] // (128 if m == 64 else 32)
        bits = _FRAGMENT_BITS.get(type) or TYPE_BITS[type]
        return elements * bits // max(bits, 32), type if type in ("f32", "f64", "s32") else "b32"

    def _is_vector_register(self, operand: Operand) -> bool:
        if not isinstance(operand, Name) or operand.part:
            return False
        variable, special = self._step.variable(operand), SPECIAL_REGISTERS.get(operand.text)
        return variable.vector > 1 if variable else bool(special and special.has_axes)

    def _why_not_list(self, operand: Operand, count: int, type: str, marks: str) -> str:
        if not isinstance(operand, Vector):
            if count == 1:
                return self.why_not_scalar(operand, type, marks)
            return "" if self._is_vector_register(operand) else f"must be a list of {count} in braces"
        if len(operand.items) != count:
            return f"must have {count} elements, not {len(operand.items)}"
        # ptxas takes any mix of types of one width, and holds only a list of a single type to the instruction's.
        types = {
            variable.type
            for item in operand.items
            if isinstance(item, Name) and (variable := self._step.variable(item))
        }
        if len({TYPE_BITS[each] for each in types}) > 1:
            return "has registers of different widths"
        type = f"b{TYPE_BITS[type]}" if len(types) > 1 else type
        items = (item for item in operand.items if not isinstance(item, Constant) or "=" in marks or "~" in marks)
        return next(filter(None, (self.why_not_scalar(item, type, marks + "_{") for item in items)), "")

    def why_not_scalar(self, operand: Operand, type: str, marks: str) -> str:
        is_result = "=" in marks or "~" in marks
        if isinstance(operand, Constant | Displaced) or (isinstance(operand, Address) and operand.indexed):
            if is_result:
                return "must be a register"
            return self._why_not_constant(operand, type) if isinstance(operand, Constant) else ""
        if not isinstance(operand, Name):
            return f"must be a single .{type} value"
        if operand.text == "_":
            return "" if "_" in marks else "cannot be the sink _"
        if operand.negated and (type != "pred" or is_result):
            return "cannot be negated"
        found = self._step.names[operand.text]
        if found is None:
            return self._why_not_special(operand, type, marks)
        if not isinstance(found, Variable) or found.space != "reg":
            takes_address = "&" in marks and type[0] in "bus" and not isinstance(found, Label)
            return "" if takes_address else f"must be a register or a constant, which {operand.text} is not"
        if (found.vector > 1) != (operand.part in tuple("xyzwrgba")) or (operand.part and found.vector == 1):
            return f"names a part that {operand.text} lacks" if operand.part else "must be one element of the vector"
        if _fits(found.type, type, "+" in marks):
            return ""
        return f"must be .{type}, but {operand.text} is .{found.type}"

    def _why_not_constant(self, constant: Constant, type: str) -> str:
        if type in ("f16", "f16x2", "bf16", "bf16x2"):
            return f"must be a register: there are no .{type} constants"
        if isinstance(constant.value, int):
            return f"must be .{type}, but is an integer: write {constant.value}.0" if type[0] == "f" else ""
        is_right = type[0] == "f" or type == f"b{constant.width or 64}" or type == "tf32"
        return "" if is_right else f"must be .{type}, but is a floating-point constant"

    def _why_not_special(self, name: Name, type: str, marks: str) -> str:
        special = SPECIAL_REGISTERS.get(name.text)
        if not special:
            return ""  # it is reported as undeclared
        if "=" in marks or "~" in marks:
            return f"cannot be {name.text}, which is read-only"
        if name.part not in (tuple("xyzwrgba") if special.has_axes else ("",)):
            return f"must be {name.text}" + (".x, .y or .z" if special.has_axes else "")
        if self._instruction.opcode not in _TAKES_SPECIAL and "{" not in marks:
            return f"cannot be a special register: move {name.text} to a register first"
        is_legacy = type[0] in "bus" and (special.has_axes or name.text == "%gridid")  # these were once narrower
        return (
            ""
            if _fits(special.type, type, "+" in marks or is_legacy)
            else f"must be .{type}, but {name.text} is .{special.type}"
        )

    def _why_not_address(self, operand: Operand, is_tensor: bool) -> str:
        if isinstance(operand, Displaced) and operand.indexed:
            return ""
        if not isinstance(operand, Address):
            return "must be an address in brackets"
        if is_tensor:
            rank = int(self._chosen["R"][0])
            if len(operand.extras) != 1:
                return "must be [map, {coordinates}]"
            return self._why_not_list(operand.extras[0], rank, "s32", "")
        spaces = {modifier.partition("::")[0] for modifier in self._instruction.modifiers}.intersection(_SPACES)
        if operand.base is None:
            return "" if "local" in spaces else "must be based on a register or a variable"
        found = self._step.names[operand.base.text]
        if found is None:
            return "cannot be based on a special register" if operand.base.text in SPECIAL_REGISTERS else ""
        if not isinstance(found, Variable) or (found.space == "reg" and found.type[0] not in "bus"):
            return f"must be based on an integer register or a variable, which {operand.base.text} is not"
        if found.space == "reg":
            is_wide = spaces <= {"global"} and self._instruction.opcode in ("ld", "st", "atom", "red")
            return (
                f"must be 64 bits wide, but {operand.base.text} is .{found.type}"
                if is_wide and TYPE_BITS[found.type] == 32
                else ""
            )
        if not spaces and found.space == "param" and self._instruction.opcode in ("ld", "st"):
            return f"is a parameter, which takes {self._instruction.opcode}.param"
        if spaces and found.space not in spaces:
            return f"must be in .{' or .'.join(sorted(spaces))} memory, but {operand.base.text} is in .{found.space}"
        return ""
