"""A matrix, or a batch of them, as the planners of products see it."""

from typing import NamedTuple

from ..arguments.layout import ALIGNMENT, Layout
from .plan import Pointer


class Stored(NamedTuple):
    """An array as it lies in memory. It starts `offset` bytes into the array parameter `name`."""

    name: str
    layout: Layout
    transposed: bool = False
    offset: int = 0

    @property
    def pointer(self) -> Pointer:
        return Pointer(self.name, self.offset)

    @property
    def dtype(self) -> str:
        return self.layout.dtype

    @property
    def index_type(self) -> str:
        """For load_index in ptx/lib/indices.ptx, to which u32 and i32 are alike."""
        return "i64" if self.layout.itemsize == 8 else "i32"

    @property
    def row_bytes(self) -> int:
        return self.layout.strides[-2] * self.layout.itemsize

    @property
    def batch_bytes(self) -> int:
        """From one matrix of a batch to the next."""
        return self.layout.strides[0] * self.layout.itemsize if self.layout.rank > 2 else 0

    @property
    def has_aligned_rows(self) -> bool:
        """Whether every row starts on a 16-byte boundary."""
        layout, strides = self.layout, 0
        for length, stride in zip(layout.shape[:-1], layout.strides, strict=False):
            strides |= stride if length > 1 else 0
        return not (layout.misalignment or strides * layout.itemsize % ALIGNMENT)

    @property
    def has_whole_chunks(self) -> bool:
        """Whether every row also ends on one."""
        return self.has_aligned_rows and self.layout.shape[-1] * self.layout.itemsize % 16 == 0

    def cut(self, *parts: slice) -> "Stored":
        """A slice of each leading axis."""
        layout, shape, offset = self.layout, list(self.layout.shape), 0
        for axis, part in enumerate(parts):
            # `indices` needs a plain int, which would tie the plan to one count.
            start, stop, _ = (0, shape[axis], 1) if part == slice(None) else part.indices(shape[axis])
            shape[axis], offset = stop - start, offset + start * layout.strides[axis] * layout.itemsize
        cut = Layout(layout.dtype, tuple(shape), layout.strides, (layout.misalignment + offset) % ALIGNMENT)
        return Stored(self.name, cut, self.transposed, self.offset + offset)

    def halved(self) -> "Stored":
        """One slab of gates and then of the rows that they multiply, as two slabs."""
        (_, rows, width), (_, stride, step) = self.layout.shape, self.layout.strides
        halves = self.layout._replace(shape=(2, rows // 2, width), strides=(rows // 2 * stride, stride, step))
        return self._replace(layout=halves)
