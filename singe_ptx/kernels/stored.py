"""A matrix, or a batch of them, as the planners of products see it."""

from dataclasses import dataclass

from ..arguments.layout import Layout
from .plan import Pointer


@dataclass(frozen=True)
class Stored:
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
    def row_bytes(self) -> int:
        return self.layout.strides[-2] * self.layout.itemsize

    @property
    def batch_bytes(self) -> int:
        """From one matrix of a batch to the next."""
        return self.layout.strides[0] * self.layout.itemsize if self.layout.rank > 2 else 0

    @property
    def has_aligned_rows(self) -> bool:
        """Whether every row starts on a 16-byte boundary."""
        layout = self.layout
        outer = zip(layout.shape[:-1], layout.strides, strict=False)
        return not (layout.misalignment or any(n > 1 and stride * layout.itemsize % 16 for n, stride in outer))

    @property
    def has_whole_chunks(self) -> bool:
        """Whether every row also ends on one."""
        return self.has_aligned_rows and self.layout.shape[-1] * self.layout.itemsize % 16 == 0
