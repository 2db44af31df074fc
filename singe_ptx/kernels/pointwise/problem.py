"""What every kernel of the family comes down to: one formula, applied over arrays of one shape and any strides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from ...arguments.layout import Layout, merge_axes
from ...dtypes import ITEMSIZE
from ..plan import Argument, Pointer

BYTE = "byte"  # the type of what is moved without conversion
IDS = "ids"  # the role of a lookup's row numbers


class View(NamedTuple):
    """Elements of an array. Strides count bytes."""

    start: Pointer
    type: str
    strides: tuple[int, ...]
    misalignment: int
    row_stride: int = 0  # of a table, whose rows the kernel chooses

    @classmethod
    def of(cls, name: str, layout: Layout, rank: int) -> "View":
        """Lined up at the last of `rank` axes. An axis that is missing, or has length 1, repeats."""
        axes = zip(layout.shape, layout.strides, strict=True)
        strides = tuple(stride * layout.itemsize * (length > 1) for length, stride in axes)
        return cls(Pointer(name), layout.dtype, (0,) * (rank - layout.rank) + strides, layout.misalignment)

    @property
    def itemsize(self) -> int:
        return 1 if self.type == BYTE else ITEMSIZE[self.type]

    def advanced(self, nbytes: int) -> "View":
        return self._replace(start=self.start.advanced(nbytes), misalignment=self.misalignment + nbytes)


class Region(NamedTuple):
    """`views` go by their roles in the kernel, in its order: "out", then any of "a", "b", "c" and "ids"."""

    shape: tuple[int, ...]
    views: Mapping[str, View]

    @property
    def size(self) -> int:
        return prod(self.shape)

    def sliced(self, axis: int, start: int, stop: int) -> "Region":
        shape = list(self.shape)
        shape[axis] = stop - start
        return Region(
            tuple(shape), {role: view.advanced(start * view.strides[axis]) for role, view in self.views.items()}
        )

    def merged(self) -> "Region":
        """With the fewest axes, in the output's order, which makes the stores coalesce."""
        order = sorted(range(len(self.shape)), key=lambda axis: -abs(self.views["out"].strides[axis]))
        columns = (self.shape, *(view.strides for view in self.views.values()))
        shape, *strides = zip(*merge_axes(*(tuple(each[axis] for axis in order) for each in columns)), strict=True)
        views = zip(self.views.items(), strides, strict=True)
        return Region(shape, {role: view._replace(strides=own) for (role, view), own in views})

    def as_bytes(self) -> "Region":
        """With the bytes of an element as one more axis, so that a copy is the same code for every type."""
        views = {
            role: view._replace(type=view.type if role == IDS else BYTE, strides=(*view.strides, int(role != IDS)))
            for role, view in self.views.items()
        }
        return Region((*self.shape, self.views["out"].itemsize), views)


@dataclass(frozen=True)
class Map:
    """out = act_out(operation(act_a(a), act_b(b), c)) in each region. `arguments` are those of the operation."""

    operation: str
    regions: tuple[Region, ...]
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    act_a: str = "none"
    act_b: str = "none"
    act_out: str = "none"
    number: str = ""  # the role, "a" or "b", of the argument "alpha" if that stands for an array


def region_of(shape: tuple[int, ...], **arrays: tuple[str, Layout]) -> Region:
    """From the name and layout of the array in each role."""
    return Region(shape, {role: View.of(name, layout, len(shape)) for role, (name, layout) in arrays.items()})


def moved(operation: str, *regions: Region, **arguments: Argument) -> Map:
    """A copy, fill or lookup: bit for bit, unless the source has another type."""

    def converts(region: Region) -> bool:
        return region.views.get("a", region.views["out"]).type != region.views["out"].type

    return Map(operation, tuple(region if converts(region) else region.as_bytes() for region in regions), arguments)
