"""Races in shared memory: each location's last writer and its readers, held against the clocks.

Asynchronous work moves its data at once, but under a stamp that a warp learns of only by waiting for it. So a missing
wait is a race like any other.
"""

from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from .clocks import EPOCH, Actor
from .faults import Fault

if TYPE_CHECKING:
    from .batch import Batch

_SEVERAL_LANES = 32
_UNORDERED = {
    Actor.THREAD: "by another thread, with no barrier between",
    Actor.COPY: "by a cp.async that is not known to be complete: a wait, or a barrier after it, is missing",
    Actor.BULK_STORE: "by a bulk store that is not known to be complete: a wait, or a barrier after it, is missing",
    Actor.WGMMA: "by a wgmma that is not known to be complete: a wait, or a barrier after it, is missing",
    Actor.MBARRIER: "by a copy whose mbarrier has not been waited for",
}


class _Visits(NamedTuple):
    """For each granule, the stamp of the latest access from each warp of the cluster, of one kind."""

    actor: Actor
    verb: str
    share: int  # warps to a column


_READS = {actor: _Visits(actor, "read", 4 if actor == Actor.WGMMA else 1) for actor in Actor}
_UPDATES = _Visits(Actor.THREAD, "updated atomically", 1)


class Races:
    """Accesses are given as offsets into the batch's shared memory, each with the lane that makes it."""

    def __init__(self, batch: "Batch") -> None:
        self._batch, self._clocks = batch, batch.clocks
        self._granule = 16  # bytes to a record: it shrinks to the narrowest access seen
        count = len(batch.shared) // self._granule
        self._stamp, self._column, self._writer_pc, self._reader_pc = (np.zeros(count, np.int32) for _ in range(4))
        self._visits: dict[_Visits, np.ndarray] = {}

    def read(self, lanes: np.ndarray, offsets: np.ndarray, width: int, actor: Actor = Actor.THREAD) -> None:
        granules, lanes = self._granules(offsets, width), lanes[:, None]
        self._check_writer(lanes, granules, "read")
        self._check_visits(lanes, granules, "read", [_UPDATES])
        if actor != Actor.THREAD:
            self._check_proxy(lanes, granules)
        self._visit(_READS[actor], lanes, granules)

    def update(self, lanes: np.ndarray, offsets: np.ndarray, width: int) -> None:
        """An atomic or volatile access: such accesses do not race with each other."""
        granules, lanes = self._granules(offsets, width), lanes[:, None]
        self._check_writer(lanes, granules, "updated")
        self._check_visits(lanes, granules, "updated", list(_READS.values()))
        self._visit(_UPDATES, lanes, granules)

    def write(self, lanes: np.ndarray, offsets: np.ndarray, width: int, actor: Actor = Actor.THREAD) -> None:
        warps = lanes[:, None] >> 5
        stamps = self._clocks.now[actor][warps] + (lanes[:, None] & 31)
        self.write_stamped(lanes, offsets, width, self._clocks.column(actor, warps), stamps)

    def write_stamped(
        self, lanes: np.ndarray, offsets: np.ndarray, width: int, column: np.ndarray | int, stamp: np.ndarray | int
    ) -> None:
        granules, lanes = self._granules(offsets, width), lanes[:, None]
        self._check_writer(lanes, granules, "written")
        self._check_visits(lanes, granules, "written", list(self._visits))
        self._stamp[granules], self._column[granules], self._writer_pc[granules] = stamp, column, self._batch.pc

    def _granules(self, offsets: np.ndarray, width: int) -> np.ndarray:
        """One row for each lane. `offsets` has one offset for each lane, or a row of them."""
        if width < self._granule:
            split, self._granule = self._granule // width, width
            self._stamp, self._column, self._writer_pc, self._reader_pc = (
                np.repeat(records, split) for records in (self._stamp, self._column, self._writer_pc, self._reader_pc)
            )
            self._visits = {kind: np.repeat(stamps, split, axis=0) for kind, stamps in self._visits.items()}
        granules = offsets[..., None] >> (self._granule.bit_length() - 1)
        if width > self._granule:
            granules = granules + np.arange(width // self._granule)
        return granules.reshape(len(offsets), -1)

    def _visit(self, kind: _Visits, lanes: np.ndarray, granules: np.ndarray) -> None:
        columns = -(-self._clocks.cluster_warps // kind.share)
        if kind not in self._visits:
            self._visits[kind] = np.zeros((len(self._stamp), columns), np.int32)
        warps = lanes >> 5
        places = granules * columns + self._clocks.member[warps] // kind.share
        visits, now = self._visits[kind].reshape(-1), self._clocks.now[kind.actor][warps]
        stamps, earlier = now + (lanes & 31), visits.take(places)
        visits[places] = stamps
        if kind.actor == Actor.THREAD:
            # Another lane of the warp has been here too, now or since the warp's last barrier.
            is_unordered = earlier > self._clocks.known[warps, self._clocks.member[warps]]
            shared = (visits.take(places) != stamps) | (is_unordered & (earlier % EPOCH != lanes & 31))
            visits[places[shared]] = np.broadcast_to(now + _SEVERAL_LANES, shared.shape)[shared]
        self._reader_pc[granules] = self._batch.pc

    def _check_writer(self, lanes: np.ndarray, granules: np.ndarray, verb: str) -> None:
        clocks, warps = self._clocks, lanes >> 5
        stamps, columns = self._stamp.take(granules), self._column.take(granules)
        late = stamps > clocks.known.take(warps * clocks.width + columns)
        if late.any():
            late &= (columns != clocks.member[warps]) | (stamps % EPOCH != lanes & 31)
            if late.any():
                at = np.unravel_index(np.argmax(late), late.shape)
                actor = Actor(min(columns[at] // clocks.cluster_warps, Actor.MBARRIER))
                how = f"is {verb} here, and was written {_UNORDERED[actor]}"
                self._fail(lanes[at[0], 0], granules[at], how, self._writer_pc)

    def _check_visits(self, lanes: np.ndarray, granules: np.ndarray, verb: str, kinds: list[_Visits]) -> None:
        clocks, warps = self._clocks, lanes[:, 0] >> 5
        for kind in kinds:
            if kind not in self._visits:
                continue
            stamps = self._visits[kind].take(granules, axis=0)
            first = kind.actor * clocks.cluster_warps
            known = clocks.known[warps, first : first + clocks.cluster_warps]
            if kind.share > 1:
                known = np.maximum.reduceat(known, np.arange(0, clocks.cluster_warps, kind.share), axis=1)
            late = stamps > known[:, None]
            if not late.any():
                continue
            if kind.actor == Actor.THREAD:
                own = np.arange(len(warps)), slice(None), clocks.member[warps]
                late[own] &= stamps[own] % EPOCH != lanes & 31
            if late.any():
                row, item, _ = np.unravel_index(np.argmax(late), late.shape)
                how = f"is {verb} here, and was {kind.verb} {_UNORDERED[kind.actor]}"
                self._fail(lanes[row, 0], granules[row, item], how, self._reader_pc)

    def _check_proxy(self, lanes: np.ndarray, granules: np.ndarray) -> None:
        clocks, columns = self._clocks, self._column.take(granules)
        fenced = clocks.proxy_fenced.take((lanes >> 5) // clocks.cluster_warps * clocks.width + columns)
        unseen = (self._stamp.take(granules) > fenced) & (columns < Actor.BULK_STORE * clocks.cluster_warps)
        if unseen.any():
            at = np.unravel_index(np.argmax(unseen), unseen.shape)
            how = "is read here by the asynchronous proxy, with no fence.proxy.async after it was written"
            self._fail(lanes[at[0], 0], granules[at], how, self._writer_pc)

    def _fail(self, lane: int, granule: int, how: str, pcs: np.ndarray) -> NoReturn:
        grid = self._batch.grid
        offset = int(granule) * self._granule % len(grid.shared_room)
        name, start, _ = max(
            (array for array in grid.shared.arrays if array[1] < offset + 16), key=lambda array: array[1]
        )
        raise Fault(f"a race in shared memory: {name} + {offset - start} {how}", int(lane), int(pcs[granule]))
