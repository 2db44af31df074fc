"""Chooses the kernels of an attention call."""

from ...devices.traits import Traits
from ..arithmetic import round_up
from ..plan import Plan
from . import decode, hopper
from .problem import Attention
from .schedule import Tiles, add_dealt, add_streamed, variant_of

_LEAST_STREAMED_KEYS = 512


def _add_tiled(
    plan: Plan, problem: Attention, file: str, tiles: Tiles, traits: Traits, few: int = 0, **constants: int
) -> None:
    """A block for each tile, unless that leaves much of the GPU idle. Sequences with `few` queries may be left out."""
    blocks = 2 * traits.sm_count
    is_sparse = 2 * tiles.most <= blocks or (problem.is_ragged and problem.queries <= problem.sequences)
    streams = not few and is_sparse and problem.reach >= _LEAST_STREAMED_KEYS and tiles.can_stream(problem, blocks)
    schedule = "streamed" if streams else "dealt"
    variant = variant_of(file, problem, traits, CACHE=problem.cache_dtype, SCHEDULE=schedule, **constants)
    if streams:
        add_streamed(plan, problem, variant, tiles, blocks, traits)
    else:
        add_dealt(plan, problem, variant, tiles, few)


def _add_portable(plan: Plan, problem: Attention, traits: Traits) -> None:
    key_bytes, value_bytes = (4 * round_up(each.shape[3], 32) + 16 for each in (problem.k, problem.v))
    warps = next(n for n in (4, 2, 1) if 16 * ((n + 1) * key_bytes + value_bytes) <= traits.shared_bytes)
    _add_tiled(plan, problem, "attention/portable_fma.ptx", Tiles.of(problem, 16 * warps, 16), traits, WARPS=warps)


def mma_tiles(problem: Attention, traits: Traits) -> int:
    """Two to a warp halve its loads of fragments, where the registers allow them and the work fills the GPU."""
    is_plain = problem.features[0][1] == 0 and problem.features[1][1] == "none" and problem.cache_dtype == problem.dtype
    fits = is_plain and problem.v.shape[3] <= 128 and problem.k.shape[3] <= 128
    is_long = problem.queries * problem.group > 64
    return 2 if fits and is_long and Tiles.of(problem, 128, 64).most > traits.sm_count else 1


def _add_mma(plan: Plan, problem: Attention, traits: Traits) -> None:
    few = 0
    if problem.is_ragged and problem.page and problem.reach >= _LEAST_STREAMED_KEYS:
        few = max(1, decode.ROWS // problem.group)
        few *= decode.add_streamed_decoding(plan, problem, traits, few)
    count = mma_tiles(problem, traits)
    _add_tiled(plan, problem, "attention/prefill_mma.ptx", Tiles.of(problem, 64 * count, 64), traits, few, TILES=count)


def plan_attention(problem: Attention, traits: Traits) -> Plan:
    plan, q = Plan(), problem.q
    if 0 in q.shape:
        return plan
    is_aligned = q.is_aligned and problem.k.is_aligned and problem.v.is_aligned and problem.output.is_aligned
    if problem.dtype == "f32" or traits.arch < 80 or not is_aligned:
        _add_portable(plan, problem, traits)
        return plan
    # Packed queries that outnumber their sequences may all be one's.
    has_single_tokens = problem.queries <= (problem.sequences if problem.is_packed else 1)
    has_wgmma = hopper.takes(problem, traits)
    if problem.queries * problem.group <= decode.ROWS or (has_single_tokens and not (has_wgmma and problem.group > 32)):
        decode.add_decoding(plan, problem, traits)
    elif has_wgmma:
        hopper.add_wgmma(plan, problem, traits)
    else:
        _add_mma(plan, problem, traits)
    return plan
