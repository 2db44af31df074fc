"""The tiles that each kernel offers, and the cost rule that picks one and a split of the reduction.

The times are fitted to an H100. On other GPUs only their proportions matter.
"""

from functools import lru_cache
from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..tiles import machine
from .problem import Product


def rounded_rows(rows: int) -> int:
    return int(round_up(rows, 16 if rows <= 32 else 64))


class Extent(NamedTuple):
    """All that the choice of a tiling depends on. Products whose rows fill the same tiles share it."""

    batches: int
    rows: int
    columns: int
    reduction: int
    itemsize: int
    out_itemsize: int
    lhs_k_major: int
    rhs_k_major: int
    rhs_slabs: int  # 1 where the batches share it
    waits_for_residual: bool = False

    @classmethod
    def of(cls, product: Product) -> "Extent":
        rows, batches = rounded_rows(product.rows), product.batches
        sizes = product.columns, product.reduction, product.lhs.layout.itemsize, product.out.layout.itemsize
        slabs = batches if product.rhs.batch_bytes else 1
        return cls(batches, rows, *sizes, product.lhs_k_major, product.rhs_k_major, slabs, product.waits_for_residual)

    @property
    def nbytes(self) -> int:
        operands = (self.batches * self.rows + self.rhs_slabs * self.columns) * self.reduction * self.itemsize
        return operands + self.batches * self.rows * self.columns * self.out_itemsize

    @property
    def partial_pitch(self) -> int:
        """The bytes in a row of partial sums."""
        return round_up(self.columns * max(self.out_itemsize, 4), 16)

    def partial_bytes(self, splits: int) -> int:
        return self.batches * splits * self.rows * self.partial_pitch if splits > 1 else 0


class Tile(NamedTuple):
    rows: int
    columns: int
    nanoseconds: float  # that an SM takes over 64 of the reduction
    part: tuple[int, int] = (0, 0)  # of a warp, or with multiply-adds of a thread
    cluster: int = 1  # blocks, one above the other, that share the loads of rhs
    blocks: int = 1  # that an SM holds: with 2, the next launch sets up while this one runs
    abreast: int = 1  # or 2 such columns of blocks, which share the loads of lhs
    overhead: float = 370  # nanoseconds for each tile, whatever its reduction
    lonely: float = 0  # how much longer a block takes that has its SM to itself
    start: float = 0  # nanoseconds for the whole launch, or those that it saves
    overhang: float = 0.14  # the cost of filling columns past the edge with zeros, where the tile cannot back away

    def clusters(self, traits: Traits) -> int:
        """How many run at once. Large ones leave some SMs over."""
        size = self.cluster * self.abreast
        return max(1, (traits.sm_count if size <= 2 else traits.sm_count * 10 // 11) // size)


class Tiling(NamedTuple):
    tile: Tile
    split_length: int
    splits: int

    def counts(self, product: Product | Extent) -> tuple[int, int]:
        """Of the tiles, or clusters of them, down and across the output."""
        down, across = self.tile.cluster, self.tile.abreast
        return cdiv(product.rows, self.tile.rows * down), cdiv(product.columns, self.tile.columns * across)

    def pieces(self, product: Product | Extent) -> int:
        down, across = self.counts(product)
        return down * across * product.batches * self.splits

    def together(self, product: Product | Extent, traits: Traits) -> int:
        """The blocks of the launch on each SM. Where tiles are many and short, one hides the other's ends."""
        is_short = self.split_length <= _SHORT_REDUCTION
        return self.tile.blocks if is_short and self.pieces(product) >= 4 * traits.sm_count else 1


def _wgmma_tiles(rows: int, columns: int, nanoseconds: float, *clusters: tuple[int, int]) -> list[Tile]:
    """The tile alone, and in clusters of so many blocks down and across."""
    alone = Tile(rows, columns, nanoseconds, overhead=_WGMMA_OVERHEAD, overhang=0)
    clustered = alone._replace(nanoseconds=nanoseconds * _CLUSTER_GAIN, start=_CLUSTER_START)
    return [alone, *(clustered._replace(cluster=down, abreast=across) for down, across in clusters)]


_WGMMA_OVERHEAD, _CLUSTER_START = 880, 385
_CLUSTER_GAIN = 0.988  # shared loads take less power, which raises the clock
WGMMA_TILES = (
    *_wgmma_tiles(128, 256, 642, (2, 1)),
    *_wgmma_tiles(128, 224, 563, (2, 1)),
    *_wgmma_tiles(128, 192, 480, (2, 1)),
    *_wgmma_tiles(128, 160, 396, (2, 1)),
    *_wgmma_tiles(128, 128, 327, (2, 1)),
    *_wgmma_tiles(128, 96, 248, (2, 1), (1, 2)),
    *_wgmma_tiles(128, 64, 198, (2, 1)),
    *_wgmma_tiles(192, 192, 737, (2, 1)),
    *_wgmma_tiles(192, 160, 603),
    *_wgmma_tiles(192, 128, 484),
    *_wgmma_tiles(192, 96, 373, (2, 1)),
    *_wgmma_tiles(64, 160, 152),
    *_wgmma_tiles(64, 128, 118, (2, 1)),
    *_wgmma_tiles(64, 96, 106, (2, 1), (1, 2)),
    *_wgmma_tiles(64, 64, 70, (2, 1)),
    _wgmma_tiles(64, 64, 70)[0]._replace(blocks=2, start=1000),
    _wgmma_tiles(32, 128, 170)[0]._replace(blocks=2, start=-400),
    *_wgmma_tiles(32, 64, 85),
)
PLANE_TILES = (Tile(128, 128, 1950),)
MMA_TILES = (
    Tile(128, 256, 1140, (64, 64)),
    Tile(128, 128, 610, (64, 64), lonely=0.22),
    Tile(64, 64, 215, (32, 32), lonely=0.4),
    Tile(16, 128, 200, (16, 32), lonely=0.4),
)
MMA_F64_TILES = (
    Tile(128, 128, 4800, (32, 64)),
    Tile(64, 64, 1300, (32, 32), lonely=0.57),
    Tile(32, 64, 720, (32, 16), lonely=0.66),
)
FMA_TILES = (
    Tile(64, 128, 3300, (8, 8)),
    Tile(128, 64, 3400, (8, 8)),
    Tile(32, 128, 1850, (4, 8), lonely=0.07),
    Tile(16, 128, 1400, (4, 4), lonely=0.07),
)
FMA_F64_TILES = (Tile(64, 64, 4000, (4, 4)),)

_STORED_BYTES = 50  # in a nanosecond, by an SM that multiplies meanwhile
_LAST_STORED_BYTES, _LAST_COLUMN = 62.5, 2.13  # the same for its last tile, and the nanoseconds that each column adds
_SUM_RATE = 26.8  # bytes of partial sums in a nanosecond, for each SM
_SUM_NANOSECONDS, _SPLIT_MARGIN = 480, 1.03
_UNSHARED_STREAMING = 0.049  # blocks that read the same rhs, each for itself, wait for memory in turn
_IDLE_STREAMING = 0.075  # few SMs keep too few loads in flight
_UNEVEN_STREAMING = 0.05

_SHORT_REDUCTION = 256

CACHED_CHOICES = 4096
_MAX_PARTIAL_BYTES = 32 * 2**20
_SPLITS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 22, 32, 44, 64, 128)
FINE_SPLITS = (*range(1, 33), 44, 64, 128)  # for tiles so slow that a part of a wave counts


def tiling_of(extent: Extent, tile: Tile, splits: int) -> Tiling:
    length = round_up(cdiv(max(extent.reduction, 1), splits), max(64, 128 // extent.itemsize))
    return Tiling(tile, min(length, 2**31 - 1), cdiv(extent.reduction, length) or 1)


@lru_cache(maxsize=CACHED_CHOICES)
def choose_tiling(extent: Extent, tiles: tuple[Tile, ...], traits: Traits, counts: tuple[int, ...] = _SPLITS) -> Tiling:
    """`counts` are the numbers of parts into which the reduction may be split."""
    splits = [
        count
        for count in counts
        if count == 1 or (64 * count <= extent.reduction and extent.partial_bytes(count) <= _MAX_PARTIAL_BYTES)
    ]
    tilings = (tiling_of(extent, tile, count) for tile in tiles for count in splits)
    return min(tilings, key=lambda tiling: nanoseconds(extent, tiling, traits))


def nanoseconds(extent: Extent, tiling: Tiling, traits: Traits) -> float:
    tile, pieces, stages = tiling.tile, tiling.pieces(extent), tiling.split_length / 64
    rows, columns = min(tile.rows, extent.rows), min(tile.columns, extent.columns)
    waves, filled = cdiv(pieces, tile.clusters(traits)), pieces / tile.clusters(traits)
    stored = rows * columns * (max(extent.out_itemsize, 4) if tiling.splits > 1 else extent.out_itemsize)
    loading = machine.loading_nanoseconds(64 * (rows + columns) * extent.itemsize, filled / waves)
    multiplying = tile.nanoseconds * (1 + tile.lonely * (waves % 2) / waves)
    each = machine.overlapped(stages * multiplying, stages * loading, stored / _STORED_BYTES)
    each += tile.overhead / tiling.together(extent, traits)
    each *= 1 + tile.overhang * (-extent.columns % (tile.columns * tile.abreast)) / tile.columns / waves
    waiting = _UNSHARED_STREAMING * (extent.rows > tile.rows * tile.cluster) + _IDLE_STREAMING * max(0, 1 - filled) ** 2
    waiting += _UNEVEN_STREAMING * machine.is_uneven(filled)
    streaming = machine.streaming_nanoseconds(extent.nbytes, traits) * (1 + waiting)
    total = machine.overlapped(machine.in_waves(each, waves, filled / waves), streaming)
    total += machine.LAUNCH_NANOSECONDS + tile.start + stored / _LAST_STORED_BYTES + _LAST_COLUMN * columns
    if tiling.splits == 1:
        return total
    summing = _SUM_NANOSECONDS + extent.partial_bytes(tiling.splits) / (_SUM_RATE * traits.sm_count)
    return total * _SPLIT_MARGIN + summing
