"""Barriers over a warp, a block and a cluster, and fences."""

from collections.abc import Callable

import numpy as np

from ...traits import WARP
from ..batch import Batch
from ..decoding import Decoder, Run, Table
from ..faults import Fault
from ..lanes import Diverted, Lanes, warp_bits
from .move import SCOPES, fence
from .warp import require_own_bit, together

_BARRIERS = 16
# Besides a barrier's number, what a lane may be at.
_AWAY, _WARP_BARRIER, _RELEASED = -1, _BARRIERS, _BARRIERS + 1
_REDUCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "popc": lambda ayes, voters: ayes,
    "and": lambda ayes, voters: ayes == voters,
    "or": lambda ayes, voters: ayes > 0,
}


class _BlockBarriers:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._clocks = batch, batch.clocks
        self.at = np.full(batch.count, _AWAY, np.int8)
        self.flags = np.zeros(batch.count, bool)  # the lanes' votes in a bar.red
        self.ayes, self.voters = np.zeros((2, batch.count), np.uint32)
        self.expected = np.zeros((_BARRIERS, batch.block_count), np.int64)  # threads, or 0 for the whole block
        self._passed_by = np.zeros((_BARRIERS, batch.block_count), np.int64)  # threads that ran bar.arrive
        self._their_clocks = np.zeros((_BARRIERS, batch.block_count, batch.clocks.width), np.int32)

    def enter(self, lanes: Lanes, numbers: np.ndarray | int) -> None:
        """Lanes that are being tried again have entered already."""
        at = self.at[lanes.index]
        self.at[lanes.index] = np.where(at == _AWAY, numbers, at)

    def leave(self, lanes: Lanes) -> np.ndarray:
        is_released = self.at[lanes.index] == _RELEASED
        self.at[lanes.ids[is_released]] = _AWAY
        return is_released

    def pass_by(self, lanes: Lanes, numbers: np.ndarray) -> None:
        warps, firsts = np.unique(lanes.warps, return_index=True)
        places = numbers[firsts], lanes.blocks[firsts]
        np.add.at(self._passed_by, places, WARP)
        np.maximum.at(self._their_clocks, places, self._clocks.release(warps))

    def settle(self, number: int) -> None:
        """Releases the threads of every block in which a barrier is complete. Warps that have exited count as there."""
        shape = self._batch.block_count, -1, WARP
        here, gone = (self.at == number).reshape(shape), ~self._batch.alive.reshape(shape)
        done = (here | gone).all(2)
        waiting = done & here.any(2)
        arrived, expected = WARP * waiting.sum(1) + self._passed_by[number], self.expected[number]
        if (over := (arrived > expected) & (expected > 0)).any():
            block = int(np.argmax(over))
            reason = f"{arrived[block]} threads arrive at barrier {number}, which expects {expected[block]}"
            raise Fault(reason, block * self._batch.block_lanes)
        complete = np.where(expected > 0, arrived == expected, done.all(1) & waiting.any(1))
        if not complete.any():
            return
        waiting &= complete[:, None]
        warps = np.flatnonzero(np.where((expected == 0)[:, None], complete[:, None], waiting))
        blocks, clocks = warps // waiting.shape[1], self._their_clocks[number]
        if len(warps):
            firsts = np.flatnonzero(np.diff(blocks, prepend=-1))
            joined = np.maximum.reduceat(self._clocks.release(warps), firsts)
            clocks[blocks[firsts]] = np.maximum(clocks[blocks[firsts]], joined)
            self._clocks.acquire(warps, clocks[blocks])
        released = here & waiting[:, :, None]
        for counts, counted in ((self.ayes, released & self.flags.reshape(shape)), (self.voters, released)):
            np.copyto(counts.reshape(shape), counted.sum((1, 2), np.uint32, keepdims=True), where=released)
        self.at[released.ravel()] = _RELEASED
        clocks[complete] = self._passed_by[number, complete] = 0


def _block_barrier(d: Decoder) -> Run:
    d.drop("cta", "aligned")
    kind = d.need("sync", "arrive", "red")
    first = int(kind == "red")
    number = d.read(first, "u32")
    count = d.read(first + 1, "u32") if len(d.operands) > 1 + 2 * first else None
    if kind == "red":
        reduce, type = _REDUCTIONS[d.need(*_REDUCTIONS)], d.need("u32", "pred")
        write, flag = d.write(0, type), d.read(len(d.operands) - 1, "pred")

    def announce(lanes: Lanes) -> tuple[_BlockBarriers, np.ndarray]:
        barriers, numbers = lanes.batch.state(_BlockBarriers), lanes.spread(number(lanes))
        lanes.require(numbers < _BARRIERS, f"a block has only {_BARRIERS} barriers")
        if count:
            lanes.require(count(lanes) % WARP == 0, "a barrier's thread count must be a multiple of 32")
        is_new = barriers.at[lanes.index] == _AWAY
        barriers.expected[numbers[is_new], lanes.blocks[is_new]] = lanes.spread(count(lanes))[is_new] if count else 0
        return barriers, numbers

    def arrive(lanes: Lanes) -> None:
        barriers, numbers = announce(lanes)
        barriers.pass_by(lanes, numbers)
        for each in np.unique(number(lanes)):
            barriers.settle(each)

    def wait(lanes: Lanes) -> Diverted:
        barriers, numbers = announce(lanes)
        barriers.enter(lanes, numbers.astype(np.int8))
        if kind == "red":
            barriers.flags[lanes.index] = flag(lanes)
        for each in np.unique(number(lanes)):
            barriers.settle(each)
        is_released = barriers.leave(lanes)
        if kind == "red" and (some := lanes.where(is_released)):
            write(some, reduce(barriers.ayes[some.index], barriers.voters[some.index]))
        return lanes.block_unless(is_released)

    return together(d, arrive, lambda lanes: np.array([0xFFFF_FFFF], np.uint32)) if kind == "arrive" else wait


def _warp_barrier(d: Decoder) -> Run:
    """The members may meet from different bar.warp.sync instructions."""
    d.need("sync")
    members = d.read(0, "u32")

    def run(lanes: Lanes) -> Diverted | None:
        batch, masks = lanes.batch, members(lanes)
        barriers = batch.state(_BlockBarriers)
        require_own_bit(lanes, masks)
        if lanes.are_whole_warps and (barriers.at[lanes.index] == _AWAY).all():
            batch.clocks.synchronize_lanes(lanes.distinct_warps)
            return None
        barriers.enter(lanes, _WARP_BARRIER)
        here = barriers.at == _WARP_BARRIER
        complete = here[lanes.index] & (masks & warp_bits(batch.alive & ~here)[lanes.warps] == 0)
        released = np.zeros(batch.count // WARP, np.uint32)
        np.bitwise_or.at(released, lanes.warps[complete], lanes.spread(masks)[complete])
        barriers.at[here & np.unpackbits(released.view(np.uint8), bitorder="little").view(bool)] = _RELEASED
        batch.clocks.synchronize_lanes(np.flatnonzero(released))
        return lanes.block_unless(barriers.leave(lanes))

    return run


class _ClusterBarrier:
    def __init__(self, batch: Batch) -> None:
        self.arrivals, self.waits = np.zeros((2, batch.count), np.int64)
        self.clocks = np.zeros((2, len(batch.clusters), batch.clocks.width), np.int32)  # of odd and even arrivals


def _cluster_barrier(d: Decoder) -> Run:
    kind, is_relaxed = d.need("arrive", "wait"), d.take("relaxed")
    d.drop("aligned", "release", "acquire")

    def place(lanes: Lanes, barrier: _ClusterBarrier) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        warps, firsts = np.unique(lanes.warps, return_index=True)
        return warps, (barrier.arrivals[lanes.ids[firsts]] % 2, warps // lanes.batch.clocks.cluster_warps)

    def arrive(lanes: Lanes) -> None:
        barrier = lanes.batch.state(_ClusterBarrier)
        lanes.require(
            barrier.arrivals[lanes.index] == barrier.waits[lanes.index], "a second arrival with no wait between"
        )
        barrier.arrivals[lanes.index] += 1
        if not is_relaxed:
            warps, places = place(lanes, barrier)
            np.maximum.at(barrier.clocks, places, lanes.batch.clocks.release(warps))

    def wait(lanes: Lanes) -> Diverted:
        batch = lanes.batch
        barrier = batch.state(_ClusterBarrier)
        completed = np.where(batch.alive, barrier.arrivals, 2**62).reshape(len(batch.clusters), -1).min(1)
        ready = completed[lanes.blocks // batch.cluster_blocks] > barrier.waits[lanes.index]
        if some := lanes.where(ready):
            barrier.waits[some.index] += 1
            warps, places = place(some, barrier)
            batch.clocks.acquire(warps, barrier.clocks[places])
        return lanes.block_unless(ready)

    return arrive if kind == "arrive" else wait


def _barrier(d: Decoder) -> Run:
    return {"warp": _warp_barrier, "cluster": _cluster_barrier, "": _block_barrier}[d.take("warp", "cluster")](d)


def _fence(d: Decoder) -> Run:
    if d.take("proxy"):
        if d.need("async", "alias", "tensormap::generic") != "async":
            d.modifiers.clear()
            return lambda lanes: None
        if d.take("global", "shared::cta", "shared::cluster") == "global":
            return lambda lanes: None
        return lambda lanes: lanes.batch.clocks.proxy_fence(lanes.distinct_warps)
    only_mbarriers = d.take("mbarrier_init")
    d.drop("sc", "acq_rel", "acquire", "release", "gl", *SCOPES)
    return lambda lanes: None if only_mbarriers else fence(lanes)


TABLE: Table = {"bar": _barrier, "barrier": _barrier, "fence": _fence, "membar": _fence}
