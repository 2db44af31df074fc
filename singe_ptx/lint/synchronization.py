"""Warnings about barriers that some threads miss, and asynchronous work that nobody waits for."""

from collections.abc import Callable, Iterator

from ..source.checks.problem import Problem
from ..source.checks.resolving import Step
from ..source.syntax import Instruction
from .flow import Block, Flow, postorder

_PER_THREAD = ("%tid", "%laneid", "%warpid", *(f"%lanemask_{test}" for test in ("eq", "lt", "le", "gt", "ge")))

Test = Callable[[Instruction], bool]


def _is_block_barrier(each: Instruction) -> bool:
    """One with a thread count is meant for some threads only."""
    if each.opcode not in ("bar", "barrier") or {"warp", "cluster", "arrive"}.intersection(each.modifiers):
        return False
    return len(each.operands) == (3 if "red" in each.modifiers else 1)


def _differs_by_thread(step: Step) -> bool:
    return step.instruction.opcode in ("atom", "elect") or any(
        name in step.names and not step.names[name] for name in _PER_THREAD
    )


def _thread_dependent_guards(flow: Flow) -> set[int]:
    """The steps whose guard, or whose index for brx, may differ among the threads of a block."""
    bit, found = flow.bit, set()

    def transfer(block: Block, varying: int) -> int:
        for i in block.steps:
            step = flow.steps[i]
            inputs = [register for register in flow.reads[i] if register in bit and varying >> bit[register] & 1]
            if flow.register(i, step.instruction.guard) in inputs or (inputs and step.instruction.opcode == "brx"):
                found.add(i)
            varies = (inputs or _differs_by_thread(step)) and step.instruction.opcode not in ("bar", "barrier")
            for register in flow.writes[i]:
                if varies:
                    varying |= 1 << bit[register]
                elif not step.instruction.guard and varying >> bit[register] & 1:
                    varying ^= 1 << bit[register]
        return varying

    flow.propagate(transfer)
    return found


def _post_dominators(flow: Flow) -> dict[Block, Block]:
    """For each block that can end, the nearest one that all its paths pass (after Cooper, Harvey and Kennedy)."""
    end = Block(range(0), predecessors=[block for block in flow.order if not block.successors])
    order = postorder([end], lambda block: block.predecessors)
    number, nearest = {block: i for i, block in enumerate(order)}, {end: end}
    is_changing = True
    while is_changing:
        is_changing = False
        for block in reversed(order[:-1]):
            meeting, *others = (each for each in block.successors or [end] if each in nearest)
            for other in others:
                while meeting is not other:
                    meeting, other = (
                        (nearest[meeting], other) if number[meeting] < number[other] else (meeting, nearest[other])
                    )
            is_changing |= nearest.get(block) is not meeting
            nearest[block] = meeting
    return nearest


def divergent_barriers(flow: Flow) -> Iterator[Problem]:
    """A guarded ret is no such branch: a barrier does not wait for threads that have exited."""
    barriers = [i for i, step in flow.reachable_steps() if _is_block_barrier(step.instruction)]
    if not barriers:
        return
    dependent, nearest = _thread_dependent_guards(flow), _post_dominators(flow)
    branches = [block for block in flow.order if block.steps[-1] in dependent]
    controlled: set[Block] = set()
    for branch in branches:
        for block in branch.successors if branch in nearest else ():
            while block in nearest and block is not nearest[branch] and block not in controlled and block.steps:
                controlled.add(block)
                branches.append(block)
                block = nearest[block]
    for i in barriers:
        if i in dependent or flow.block_of[i] in controlled:
            reason = "some threads of the block may not reach this barrier, since a thread-dependent condition decides"
            yield Problem(flow.steps[i].instruction.at, "W201", reason)


def _is(opcode: str, *any_of: str, bulk: bool = False) -> Test:
    return lambda each: (
        each.opcode == opcode and ("bulk" in each.modifiers) == bulk and not set(any_of).isdisjoint(each.modifiers)
    )


# For each kind of asynchronous work: what starts it, commits it, awaits its group, and awaits it with no commit.
_KINDS: dict[str, tuple[Test, Test, Test, Test]] = {
    "cp.async": (
        _is("cp", "ca", "cg"),
        _is("cp", "commit_group"),
        _is("cp", "wait_group"),
        _is("cp", "wait_all", "mbarrier"),
    ),
    "bulk store": (*(_is("cp", word, bulk=True) for word in ("bulk_group", "commit_group", "wait_group")), _is("")),  # type: ignore[dict-item]
    "wgmma": (_is("wgmma", "mma_async"), _is("wgmma", "commit_group"), _is("wgmma", "wait_group"), _is("")),
}


def _leading_to(flow: Flow, goals: list[int]) -> Callable[[int], bool]:
    """Whether some path leads from a step to one of `goals`."""
    last = {flow.block_of[i]: i for i in sorted(goals)}
    before = set(postorder((each for block in last for each in block.predecessors), lambda block: block.predecessors))
    return lambda i: flow.block_of[i] in before or last.get(flow.block_of[i], -1) > i


def never_awaited(flow: Flow) -> Iterator[Problem]:
    steps = [
        (i, step.instruction)
        for i, step in flow.reachable_steps()
        if step.instruction.opcode in ("cp", "wgmma", "call")
    ]
    if not flow.body.function.is_entry:  # its caller may wait
        return
    for kind, (starts, commits, awaits, settles) in _KINDS.items():
        is_settled = _leading_to(flow, [i for i, each in steps if settles(each) or each.opcode == "call"])
        is_awaited = _leading_to(flow, [i for i, each in steps if awaits(each)])
        is_committed = _leading_to(flow, [i for i, each in steps if commits(each)])
        is_complete = _leading_to(flow, [i for i, each in steps if commits(each) and is_awaited(i)])
        lost = [(i, each) for i, each in steps if starts(each) and not is_settled(i) and not is_complete(i)]
        for i, each in lost[:1]:
            yield Problem(each.at, "W202", f"this {kind} is never {'waited for' if is_committed(i) else 'committed'}")
