"""Plans the kernel for few rows."""

from typing import NamedTuple

from ...devices.traits import MAX_CLUSTER_BLOCKS, Traits
from ...dtypes import ITEMSIZE
from ..arithmetic import cdiv, power_of_two_above, power_of_two_below
from ..plan import Plan, Variant
from .problem import Attention
from .schedule import ALL, Tiles, add_dealt, add_streamed, variant_of

ROWS = 16
_BLOCK_ELEMENTS = 2**18  # of keys and values: with more to a block, a long sequence among short ones holds up the GPU


class Tiling(NamedTuple):
    warps: int
    stages: int


def _tiling(problem: Attention, traits: Traits, most_warps: int, ring_bytes: int) -> Tiling:
    """`ring_bytes` is what each warp would like to have."""
    itemsize = ITEMSIZE[problem.cache_dtype]
    stage = 2048 * (cdiv(problem.k.shape[3] * itemsize, 128) + cdiv(problem.v.shape[3] * itemsize, 128))
    stages, parts = max(2, ring_bytes // stage), 64 * problem.v.shape[3] + 2048
    room = traits.shared_bytes - parts * (traits.arch >= 90)
    return Tiling(min(most_warps, power_of_two_below(room // max(stages * stage, parts))), stages)


def dealt_tiling(problem: Attention, blocks: int, traits: Traits) -> Tiling:
    """A block that has an SM to itself asks for as many keys as it can at once."""
    return _tiling(problem, traits, 8, 0) if 4 * blocks <= 3 * traits.sm_count else _tiling(problem, traits, 4, 12288)


def streamed_tiling(problem: Attention, traits: Traits) -> Tiling:
    """Two stages keep memory busy, and more are slower."""
    return _tiling(problem, traits, 8, 0)


def _variant(problem: Attention, tiling: Tiling, schedule: str, traits: Traits) -> Variant:
    sizes = {"WARPS": tiling.warps, "STAGES": tiling.stages}
    return variant_of(
        "attention/decode_mma.ptx", problem, traits, 32, CACHE=problem.cache_dtype, SCHEDULE=schedule, **sizes
    )


def cluster_of(problem: Attention, tiles: Tiles, traits: Traits) -> int:
    """The blocks that share each tile, or 0 if the keys are better streamed, which takes a second launch."""
    most = MAX_CLUSTER_BLOCKS if traits.arch >= 90 else 1
    filling = min(power_of_two_below(2 * traits.sm_count // tiles.most), most)
    needed = power_of_two_above(cdiv(problem.reach * (problem.k.shape[3] + problem.v.shape[3]), _BLOCK_ELEMENTS))
    if needed > max(filling, min(2, most)) or (most == 1 and problem.reach > 512 and 2 * tiles.most < traits.sm_count):
        return 0
    return max(needed, min(filling, power_of_two_below(problem.reach // tiles.unit)))


def add_decoding(plan: Plan, problem: Attention, traits: Traits) -> None:
    tiles = Tiles.of(problem, ROWS, 64)
    cluster = cluster_of(problem, tiles, traits)
    if cluster or not add_streamed_decoding(plan, problem, traits):
        blocks = tiles.most * max(cluster, 1)
        add_dealt(plan, problem, _variant(problem, dealt_tiling(problem, blocks, traits), "dealt", traits), tiles)
        # Larger clusters cannot use every SM, so once spread they might need a second wave.
        plan.steps[-1] = plan.steps[-1]._replace(
            grid=blocks, cluster=cluster if cluster > 1 else None, spreads=cluster <= 2
        )


def add_streamed_decoding(plan: Plan, problem: Attention, traits: Traits, few: int = ALL) -> bool:
    """For the sequences with up to `few` queries. False, with nothing added, if they cannot be streamed."""
    tiling = streamed_tiling(problem, traits)
    tiles, blocks = Tiles.of(problem, ROWS, 16 * tiling.warps), traits.sm_count
    if can_stream := tiles.can_stream(problem, blocks):
        add_streamed(
            plan, problem, _variant(problem, tiling, "streamed", traits), tiles, blocks, traits, few, spreads=True
        )
    return can_stream
