"""Shapes the launch of the product on mma.sync."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product as combinations
from math import inf
from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, clamp, divisor, power_of_two_below, round_up
from ..plan import Step, Variant
from ..quant.overlap import last_length
from ..tiles.epilogue import array_arguments
from .packing import Packing
from .problem import Product

_WARPS = 8
_WARPS_PER_SM = 16
_TABLE_BYTES = 2**15
_LONE_RINGS_BYTES = 2**16  # of a block that has an SM to itself: more early loads only delay the previous kernel
_MOST_PAIRED_FP8_ROWS = 256  # over all teams: with more, a block's rings leave little room for the next's
_PANELS_PER_TEAM_OF_EXPERTS = 4  # whose blocks are many and short, so that small ones overlap better

# A warp's cycles for a panel.
_DECODING_CYCLES, _MMA_CYCLES, _PANEL_CYCLES = 90, 64, 80  # for 16 rows; for those by 8 tokens; and once


class Shape(NamedTuple):
    """As ptx/quant/packed_mma.ptx describes it."""

    tokens: int
    stack: int
    teams: int
    blocks_per_sm: int

    @property
    def rows(self) -> int:
        return 2 * self.stack * self.tokens


def _shapes(packing: Packing, tokens: int, has_mma: bool, traits: Traits) -> Iterator[Shape]:
    for size, stack in combinations((8, 16, 32), (4, 3, 2, 1)) if has_mma else [(8, 1)]:
        if size > 8 and (size >= 2 * tokens or stack % 2):
            continue
        most = _WARPS * 8 // size
        # A power of two of them loads an SM's four schedulers alike.
        for_experts = max(2, power_of_two_below(packing.panels // _PANELS_PER_TEAM_OF_EXPERTS))
        wanted = min(most, for_experts) if packing.experts > 1 else most
        has_table = bool(packing.levels) and has_mma  # which takes a whole block to build
        teams = most if has_table else cdiv(packing.panels, cdiv(packing.panels, wanted))
        rows = 2 * stack * size
        slot = round_up((rows // 8 + 1) * packing.strip_bytes + 128 + 256 * size, 1024 if packing.is_fp8 else 128)
        ring = max(slot * (1 + (traits.arch >= 80)), 4 * size * (rows + 4))
        fitting = (traits.shared_bytes - _TABLE_BYTES * has_table - 1024 * traits.has_tma) // ring
        if fitting >= (teams if has_table else 1) or (size, stack) == (8, 1):
            teams = teams if has_table else min(teams, fitting)
            yield Shape(size, stack, teams, _WARPS_PER_SM * 8 // (size * teams))


@lru_cache(maxsize=4096)
def choose_shape(packing: Packing, tokens: int, experts: int, has_mma: bool, traits: Traits) -> Shape:
    """For so many busy `experts`, with so many `tokens` each."""

    def cycles(shape: Shape) -> float:
        blocks, warps = experts * cdiv(tokens, shape.tokens) * cdiv(packing.rows, shape.rows), shape.tokens // 8
        each = _PANEL_CYCLES + shape.stack * max(_DECODING_CYCLES, _MMA_CYCLES * warps)
        is_large = packing.is_fp8 and warps == 1 and shape.rows * shape.teams > _MOST_PAIRED_FP8_ROWS
        if is_large and blocks > 2 * traits.sm_count:
            return inf
        return cdiv(blocks, traits.sm_count) * each * warps / min(4, warps * shape.teams * shape.blocks_per_sm)

    return min(_shapes(packing, tokens, has_mma, traits), key=cycles)


def mma_step(product: Product, traits: Traits, why: str) -> Step:
    if traits.arch >= 120:  # where ptxas puts a check and a call around each of Hopper's bulk copies
        traits = replace(traits, arch=89)
    packing, routes, tokens = product.weight.packing, product.routes, product.tokens_each
    has_mma = traits.has_mma(product.input.dtype)
    rounded = int(round_up(tokens, 8 if tokens < 64 else 32))
    shape = choose_shape(packing, rounded, int(product.busy_experts), has_mma, traits)
    variant = Variant.of("quant/packed_mma.ptx", traits, **product.constants(), TOKENS=shape.tokens, STACK=shape.stack)
    exports, row_tiles = variant.exports, product.row_tiles(shape.tokens, shape.rows, 1, traits)
    blocks = product.token_tiles(shape.tokens) * row_tiles

    # A slot for 8 tokens has room only for those that there can be.
    held = 1 if routes and routes.kind != "sorted" else min(8, product.tokens)
    slot_bytes = round_up(exports["INPUTS"] + 256 * (held if shape.tokens == 8 else shape.tokens), exports["ALIGNMENT"])
    stages, fixed_bytes = exports["MAX_STAGES"], exports["AT"].bytes
    if traits.has_tma:
        room = traits.shared_bytes_each(shape.blocks_per_sm) - fixed_bytes
        room = min(room, _LONE_RINGS_BYTES) if blocks <= traits.sm_count else room
        stages = min(clamp(room // (shape.teams * slot_bytes), 2, stages), cdiv(packing.panels, shape.teams))
    ring_bytes = max(stages * slot_bytes, round_up(shape.tokens * exports["PITCH"], exports["ALIGNMENT"]))

    arguments = product.arguments(shape.tokens, shape.rows, row_tiles, traits) | array_arguments("input", product.input)
    arguments |= {"stages": stages, "slot_bytes": slot_bytes, "ring_bytes": ring_bytes}
    if routes:
        arguments |= {"sources": routes.sources, "choices": divisor(routes.choices), "targets": routes.targets}
    if routes and traits.has_tma:
        arguments["routes_are_old"] = int(routes.are_old)
    if traits.has_tma:
        arguments["last_length"] = last_length(blocks, shape.rows * packing.strip_bytes / 1024, traits)
    shared_bytes = fixed_bytes + shape.teams * ring_bytes
    return Step(variant, blocks, (exports["TEAM"], shape.teams), arguments, why, shared_bytes, spreads=True)
