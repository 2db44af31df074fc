"""Shapes the launch of the product on mma.sync."""

from ...devices.traits import Traits
from ..arithmetic import cdiv
from ..plan import Step, Variant
from ..tiles.epilogue import array_arguments
from .arguments import product_arguments, product_constants
from .problem import Linear

_TILE_TOKENS = (8, 16, 32, 64)
_TILE_ROWS = 32
_WARPS = 8
_WARPS_PER_SM = 16


def mma_step(linear: Linear, traits: Traits, why: str) -> Step:
    tokens = next((each for each in _TILE_TOKENS if each >= linear.tokens), _TILE_TOKENS[-1])
    token_tiles = cdiv(linear.tokens, tokens)
    warp_tiles = cdiv(linear.rows, _TILE_ROWS) * token_tiles * linear.batches
    variant = Variant.of(
        "quant/product_mma.ptx", traits, **product_constants(linear), T=linear.input.dtype, TOKENS=tokens
    )
    table_bytes, warp_bytes = variant.exports["PARTIALS"], variant.exports["WARP_BYTES"]
    warps = min(_WARPS, (traits.shared_bytes - table_bytes) // warp_bytes)
    # Warps split the reduction only to fill the GPU. The others lie down the rows, and share the input through L1.
    across = min(warps, cdiv(_WARPS_PER_SM * traits.sm_count, warp_tiles), cdiv(linear.reduction, 64))
    down = min(warps // across, cdiv(linear.rows, _TILE_ROWS))
    row_tiles = cdiv(linear.rows, _TILE_ROWS * down)
    arguments = (
        product_arguments(linear)
        | array_arguments("matrix", linear.weights.matrix)
        | array_arguments("input", linear.input)
    )
    arguments |= {"row_tiles": row_tiles, "token_tiles": token_tiles}
    shared_bytes = table_bytes + across * down * warp_bytes
    return Step(variant, row_tiles * token_tiles * linear.batches, (32, across, down), arguments, why, shared_bytes)
