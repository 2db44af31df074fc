"""What planners and launches may know about a device."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from operator import gt, mod
from typing import NamedTuple, NoReturn

from ..errors import LaunchLimitError

TIERS = (75, 80, 89, 90)

# Per compute capability: the shared memory that one block may ask for, in KiB, and the threads that an SM holds.
_ARCHITECTURES = {
    75: (64, 1024),
    80: (163, 2048),
    86: (99, 1536),
    89: (99, 1536),
    90: (227, 2048),
    100: (227, 2048),
    120: (99, 1536),
}
ARCHITECTURES = tuple(_ARCHITECTURES)

WARP = 32
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_BLOCK_THREADS = 1024
MAX_CLUSTER_BLOCKS = 8
_RESERVED_BYTES = 1024  # of shared memory, by the system, for each block
_MAX_CROWD = 7  # blocks to an SM: more even out by themselves, and need the L1 that shared memory would take

Sides = tuple[int, int, int]


class Geometry(NamedTuple):
    grid: Sides
    block: Sides
    shared_bytes: int = 0
    cluster: Sides | None = None  # None leaves it to the kernel's own .reqnctapercluster
    dependent: bool = False  # it may start before the previous kernel ends, since it runs griddepcontrol.wait
    spreads: bool = False  # its blocks are slow to share an SM: see `Traits.spread`
    cooperative: bool = False  # all its blocks are resident at once, so that they may wait for each other


@dataclass(frozen=True)
class Traits:
    arch: int  # the compute capability, 90 for 9.0, or the cap put on it
    sm_count: int
    shared_bytes: int  # the most that one block may have
    threads_per_sm: int
    has_wgmma: bool  # only on Hopper itself: sm_90a code loads nowhere else
    has_ptx_8_4: bool = True  # whether the driver takes that version, as those from CUDA 12.4 do

    @classmethod
    def of(cls, arch: int, sm_count: int) -> "Traits":
        shared_kib, threads = _ARCHITECTURES[arch]
        return cls(arch, sm_count, shared_kib * 1024, threads, arch == 90)

    @cached_property
    def tier(self) -> int:
        """The newest instruction set that kernels may use; templates see it as ARCH."""
        return max(tier for tier in TIERS if tier <= self.arch)

    @property
    def has_tma(self) -> bool:
        """Blackwell has it too, though it has no wgmma."""
        return self.arch >= 90

    @property
    def has_fp8_mma(self) -> bool:
        """Whether mma.sync takes f8e4m3. Hopper would only widen it."""
        return self.arch >= 89 and self.has_ptx_8_4 and not self.has_wgmma

    @property
    def sm_shared_bytes(self) -> int:
        return self.shared_bytes + _RESERVED_BYTES

    def shared_bytes_each(self, blocks: int) -> int:
        """The most that a block may have if an SM is to hold so many."""
        return self.sm_shared_bytes // blocks - _RESERVED_BYTES

    def spread(self, geometry: Geometry, static_shared_bytes: int) -> Geometry:
        """With enough shared memory, if it asks for that, to keep each SM to its share of a small grid.

        A grid that starts while the previous kernel still runs would otherwise crowd onto the SMs that are free first.
        """
        if not (geometry.spreads and geometry.dependent):
            return geometry
        one_too_many = -(-prod(geometry.grid) // self.sm_count) + 1
        if one_too_many > min(_MAX_CROWD, self.threads_per_sm // prod(geometry.block)):
            return geometry
        filling = self.sm_shared_bytes // one_too_many - static_shared_bytes
        return geometry._replace(shared_bytes=max(geometry.shared_bytes, filling))

    def require_resident(self, kernel: str, geometry: Geometry, blocks_per_sm: int) -> None:
        if prod(geometry.grid) > (most := blocks_per_sm * self.sm_count):
            expected = f"at most {most} blocks, which is all that can be resident in a cooperative launch"
            raise LaunchLimitError(f"{kernel}: grid: expected {expected}; got {geometry.grid}")

    def has_mma(self, dtype: str) -> bool:
        """Whether mma.sync multiplies this type with nothing lost, as it does not f32."""
        return dtype == "f16" or (dtype in ("bf16", "f64") and self.arch >= 80)

    def capped(self, arch: int) -> "Traits":
        if arch >= self.arch:
            return self
        older = Traits.of(arch, self.sm_count)
        shared_bytes, threads = (
            min(self.shared_bytes, older.shared_bytes),
            min(self.threads_per_sm, older.threads_per_sm),
        )
        return Traits(arch, self.sm_count, shared_bytes, threads, False, self.has_ptx_8_4)

    def check(
        self, kernel: str, geometry: Geometry, static_shared_bytes: int, tuning: dict[str, tuple[int, ...]]
    ) -> None:
        """Refuses a launch past the limits of this architecture, or of the kernel's own directives."""

        def refuse(parameter: str, expected: str, got: object) -> NoReturn:
            raise LaunchLimitError(f"{kernel}: {parameter}: expected {expected}; got {got}")

        grid, block, shared_bytes, cluster, *_ = geometry
        if any(map(gt, grid, MAX_GRID)):
            refuse("grid", f"at most {MAX_GRID}", grid)
        threads = min(MAX_BLOCK_THREADS, prod(tuning.get("maxntid", (MAX_BLOCK_THREADS,))))
        if any(map(gt, block, MAX_BLOCK)) or prod(block) > threads:
            refuse("block", f"at most {threads} threads, within {MAX_BLOCK}", block)
        if "reqntid" in tuning and block != sides(tuning["reqntid"]):
            refuse("block", f"{sides(tuning['reqntid'])}, as .reqntid says", block)
        if shared_bytes > (room := self.shared_bytes - static_shared_bytes):
            refuse("shared_bytes", f"at most {room} on sm_{self.arch}", shared_bytes)
        if "reqnctapercluster" in tuning:
            required = sides(tuning["reqnctapercluster"])
            if cluster not in (None, required):
                refuse("cluster", f"{required}, as .reqnctapercluster says", cluster)
            cluster = required
        if cluster and prod(cluster) > (most := MAX_CLUSTER_BLOCKS if self.arch >= 90 else 1):
            refuse("cluster", f"at most {most} blocks on sm_{self.arch}", cluster)
        if cluster and any(map(mod, grid, cluster)):
            refuse("grid", f"a multiple of the cluster {cluster}", grid)


def sides(lengths: int | tuple[int, ...]) -> Sides:
    x, y, z, *_ = (*lengths, 1, 1, 1) if isinstance(lengths, tuple) else (lengths, 1, 1)
    return x, y, z
