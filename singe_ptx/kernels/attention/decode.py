"""Plans the kernel for few rows."""

from typing import NamedTuple

from ...devices.traits import MAX_CLUSTER_BLOCKS, Traits
from ...dtypes import ITEMSIZE
from ..arithmetic import cdiv, clamp, power_of_two_above, power_of_two_below
from ..plan import Plan, Variant
from .problem import Attention
from .schedule import ALL, Tiles, add_dealt, add_streamed, key_bytes, variant_of

ROWS = 16
_BLOCK_BYTES = 2**18  # that a block reads in about the time that it takes to cut and join tiles


class Tiling(NamedTuple):
    warps: int
    stages: int
    blocks: int  # to an SM
    prefetch: int = 128


def tiling_of(problem: Attention, traits: Traits, schedule: str) -> Tiling:
    itemsize = ITEMSIZE[problem.cache_dtype]
    stage = 2048 * (cdiv(problem.k.shape[3] * itemsize, 128) + cdiv(problem.v.shape[3] * itemsize, 128))
    stages = 3 if stage <= 8192 and traits.shared_bytes > 2**17 else 2
    warp_bytes = max(stages * stage, 64 * problem.v.shape[3] + 2048)
    warps = 4 if 4 * warp_bytes <= traits.shared_bytes else 2
    return Tiling(warps, stages, clamp(traits.sm_shared_bytes // (warps * warp_bytes + 1024), 1, 2))


def _variant(problem: Attention, tiling: Tiling, schedule: str, traits: Traits) -> Variant:
    constants = {"WARPS": tiling.warps, "STAGES": tiling.stages, "PREFETCH": tiling.prefetch}
    return variant_of(
        "attention/decode_mma.ptx", problem, traits, CACHE=problem.cache_dtype, SCHEDULE=schedule, **constants
    )


def cluster_of(problem: Attention, tiles: Tiles, traits: Traits) -> int:
    """The blocks that share each tile, or 0 if the keys are better streamed."""
    most = MAX_CLUSTER_BLOCKS if traits.arch >= 90 else 1
    tile_bytes = problem.reach * key_bytes(problem)
    filling = min(
        power_of_two_below(2 * traits.sm_count // tiles.most), power_of_two_below(problem.reach // tiles.unit)
    )
    needed = power_of_two_above(cdiv(tile_bytes, _BLOCK_BYTES))
    return min(max(filling, needed), most) if needed <= most else 0


def add_decoding(plan: Plan, problem: Attention, traits: Traits) -> None:
    tiling = tiling_of(problem, traits, "dealt")
    tiles = Tiles.of(problem, ROWS, 16 * tiling.warps)
    cluster = cluster_of(problem, tiles, traits)
    if cluster or not add_streamed_decoding(plan, problem, traits):
        add_dealt(plan, problem, _variant(problem, tiling, "dealt", traits), tiles)
        if cluster > 1:
            plan.steps[-1] = plan.steps[-1]._replace(grid=tiles.most * cluster, cluster=cluster)


def add_streamed_decoding(plan: Plan, problem: Attention, traits: Traits, few: int = ALL) -> bool:
    """For the sequences with up to `few` queries. False, with nothing added, if they cannot be streamed."""
    tiling = tiling_of(problem, traits, "streamed")
    tiles, blocks = Tiles.of(problem, ROWS, 16 * tiling.warps), tiling.blocks * traits.sm_count
    if can_stream := tiles.can_stream(problem, blocks):
        add_streamed(plan, problem, _variant(problem, tiling, "streamed", traits), tiles, blocks, traits, few)
    return can_stream
