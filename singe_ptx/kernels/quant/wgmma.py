"""Shapes the launch of the product on Hopper's tensor cores."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..gemm.tma import tensor_map
from ..plan import Argument, Step, Variant
from .arguments import product_arguments, product_constants
from .formats import BITS
from .problem import Linear
from .tiling import choose_tiling, decoding_bits


def wgmma_step(linear: Linear, traits: Traits, why: str) -> Step:
    weights, format, tiling = linear.weights, linear.weights.format, choose_tiling(linear, traits)
    tiles, split_length = tiling.tiles(linear), tiling.split_length(linear)
    clusters = tiles if tiling.splits > 1 else min(tiles, tiling.blocks_per_sm * traits.sm_count)
    stages = min(tiling.stages(format, traits), split_length // (64 * tiling.boxes) * cdiv(tiles, clusters))
    variant = Variant.of(
        "quant/product_wgmma.ptx",
        traits,
        **product_constants(linear),
        T=linear.input.dtype,
        TOKENS=tiling.tokens,
        GROUPS=tiling.groups,
        BOXES=tiling.boxes,
        DECODING=decoding_bits(linear),
        SPLITS=tiling.splits,
    )
    span = min(128, 8 * BITS[format] * tiling.boxes)
    token_tiles = cdiv(linear.tokens, tiling.tokens)
    tile_tokens = cdiv(linear.tokens, token_tiles)
    arguments: dict[str, Argument] = {
        **product_arguments(linear),
        "matrix_map": tensor_map(weights.matrix, (span // weights.matrix.layout.itemsize, tiling.rows), span),
        "input_map": tensor_map(linear.input, (64, tile_tokens)),
        "split_length": split_length,
        "stages": stages,
        "matrix_batch_step": int(weights.matrix.layout.shape[0] > 1),
        "row_tiles": cdiv(linear.rows, tiling.rows),
        "token_tiles": token_tiles,
        "tile_tokens": tile_tokens,
        # A blend must make no result twice.
        "last_tile_row": linear.rows if linear.reads_output else round_up(max(0, linear.rows - tiling.rows), 4),
        "tiles": tiles,
    }
    block = 128 * tiling.groups + (128 if tiling.tokens > 128 or tiling.groups > 2 else 32)
    ring_bytes = max(stages * tiling.stage_bytes(format), 4 * tiling.tokens * tiling.rows * tiling.trades_in_ring)
    shared_bytes = ring_bytes + tiling.other_bytes(format)
    return Step(variant, clusters * tiling.splits, block, arguments, why, shared_bytes)
