"""The state of some whole clusters of one launch, which run side by side."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np

from ..traits import WARP, Geometry, Sides, Traits
from .clocks import Clocks
from .global_races import GlobalRaces, are_wanted
from .lanes import Lanes
from .linking import Linked
from .memory import GlobalMemory, poisoned
from .races import Races
from .segments import Segment

_MAX_LANES = 16384  # beyond this, registers no longer fit the host's cache
_MAX_CALLING_LANES = 1024  # how much local memory calls take is not known beforehand
_MAX_LOCAL_BYTES = 2**28
_MAX_RACE_RECORDS = 2**25  # bytes of shared memory times the warps that may touch each

State = TypeVar("State")


@dataclass(eq=False)
class Register:
    """`initial` gives the values of a special register; any other starts poisoned."""

    dtype: np.dtype
    initial: Callable[["Batch"], Any] | None = None


class Registers(dict[Register, np.ndarray]):
    def __init__(self, batch: "Batch") -> None:
        self._batch = batch

    def __missing__(self, register: Register) -> np.ndarray:
        count = self._batch.count
        if register.initial or register.dtype == bool:
            values = np.empty(count, register.dtype)
            values[:] = register.initial(self._batch) if register.initial else True
        else:
            values = poisoned(count * register.dtype.itemsize).view(register.dtype)
        self[register] = values
        return values


class Grid:
    """One launch. Its blocks are numbered cluster by cluster."""

    def __init__(
        self, linked: Linked, geometry: Geometry, traits: Traits, memory: GlobalMemory, parameters: int, workspace: int
    ) -> None:
        self.linked, self.geometry, self.traits, self.memory = linked, geometry, traits, memory
        self.parameters = parameters  # their address
        self.workspace = workspace  # the address of a cooperative launch's barrier, else 0
        self.races = GlobalRaces(prod(geometry.grid)) if are_wanted() else None
        self.cluster: Sides = geometry.cluster or (1, 1, 1)
        self.clusters = tuple(side // part for side, part in zip(geometry.grid, self.cluster, strict=True))
        self.shared: Segment = copy.deepcopy(linked.shared)
        if geometry.shared_bytes:
            self.shared.add(linked.dynamic_name, geometry.shared_bytes, linked.dynamic_alignment)
        self.shared_room = self.shared.room()
        self.block_warps = -(-prod(geometry.block) // WARP)
        self.steps = 0

    def batches(self) -> list[range]:
        blocks, warps = prod(self.cluster), prod(self.cluster) * self.block_warps
        lanes = _MAX_CALLING_LANES if "call" in self.linked.features else _MAX_LANES
        lanes = min(lanes, _MAX_LOCAL_BYTES // len(self.linked.local.room()))
        size = max(1, min(lanes // (warps * WARP), _MAX_RACE_RECORDS // (len(self.shared_room) * blocks * warps)))
        clusters = range(prod(self.clusters))
        if self.geometry.cooperative:
            return [clusters]
        return [clusters[first : first + size] for first in clusters[::size]]


class Batch:
    def __init__(self, grid: Grid, clusters: range) -> None:
        self.grid, self.clusters = grid, clusters
        self.cluster_blocks = prod(grid.cluster)
        self.block_count = len(clusters) * self.cluster_blocks
        self.block_lanes: int = grid.block_warps * WARP
        self.count = self.block_count * self.block_lanes
        self.ids: np.ndarray = np.arange(self.count)
        self.alive = self.ids % self.block_lanes < prod(grid.geometry.block)
        self.registers = Registers(self)
        self.pc = 0  # the index of the statement being run
        self.timed_out = np.zeros(self.count, bool)  # lanes whose next failed mbarrier wait returns instead of blocking
        self.timeouts = 0  # since the last wait that succeeded
        self._local = np.empty((self.count, 0), np.uint8)
        self._states: dict[Any, Any] = {}

    def lanes(self) -> Lanes:
        return Lanes(self, np.flatnonzero(self.alive))

    def state(self, kind: Callable[["Batch"], State]) -> State:
        """What one group of instructions keeps about the batch, made when first needed."""
        if kind not in self._states:
            self._states[kind] = kind(self)
        return self._states[kind]

    @cached_property
    def shared(self) -> np.ndarray:
        return poisoned(self.block_count * len(self.grid.shared_room))

    @property
    def local(self) -> np.ndarray:
        """A row for each lane. It grows as functions are called for the first time."""
        if (needed := len(self.grid.linked.local.room())) > (had := self._local.shape[1]):
            grown = poisoned(self.count * max(needed, 2 * had)).reshape(self.count, -1)
            grown[:, :had], self._local = self._local, grown
        return self._local

    @cached_property
    def clocks(self) -> Clocks:
        is_asynchronous = not self.grid.linked.features.isdisjoint(("cp", "mbarrier", "wgmma"))
        return Clocks(len(self.clusters), self.cluster_blocks, self.grid.block_warps, is_asynchronous)

    @cached_property
    def races(self) -> Races:
        return Races(self)

    @cached_property
    def rank(self) -> np.ndarray:
        """Of each lane's block in its cluster."""
        return self.ids // self.block_lanes % self.cluster_blocks

    def thread_index(self, axis: int) -> np.ndarray:
        return _along(self.ids % self.block_lanes, self.grid.geometry.block, axis)

    def index_in_cluster(self, axis: int) -> np.ndarray:
        return _along(self.rank, self.grid.cluster, axis)

    def cluster_index(self, axis: int) -> np.ndarray:
        numbers = self.clusters.start + self.ids // (self.block_lanes * self.cluster_blocks)
        return _along(numbers, self.grid.clusters, axis)

    def block_index(self, axis: int) -> np.ndarray:
        return self.cluster_index(axis) * self.grid.cluster[axis] + self.index_in_cluster(axis)

    def name_of(self, lane: int) -> str:
        block, thread = (
            tuple(int(index(axis)[lane]) for axis in range(3)) for index in (self.block_index, self.thread_index)
        )
        return f"block {block}, thread {thread}"


def _along(numbers: np.ndarray, sides: tuple[int, ...], axis: int) -> np.ndarray:
    return numbers // prod(sides[:axis]) % sides[axis]
