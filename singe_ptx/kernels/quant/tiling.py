"""The ways to tile the product on Hopper's tensor cores, and the estimate of time that picks one."""

from collections.abc import Iterator
from itertools import product
from math import gcd, log2
from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from .formats import BITS
from .problem import Linear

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
_EXCHANGE = 400  # for each doubling of a cluster, and each warpgroup
_TRADE_PER_BLOCK, _TRADE_PER_TOKEN = 600, 6  # more, for sums that are traded in the ring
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


def _is_offered(linear: Linear, tokens: int, groups: int, splits: int) -> bool:
    # A third warpgroup helps where decoding is the limit, and has registers for 128 tokens.
    if groups == 3 and not (linear.weights.statistics and 64 <= tokens <= 128):
        return False
    return tokens <= 64 or (groups > 1 and (splits == 1 or (splits <= 4 and not tokens % 64)))


def _pairs(format: str, tokens: int, groups: int) -> bool:
    """Whether half an SM's shared memory holds a ring that is deep enough."""
    return groups == 1 if BITS[format] == 16 else tokens * groups <= 32


def tilings(linear: Linear, traits: Traits) -> Iterator[Tiling]:
    format = linear.weights.format
    for tokens, groups, splits in product(_TILE_TOKENS, (1, 2, 3), _SPLITS):
        if tokens >= 2 * max(16, linear.tokens) or not _is_offered(linear, tokens, groups, splits):
            continue
        boxes = 2 if tokens < (160 if linear.weights.statistics else 64) else 1
        # With half an SM each, the next kernel's blocks can start early.
        tiling = Tiling(tokens, groups, boxes, splits, 2 if _pairs(format, tokens, groups) else 1)
        places = traits.sm_count if splits <= 2 else traits.sm_count * 7 // 8  # large clusters leave some SMs over
        is_one_wave = splits * tiling.tiles(linear) <= places
        if splits == 1 or (is_one_wave and (splits - 1) * tiling.split_length(linear) < linear.reduction):
            yield tiling


def nanoseconds(linear: Linear, tiling: Tiling, traits: Traits) -> float:
    weights = linear.weights
    turns = cdiv(tiling.tiles(linear) * tiling.splits, traits.sm_count)
    step = _STEP_PER_TOKEN * tiling.tokens
    if weights.statistics:
        step = max(step, _DECODED_STEP[decoding_bits(linear)] + _DECODED_STEP_PER_TOKEN * tiling.tokens)
    if min(turns, tiling.blocks_per_sm) * tiling.groups == 1:
        step += _STEP_ALONE
    stage = max(step * 4 * tiling.boxes * tiling.groups, tiling.stage_bytes(weights.format) * _BYTE_INTO_SM)
    on_sm = turns * tiling.split_length(linear) // (64 * tiling.boxes) * stage
    from_memory = weights.matrix.layout.size * weights.matrix.layout.itemsize * _BYTE_FROM_MEMORY
    ending: float = turns * _STORE_PER_TOKEN * tiling.own_tokens * (1 + tiling.groups)
    ending += _EXCHANGE * log2(tiling.splits) * tiling.groups
    ending += (_TRADE_PER_BLOCK * tiling.splits + _TRADE_PER_TOKEN * tiling.tokens) * tiling.trades_in_ring
    ending += turns * _BLENDED_CHUNK * tiling.own_tokens // tiling.chunk * (linear.epilogue.scale == "memory")
    start = _LATE_START * (tiling.blocks_per_sm == 1)
    # The two limits overlap, but not perfectly.
    return start + max(on_sm, from_memory) + 0.3 * min(on_sm, from_memory) + ending


def decoding_bits(linear: Linear) -> int:
    return 16 if linear.may_round and linear.weights.statistics else 32


def choose_tiling(linear: Linear, traits: Traits) -> Tiling:
    return min(tilings(linear, traits), key=lambda tiling: nanoseconds(linear, tiling, traits))
