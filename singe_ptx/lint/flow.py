"""A function's control-flow graph, and what each instruction reads and writes."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ..source.checks.resolving import Body, Step
from ..source.syntax import Constant, Group, Label, Name, Operand, Variable, names_in

_ENDINGS = ("ret", "exit", "trap")
_MAX_PASSES = 32  # real code settles in a few; a long chain of copies around a loop would take one each
MAX_STATE_BITS = 2**30  # blocks times registers: a bit for each is kept while a property is propagated
_MAX_SEARCH = 200  # blocks, in looking back for a register's writers


class Register(NamedTuple):
    variable: Variable
    name: str


@dataclass(eq=False)
class Block:
    """A run of steps that is entered only at its top."""

    steps: range
    successors: list["Block"] = field(default_factory=list)
    predecessors: list["Block"] = field(default_factory=list)


class Flow:
    def __init__(self, body: Body) -> None:
        self.body, self.steps = body, body.steps
        self.reads: list[list[Register]] = []
        self.writes: list[list[Register]] = []
        self.writers: dict[Register, list[int]] = {}
        for i, step in enumerate(self.steps):
            for uses, operands in zip((self.reads, self.writes), _read_and_written(step), strict=True):
                found = (self.register(i, name) for operand in operands for name in names_in(operand))
                uses.append([register for register in found if register])
            for register in self.writes[i]:
                self.writers.setdefault(register, []).append(i)
        self.blocks = self._split()
        self.block_of = [block for block in self.blocks for _ in block.steps]
        self.order = postorder(self.blocks[:1], lambda block: block.successors)[::-1]  # of the reachable blocks

    def register(self, index: int, operand: Operand | None) -> Register | None:
        variable = self.steps[index].variable(operand) if isinstance(operand, Name) else None
        return (
            Register(variable, operand.text)
            if isinstance(operand, Name) and variable and variable.space == "reg"
            else None
        )

    def reachable_steps(self) -> Iterator[tuple[int, Step]]:
        return ((i, self.steps[i]) for block in self.order for i in block.steps)

    @cached_property
    def bit(self) -> dict[Register, int]:
        """Sets of registers are integers. This is each one's place, for those that are ever written."""
        return {register: i for i, register in enumerate(self.writers)}

    def propagate(self, transfer: Callable[[Block, int], int], at_entry: int = 0) -> dict[Block, int]:
        """The set of registers that have some property on any path into each block."""
        entering = dict.fromkeys(self.order, 0) | dict.fromkeys(self.order[:1], at_entry)
        changed = set(self.order)
        for _ in range(_MAX_PASSES):
            for block in self.order:
                if block in changed:
                    changed.remove(block)
                    leaving = transfer(block, entering[block])
                    for successor in block.successors:
                        if leaving & ~entering[successor]:
                            entering[successor] |= leaving
                            changed.add(successor)
        return entering

    def only_writer(self, index: int, register: Register) -> int | None:
        """The step whose result a register surely holds at a step, if there is one."""
        writers = self.writers.get(register, [])
        if len(writers) > 1:
            writers = self._writers_reaching(index, register)
        return writers[0] if len(writers) == 1 and not self.steps[writers[0]].instruction.guard else None

    def _writers_reaching(self, index: int, register: Register) -> list[int]:
        found: set[int] = set()
        seen: set[Block] = set()
        queue = [range(self.block_of[index].steps.start, index)], [self.block_of[index]]
        for steps, block in zip(*queue, strict=True):
            if len(seen) > _MAX_SEARCH:
                return []
            at = bisect_left(self.writers[register], steps.stop)
            if at and self.writers[register][at - 1] in steps:
                found.add(self.writers[register][at - 1])
                continue
            for predecessor in block.predecessors:
                if predecessor not in seen:
                    seen.add(predecessor)
                    queue[0].append(predecessor.steps)
                    queue[1].append(predecessor)
        return list(found)

    def _split(self) -> list[Block]:
        count = len(self.steps)
        after_jumps = (
            i + 1 for i, step in enumerate(self.steps) if step.instruction.opcode in ("bra", "brx", *_ENDINGS)
        )
        starts = sorted({0, count, *self.body.labels.values(), *after_jumps})
        blocks = {start: Block(range(start, end)) for start, end in pairwise(starts)}
        for block in blocks.values():
            for start in dict.fromkeys(self._targets(block.steps[-1])):
                if start < count:
                    block.successors.append(blocks[start])
                    blocks[start].predecessors.append(block)
        return list(blocks.values())

    def _targets(self, index: int) -> Iterator[int]:
        step = self.steps[index]
        if step.instruction.opcode in ("bra", "brx"):
            for label in step.names.values():
                if isinstance(label, Label):
                    yield from (
                        self.body.labels[each] for each in self.body.lists[label] or [label] if isinstance(each, Label)
                    )
        if step.instruction.guard or step.instruction.opcode not in ("bra", "brx", *_ENDINGS):
            yield index + 1


def postorder(roots: Iterable[Block], following: Callable[[Block], list[Block]]) -> list[Block]:
    order: list[Block] = []
    seen: set[Block] = set()
    stack: list[tuple[Block | None, Iterator[Block]]] = [(None, iter(roots))]
    while stack:
        block, rest = stack[-1]
        unseen = next((each for each in rest if each not in seen), None)
        if unseen:
            seen.add(unseen)
            stack.append((unseen, iter(following(unseen))))
        else:
            stack.pop()
            order += [block] if block else []
    return order


def _read_and_written(step: Step) -> tuple[list[Operand], list[Operand]]:
    each = step.instruction
    if not step.candidates:  # it has an error of its own, so nothing more is to follow from it
        return [], list(each.operands)
    roles = [slot.role for slot in step.candidates[0][1]]
    if each.opcode == "call" and each.operands and isinstance(each.operands[0], Group):
        roles[0] = "="
    if each.opcode == "wgmma" and len(each.operands) > 3:
        accumulates = each.operands[3]  # unless it surely does, the accumulators may well be fresh
        roles[0] = "~" if isinstance(accumulates, Constant) and accumulates.value else "="
    reads = [operand for role, operand in zip(roles, each.operands, strict=True) if role != "="]
    return reads + ([each.guard] if each.guard else []), [
        operand for role, operand in zip(roles, each.operands, strict=True) if role
    ]
