"""Shapes the launch of the product on Hopper's tensor cores."""

from functools import lru_cache
from math import log2

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..plan import Step, Variant
from ..quant.tiling import Tiling, Work
from ..quant.wgmma import ring_step
from ..tiles.machine import CACHE_BYTES, CYCLES, streaming_nanoseconds
from .packing import PANEL
from .problem import Product

_TILE_TOKENS = (16, 32, 64, 96, 128, 192, 256)
_CHUNKS = 2


def tilings(work: Work, is_routed: bool, traits: Traits) -> list[Tiling]:
    found = []
    for tokens in _TILE_TOKENS:
        if tokens >= 2 * max(16, work.tokens) or (is_routed and tokens.bit_count() > 1):
            continue
        for groups in (1, 2, 4) if tokens <= 64 else (2,):
            for splits in (1,) if is_routed or tokens == 96 else (1, 2, 4, 8) if tokens <= 64 else (1, 2, 4):
                tiling = Tiling(tokens, groups, 2, splits, 2 if tokens * groups <= 64 and groups <= 2 else 1)
                if tiling.suits(work, traits):
                    found.append(tiling)
    return found


def nanoseconds(work: Work, tiling: Tiling, traits: Traits) -> float:
    turns = cdiv(tiling.tiles(work) * tiling.splits, traits.sm_count)
    step = max(tiling.tokens / 2 * 1.1, 20 + 10 * (min(turns, tiling.blocks_per_sm) * tiling.groups == 1)) / CYCLES
    stage = max(8 * step * tiling.groups, tiling.stage_bytes(work) / (0.7 * CACHE_BYTES))
    on_sm = turns * tiling.split_length(work) // PANEL * stage
    from_memory = streaming_nanoseconds(work.batches * work.rows * work.reduction * work.bits / 8, traits)
    ending = turns * 9 * tiling.own_tokens * (1 + tiling.groups) + 300 * log2(tiling.splits) * tiling.groups
    ending += (600 * tiling.splits + 6 * tiling.tokens) * tiling.trades_in_ring
    return 1000 * (tiling.blocks_per_sm == 1) + max(on_sm, from_memory) + 0.2 * min(on_sm, from_memory) + ending


@lru_cache(maxsize=4096)
def choose_tiling(work: Work, is_routed: bool, traits: Traits) -> Tiling:
    return min(tilings(work, is_routed, traits), key=lambda tiling: nanoseconds(work, tiling, traits))


def wgmma_step(product: Product, traits: Traits, why: str) -> Step:
    packing, routes, tokens = product.weight.packing, product.routes, product.tokens_each
    if routes:
        tokens += int(tokens**0.5)  # they are spread at random
    bits = packing.strip_bytes / PANEL
    work = Work(product.busy_experts, round_up(tokens, 16), packing.rows, packing.reduction, bits)
    tiling = choose_tiling(work, bool(routes), traits)
    constants = product.constants() | tiling.constants() | {"CHUNKS": _CHUNKS, "BLOCKS_PER_SM": tiling.blocks_per_sm}
    token_tiles = product.token_tiles(tiling.tokens)
    arguments = product.arguments(tiling.tokens, tiling.rows, traits) | {"last_tile_row": packing.rows}
    arguments["tile_tokens"] = min(tiling.tokens, product.tokens) if routes else cdiv(product.tokens, token_tiles)
    arguments["tiles"] = token_tiles * cdiv(packing.rows, tiling.rows)
    if not routes:
        arguments["matrix_batch_step"] = 0
    elif not product.epilogue.gated:
        arguments["targets"] = routes.targets
    variant = Variant.of("quant/packed_wgmma.ptx", traits, **constants)
    return ring_step(Step(variant, 0, 0, arguments, why), product.input, work, tiling, traits)
