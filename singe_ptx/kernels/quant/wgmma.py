"""Shapes the launch of the product on Hopper's tensor cores."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..plan import Argument, Step, Variant
from ..tiles.tma import interleaved_map, tensor_map
from .arguments import product_arguments, product_constants
from .problem import Linear
from .tiling import choose_tiling, decoding_bits


def wgmma_step(linear: Linear, traits: Traits, why: str) -> Step:
    weights, tiling = linear.weights, choose_tiling(linear, traits)
    variant = Variant.of(
        "quant/decoding_wgmma.ptx" if weights.statistics else "quant/plain_wgmma.ptx",
        traits,
        **product_constants(linear),
        T=linear.input.dtype,
        TOKENS=tiling.tokens,
        GROUPS=tiling.groups,
        BOXES=tiling.boxes,
        DECODING=decoding_bits(linear),
        SPLITS=tiling.splits,
    )
    exports, tiles, split_length = variant.exports, tiling.tiles(linear), tiling.split_length(linear)
    clusters = tiles if tiling.splits > 1 else min(tiles, tiling.blocks_per_sm * traits.sm_count)
    fitting = (traits.shared_bytes_each(tiling.blocks_per_sm) - exports["AT"].bytes) // exports["STAGE"]
    stages = min(exports["MAX_STAGES"], fitting, split_length // (64 * tiling.boxes) * cdiv(tiles, clusters))
    matrix, span = weights.matrix, exports["SPAN"]
    box = span // matrix.layout.itemsize, tiling.rows
    token_tiles = cdiv(linear.tokens, tiling.tokens)
    tile_tokens = cdiv(linear.tokens, token_tiles)
    arguments: dict[str, Argument] = {
        **product_arguments(linear),
        "matrix_map": interleaved_map(matrix, box) if linear.epilogue.gated else tensor_map(matrix, box, span),
        "input_map": tensor_map(linear.input, (64, tile_tokens)),
        "split_length": split_length,
        "stages": stages,
        "matrix_batch_step": int(weights.matrix.layout.shape[0] > 1),
        "row_tiles": cdiv(linear.rows, tiling.rows),
        "token_tiles": token_tiles,
        "tile_tokens": tile_tokens,
        # A residual may be the output itself, and then no result may be made twice.
        "last_tile_row": linear.rows if linear.epilogue.residual else round_up(max(0, linear.rows - tiling.rows), 4),
        "tiles": tiles,
    }
    shared_bytes = exports["AT"].bytes + max(stages * exports["STAGE"], exports["TRADED_BYTES"])
    return Step(variant, clusters * tiling.splits, exports["THREADS"], arguments, why, shared_bytes)
