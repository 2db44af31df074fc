"""The tiles of the Hopper kernels, and the cost rule that picks one."""

from functools import lru_cache
from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..tiles import machine
from .problem import RoutedProduct
from .segments import busy_segments, most_tiles, typical_rows

_SCALED_UNIT = 64  # rows, in which an fp8 tile grows
_FEW_ROWS = 40  # to a segment: the time is then that of reading rhs, which small tiles share out best

# On a Hopper SM, for 128 bytes of the reduction.
_RESULTS_PER_CYCLE = machine.PRODUCTS_PER_CYCLE / 64
_CYCLES_PER_LINE = 128 * machine.CYCLES / machine.CACHE_BYTES  # to fetch a row or a column

_NEAR_ENOUGH = 1.08  # a tiling that is preferred wins within this of the best estimate


class Tiling(NamedTuple):
    """Of a Hopper kernel. A cluster's blocks lie on top of each other."""

    height: int
    width: int
    stages: int
    cluster: int = 1


_SHORT, _NARROW = Tiling(64, 128, 9), Tiling(160, 128, 6)
_WIDE, _PAIRED = Tiling(160, 256, 4), Tiling(160, 256, 4, cluster=2)
_SCALED_SLIM = Tiling(128, 64, 8)
_SCALED_NARROW, _SCALED_WIDE = Tiling(128, 128, 6), Tiling(128, 256, 4)
_SCALED_PAIRED, _SCALED_WIDE_PAIRED = Tiling(128, 128, 6, cluster=2), Tiling(128, 256, 4, cluster=2)


class _Sizes(NamedTuple):
    """All that the choice depends on."""

    rows: int  # of a typical segment
    segments: int
    sums: int  # across a segment
    is_scaled: bool


def _cycles(sizes: _Sizes, tiling: Tiling, sm_count: int) -> float:
    """What the busiest block spends on each 128 bytes of the reduction, with the rows spread at random."""
    rows, segments, sums, is_scaled = sizes
    longest = rows + 1.5 * rows**0.5 * (segments > 1)
    down = cdiv(int(longest), tiling.height * tiling.cluster)
    rounds = cdiv(segments * down * cdiv(sums, tiling.width), sm_count // tiling.cluster)
    height = round_up(cdiv(rows, down * tiling.cluster), _SCALED_UNIT if is_scaled else 1)
    loading = _CYCLES_PER_LINE * (height + tiling.width / tiling.cluster)
    return rounds * max(height * tiling.width / _RESULTS_PER_CYCLE, loading)


def choose_tiling(product: RoutedProduct, traits: Traits) -> Tiling:
    rows, is_scaled = typical_rows(product), bool(product.scales)
    if rows <= _FEW_ROWS:
        if not is_scaled:
            return _SHORT
        fills_the_gpu = 2 * most_tiles(product, _SCALED_NARROW.height, _SCALED_NARROW.width) > traits.sm_count
        return _SCALED_NARROW if fills_the_gpu else _SCALED_SLIM
    sums = product.columns << bool(product.gating)
    sizes = _Sizes(int(round_up(rows, 4)), int(busy_segments(product)), sums, is_scaled)
    return _cheapest(sizes, traits.sm_count)


@lru_cache(maxsize=4096)
def _cheapest(sizes: _Sizes, sm_count: int) -> Tiling:
    # Long segments are bound by the card's power, and a cluster moves fewer bytes for each result.
    if sizes.is_scaled:
        candidates = [_SCALED_WIDE, _SCALED_NARROW, _SCALED_PAIRED]
        if sizes.rows > _SCALED_WIDE.height:
            candidates.insert(0, _SCALED_WIDE_PAIRED)
    elif sizes.rows > 4 * _WIDE.height:
        candidates = [_PAIRED, _WIDE, _NARROW]
    elif sizes.rows > _WIDE.height:
        # So few tiles share an expert's matrix that it comes from memory, and a cluster fetches it once for two.
        candidates = [_PAIRED, _NARROW]
    else:
        candidates = [_WIDE, _PAIRED, _NARROW]
    cycles = {tiling: _cycles(sizes, tiling, sm_count) for tiling in candidates}
    return next(tiling for tiling in candidates if cycles[tiling] <= _NEAR_ENOUGH * min(cycles.values()))
