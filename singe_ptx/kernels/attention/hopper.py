"""Plans the wgmma kernel."""

from math import gcd
from typing import NamedTuple

from ...devices.protocol import TensorShape
from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..plan import Plan, Pointer, Step, TensorMap, Variant
from .problem import Arguments, Attention, Heads
from .schedule import ALL, Tiles, cached_keys, join_step, reserve_streams, step_of, variant_of

_MAX_STRIDE = 2**40
_NO_STREAMS: Arguments = {"teams": 0, "records": 0, "parts": 0, "slot_rows": 0}


class Tiling(NamedTuple):
    consumers: int
    keys: int
    holds_queries: int
    ones: int = 0


def takes(problem: Attention, traits: Traits) -> bool:
    """Given aligned rows. TMA cannot widen fp8, and a swizzled box is 8 rows or more."""
    k, v = problem.k, problem.v
    return (
        traits.has_wgmma
        and problem.cache_dtype == problem.dtype
        and problem.page % 8 == 0
        and 0 not in k.shape
        and max(*problem.q.strides, *k.strides, *v.strides) < _MAX_STRIDE
    )


def _fills_high_tiles(problem: Attention, traits: Traits, rows: int, rounds: int) -> bool:
    """Whether a sequence has so many `rows`, and each SM so many tiles of three warpgroups."""
    return problem.queries * problem.group >= rows and Tiles.of(problem, 192, 128).most >= rounds * traits.sm_count


def _sums_by_product(problem: Attention) -> bool:
    """That sums the weights as they are rounded, which suits the output but is too coarse for `lse`."""
    return not problem.arguments["lse"] and round_up(problem.v.shape[3], 16) in (64, 128)


def tiling_of(problem: Attention, traits: Traits) -> Tiling:
    """The most keys at a time that the registers and two stages allow."""
    head, value = round_up(problem.k.shape[3], 64), round_up(problem.v.shape[3], 64)
    is_plain = problem.features[0][1] == 0 and problem.features[1][1] == "none"
    if is_plain and max(head, value) <= 128:
        ones = int(_sums_by_product(problem))
        if head == value == 64 and (problem.reach >= 2048 or _fills_high_tiles(problem, traits, 512, 2)):
            return Tiling(3, 96 if problem.is_causal else 128, 0, ones)  # narrower blocks waste less on the diagonal
        # Higher tiles load fewer keys for each row, but stream short sequences slower, and waste more on a diagonal.
        suits_high_tiles = not problem.is_ragged and (problem.group > 1 or not problem.is_causal)
        if head == value == 128 and suits_high_tiles and _fills_high_tiles(problem, traits, 2048, 8):
            return Tiling(3, 80, 0, ones)
        return Tiling(2, 128, 1, ones)
    if value <= 128 and head <= 192:
        return Tiling(2, 128, 0)
    return Tiling(2, 96 if head + value <= 384 and value <= 192 else 64, 0)


def _tensor(array: Heads, heads: int, tokens: int) -> TensorShape:
    return TensorShape(2, array.shape[::-1], array.strides[::-1], (64, heads, tokens, 1), 128)


def _few(problem: Attention, tiles: Tiles, traits: Traits) -> int:
    """The most queries that a streamed sequence has."""
    if problem.reach < 4 * tiles.unit or not tiles.can_stream(problem, traits.sm_count):
        return 0
    if problem.is_packed and not problem.page and problem.k.shape[1] <= 2 * problem.queries:
        return 0  # these are prompts, whose short sequences have few keys too
    # Were all but one sequence to have a single query, would that one's tiles leave many SMs idle?
    longest = cdiv(problem.queries - problem.sequences + 1, tiles.tokens) * tiles.bundles
    if (longest if problem.is_packed else tiles.most) <= 0.6 * traits.sm_count:
        return ALL
    return tiles.tokens if problem.is_ragged or problem.queries <= tiles.tokens else 0


def _draws_tickets(problem: Attention, tiles: Tiles, blocks: int) -> bool:
    """Taking tiles back and forth is as even, and saves a launch, where they come in order of their cost."""
    if problem.is_ragged or (problem.has_lengths and not problem.is_packed):
        return tiles.most > blocks
    keys = problem.sequences * problem.k.shape[2] * problem.queries
    return problem.is_causal and problem.queries > 2 * tiles.unit and keys > cached_keys(problem)


def _dealt_each(problem: Attention, tiles: Tiles, blocks: int) -> int:
    """About how many dealt tiles a block gets."""
    return cdiv((problem.queries - problem.sequences) * tiles.bundles, tiles.tokens * blocks)


def add_wgmma(plan: Plan, problem: Attention, traits: Traits) -> None:
    consumers, keys, holds_queries, ones = tiling_of(problem, traits)
    constants = {"CONSUMERS": consumers, "KEYS": keys, "HOLDS_Q": holds_queries, "ONES": ones}
    variant = variant_of("attention/prefill_wgmma.ptx", problem, traits, 16, **constants, ROOM=traits.shared_bytes)
    tiles = Tiles.of(problem, 64 * consumers, keys)
    few, box_rows = _few(problem, tiles, traits), gcd(problem.page, keys & -keys) if problem.page else keys
    streamers, streams = reserve_streams(plan, problem, tiles, traits.sm_count, few) if few else (0, _NO_STREAMS)
    deals = problem.queries > few
    blocks = max(streamers, min(tiles.most, traits.sm_count) if deals else 0)
    arguments = problem.arguments | tiles.arguments(problem, few) | streams
    suffix = "_cache" if problem.page else ""
    arguments |= {
        "q_map": TensorMap(Pointer("q"), _tensor(problem.q, tiles.bundle, tiles.tokens)),
        "k_map": TensorMap(Pointer(f"k{suffix}"), _tensor(problem.k, 1, box_rows)),
        "v_map": TensorMap(Pointer(f"v{suffix}"), _tensor(problem.v, 1, box_rows)),
        "q_box_bytes": 128 * tiles.bundle * tiles.tokens,
        "box_rows": box_rows,
        "from_mask": 2**32 - (box_rows if problem.page else 1),
        "rounds": _dealt_each(problem, tiles, blocks) + 1 if deals and few else 0,
        "tickets": 0,
    }
    if deals and _draws_tickets(problem, tiles, blocks):
        arguments["tickets"] = plan.reserve(4)
        reset = {"tickets": arguments["tickets"], "first": blocks}
        plan.steps.append(Step.of(Variant.of("attention/first_ticket.ptx", traits), 1, reset, "tiles differ in cost"))
    plan.steps.append(step_of(variant, blocks, arguments, "Hopper, with 16-bit keys in aligned rows"))
    if few:
        plan.steps.append(join_step(problem, tiles, streamers, arguments, traits))
