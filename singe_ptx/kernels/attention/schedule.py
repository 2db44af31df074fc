"""The host's part of the schedule, which ptx/attention/parts/pieces.ptx describes. It knows only bounds."""

from functools import lru_cache
from math import gcd
from typing import NamedTuple

from ...devices.traits import Traits
from ...dtypes import ITEMSIZE
from ..arithmetic import cdiv, divisors, round_up
from ..plan import SPARE_SCRATCH_BYTES, Plan, Step, Variant
from .problem import MAX_LENGTH, Arguments, Attention

ALL = MAX_LENGTH  # as `few`, it streams every sequence
_RECORD_BYTES = 64
_CACHED_BYTES = 2**24  # of keys and values, that the tiles in flight are to share in the L2


class Tiles(NamedTuple):
    """How a kernel that takes `rows` rows and `unit` keys at a time covers a call."""

    rows: int
    unit: int
    bundle: int
    bundles: int
    tokens: int
    most: int  # tiles in the call

    @classmethod
    def of(cls, problem: Attention, rows: int, unit: int) -> "Tiles":
        group, sequences, queries = problem.group, problem.sequences, problem.queries
        bundle = cdiv(group, cdiv(group, rows))
        if rows % bundle > rows // 32 and queries >= 8 * rows and not problem.is_ragged:
            bundle = gcd(group, rows)  # long sequences share their keys well enough among tokens, and leave no row idle
        bundles, tokens = cdiv(group, bundle) * problem.k.shape[2], rows // bundle
        if problem.is_packed:
            tiles = min(queries, (queries + sequences * (tokens - 1)) // tokens)
        else:
            tiles = sequences * cdiv(queries, tokens)
        return cls(rows, unit, bundle, bundles, tokens, tiles * bundles)

    def arguments(self, problem: Attention, few: int) -> Arguments:
        """Sequences with up to `few` queries are streamed, and the others dealt."""
        return {
            **_divisors(self.tokens, self.bundle, self.bundles, self.bundles // problem.k.shape[2], self.unit),
            "few": few,
            "from_mask": 2**32 - 1,
            "dense_tiles": self.most if problem.queries > few else 0,
            "cached_bits": 33 - cached_keys(problem).bit_length(),
        }

    def can_stream(self, problem: Attention, blocks: int) -> bool:
        """Whether a team fits among so many blocks, their parts in scratch memory, and the total cost in an s32."""
        parts_bytes = 2 * blocks * self.rows * _part_bytes(problem)
        cost = self.most // self.bundles * (problem.reach // self.unit + 4)
        return self.bundles <= blocks and parts_bytes <= SPARE_SCRATCH_BYTES * 3 // 4 and cost < 2**31


@lru_cache(maxsize=256)
def _divisors(tokens: int, bundle: int, bundles: int, group_bundles: int, unit: int) -> dict[str, bytes]:
    return divisors(tile_tokens=tokens, bundle=bundle, bundles=bundles, group_bundles=group_bundles, unit=unit)


def key_bytes(problem: Attention) -> int:
    """Of one head's key and value."""
    return (problem.k.shape[3] + problem.v.shape[3]) * ITEMSIZE[problem.cache_dtype]


def cached_keys(problem: Attention) -> int:
    return _CACHED_BYTES // key_bytes(problem)


def _part_bytes(problem: Attention) -> int:
    return 4 * round_up(problem.v.shape[3], 32) + 32


def variant_of(file: str, problem: Attention, traits: Traits, granule: int = 32, **constants: str | int) -> Variant:
    sizes = ("HEAD", round_up(problem.k.shape[3], granule)), ("VALUE", round_up(problem.v.shape[3], granule))
    return Variant(file, (("ARCH", traits.tier), ("T", problem.dtype), *sizes, *problem.features, *constants.items()))


def step_of(variant: Variant, grid: int | tuple[int, int], arguments: Arguments, why: str) -> Step:
    """An entry takes those of the arguments that its schedule and its features need."""
    taken = {parameter.name: arguments[parameter.name] for parameter in variant.code().entry.parameters}
    return Step.of(variant, grid, taken, why)


def reserve_streams(plan: Plan, problem: Attention, tiles: Tiles, blocks: int, few: int) -> tuple[int, Arguments]:
    """How many of the blocks are in teams, and the arguments with which they stream."""
    teams = blocks // tiles.bundles
    blocks, slot_rows = teams * tiles.bundles, min(few, problem.queries, tiles.tokens) * tiles.bundle
    return blocks, {
        "teams": teams,
        "records": plan.reserve(blocks * _RECORD_BYTES),
        "parts": plan.reserve(2 * blocks * slot_rows * _part_bytes(problem)),
        "slot_rows": slot_rows,
        "team_size": tiles.bundles,
    }


def join_step(problem: Attention, tiles: Tiles, blocks: int, arguments: Arguments, traits: Traits) -> Step:
    variant = Variant.of("attention/join.ptx", traits, T=problem.dtype, VALUE=round_up(problem.v.shape[3], 32))
    queries = cdiv(problem.queries, problem.sequences) if problem.is_packed else problem.queries
    likely_rows = min(queries, tiles.tokens) * tiles.bundle
    return step_of(variant, (blocks, min(likely_rows, 32)), arguments, "tiles may be cut between blocks")


def add_dealt(plan: Plan, problem: Attention, variant: Variant, tiles: Tiles, few: int = 0) -> None:
    """For a kernel that has one schedule, as `add_streamed` is."""
    arguments = problem.arguments | tiles.arguments(problem, few)
    plan.steps.append(step_of(variant, tiles.most, arguments, "a block for each tile"))


def add_streamed(
    plan: Plan,
    problem: Attention,
    variant: Variant,
    tiles: Tiles,
    blocks: int,
    traits: Traits,
    few: int = ALL,
    spreads: bool = False,
) -> None:
    blocks, streams = reserve_streams(plan, problem, tiles, blocks, few)
    arguments = problem.arguments | tiles.arguments(problem, few) | streams
    step = step_of(variant, blocks, arguments, "the keys are shared out evenly, whatever the lengths")
    plan.steps.append(step._replace(spreads=spreads))
    plan.steps.append(join_step(problem, tiles, blocks, arguments, traits))
