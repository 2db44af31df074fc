"""Shapes the launch of the product on Hopper's tensor cores."""

from typing import NamedTuple

from ...devices.traits import Traits
from ..gemm.tma import tensor_map
from ..plan import Argument, Step, Variant, cdiv, round_up
from .arguments import product_arguments, product_constants
from .formats import BITS, table_bytes
from .problem import Linear

_TILE_TOKENS = (8, 16, 32, 64, 128, 256)
_PITCH = (64 + 4) * 4  # of the staged sums
_MAX_STAGES = 12
_BARRIER_BYTES = 16 * _MAX_STAGES + 8
_AHEAD_BYTES = 0  # of weights that are asked of L2 before the previous kernel has ended


class Tiling(NamedTuple):
    tokens: int
    groups: int  # of 64 rows
    boxes: int  # of 64 along the reduction, in a stage
    splits: int
    blocks_per_sm: int
    sharers: int = 1


def choose_tiling(linear: Linear, traits: Traits) -> Tiling:
    bits = BITS[linear.weights.format]
    tokens = next((each for each in _TILE_TOKENS if each >= linear.tokens), _TILE_TOKENS[-1])
    groups = 2 if tokens > 64 or bits < 16 else 1
    boxes = 1 if tokens > 32 else 2
    blocks_per_sm = 1 if tokens > 64 else 2
    tiles = cdiv(linear.rows, 64 * groups) * cdiv(linear.tokens, tokens) * linear.batches
    splits = 1
    while (
        splits < min(8, tokens // 2)
        and tokens <= 64
        and 2 * splits * tiles <= traits.sm_count * (2 if bits < 16 and tokens <= 64 else 1)
        and linear.reduction >= 512 * splits
    ):
        splits *= 2
    while (splits - 1) * round_up(cdiv(linear.reduction, splits), 64 * boxes) >= linear.reduction:
        splits //= 2  # the last block would have nothing to do
    return Tiling(
        tokens, groups, boxes, splits, blocks_per_sm, 2 if tokens == 256 and tiles > 1 and linear.rows > 128 else 1
    )


def wgmma_step(linear: Linear, traits: Traits, why: str) -> Step:
    weights, tiling = linear.weights, choose_tiling(linear, traits)
    tokens, groups, boxes, splits, blocks_per_sm, sharers = tiling
    rows, depth, row_bytes = 64 * groups, 64 * boxes, 8 * BITS[weights.format] * boxes
    stage_bytes = rows * row_bytes + tokens * 2 * depth
    other_bytes = round_up(groups * min(tokens, 64) * _PITCH + table_bytes(weights.format) + _BARRIER_BYTES, 1024)
    room = (traits.shared_bytes + 1024) // blocks_per_sm - 1024  # the system takes 1 KiB of each block
    row_tiles, token_tiles = cdiv(linear.rows, rows * sharers), cdiv(linear.tokens, tokens)
    tiles = row_tiles * token_tiles * linear.batches
    grid = tiles * splits if splits > 1 else sharers * min(tiles, blocks_per_sm * traits.sm_count // sharers)
    steps = cdiv(linear.reduction, depth * splits)
    stages = min(_MAX_STAGES, max(2, (room - other_bytes) // stage_bytes), steps * cdiv(tiles * splits * sharers, grid))
    variant = Variant.of(
        "quant/product_wgmma.ptx",
        traits,
        **product_constants(linear),
        T=linear.input.dtype,
        TOKENS=tokens,
        GROUPS=groups,
        BOXES=boxes,
        DECODING=16 if linear.may_round and weights.statistics else 32,
        SPLITS=splits,
        SHARERS=sharers,
    )
    span = min(128, row_bytes)
    arguments: dict[str, Argument] = {
        **product_arguments(linear),
        "matrix_map": tensor_map(weights.matrix, (span // weights.matrix.layout.itemsize, rows), span),
        "input_map": tensor_map(linear.input, (64, tokens // sharers)),
        "split_length": steps * depth,
        "stages": stages,
        "ahead": _AHEAD_BYTES // (grid * rows * row_bytes) * depth,
        "matrix_batch_step": int(weights.matrix.layout.shape[0] > 1),
        "row_tiles": row_tiles,
        "token_tiles": token_tiles,
        "tiles": tiles,
    }
    block = 128 * groups + (128 if tokens == 256 else 32)
    return Step(variant, grid, block, arguments, why, stages * stage_bytes + other_bytes)
