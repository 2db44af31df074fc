"""The ways to tile the product on Hopper's tensor cores, and the estimate of time that picks one."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import gcd
from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, clamp, round_up
from ..tiles import machine

_TILE_TOKENS = (16, 32, 64, 96, 112, 128, 160, 192, 224, 256)
_SPLITS = (1, 2, 4, 8)
# Up to so many tokens, 16-bit weights may take this kernel or the dense one. More tiles would gain under 1%.
MOST_CONTESTED_TOKENS, _PLAIN_TILES = 512, {(16, 1), (32, 1), (64, 1), (64, 2), (96, 2), (128, 2), (160, 2)}

# Nanoseconds, fitted to an H100. A step is a warpgroup's 64 rows by 64 of the reduction.
_STEP_PER_TOKEN = 1.22
DECODING_STEPS = {"int8": 120, "nf4": 111, "packed": 71}  # and for each token, since shared memory is the limit:
_DECODING_PER_TOKEN = 0.45
WIDE_DECODING = 1.45  # times as long, in 32 bits
_STEP_ALONE = 40  # more, where no other block fills the gaps
_LOAD_LATENCY = 852  # which the ring's other stages share
_TILE, _STORE_PER_TOKEN = 374, 7.5
_START = 860
_LATE_START = 505  # more, where an SM has no room for a block until the previous kernel's has left
_EXCHANGE_PER_TOKEN = 18.4
_TRADE, _TRADE_PER_TOKEN = 570, 5.63  # for sums that are traded in the ring
_UNSHARED_STREAMING, _SPLIT_STREAMING = 0.104, 0.29  # blocks that read the same rows, or parts of them, wait in turn
_CROWDED_STREAMING = 0.2  # large clusters that nearly fill the GPU pair up on some SMs

_FEWEST_SETTLED_WEIGHTS, _MOST_UNEVEN_WEIGHTS = 2**22, 2**24
_PATCH_BYTES = 272  # for each token that a warpgroup stages


class Work(NamedTuple):
    """All that a tiling depends on. `tokens` is rounded up to 16, so that few choices serve every count."""

    batches: int
    tokens: int
    rows: int
    reduction: int
    bits: float  # of a weight
    decoding: float = 0  # the nanoseconds of a step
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
    is_contested = not work.decoding and work.batches == 1 and work.tokens <= MOST_CONTESTED_TOKENS
    if is_contested and (tokens, groups) not in _PLAIN_TILES:
        return False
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


def _step(work: Work, tiling: Tiling, together: int, busy: float, traits: Traits) -> float:
    """Of a block, on an SM that holds so many `together`."""
    decoding = work.decoding + _DECODING_PER_TOKEN * tiling.tokens
    multiplying = tiling.groups * machine.overlapped(_STEP_PER_TOKEN * tiling.tokens, decoding)
    room = traits.shared_bytes_each(tiling.blocks_per_sm) - tiling.groups * tiling.chunk * _PATCH_BYTES - 1024
    waiting = _LOAD_LATENCY / (tiling.boxes * clamp(int(room // tiling.stage_bytes(work)) - 1, 1, 11))
    loaded = 8 * tiling.rows * work.bits + 128 * work.tokens / cdiv(work.tokens, tiling.tokens)
    alone = work.decoding + _STEP_ALONE
    return machine.overlapped(
        multiplying, alone / together, waiting / together, machine.loading_nanoseconds(loaded, busy)
    )


def nanoseconds(work: Work, tiling: Tiling, traits: Traits) -> float:
    blocks, splits = tiling.tiles(work) * tiling.splits, tiling.splits
    turns, filled = cdiv(blocks, traits.sm_count), blocks / traits.sm_count
    together = min(turns, tiling.blocks_per_sm)
    each = tiling.split_length(work) / 64 * _step(work, tiling, together, filled / turns, traits) + _TILE
    each += _STORE_PER_TOKEN * tiling.groups * tiling.own_tokens / together
    weights = (1 if work.shares_weights else work.batches) * work.rows * work.reduction * work.bits / 8
    moved = weights + 2 * work.batches * work.tokens * (work.rows + work.reduction)
    waiting = _UNSHARED_STREAMING * (work.tokens > tiling.tokens) + _CROWDED_STREAMING * (splits > 2 and filled > 7 / 8)
    waiting += _SPLIT_STREAMING * (splits > 1) * (tiling.groups - 1)
    streaming = machine.streaming_nanoseconds(moved, traits) * (1 + waiting)
    total = machine.overlapped(machine.in_waves(each, turns, filled / turns), streaming)
    total += _START + _LATE_START * (turns >= tiling.blocks_per_sm)
    if tiling.trades_in_ring:
        total += _TRADE + _TRADE_PER_TOKEN * splits * tiling.tokens
    elif splits > 1:
        total += _EXCHANGE_PER_TOKEN * tiling.tokens
    return total


@lru_cache(maxsize=4096)
def choose_tiling(work: Work, traits: Traits) -> Tiling:
    return min(tilings(work, traits), key=lambda tiling: nanoseconds(work, tiling, traits))


def settled(work: Work, tiling: Tiling, traits: Traits) -> Tiling:
    """Gives each block that streams 16-bit weights a whole SM, and longer runs of each row.

    The estimate is of a layer alone. Within a model, blocks that take half an SM pair up on those that are free first.
    """
    weights, whole = work.rows * work.reduction, tiling._replace(boxes=4, blocks_per_sm=1)
    if work.bits != 16 or tiling.groups > 1 or weights < _FEWEST_SETTLED_WEIGHTS or not whole.suits(work, traits):
        return tiling
    is_uneven = machine.is_uneven(tiling.tiles(work) * tiling.splits / traits.sm_count)
    return tiling if is_uneven and weights > _MOST_UNEVEN_WEIGHTS else whole
