"""One array argument, whichever library it came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..devices.allocation import Allocation
from ..devices.protocol import Device
from ..dtypes import ITEMSIZE
from ..errors import ArgumentError
from .layout import ALIGNMENT, Layout, compact_strides


@dataclass(slots=True)
class Operand:
    address: int
    layout: Layout
    device: Device | None  # None for host memory, and for a bare address
    owner: Any = None  # keeps the memory alive
    read_only: str = ""  # why it may not be written, if so
    allocation: Allocation | None = None  # of our own arrays
    current_stream: Callable[[], Any] | None = None  # of the library that owns it
    ready_on: int | None = None  # a stream whose work so far must come before any use

    @property
    def on_host(self) -> bool:
        return self.device is None and self.layout.known

    @property
    def is_borrowed(self) -> bool:
        """Whether it is device memory that another library's allocator manages."""
        return self.device is not None and self.allocation is None


def layout_at(address: int, dtype: str, shape: Sequence[int], strides: Sequence[int] | None) -> Layout:
    """A checked layout. `strides` count elements; None means row-major."""
    shape = tuple(shape)
    if address % ITEMSIZE[dtype] and all(shape):
        raise ArgumentError(f"expected an address that is a multiple of the element size; got {address:#x} for {dtype}")
    return Layout(dtype, shape, compact_strides(shape) if strides is None else tuple(strides), address % ALIGNMENT)


def element_strides(dtype: str, shape: Sequence[int], byte_strides: Sequence[int] | None) -> list[int] | None:
    if byte_strides is None:
        return None
    if any(stride % ITEMSIZE[dtype] and length > 1 for length, stride in zip(shape, byte_strides, strict=True)):
        raise ArgumentError(f"expected strides that are whole {dtype} elements; got {tuple(byte_strides)} bytes")
    return [stride // ITEMSIZE[dtype] for stride in byte_strides]
