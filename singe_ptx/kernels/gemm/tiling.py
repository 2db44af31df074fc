"""The tiles that each kernel offers, and the cost rule that picks one and a split of the reduction."""

from collections.abc import Iterable
from typing import NamedTuple

from ...devices.traits import Traits
from ..plan import cdiv, round_up
from .problem import Product


class Tile(NamedTuple):
    rows: int
    columns: int
    nanoseconds: float  # that an SM of an H100 takes over 64 of the reduction
    part: tuple[int, int] = (0, 0)  # of a warp, or with multiply-adds of a thread
    cluster: int = 1  # blocks, one above the other, that share the loads of rhs
    blocks: int = 1  # that an SM holds at once
    depth: int = 16
    stages: int = 0


class Tiling(NamedTuple):
    tile: Tile
    split_length: int
    splits: int

    def counts(self, product: Product) -> tuple[int, int]:
        """Of the tiles, or clusters of them, down and across the output."""
        return cdiv(product.rows, self.tile.rows * self.tile.cluster), cdiv(product.columns, self.tile.columns)

    def pieces(self, product: Product) -> int:
        down, across = self.counts(product)
        return down * across * product.batches * self.splits


WGMMA_TILES = [
    Tile(128, 256, 640, cluster=2),
    Tile(128, 256, 700),
    Tile(128, 192, 500, cluster=2),
    Tile(128, 128, 360, cluster=2),
    Tile(128, 128, 365),
    Tile(64, 128, 260, cluster=2),
    Tile(64, 128, 300),
    Tile(64, 64, 200),
    Tile(16, 128, 230),
    Tile(16, 64, 130),
]
PLANE_TILES = [Tile(128, 128, 2000, cluster=2), Tile(128, 128, 2200)]
MMA_TILES = [Tile(128, 128, 600, (64, 64)), Tile(64, 64, 250, (32, 32)), Tile(16, 128, 250, (16, 32))]
MMA_F64_TILES = [Tile(128, 128, 5000, (64, 32)), Tile(64, 64, 1500, (32, 32)), Tile(32, 64, 900, (32, 16))]
FMA_TILES = [Tile(64, 128, 3000, (8, 8)), Tile(64, 64, 2000, (4, 4)), Tile(16, 128, 1100, (4, 4))]

_MEMORY_BYTES_PER_NANOSECOND = 22  # for each SM
_TILE_NANOSECONDS = 300
_STORE_BYTES_PER_NANOSECOND = 25
_LAUNCH_NANOSECONDS = 2500
_MAX_PARTIAL_BYTES = 32 * 2**20
_SPLITS = (1, 2, 3, 4, 5, 6, 8, 11, 16, 22, 32, 44, 64, 128)


def partial_pitch(product: Product) -> int:
    """The bytes in a row of partial sums."""
    return round_up(product.columns * max(product.out.layout.itemsize, 4), 16)


def partial_bytes(product: Product, splits: int) -> int:
    return product.batches * splits * product.rows * partial_pitch(product) if splits > 1 else 0


def tiling_of(product: Product, tile: Tile, splits: int) -> Tiling:
    length = round_up(cdiv(max(product.reduction, 1), splits), 64)
    return Tiling(tile, min(length, 2**31 - 1), cdiv(product.reduction, length) or 1)


def choose_tiling(product: Product, tiles: Iterable[Tile], traits: Traits) -> Tiling:
    splits = [count for count in _SPLITS if partial_bytes(product, count) <= _MAX_PARTIAL_BYTES]
    tilings = (tiling_of(product, tile, count) for tile in tiles for count in splits)
    return min(tilings, key=lambda tiling: nanoseconds(product, tiling, traits))


def nanoseconds(product: Product, tiling: Tiling, traits: Traits) -> float:
    tile = tiling.tile
    waves = cdiv(tiling.pieces(product), traits.sm_count // tile.cluster)
    multiplying = waves * (tiling.split_length / 64 * tile.nanoseconds + _TILE_NANOSECONDS)
    input_bytes = (product.lhs.layout.size + product.rhs.layout.size) * product.lhs.layout.itemsize
    bandwidth = _MEMORY_BYTES_PER_NANOSECOND * traits.sm_count
    storing = 4 * min(tile.rows, product.rows) * tile.columns / _STORE_BYTES_PER_NANOSECOND
    summing = _LAUNCH_NANOSECONDS + partial_bytes(product, tiling.splits) / bandwidth if tiling.splits > 1 else 0
    return max(multiplying, input_bytes / bandwidth) + multiplying / 20 + storing + summing
