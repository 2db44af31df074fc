"""Threads of a batch, numbered so that every 32 are one warp. An instruction runs for a set of them at once."""

from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..traits import WARP
from .faults import Fault

if TYPE_CHECKING:
    from .batch import Batch

BLOCKED, EXITED = -1, -2

# Lanes that do not go on to the next instruction, each set with the index that it goes to, or BLOCKED or EXITED.
Diverted: TypeAlias = list[tuple[int, "Lanes"]]


class Lanes:
    """A set that is never empty. `index` picks its entries out of a register, as a slice where that can."""

    def __init__(self, batch: "Batch", ids: np.ndarray) -> None:
        self.batch, self.registers, self.ids, self.count = batch, batch.registers, ids, len(ids)
        first, last = int(ids[0]), int(ids[-1])
        self.index: slice | np.ndarray = slice(first, last + 1) if last - first + 1 == self.count else ids

    @cached_property
    def warps(self) -> np.ndarray:
        """Of each lane."""
        return self.ids >> 5

    @cached_property
    def blocks(self) -> np.ndarray:
        """Of each lane."""
        return self.ids // self.batch.block_lanes

    @cached_property
    def distinct_warps(self) -> np.ndarray:
        return self.warps[::WARP] if self.are_whole_warps else np.unique(self.warps)

    @cached_property
    def are_whole_warps(self) -> bool:
        return self.count % WARP == 0 and bool((self.warps[::WARP] == self.warps[WARP - 1 :: WARP]).all())

    def where(self, mask: np.ndarray) -> "Lanes | None":
        count = np.count_nonzero(mask)
        return self if count == len(mask) else Lanes(self.batch, self.ids[mask]) if count else None

    def merged(self, other: "Lanes") -> "Lanes":
        return Lanes(self.batch, np.sort(np.concatenate((self.ids, other.ids)), kind="stable"))

    def without(self, others: list["Lanes"]) -> "Lanes | None":
        if sum(other.count for other in others) == self.count:
            return None
        stays = np.ones(self.batch.count, bool)
        for other in others:
            stays[other.index] = False
        return self.where(stays[self.index])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """One value for each lane, where a constant operand has one for all."""
        return values if len(values) == self.count else np.repeat(values, self.count, axis=0)

    def block_unless(self, ready: np.ndarray) -> Diverted:
        blocked = self.where(~ready)
        return [(BLOCKED, blocked)] if blocked else []

    def require(self, holds: np.ndarray, reason: str) -> None:
        if not holds.all():
            raise Fault(reason, int(self.ids[np.argmin(holds)]))


def warp_bits(flags: np.ndarray) -> np.ndarray:
    """For each warp, a mask of the lanes whose flag is set."""
    return np.packbits(flags, bitorder="little").view(np.uint32)
