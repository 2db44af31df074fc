"""Vector clocks: for each warp, how much of everyone else's work is ordered before its next instruction.

Everyone is a column. A warp of the cluster has one for its own accesses, and one for each kind of asynchronous work
that it starts; an mbarrier has one for the copies that complete on it. An access is stamped with its column's current
epoch, and is ordered before a warp's next instruction if the stamp is no more than what the warp knows of that column.
"""

from enum import Enum, IntEnum

import numpy as np

EPOCH = 64  # stamps step by this; the bits below hold the lane
MBARRIERS_PER_BLOCK = 128


class Access(Enum):
    READ = "read"
    WRITE = "write"
    UPDATE = "update"  # atomic, or volatile


class Actor(IntEnum):
    THREAD = 0
    COPY = 1  # cp.async
    BULK_STORE = 2
    WGMMA = 3  # for a warpgroup, under its first warp
    MBARRIER = 4


class Clocks:
    def __init__(self, clusters: int, cluster_blocks: int, block_warps: int, is_asynchronous: bool) -> None:
        self.cluster_warps = warps = cluster_blocks * block_warps
        self.width = Actor.MBARRIER * warps + MBARRIERS_PER_BLOCK * cluster_blocks if is_asynchronous else warps
        self.known = np.zeros((clusters * warps, self.width), np.int32)
        self.now = np.full((Actor.MBARRIER, clusters * warps), EPOCH, np.int32)
        self.member = np.arange(clusters * warps) % warps  # each warp's number in its cluster
        self._fenced = np.zeros((clusters, self.width), np.int32)
        self.proxy_fenced = np.zeros((clusters, self.width), np.int32)  # writes that TMA and wgmma can see

    def column(self, actor: Actor, warps: np.ndarray) -> np.ndarray:
        return actor * self.cluster_warps + self.member[warps]

    def release(self, warps: np.ndarray) -> np.ndarray:
        """A clock for each of some distinct warps, which covers all that it has done."""
        clocks = self.known[warps]
        clocks[np.arange(len(warps)), self.member[warps]] = self.now[Actor.THREAD, warps] + EPOCH - 1
        self.now[Actor.THREAD, warps] += EPOCH
        return clocks

    def acquire(self, warps: np.ndarray, clocks: np.ndarray) -> None:
        self.known[warps] = np.maximum(self.known[warps], clocks)

    def synchronize_lanes(self, warps: np.ndarray) -> None:
        self.known[warps, self.member[warps]] = self.now[Actor.THREAD, warps] + EPOCH - 1
        self.now[Actor.THREAD, warps] += EPOCH

    def fence(self, warps: np.ndarray) -> None:
        """Which flag a fence goes with is not followed: it is ordered after every earlier fence of the cluster."""
        self._publish(self._fenced, warps)
        self.acquire(warps, self._fenced[warps // self.cluster_warps])

    def proxy_fence(self, warps: np.ndarray) -> None:
        self._publish(self.proxy_fenced, warps)

    def commit(self, actor: Actor, warps: np.ndarray) -> None:
        self.now[actor, warps] += EPOCH

    def wait(self, actor: Actor, warps: np.ndarray, pending: int, owners: np.ndarray | None = None) -> None:
        """`warps` learn that all but the latest `pending` groups of `owners`, by default themselves, are complete."""
        owners = warps if owners is None else owners
        columns = self.column(actor, owners)
        complete = self.now[actor, owners] - pending * EPOCH - 1
        self.known[warps, columns] = np.maximum(self.known[warps, columns], complete)

    def _publish(self, per_cluster: np.ndarray, warps: np.ndarray) -> None:
        clusters = warps // self.cluster_warps
        firsts = np.flatnonzero(np.diff(clusters, prepend=-1))
        joined = np.maximum.reduceat(self.release(warps), firsts)
        per_cluster[clusters[firsts]] = np.maximum(per_cluster[clusters[firsts]], joined)
