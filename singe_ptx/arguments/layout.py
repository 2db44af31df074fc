"""Where an array's elements lie, and whether two arrays have any in common."""

from math import prod
from operator import mul
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import ITEMSIZE

ALIGNMENT = 16  # of the widest access; plans may depend on an address only through its remainder by this
_MAX_OVERLAP_WORK = 100_000


def compact_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides: tuple[int, ...] = ()
    stride = 1
    for length in reversed(shape):
        strides, stride = (stride, *strides), stride * length
    return strides


class Layout(NamedTuple):
    """Strides count elements. A bare address is a layout that is not `known`: it has no shape, and any span."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    misalignment: int = 0  # bytes past a 16-byte boundary
    known: bool = True
    packing: Any = None  # of a QuantizedWeight, whose memory is flat bytes: a hashable value with its `shape`

    @classmethod
    def compact(cls, dtype: str, *shape: int) -> "Layout":
        return cls(dtype, shape, compact_strides(shape))

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def axes(self) -> list[tuple[int, int]]:
        """(length, stride) of each axis longer than 1."""
        return [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]

    @property
    def span(self) -> int:
        """The number of elements from the first to the last."""
        return 0 if 0 in self.shape else 1 + sum(map(mul, self.shape, self.strides)) - sum(self.strides)

    @property
    def is_compact(self) -> bool:
        expected, strides = 1, self.strides
        for axis in range(len(strides) - 1, -1, -1):
            if strides[axis] != expected and self.shape[axis] != 1:
                return 0 in self.shape
            expected *= self.shape[axis]
        return True

    @property
    def has_compact_rows(self) -> bool:
        return not self.shape or self.strides[-1] == 1 or self.shape[-1] == 1 or 0 in self.shape

    def with_rank(self, rank: int) -> "Layout":
        """Leading axes that were left off are put back, with a stride of 0."""
        if not (missing := rank - len(self.shape)):
            return self
        return self._replace(shape=(1,) * missing + self.shape, strides=(0,) * missing + self.strides)

    def walks_like(self, other: "Layout") -> bool:
        """Whether the two have their elements at the same offsets, in the same order."""
        both_compact = self.is_compact and other.is_compact and self.size == other.size
        return self.itemsize == other.itemsize and (both_compact or self.axes == other.axes)

    def repeats_elements(self) -> bool:
        """Whether two indices name one address."""
        if self.is_compact:
            return False
        axes = sorted(self.axes, key=lambda axis: axis[1], reverse=True)
        for i, (length, stride) in enumerate(axes):
            inner = _from_axes(self.dtype, axes[i + 1 :])
            if stride < inner.span:
                later = _from_axes(self.dtype, [(length - 1, stride), *axes[i + 1 :]])
                if share_elements(0, inner, stride * self.itemsize, later):
                    return True
        return False


def merge_axes(shape: tuple[int, ...], *strides: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The fewest axes, each (length, *strides), that walk several arrays of one shape in row-major order."""
    merged: list[tuple[int, ...]] = []
    for length, *steps in zip(shape, *strides, strict=True):
        if length == 1:
            continue
        if merged and all(outer == length * step for outer, step in zip(merged[-1][1:], steps, strict=True)):
            length *= merged.pop()[0]
        merged.append((length, *steps))
    return merged or [(1,) * (1 + len(strides))]


def share_elements(address: int, layout: Layout, other_address: int, other: Layout) -> bool:
    """Exact, but for strides so entangled that deciding would be slow: those count as overlapping."""
    if not layout.size or not other.size:
        return False
    base = min(address, other_address) - ALIGNMENT
    try:
        return np.shares_memory(view(address - base, layout), view(other_address - base, other), _MAX_OVERLAP_WORK)  # type: ignore[arg-type]
    except (np.exceptions.TooHardError, OverflowError):
        return True


def view(address: int, layout: Layout, owner: object = None, writable: bool = True) -> np.ndarray:
    """A NumPy array of unsigned integers at `address`. Making it reads nothing, so the memory may be anywhere."""
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": f"<u{layout.itemsize}",
        "shape": layout.shape,
        "strides": tuple(stride * layout.itemsize for stride in layout.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def _from_axes(dtype: str, axes: list[tuple[int, int]]) -> Layout:
    return Layout(dtype, tuple(length for length, _ in axes), tuple(stride for _, stride in axes))
