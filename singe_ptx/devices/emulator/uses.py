"""What a function needs, which must be known before it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...source.checks.resolving import Body
from ...source.syntax import Function, Instruction, Name, Variable


def is_strong(modifiers: Sequence[str]) -> bool:
    return any(modifier in ("volatile", "relaxed", "acquire", "release") for modifier in modifiers)


def may_poll(instruction: Instruction) -> bool:
    """Whether it may see what another thread has just written."""
    return instruction.opcode == "atom" or (instruction.opcode == "ld" and is_strong(instruction.modifiers))


def is_swap(instruction: Instruction) -> bool:
    return instruction.opcode == "atom" and "cas" in instruction.modifiers


@dataclass
class Uses:
    functions: set[Function] = field(default_factory=set)
    shared: set[Variable] = field(default_factory=set)
    features: set[str] = field(default_factory=set)  # its opcodes, and any of "polls", "swaps", "indirect", "reserved"

    @classmethod
    def of(cls, body: Body) -> "Uses":
        uses = cls(shared={each for each in body.variables if each.space == "shared"})
        for step in body.steps:
            each = step.instruction
            uses.features.add(each.opcode)
            if may_poll(each):
                uses.features |= {"polls", "swaps"} if is_swap(each) else {"polls"}
            if each.opcode == "call" and step.variable(next(o for o in each.operands if isinstance(o, Name))):
                uses.features.add("indirect")
            for name, found in step.names.items():
                if isinstance(found, Function):
                    uses.functions.add(found)
                elif isinstance(found, Variable) and found.space == "shared":
                    uses.shared.add(found)
                elif not found and name.startswith("%reserved_smem"):
                    uses.features.add("reserved")
        return uses

    def with_callees(self, every: Mapping[Function, "Uses"], aliases: Mapping[Function, Function]) -> "Uses":
        whole, queue = Uses(), [self]
        for uses in queue:
            named = {aliases.get(each, each) for each in uses.functions} | (
                every.keys() if "indirect" in uses.features else set()
            )
            queue += (every[each] for each in named - whole.functions if each in every and not each.is_entry)
            whole.functions |= named
            whole.shared |= uses.shared
            whole.features |= uses.features
        return whole
