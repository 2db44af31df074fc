"""mbarrier objects. Their state is kept beside shared memory, not in it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .. import spaces
from ..addresses import SHARED_WINDOW
from ..batch import Batch
from ..clocks import EPOCH, MBARRIERS_PER_BLOCK, Actor
from ..decoding import Decoder, Read, Run, Table
from ..faults import Fault, Unsupported
from ..lanes import Diverted, Lanes
from ..spaces import SHARED_SPACES

_MAX_COUNT = 2**20 - 1


@dataclass(eq=False)
class Mbarrier:
    column: int
    arrived: np.ndarray  # the clock of all arrivals so far
    completed: np.ndarray  # that clock when the last phase completed
    stamp: int = EPOCH  # of the copies that complete in the current phase
    expected: int = 0
    pending: int = 0
    transactions: int = 0
    phase: int = 0

    def change(self, arrivals: int = 0, transactions: int = 0) -> None:
        if arrivals > self.pending:
            raise Fault(f"{arrivals} arrivals on an mbarrier whose phase has only {self.pending} pending")
        self.pending -= arrivals
        self.transactions += transactions
        if abs(self.transactions) > _MAX_COUNT:
            raise Fault(f"an mbarrier counts {self.transactions} bytes, past the limit of {_MAX_COUNT}")
        if self.pending == 0 and self.transactions == 0:
            self.arrived[self.column] = self.stamp + EPOCH - 1
            self.completed = self.arrived.copy()
            self.phase, self.stamp, self.pending = self.phase + 1, self.stamp + EPOCH, self.expected


class Mbarriers:
    """By offset in the batch's shared memory."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._all: dict[int, Mbarrier] = {}
        self._counts: Counter[int] = Counter()

    def initialize(self, offset: int, count: int) -> None:
        if not 1 <= count <= _MAX_COUNT:
            raise Fault(f"an mbarrier's count must be 1 to {_MAX_COUNT}, not {count}")
        if offset not in self._all:
            batch, block = self._batch, offset // len(self._batch.grid.shared_room)
            if self._counts[block] == MBARRIERS_PER_BLOCK:
                raise Unsupported(f"more than {MBARRIERS_PER_BLOCK} mbarriers in a block")
            first = Actor.MBARRIER * batch.clocks.cluster_warps + block % batch.cluster_blocks * MBARRIERS_PER_BLOCK
            self._all[offset] = Mbarrier(first + self._counts[block], *np.zeros((2, batch.clocks.width), np.int32))
            self._counts[block] += 1
        barrier = self._all[offset]
        barrier.expected = barrier.pending = count
        barrier.phase = barrier.transactions = 0

    def at(self, offset: int, lane: int) -> Mbarrier:
        if offset not in self._all or not self._all[offset].expected:
            raise Fault("the mbarrier is not initialised", lane)
        return self._all[offset]


def shared_address(d: Decoder, which: int, space: str) -> Read:
    """An operand that lies in shared memory, even if its address is generic."""
    address = d.address(which, space)
    return address if space else lambda lanes: address(lanes) - SHARED_WINDOW


def offsets_of(lanes: Lanes, addresses: np.ndarray, may_be_remote: bool) -> np.ndarray:
    spaces.require_aligned(lanes, addresses, 8)
    return spaces.shared_offsets(lanes, addresses, 8, may_be_remote)


def each_mbarrier(lanes: Lanes, addresses: np.ndarray, may_be_remote: bool) -> Iterator[tuple[Mbarrier, np.ndarray]]:
    """The mbarriers that lanes name, each with the positions of the lanes that name it."""
    offsets, mbarriers = offsets_of(lanes, addresses, may_be_remote), lanes.batch.state(Mbarriers)
    for offset in np.unique(offsets).tolist():
        positions = np.flatnonzero(offsets == offset)
        yield mbarriers.at(offset, int(lanes.ids[positions[0]])), positions


def _init(d: Decoder, address: Read, is_remote: bool) -> Run:
    count = d.read(1, "u32")

    def run(lanes: Lanes) -> None:
        offsets = offsets_of(lanes, address(lanes), False)
        for offset, expected in zip(offsets.tolist(), lanes.spread(count(lanes)).tolist(), strict=True):
            lanes.batch.state(Mbarriers).initialize(offset, expected)

    return run


def _inval(d: Decoder, address: Read, is_remote: bool) -> Run:
    def run(lanes: Lanes) -> None:
        for barrier, _ in each_mbarrier(lanes, address(lanes), False):
            barrier.expected = 0

    return run


def _transactions(sign: int) -> Callable[[Decoder, Read, bool], Run]:
    def build(d: Decoder, address: Read, is_remote: bool) -> Run:
        d.drop("relaxed")
        count = d.read(1, "u32")

        def run(lanes: Lanes) -> None:
            for barrier, positions in each_mbarrier(lanes, address(lanes), is_remote):
                barrier.change(transactions=sign * int(lanes.spread(count(lanes))[positions].sum()))

        return run

    return build


def _arrive(d: Decoder, address: Read, is_remote: bool) -> Run:
    expects, is_relaxed, write = d.take("expect_tx"), d.take("relaxed"), d.write(0, "b64")
    drops = "arrive_drop" in d.statement.instruction.modifiers
    d.drop("noComplete", "release")
    amount = d.read(2, "u32") if len(d.operands) > 2 else None

    def run(lanes: Lanes) -> None:
        phases, warps = np.empty(lanes.count, np.uint64), lanes.distinct_warps
        clocks = lanes.batch.clocks.release(warps)
        for barrier, positions in each_mbarrier(lanes, address(lanes), is_remote):
            total = int(lanes.spread(amount(lanes))[positions].sum()) if amount else len(positions)
            arrivals = len(positions) if expects else total
            if not is_relaxed:
                rows = np.searchsorted(warps, np.unique(lanes.warps[positions]))
                np.maximum(barrier.arrived, clocks[rows].max(0), out=barrier.arrived)
            phases[positions] = barrier.phase
            barrier.expected -= arrivals * drops
            barrier.change(arrivals, total if expects else 0)
        write(lanes, phases)

    return run


def _wait(d: Decoder, address: Read, is_remote: bool) -> Run:
    """A wait that fails blocks, as if the thread were slow, until the scheduler finds that nothing else can run."""
    phase = d.read(2, "u32" if d.take("parity") else "u64")
    is_relaxed, write = d.take("relaxed"), d.write(0, "pred")
    d.drop("acquire")

    def run(lanes: Lanes) -> Diverted:
        batch, is_over, parities = lanes.batch, np.empty(lanes.count, bool), lanes.spread(phase(lanes)) & 1
        for barrier, positions in each_mbarrier(lanes, address(lanes), False):
            is_over[positions] = over = parities[positions] != barrier.phase & 1
            if over.any():
                batch.timeouts = 0
                if not is_relaxed:
                    batch.clocks.acquire(np.unique(lanes.warps[positions[over]]), barrier.completed)
        returns = is_over | batch.timed_out[lanes.index]
        batch.timed_out[lanes.index] = False
        if some := lanes.where(returns):
            write(some, is_over[returns])
        return lanes.block_unless(returns)

    return run


# Each with the operand that is the mbarrier's address.
_OPERATIONS: dict[str, tuple[Callable[[Decoder, Read, bool], Run], int]] = {
    "init": (_init, 0),
    "inval": (_inval, 0),
    "expect_tx": (_transactions(1), 0),
    "complete_tx": (_transactions(-1), 0),
    **dict.fromkeys(("arrive", "arrive_drop"), (_arrive, 1)),
    **dict.fromkeys(("try_wait", "test_wait"), (_wait, 1)),
}


def _mbarrier(d: Decoder) -> Run:
    (build, which), space = _OPERATIONS[d.need(*_OPERATIONS)], d.take(*SHARED_SPACES)
    d.drop("b64", "cta", "cluster")
    return build(d, shared_address(d, which, space), space in ("", "shared::cluster"))


TABLE: Table = {"mbarrier": _mbarrier}
