"""Warnings about names and code that are unused, hidden, or used too early."""

import re
from collections.abc import Iterator

from ..source.checks.problem import Problem
from ..source.checks.special_registers import SPECIAL_REGISTERS
from ..source.syntax import Label, Variable
from .flow import Block, Flow

_COMPILER_REGISTERS = ("%SP", "%SPL", "temp_param_reg")  # nvcc declares these in any case
_COMPILER_LABEL = re.compile(r"\$|L?BB[0-9]|L?(?:tmp|func_begin|func_end)[0-9]")  # debug information refers to these


def unused(flow: Flow) -> Iterator[Problem]:
    body = flow.body
    named = {found for step in body.steps for found in step.names.values()}.union(*body.lists.values())
    for variable in body.variables:
        if variable.space == "reg" and variable not in named and variable.name not in _COMPILER_REGISTERS:
            yield Problem(variable.at, "W401", f"the register {_shown(variable)} is never used")
    for parameter in body.function.parameters:
        if parameter not in named:
            yield Problem(parameter.at, "W402", f"the parameter {parameter.name} is never used")
    for label in body.labels:
        if label not in named and not _COMPILER_LABEL.match(label.name):
            yield Problem(label.at, "W403", f"nothing branches to {label.name}")


def unreachable(flow: Flow) -> Iterator[Problem]:
    reached, is_reported = set(flow.order), False
    for block in flow.blocks:
        is_reported &= block not in reached
        # Compilers end a function with a ret or a jump even where nothing comes to it.
        work = (
            flow.steps[i].instruction
            for i in block.steps
            if flow.steps[i].instruction.opcode not in ("ret", "exit", "bra", "trap")
        )
        if block not in reached and not is_reported and (first := next(work, None)):
            is_reported = True
            yield Problem(first.at, "W404", "this code can never run")


def shadowing(flow: Flow) -> Iterator[Problem]:
    for variable in flow.body.variables:
        if variable.count is None and variable.name in SPECIAL_REGISTERS:
            yield Problem(variable.at, "W102", f"{variable.name} hides the special register of that name")
    for variable, outer in flow.body.shadows:
        if variable.space == "reg" and not isinstance(outer, Label):
            yield Problem(variable.at, "W103", f"{_shown(variable)} hides a declaration outside this block")


def read_before_write(flow: Flow) -> Iterator[Problem]:
    """A guarded write counts as a write, since code that loads under a guard mostly uses the value under it too."""
    bit, reported = flow.bit, set()

    def unwritten_after(block: Block, unwritten: int) -> int:
        for i in block.steps:
            for register in flow.writes[i]:
                unwritten &= ~(1 << bit[register])
        return unwritten

    for block, unwritten in flow.propagate(unwritten_after, at_entry=2 ** len(bit) - 1).items():
        written = set()
        for i in block.steps:
            instruction = flow.steps[i].instruction
            for register in flow.reads[i]:
                if (
                    register in written
                    or register.variable in reported
                    or register.variable in flow.body.function.parameters
                ):
                    continue
                # A compiler carries a value that does not matter on some path by copying a register with none.
                is_carried = instruction.opcode in ("mov", "selp") and register.variable.count is not None
                if not is_carried and (register not in bit or unwritten >> bit[register] & 1):
                    reported.add(register.variable)
                    when = "before it is written on some path" if register in bit else "but never written"
                    yield Problem(instruction.at, "W101", f"{register.name} is read {when}")
            written.update(flow.writes[i])


def _shown(variable: Variable) -> str:
    return variable.name if variable.count is None else f"{variable.name}<{variable.count}>"
