"""Shapes the launch of the product on Hopper's tensor cores."""

from functools import lru_cache

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..plan import Step, Variant
from ..quant.tiling import DECODING_STEPS, Tiling, Work, nanoseconds
from ..quant.wgmma import ring_step
from .packing import PANEL
from .problem import Product

_CHUNKS = 2
_TILINGS = [
    *(Tiling(tokens, groups, 2, splits, 2) for tokens in (16, 32) for groups in (1, 2) for splits in (1, 2, 4)),
    *(Tiling(64, groups, 2, splits, each) for groups, each in ((1, 2), (1, 1), (2, 1)) for splits in (1, 2)),
    *(Tiling(tokens, 2, 2, 1, 1) for tokens in (96, 112, 128, 160, 192)),
    *(Tiling(tokens, 3, 2, 1, 1) for tokens in (64, 96, 128)),
    Tiling(128, 1, 2, 1, 1),
    Tiling(128, 2, 2, 2, 1),
]


@lru_cache(maxsize=4096)
def choose_tiling(work: Work, is_routed: bool, traits: Traits) -> Tiling:
    offered = (each for each in _TILINGS if each.tokens < 2 * work.tokens and each.suits(work, traits))
    if is_routed:  # whose tiles are numbered by shifts
        offered = (each for each in offered if each.splits == 1 and each.tokens.bit_count() == 1)
    elif work.bits >= 8:  # half an SM is too little for a ring of 128 such rows
        offered = (each for each in offered if (each.groups, each.splits, each.blocks_per_sm) != (2, 1, 2))
    best = min(offered, key=lambda tiling: nanoseconds(work, tiling, traits))
    # Within a model, blocks that take half an SM pair up on some. 4-bit ones keep a small ring, and are spread.
    return best._replace(blocks_per_sm=1) if work.bits >= 8 and best.splits > 1 else best


def wgmma_step(product: Product, traits: Traits, why: str) -> Step:
    packing, routes, tokens = product.weight.packing, product.routes, product.tokens_each
    if routes:
        tokens += int(tokens**0.5)  # they are spread at random
    bits = packing.strip_bytes / PANEL
    rounded = int(round_up(tokens, 16 if tokens <= 256 else 64))
    decoding = DECODING_STEPS["nf4" if packing.levels else "packed"]
    work = Work(int(product.busy_experts), rounded, packing.rows, packing.reduction, bits, decoding)
    tiling = choose_tiling(work, bool(routes), traits)
    constants = product.constants() | tiling.constants() | {"CHUNKS": _CHUNKS, "BLOCKS_PER_SM": tiling.blocks_per_sm}
    token_tiles = product.token_tiles(tiling.tokens)
    row_tiles = product.row_tiles(tiling.tokens, tiling.rows, tiling.splits, traits)
    if tiling.blocks_per_sm == 1:
        row_tiles = cdiv(packing.rows, tiling.rows)
    arguments = product.arguments(tiling.tokens, tiling.rows, row_tiles, traits)
    arguments["tile_tokens"] = min(tiling.tokens, product.tokens) if routes else cdiv(product.tokens, token_tiles)
    arguments["tiles"] = token_tiles * row_tiles
    if routes and not product.epilogue.gated:
        arguments["targets"] = routes.targets
    variant = Variant.of("quant/packed_wgmma.ptx", traits, **constants)
    step = ring_step(Step(variant, 0, 0, arguments, why), product.input, work, tiling, traits)
    return step._replace(spreads=tiling.splits > 1)
