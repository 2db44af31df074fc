"""Races in global memory between the clusters of a launch, where a block that is in no cluster counts as one.

An access is ordered before another cluster's if its own cluster has run a fence since, and the other has then made an
atomic or volatile access. Which flag the two go with is not followed.
"""

import os
from typing import TYPE_CHECKING

import numpy as np

from ...errors import ArgumentError
from .clocks import Access
from .faults import Fault
from .memory import Buffer

if TYPE_CHECKING:
    from .lanes import Lanes

VARIABLE = "SINGE_PTX_EMULATOR_GLOBAL_RACES"
_SEVERAL = -1
_VERBS = {Access.READ: "read", Access.WRITE: "written", Access.UPDATE: "updated atomically"}
_VISIT = np.dtype([("cluster", np.int32), ("time", np.int32), ("pc", np.int32)])  # clusters count from 1


def are_wanted() -> bool:
    if (text := os.environ.get(VARIABLE) or "0") not in ("0", "1"):
        raise ArgumentError(f"{VARIABLE}: expected 0 or 1; got {text[:40]!r}")
    return text == "1"


class _History:
    """Of one allocation: the latest access of each kind, to each granule."""

    def __init__(self, nbytes: int) -> None:
        self.granule, self._nbytes = 16, -(-nbytes // 16) * 16
        self.visits: dict[Access, np.ndarray] = {}

    def granules(self, offsets: np.ndarray, width: int, access: Access) -> np.ndarray:
        if width < self.granule:
            self.visits = {kind: np.repeat(each, self.granule // width) for kind, each in self.visits.items()}
            self.granule = width
        if access not in self.visits:
            self.visits[access] = np.zeros(self._nbytes // self.granule, _VISIT)
        return (offsets[..., None] // self.granule + np.arange(width // self.granule)).reshape(len(offsets), -1)


class GlobalRaces:
    def __init__(self, blocks: int) -> None:
        self._histories: dict[int, _History] = {}
        self._now = 0
        self._fenced, self._polled = np.zeros((2, blocks + 2), np.int32)
        self._fenced[_SEVERAL] = np.iinfo(np.int32).max

    def _clusters(self, lanes: "Lanes") -> np.ndarray:
        return 1 + lanes.batch.clusters.start + lanes.blocks // lanes.batch.cluster_blocks

    def fence(self, lanes: "Lanes") -> None:
        self._fenced[self._clusters(lanes)] = self._now

    def note(self, lanes: "Lanes", buffer: Buffer, offsets: np.ndarray, width: int, access: Access) -> None:
        """`offsets` has one offset for each lane, or a row of them."""
        history = self._histories.get(buffer.address) or self._histories.setdefault(
            buffer.address, _History(buffer.nbytes)
        )
        granules, own = history.granules(offsets, width, access), self._clusters(lanes)[:, None]

        def require(is_ordered: np.ndarray, kind: Access) -> None:
            if not is_ordered.all():
                row, item = np.unravel_index(np.argmin(is_ordered), is_ordered.shape)
                place = f"offset {granules[row, item] * history.granule} of an array of {buffer.nbytes} bytes"
                how = f"is {_VERBS[access]} here, and {_VERBS[kind]} by another block, with nothing to order the two"
                other = int(history.visits[kind]["pc"][granules[row, item]])
                raise Fault(f"a race in global memory: {place} {how}", int(lanes.ids[row]), other)

        for kind, visits in history.visits.items():
            earlier = visits[granules]
            cluster, time = earlier["cluster"], earlier["time"]
            is_ordered = (cluster == own) | (time <= np.minimum(self._fenced[cluster], self._polled[own]))
            if kind is access:
                is_alone = is_ordered
            if kind is not access or access is Access.WRITE:
                require(is_ordered, kind)
        self._now += 1
        visits, clusters = history.visits[access], np.broadcast_to(own, granules.shape)
        visits["cluster"][granules], visits["time"][granules], visits["pc"][granules] = (
            clusters,
            self._now,
            lanes.batch.pc,
        )
        is_alone &= visits["cluster"][granules] == clusters
        if access is Access.WRITE:
            require(is_alone, access)
        visits["cluster"][granules[~is_alone]] = _SEVERAL
        if access is Access.UPDATE:
            self._polled[own] = self._now
