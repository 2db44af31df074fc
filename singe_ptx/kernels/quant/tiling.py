"""The ways to tile the product on Hopper's tensor cores, and the estimate of time that picks one."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import gcd, log2
from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..tiles.machine import CACHE_BYTES, CYCLES, PRODUCTS_PER_CYCLE, streaming_nanoseconds

_TILE_TOKENS = (16, 32, 64, 96, 112, 128, 160, 192, 224, 256)
_SPLITS = (1, 2, 4, 8)

# Nanoseconds. A step is 64 rows by 16 of the reduction.
_STEP_PER_TOKEN = 64 * 16 / PRODUCTS_PER_CYCLE / CYCLES
_DECODED_STEP = {16: 26, 32: 38}  # by the width of decoding; shared memory is the limit
_DECODED_STEP_PER_TOKEN = 0.17
_CACHE_BOOST, _MEMORY_BOOST = 4 / 3, 1.5  # over their rates, since the estimate adds a part of the lesser limit
_STEP_ALONE = 8  # more, where no other warpgroup fills the gaps
_STORE_PER_TOKEN = 9  # once, and again for each warpgroup
_EXCHANGE = 400  # for each doubling of a cluster, and each warpgroup
_TRADE_PER_BLOCK, _TRADE_PER_TOKEN = 600, 6  # more, for sums that are traded in the ring
_LATE_START = 500  # where an SM has no room for a block until the previous kernel's has left
_CROWDING = 1.3  # blocks that start during another kernel pair up on the SMs that it frees first
_BLENDED_CHUNK = 500  # to wait for its old values


class Work(NamedTuple):
    """All that a tiling depends on. `tokens` is rounded up to 16, so that few choices serve every count."""

    batches: int
    tokens: int
    rows: int
    reduction: int
    bits: float  # of a weight
    decoding: int = 0  # its width, as in ptx/lib/formats/runs.ptx
    blends: bool = False
    shares_weights: bool = False  # among the batches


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

    def tiles(self, work: Work) -> int:
        return cdiv(work.rows, self.rows) * cdiv(work.tokens, self.tokens) * work.batches

    def split_length(self, work: Work) -> int:
        return round_up(cdiv(work.reduction, self.splits), 64 * self.boxes)

    def stage_bytes(self, work: Work) -> float:
        return self.boxes * (self.rows * 8 * work.bits + self.tokens * 128)

    def suits(self, work: Work, traits: Traits) -> bool:
        """Clusters must all run at once, and each of their blocks have a share."""
        # Large ones leave some SMs over, unless those can take two blocks each.
        packs = self.splits <= 2 or (self.splits == 4 and self.blocks_per_sm == 2 and work.bits == 16)
        places = traits.sm_count if packs else traits.sm_count * 7 // 8
        is_one_wave = self.splits * self.tiles(work) <= places
        return self.splits == 1 or (is_one_wave and (self.splits - 1) * self.split_length(work) < work.reduction)

    def constants(self) -> dict[str, int]:
        return {"TOKENS": self.tokens, "GROUPS": self.groups, "SPLITS": self.splits}


def _is_offered(work: Work, tokens: int, groups: int, splits: int) -> bool:
    # A third warpgroup helps where decoding is the limit, and has registers for 128 tokens.
    if groups == 3 and not (work.decoding and 64 <= tokens <= 128):
        return False
    return tokens <= 64 or (groups > 1 and (splits == 1 or (splits <= 4 and not tokens % 64)))


def _pairs(work: Work, tokens: int, groups: int) -> bool:
    """Whether half an SM's shared memory holds a ring that is deep enough."""
    return groups == 1 if work.bits == 16 else tokens * groups <= 32


def tilings(work: Work, traits: Traits) -> Iterator[Tiling]:
    for tokens, groups, splits in product(_TILE_TOKENS, (1, 2, 3), _SPLITS):
        if tokens >= 2 * max(16, work.tokens) or not _is_offered(work, tokens, groups, splits):
            continue
        boxes = 2 if tokens < (160 if work.decoding else 64) else 1
        # With half an SM each, the next kernel's blocks can start early.
        tiling = Tiling(tokens, groups, boxes, splits, 2 if _pairs(work, tokens, groups) else 1)
        if tiling.suits(work, traits):
            yield tiling


def nanoseconds(work: Work, tiling: Tiling, traits: Traits) -> float:
    turns = cdiv(tiling.tiles(work) * tiling.splits, traits.sm_count)
    step = _STEP_PER_TOKEN * tiling.tokens
    if work.decoding:
        step = max(step, _DECODED_STEP[work.decoding] + _DECODED_STEP_PER_TOKEN * tiling.tokens)
    if min(turns, tiling.blocks_per_sm) * tiling.groups == 1:
        step += _STEP_ALONE
    loading = tiling.stage_bytes(work) / (_CACHE_BOOST * CACHE_BYTES)
    if work.bits == 16 and turns < tiling.blocks_per_sm:
        loading *= _CROWDING
    stage = max(step * 4 * tiling.boxes * tiling.groups, loading)
    on_sm = turns * tiling.split_length(work) // (64 * tiling.boxes) * stage
    matrices = 1 if work.shares_weights else work.batches
    from_memory = streaming_nanoseconds(matrices * work.rows * work.reduction * work.bits / 8, traits) / _MEMORY_BOOST
    ending: float = turns * _STORE_PER_TOKEN * tiling.own_tokens * (1 + tiling.groups)
    ending += _EXCHANGE * log2(tiling.splits) * tiling.groups
    ending += (_TRADE_PER_BLOCK * tiling.splits + _TRADE_PER_TOKEN * tiling.tokens) * tiling.trades_in_ring
    ending += turns * _BLENDED_CHUNK * tiling.own_tokens // tiling.chunk * work.blends
    start = _LATE_START * (tiling.blocks_per_sm == 1)
    # The two limits overlap, but not perfectly.
    return start + max(on_sm, from_memory) + 0.3 * min(on_sm, from_memory) + ending


@lru_cache(maxsize=4096)
def choose_tiling(work: Work, traits: Traits) -> Tiling:
    return min(tilings(work, traits), key=lambda tiling: nanoseconds(work, tiling, traits))
