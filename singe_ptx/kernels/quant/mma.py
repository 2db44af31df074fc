"""Shapes the launch of the product on mma.sync."""

from ...devices.traits import Traits
from ..plan import Step, Variant, cdiv
from .arguments import product_arguments, product_constants, strided
from .formats import table_bytes
from .problem import Linear

_TILE_TOKENS = (8, 16, 32, 64)
_TILE_ROWS = 32
_PITCH = (_TILE_ROWS + 4) * 4
_WARPS_PER_SM = 16


def mma_step(linear: Linear, traits: Traits, why: str) -> Step:
    format = linear.weights.format
    tokens = next((each for each in _TILE_TOKENS if each >= linear.tokens), _TILE_TOKENS[-1])
    row_tiles, token_tiles = cdiv(linear.rows, _TILE_ROWS), cdiv(linear.tokens, tokens)
    tiles = row_tiles * token_tiles * linear.batches
    # The NF4 table limits the blocks on an SM, so they had better be large.
    wanted = 8 if format == "nf4" else cdiv(_WARPS_PER_SM * traits.sm_count, tiles)
    room = (traits.shared_bytes - table_bytes(format)) // (tokens * _PITCH)
    warps = min(8, max(2, wanted), room, cdiv(linear.reduction, 64))
    variant = Variant.of(
        "quant/product_mma.ptx", traits, **product_constants(linear), T=linear.input.dtype, TOKENS=tokens
    )
    arguments = product_arguments(linear) | strided("matrix", linear.weights.matrix) | strided("input", linear.input)
    arguments |= {"row_tiles": row_tiles, "token_tiles": token_tiles}
    return Step(variant, tiles, 32 * warps, arguments, why, table_bytes(format) + warps * tokens * _PITCH)
