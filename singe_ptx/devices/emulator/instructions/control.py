"""Branches, calls and exits, and instructions that only steer the hardware."""

import numpy as np

from ..decoding import DTYPES, Decoder, Run, Table, frame_register, writer
from ..faults import Fault, Unsupported
from ..lanes import EXITED, Diverted, Lanes
from ..linking import call_parts
from .move import is_strong


def is_polling_loop(d: Decoder) -> bool:
    """Whether this branch closes a loop that may be waiting for another thread to write something."""
    if d.opcode != "bra":
        return False
    body = (statement.instruction for statement in d.linked.statements[_target(d) : d.pc])
    return any(each.opcode == "atom" or (each.opcode == "ld" and is_strong(each.modifiers)) for each in body)


def _target(d: Decoder) -> int:
    return d.statement.frame.labels[d.label(0)]


def _jump(d: Decoder, target: int) -> Run:
    d.drop("uni")
    return lambda lanes: [(target, lanes)]


def _brx(d: Decoder) -> Run:
    d.drop("idx", "uni")
    index = d.read(0, "u32")
    targets = np.array([d.statement.frame.labels[d.label(name)] for name in d.label(1).targets])

    def run(lanes: Lanes) -> Diverted:
        chosen = lanes.spread(index(lanes))
        lanes.require(chosen < len(targets), "the index is past the list of targets")
        return [(int(pc), Lanes(lanes.batch, lanes.ids[targets[chosen] == pc])) for pc in np.unique(targets[chosen])]

    return run


def _call(d: Decoder) -> Run:
    _, target, arguments = call_parts(d.statement.instruction)
    callee = d.statement.callee
    if not callee:
        raise Unsupported(f"a call of {target.text if target else 'this'}: it is recursive, indirect or external")
    d.drop("uni")
    copies = [
        (
            writer(frame_register(callee, variable, variable.name), DTYPES[variable.type]),
            d.read(argument, variable.type),
        )
        for variable, argument in zip(callee.function.parameters, arguments, strict=False)
        if variable.space == "reg"
    ]

    def run(lanes: Lanes) -> Diverted:
        for write, read in copies:
            write(lanes, read(lanes))
        return [(d.pc + 2, lanes)]

    return run


def _trap(lanes: Lanes) -> None:
    raise Fault("the kernel ran a trap")


def _nothing(d: Decoder) -> Run:
    d.modifiers.clear()
    return lambda lanes: None


TABLE: Table = {
    "bra": lambda d: _jump(d, _target(d)),
    "brx": _brx,
    "call": _call,
    "ret": lambda d: _jump(d, d.statement.frame.end if d.statement.frame.caller else EXITED),
    "exit": lambda d: _jump(d, EXITED),
    "trap": lambda d: _trap,
    # Launches never overlap here, and registers are not rationed.
    **dict.fromkeys(("griddepcontrol", "setmaxnreg", "nanosleep", "pmevent"), _nothing),
}
