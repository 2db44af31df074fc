"""The tiles of the Hopper kernels, and the cost rule that picks one."""

from typing import NamedTuple

from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from .problem import RoutedProduct
from .segments import busy_segments, typical_rows

_SCALED_UNIT = 64  # rows, in which an fp8 tile grows
_FEW_ROWS = 40  # to a segment: the time is then that of reading rhs, which small tiles share out best

# On a Hopper SM, for 128 bytes of the reduction.
_RESULTS_PER_CYCLE = 32
_CYCLES_PER_LINE = 2.4  # to fetch a row or a column
_NEAR_ENOUGH = 1.08  # a tiling that is preferred wins within this of the best estimate


class Tiling(NamedTuple):
    """Of a Hopper kernel. A cluster's blocks lie on top of each other."""

    height: int
    width: int
    stages: int
    cluster: int = 1


_SHORT, _NARROW = Tiling(64, 128, 9), Tiling(160, 128, 6)
_WIDE, _PAIRED = Tiling(160, 256, 4), Tiling(160, 256, 4, cluster=2)
_SCALED_NARROW, _SCALED_WIDE = Tiling(128, 128, 6), Tiling(128, 256, 4)
_SCALED_PAIRED, _SCALED_WIDE_PAIRED = Tiling(128, 128, 6, cluster=2), Tiling(128, 256, 4, cluster=2)


def _cycles(product: RoutedProduct, traits: Traits, tiling: Tiling) -> float:
    """What the busiest block spends on each 128 bytes of the reduction, with the rows spread at random."""
    rows, segments = typical_rows(product), busy_segments(product)
    longest = rows + 1.5 * rows**0.5 * (segments > 1)
    down = cdiv(int(longest), tiling.height * tiling.cluster)
    rounds = cdiv(
        segments * down * cdiv(product.columns << bool(product.gating), tiling.width), traits.sm_count // tiling.cluster
    )
    height = round_up(cdiv(rows, down * tiling.cluster), _SCALED_UNIT if product.scales else 1)
    loading = _CYCLES_PER_LINE * (height + tiling.width / tiling.cluster)
    return rounds * max(height * tiling.width / _RESULTS_PER_CYCLE, loading)


def choose_tiling(product: RoutedProduct, traits: Traits) -> Tiling:
    rows = typical_rows(product)
    if rows <= _FEW_ROWS:
        return _SCALED_NARROW if product.scales else _SHORT
    # Long segments are bound by the card's power, and a cluster moves fewer bytes for each result.
    if product.scales:
        candidates = [_SCALED_WIDE, _SCALED_NARROW, _SCALED_PAIRED]
        if rows >= 4 * _SCALED_WIDE.height:
            candidates.insert(0, _SCALED_WIDE_PAIRED)
    elif rows > 4 * _WIDE.height:
        candidates = [_PAIRED, _WIDE, _NARROW]
    elif rows > _WIDE.height:
        # So few tiles share an expert's matrix that it comes from memory, and a cluster fetches it once for two.
        candidates = [_PAIRED, _NARROW]
    else:
        candidates = [_WIDE, _PAIRED, _NARROW]
    cycles = {tiling: _cycles(product, traits, tiling) for tiling in candidates}
    return next(tiling for tiling in candidates if cycles[tiling] <= _NEAR_ENOUGH * min(cycles.values()))
