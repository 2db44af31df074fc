"""Branches and exits, and instructions that only steer the hardware."""

import numpy as np

from ..decoding import Decoder, Run, Table
from ..faults import Fault
from ..lanes import EXITED, Diverted, Lanes
from ..uses import may_poll


def is_polling_loop(d: Decoder) -> bool:
    """Whether this branch closes a loop that may be waiting for another thread to write something."""
    if d.opcode != "bra" or "polls" not in d.linked.features:
        return False
    body = (statement.instruction for statement in d.linked.statements[_target(d) : d.pc])
    return any(may_poll(each) or each.opcode == "call" for each in body)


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


def _trap(lanes: Lanes) -> None:
    raise Fault("the kernel ran a trap")


def _nothing(d: Decoder) -> Run:
    d.modifiers.clear()
    return lambda lanes: None


TABLE: Table = {
    "bra": lambda d: _jump(d, _target(d)),
    "brx": _brx,
    "exit": lambda d: _jump(d, EXITED),
    **dict.fromkeys(("trap", "brkpt"), lambda d: _trap),
    # Launches never overlap here, and registers are not rationed.
    **dict.fromkeys(("griddepcontrol", "setmaxnreg", "nanosleep", "pmevent"), _nothing),
}
