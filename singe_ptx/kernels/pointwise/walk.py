"""How the units of a region are dealt to threads: each takes a few, a fixed step apart along one axis."""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from ...devices.traits import WARP
from ..arithmetic import cdiv, pack, reciprocal, round_up

_TOLERATED_WASTE = 1.125
_SECTOR_UNITS = 8  # of 4 bytes


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # in bytes, one for each array
    position_stride: int = 0  # along the walked axis

    def scaled(self, length: int, factor: int) -> "Axis":
        """`length` steps along this axis, each of `factor` positions."""
        return Axis(length, tuple(factor * stride for stride in self.strides), factor)

    def packed(self) -> bytes:
        numbers = self.length, *reciprocal(self.length), self.position_stride, *self.strides
        return pack(f"<4I{len(self.strides)}q", *numbers)


class Walk(NamedTuple):
    """`axes` number the threads, innermost first. The length of `step` is the positions that one step covers."""

    axes: list[Axis]
    step: Axis
    walked_length: int

    @property
    def thread_count(self) -> int:
        return prod(axis.length for axis in self.axes)


def choose_walk(axes: list[Axis], unroll: int, threads: int) -> Walk:
    """The innermost walk that leaves few threads idle, so that a block's units lie together. `axes` count units."""
    units = prod(axis.length for axis in axes)

    def waste(walk: Walk) -> float:
        return max(walk.thread_count * unroll / units, _TOLERATED_WASTE)

    walks = [walk for walk in _candidates(axes, unroll, threads) if max(map(abs, walk.step.strides)) < 2**31]
    standing_still = Walk(axes, Axis(1, (0,) * len(axes[0].strides)), 1)
    return min((*walks, standing_still), key=waste)


def _candidates(axes: list[Axis], unroll: int, threads: int) -> Iterator[Walk]:
    # Where the source lies across the output, as in a transposition, a thread keeps to one cache line of it.
    out_stride, *input_strides = map(abs, axes[0].strides)
    if input_strides and input_strides[0] > 2 * out_stride:
        for index, axis in enumerate(axes):
            if 0 < abs(axis.strides[1]) <= out_stride:
                yield _walk_along(axes, index, unroll, 1)
    for index, axis in enumerate(axes):
        inside = prod(inner.length for inner in axes[:index])
        groups = cdiv(axis.length, unroll * cdiv(threads, inside))
        # Neighbouring threads take neighbouring units, for at least a warp.
        spacing = cdiv(axis.length, unroll * groups)
        spacing = round_up(spacing, WARP) if index == 0 else max(spacing, cdiv(WARP, inside))
        # Where each step starts on a sector, no two warps write parts of one.
        if index and (multiple := _SECTOR_UNITS // gcd(_SECTOR_UNITS, inside % WARP)) > 1:
            yield _walk_along(axes, index, unroll, round_up(spacing, multiple))
        yield _walk_along(axes, index, unroll, spacing)


def _walk_along(axes: list[Axis], index: int, unroll: int, spacing: int) -> Walk:
    """Splits an axis into (groups, unroll, spacing), and leaves the middle one to each thread's walk."""
    axis = axes[index]
    groups = axis.scaled(cdiv(axis.length, unroll * spacing), unroll * spacing)
    split = [part for part in (axis.scaled(spacing, 1), groups) if part.length > 1]
    return Walk([*axes[:index], *split, *axes[index + 1 :]], axis.scaled(spacing, spacing), axis.length)
