"""Shapes the launch of the product on Hopper's tensor cores, by estimating the time of each way to tile it."""

from collections.abc import Iterator
from itertools import product
from math import gcd, log2
from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..gemm.tma import tensor_map
from ..plan import Argument, Step, Variant
from .arguments import product_arguments, product_constants
from .formats import BITS, table_bytes
from .problem import Linear

# These mirror ptx/quant/product_wgmma.ptx.
_PITCH = (64 + 4) * 4
_MAX_STAGES = 12
_BARRIER_BYTES = 16 * _MAX_STAGES + 8

_MIN_STAGES_WHEN_PAIRED = 4

_TILE_TOKENS = (16, 32, 64, 96, 112, 128, 160, 192, 224, 256)
_SPLITS = (1, 2, 4, 8)

# Nanoseconds, fitted to an H100 and an H200. A step is 64 rows by 16 of the reduction.
_STEP_PER_TOKEN = 0.28
_DECODED_STEP = {16: 26, 32: 38}  # by the width of decoding; shared memory is the limit
_DECODED_STEP_PER_TOKEN = 0.17
_STEP_ALONE = 8  # more, where no other warpgroup fills the gaps
_BYTE_INTO_SM = 1 / 120
_BYTE_FROM_MEMORY = 1 / 4350
_STORE_PER_TOKEN = 9  # once, and again for each warpgroup
_EXCHANGE = 490  # for each doubling of a cluster
_TRADE_PER_BLOCK, _TRADE_PER_TOKEN = 900, 6  # more, for sums that are traded in the ring
_LATE_START = 500  # where an SM has no room for a block until the previous kernel's has left
_BLENDED_CHUNK = 500  # to wait for its old values


class Tiling(NamedTuple):
    tokens: int
    groups: int  # of 64 rows
    boxes: int  # of 64 along the reduction, in a stage
    splits: int
    blocks_per_sm: int  # that there is room for

    @property
    def rows(self) -> int:
        return 64 * self.groups

    @property
    def trades_in_ring(self) -> bool:
        """Whether a cluster adds up its sums in the ring's memory, each block for its share of the tokens."""
        return self.splits > 1 and self.tokens > 64

    @property
    def own_tokens(self) -> int:
        return self.tokens // self.splits if self.trades_in_ring else self.tokens

    @property
    def chunk(self) -> int:
        """The tokens that are staged at a time on the way out."""
        return gcd(self.own_tokens, 64)

    def tiles(self, linear: Linear) -> int:
        return cdiv(linear.rows, self.rows) * cdiv(linear.tokens, self.tokens) * linear.batches

    def split_length(self, linear: Linear) -> int:
        return round_up(cdiv(linear.reduction, self.splits), 64 * self.boxes)

    def stage_bytes(self, format: str) -> int:
        return self.boxes * (self.rows * 8 * BITS[format] + self.tokens * 128)

    def other_bytes(self, format: str) -> int:
        return round_up(self.groups * self.chunk * _PITCH + table_bytes(format) + _BARRIER_BYTES, 1024)

    def stages(self, format: str, traits: Traits) -> int:
        room = traits.shared_bytes_each(self.blocks_per_sm)
        return min(_MAX_STAGES, (room - self.other_bytes(format)) // self.stage_bytes(format))


def tilings(linear: Linear, traits: Traits) -> Iterator[Tiling]:
    format = linear.weights.format
    for tokens, groups, splits in product(_TILE_TOKENS, (1, 2), _SPLITS):
        if tokens >= 2 * max(16, linear.tokens) or (tokens > 64 and groups == 1):
            continue
        if tokens > 64 and splits > 1 and (tokens % 64 or splits > 4):
            continue
        boxes = 2 if tokens < (160 if linear.weights.statistics else 64) else 1
        # With half an SM each, the next kernel's blocks can start early.
        paired = Tiling(tokens, groups, boxes, splits, 2)
        is_paired = tokens * groups <= 64 and paired.stages(format, traits) >= _MIN_STAGES_WHEN_PAIRED
        tiling = paired if is_paired else paired._replace(blocks_per_sm=1)
        places = traits.sm_count if splits <= 2 else traits.sm_count * 7 // 8  # large clusters leave some SMs over
        is_one_wave = splits * tiling.tiles(linear) <= places
        if splits == 1 or (is_one_wave and (splits - 1) * tiling.split_length(linear) < linear.reduction):
            yield tiling


def nanoseconds(linear: Linear, tiling: Tiling, traits: Traits) -> float:
    weights = linear.weights
    turns = cdiv(tiling.tiles(linear) * tiling.splits, traits.sm_count)
    step = _STEP_PER_TOKEN * tiling.tokens
    if weights.statistics:
        step = max(step, _DECODED_STEP[_decoding(linear)] + _DECODED_STEP_PER_TOKEN * tiling.tokens)
    if min(turns, tiling.blocks_per_sm) * tiling.groups == 1:
        step += _STEP_ALONE
    stage = max(step * 4 * tiling.boxes * tiling.groups, tiling.stage_bytes(weights.format) * _BYTE_INTO_SM)
    on_sm = turns * tiling.split_length(linear) // (64 * tiling.boxes) * stage
    from_memory = weights.matrix.layout.size * weights.matrix.layout.itemsize * _BYTE_FROM_MEMORY
    ending = turns * _STORE_PER_TOKEN * tiling.own_tokens * (1 + tiling.groups) + _EXCHANGE * log2(tiling.splits)
    ending += (_TRADE_PER_BLOCK * tiling.splits + _TRADE_PER_TOKEN * tiling.tokens) * tiling.trades_in_ring
    ending += turns * _BLENDED_CHUNK * tiling.own_tokens // tiling.chunk * _reads_output(linear)
    start = _LATE_START * (tiling.blocks_per_sm == 1)
    # The two limits overlap, but not perfectly.
    return start + max(on_sm, from_memory) + 0.3 * min(on_sm, from_memory) + ending


def _reads_output(linear: Linear) -> bool:
    return bool(linear.addend and linear.addend.kind == "blend")


def _decoding(linear: Linear) -> int:
    return 16 if linear.may_round and linear.weights.statistics else 32


def choose_tiling(linear: Linear, traits: Traits) -> Tiling:
    return min(tilings(linear, traits), key=lambda tiling: nanoseconds(linear, tiling, traits))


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
        DECODING=_decoding(linear),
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
        "last_tile_row": linear.rows if _reads_output(linear) else round_up(max(0, linear.rows - tiling.rows), 4),
        "tiles": tiles,
    }
    block = 128 * tiling.groups + (128 if tiling.tokens > 128 else 32)
    ring_bytes = max(stages * tiling.stage_bytes(format), 4 * tiling.tokens * tiling.rows * tiling.trades_in_ring)
    shared_bytes = ring_bytes + tiling.other_bytes(format)
    return Step(variant, clusters * tiling.splits, block, arguments, why, shared_bytes)
