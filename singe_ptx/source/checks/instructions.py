"""Whether an instruction exists, is available, and has the right operands."""

import difflib
from collections.abc import Iterator
from functools import lru_cache

from ..syntax import Function, Group, Name
from .forms import Target, Version, forms, matches, modifiers_of
from .header import TABLE_VERSION, Header
from .operands import operand_problems
from .problem import Problem
from .resolving import Step
from .special_registers import SPECIAL_REGISTERS


def instruction_problems(step: Step, header: Header) -> Iterator[Problem]:
    each = step.instruction
    if not step.candidates and header.is_past_table:
        yield Problem(
            each.at, "W002", "this form of {} is not in PTX {}.{}".format(each.mnemonic[:200], *TABLE_VERSION)
        )
    elif not matches(each.opcode, each.modifiers):
        yield Problem(each.at, *_why_unknown(each.opcode[:100], each.modifiers[:30]))
    elif not step.candidates:
        counts = sorted(
            {
                n
                for match in matches(each.opcode, each.modifiers)
                for n in range(12)
                if match.form.slots_for(n) is not None
            }
        )
        yield Problem(
            each.at, "E301", f"{each.mnemonic} takes {' or '.join(map(str, counts))} operands, not {len(each.operands)}"
        )
    else:
        if header.version and header.target and (lack := lacking(step, header.version, header.target)):
            yield Problem(each.at, "E104", lack)
        yield from min((list(operand_problems(step, *candidate)) for candidate in step.candidates), key=len)
        if each.opcode == "call":
            yield from _call_problems(step)


def lacking(step: Step, version: Version, target: Target) -> str:
    """What a step needs beyond a version and a target, or ""."""
    unmet = [match.unmet(version, target) for match, _ in step.candidates]
    if unmet and all(unmet):
        return f"{step.instruction.mnemonic} needs {unmet[-1]}"
    is_unsynchronised = step.instruction.opcode in ("shfl", "vote") and "sync" not in step.instruction.modifiers
    if is_unsynchronised and version >= (6, 4) and target.arch >= 70:
        return f"{step.instruction.mnemonic} needs .sync and a member mask, from .target sm_70 on"
    for name, found in step.names.items():
        if not found and name in SPECIAL_REGISTERS and (need := SPECIAL_REGISTERS[name].need.unmet(version, target)):
            return f"{name} needs {need}"
    return ""


@lru_cache(maxsize=256)
def _why_unknown(opcode: str, modifiers: tuple[str, ...]) -> tuple[str, str, str]:
    if opcode not in forms():
        fitting = [other for other in forms() if any(not each.form.any_modifiers for each in matches(other, modifiers))]
        return "E102", f"there is no instruction {opcode}", _nearest(opcode, fitting or list(forms()), "")
    known = modifiers_of(opcode)
    for modifier in modifiers:
        if modifier not in known:
            return "E103", f"{opcode} has no modifier .{modifier[:100]}", _nearest(modifier[:100], sorted(known), ".")
    additions = [
        f".{each}"
        for each in sorted(known)
        if (found := matches(opcode, (each, *modifiers))) and not found[0].form.any_modifiers
    ]
    hint = f"it would be complete with {' or '.join(additions[:6])}" if additions else ""
    return "E103", f"{opcode} has no form with just the modifiers {'.'.join(('', *modifiers)) or '(none)'}", hint


def _nearest(word: str, known: list[str], prefix: str) -> str:
    return "".join(f"did you mean {prefix}{near}?" for near in difflib.get_close_matches(word, known, n=1))


def _call_problems(step: Step) -> Iterator[Problem]:
    operands = step.instruction.operands
    for i, operand in enumerate(operands[:2]):
        if isinstance(operand, Name) and isinstance(function := step.names[operand.text], Function):
            for what, groups, declared in (
                ("results", operands[:i], function.results),
                ("arguments", operands[i + 1 :], function.parameters),
            ):
                count = sum(len(group.items) for group in groups if isinstance(group, Group))
                is_variadic = bool(declared) and 0 in declared[-1].dimensions
                if count != len(declared) and not is_variadic:
                    yield Problem(operand.at, "E301", f"{function.name} has {len(declared)} {what}, not {count}")
