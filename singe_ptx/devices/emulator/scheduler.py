"""Runs a launch. All lanes at the lowest instruction of the deepest call step together.

Lanes that must wait are tried again later.
"""

import os
from typing import NamedTuple

import numpy as np

from ...errors import ArgumentError, DeviceError
from . import instructions
from .batch import Batch, Grid
from .decoding import Decoder, Read, Run
from .faults import Fault
from .instructions.calls import callers_of
from .instructions.control import is_polling_loop
from .instructions.tma import require_stores_awaited
from .instructions.warp import meet_across_branches
from .lanes import BLOCKED, EXITED, Lanes

BUDGET_VARIABLE = "SINGE_PTX_EMULATOR_BUDGET"
DEFAULT_BUDGET = 5_000_000
_STEP_SHIFT = 10  # a step is one instruction for up to 1024 threads
_MAX_TIMEOUTS = 100
_MAX_CALLERS = 12  # that a message lists


class Operation(NamedTuple):
    run: Run
    guard: Read | None
    yields: bool  # lanes that it diverts let all others run first


def run_grid(grid: Grid) -> None:
    budget = _budget()
    with np.errstate(all="ignore"):
        for clusters in grid.batches():
            _Scheduler(Batch(grid, clusters), budget).run()


def _budget() -> int:
    text = os.environ.get(BUDGET_VARIABLE) or str(DEFAULT_BUDGET)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ArgumentError(f"{BUDGET_VARIABLE}: expected a whole number of steps; got {text[:40]!r}")
    return int(text)


def _add(groups: dict[int, Lanes], pc: int, lanes: Lanes) -> None:
    groups[pc] = groups[pc].merged(lanes) if pc in groups else lanes


class _Scheduler:
    def __init__(self, batch: Batch, budget: int) -> None:
        self._batch, self._linked, self._budget = batch, batch.grid.linked, budget
        self._current = batch.lanes()
        self._runnable = {0: self._current}
        self._waiting: dict[int, Lanes] = {}
        self._advanced = False

    def run(self) -> None:
        statements = self._linked.statements
        order = (lambda pc: (-statements[pc].frame.depth, pc)) if "call" in self._linked.features else None
        try:
            while self._runnable:
                self._advanced = False
                while self._runnable:
                    pc = min(self._runnable, key=order) if order else min(self._runnable)
                    self._run_straight(pc, self._runnable.pop(pc))
                if self._waiting and not self._advanced and not self._meet():
                    self._time_out()
                self._runnable, self._waiting = self._waiting, {}
            require_stores_awaited(self._batch)
        except Fault as fault:
            raise DeviceError(self._describe(fault)) from None
        finally:
            self._batch.registers.clear()  # the batch is in reference cycles, and these are most of its memory

    def _run_straight(self, pc: int, lanes: Lanes) -> None:
        """Runs until the lanes branch or wait, or come to where others are."""
        batch, grid, operations, runnable = self._batch, self._batch.grid, self._linked.operations, self._runnable
        first, cost = pc, 1 + ((lanes.count - 1) >> _STEP_SHIFT)
        while True:
            batch.pc = pc
            run, guard, yields = operations[pc] or self._decode(pc)
            active = lanes.where(guard(lanes)) if guard else lanes
            self._current = active or lanes
            diverted = run(active) if active else None
            pc += 1
            if diverted or pc in runnable:
                break
        grid.steps += (pc - first) * cost
        if grid.steps > self._budget:
            budget = f"the emulator's budget of {self._budget:,} steps"
            raise Fault(f"the launch is past {budget}; if it is no endless loop, set {BUDGET_VARIABLE} higher")
        diverted = diverted or []
        for target, some in diverted:
            if target == EXITED:
                batch.alive[some.index] = False
            elif target == BLOCKED:
                _add(self._waiting, pc - 1, some)
            else:
                _add(self._waiting if yields else runnable, target, some)
        rest = lanes.without([some for _, some in diverted]) if diverted else lanes
        if rest:
            _add(runnable, pc, rest)
        self._advanced |= bool(rest) or pc - first > 1 or any(target != BLOCKED for target, _ in diverted)

    def _decode(self, pc: int) -> Operation:
        decoder = Decoder(self._linked, pc)
        guard = decoder.statement.instruction.guard
        with self._linked.decoding:
            run = instructions.decode(decoder)
        operation = Operation(run, decoder.read(guard, "pred") if guard else None, is_polling_loop(decoder))
        self._linked.operations[pc] = operation
        return operation

    def _meet(self) -> bool:
        """Nothing can run, but threads that wait at like shuffles or votes may be waiting for each other."""
        met = meet_across_branches(self._linked.exchanges, self._waiting)
        for pc, lanes in met:
            if rest := self._waiting.pop(pc).without([lanes]):
                self._waiting[pc] = rest
        for pc, lanes in met:
            _add(self._waiting, pc + 1, lanes)
        return bool(met)

    def _time_out(self) -> None:
        """Nothing can run. A wait on an mbarrier may give up, and the thread may then do something else."""
        batch, statements = self._batch, self._linked.statements
        impatient = [lanes for pc, lanes in self._waiting.items() if statements[pc].instruction.opcode == "mbarrier"]
        batch.timeouts += 1
        if not impatient or batch.timeouts > _MAX_TIMEOUTS:
            waits = sorted(self._waiting.items())
            batch.pc, self._current = waits[0]
            others = "".join(f"\n  {lanes.count} threads wait at {self._place(pc)}" for pc, lanes in waits)
            raise Fault(f"a deadlock: every thread that is left waits for something that cannot happen{others}")
        for lanes in impatient:
            batch.timed_out[lanes.index] = True

    def _place(self, pc: int) -> str:
        instruction = self._linked.statements[pc].instruction
        return f"{self._line(pc)}: {instruction.mnemonic}"

    def _line(self, pc: int) -> str:
        statement = self._linked.statements[pc]
        file, line, _ = self._linked.source.position(statement.instruction.at)
        origin = self._linked.loaded.module.compiled_from(statement.frame.function, statement.instruction.at)
        return f"{file}:{line} ({origin})" if origin else f"{file}:{line}"

    def _describe(self, fault: Fault) -> str:
        batch, lane = self._batch, int(self._current.ids[0]) if fault.lane is None else fault.lane
        lines = [f"{self._place(batch.pc)}: in {self._linked.entry.name}, {batch.name_of(lane)}: {fault.reason}"]
        lines += [f"called from {self._line(pc)}" for pc in callers_of(batch, lane)][:_MAX_CALLERS]
        if fault.other is not None:
            lines.append(f"the other access is at {self._place(fault.other)}")
        return "\n  ".join(lines)
