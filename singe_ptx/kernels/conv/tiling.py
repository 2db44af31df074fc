"""The tiles that the channels-last products offer, and the cost rule that picks one and a split of the reduction.

The times are fitted to an H100. On other GPUs only their proportions matter.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors
from ..plan import Argument
from ..tiles import machine


class Tile(NamedTuple):
    rows: int
    columns: int
    nanoseconds: float  # that an SM takes over a stage
    part: tuple[int, int] = (0, 0)  # of a warp
    cluster: int = 1  # blocks, one above the other, that share the loads of the filters
    blocks: int = 1  # that an SM holds: with 2, the next launch sets up while this one runs


class Sizes(NamedTuple):
    """Of a product: its pixels, a group's channels, the groups, and the stages of its reduction."""

    rows: int
    columns: int
    groups: int
    stages: int


class Tiling(NamedTuple):
    nanoseconds: float
    tile: Tile
    down: int  # tiles, or clusters of them
    across: int
    splits: int
    split_stages: int

    @classmethod
    def of(cls, sizes: Sizes, tile: Tile, splits: int, traits: Traits) -> "Tiling":
        rows, columns, groups, stages = sizes
        down, across, length = cdiv(rows, tile.rows * tile.cluster), cdiv(columns, tile.columns), cdiv(stages, splits)
        splits = cdiv(stages, length)
        waves = cdiv(down * across * groups * splits, max(1, traits.sm_count // tile.cluster))
        chunks = cdiv(min(columns, tile.columns), 32)
        # Each stage hides the store of one chunk of the tile before.
        each = length * tile.nanoseconds + max(0, chunks - length) * _CHUNK_NANOSECONDS + _TILE_NANOSECONDS
        total = waves * each + tile.rows * tile.columns * 2 / machine.STORED_BYTES
        total += _CLUSTER_NANOSECONDS * (tile.cluster > 1)
        if splits > 1:
            total += _SUM_NANOSECONDS + machine.cached_nanoseconds(
                _SUM_PASSES * splits * rows * columns * groups, traits
            )
        return cls(total, tile, down, across, splits, length)

    def arguments(self) -> dict[str, Argument]:
        """For work_parameters in ptx/lib/schedule.ptx, but the reduction. Tiles go across first, to share pixels."""
        counts = {"splits": self.splits, "slab_tiles": self.down * self.across, "band_tiles": self.across}
        return {
            **divisors(**counts, band_height=1, last_band_height=1),
            "whole_bands": self.down,
            "band_rows": self.tile.rows * self.tile.cluster,
            "split_length": 64 * self.split_stages,
        }

    def __str__(self) -> str:
        return f"{self.down * self.tile.cluster} x {self.across} tile(s) of {self.tile.rows} x {self.tile.columns}"


WGMMA_TILES = [
    Tile(128, 256, 600, cluster=2),
    Tile(128, 256, 610),
    Tile(192, 128, 490),
    Tile(128, 160, 410),
    Tile(128, 128, 330),
    Tile(192, 96, 430),
    Tile(192, 64, 350),
    Tile(128, 64, 260),
    Tile(64, 128, 215),
    Tile(64, 64, 170, blocks=2),
]
MMA_TILES = [
    Tile(128, 256, 1140, (64, 64)),
    Tile(128, 128, 610, (64, 64)),
    Tile(128, 64, 380, (32, 64)),
    Tile(128, 32, 280, (32, 32)),
    Tile(64, 64, 240, (32, 32)),
]

_TILE_NANOSECONDS, _CHUNK_NANOSECONDS, _CLUSTER_NANOSECONDS = 700, 500, 1500
_SUM_NANOSECONDS = 1500
_SUM_PASSES = 24  # bytes through the L2 that a partial sum costs as much as
_LEAST_SPLIT_STAGES = 3


def choose_tiling(sizes: Sizes, tiles: Iterable[Tile], traits: Traits, may_split: bool = True) -> Tiling:
    """A split is tried only where it would fill SMs that are idle."""
    tilings = []
    for tile in tiles:
        tilings.append(whole := Tiling.of(sizes, tile, 1, traits))
        blocks = whole.down * whole.across * sizes.groups * tile.cluster
        if may_split and (splits := min(traits.sm_count // blocks, sizes.stages // _LEAST_SPLIT_STAGES)) > 1:
            tilings.append(Tiling.of(sizes, tile, splits, traits))
    return min(tilings)
