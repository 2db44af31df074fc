"""Global memory: allocations that are checked to the byte, and poisoned when fresh."""

import itertools
from typing import NamedTuple

import numpy as np

from ...errors import DeviceError
from .addresses import GLOBAL_BASE, SLOT_SHIFT

MAX_ALLOCATION_BYTES = 2**32
HEAP_BYTES = 8 * 2**20  # for malloc in kernels, as on a GPU
POISON = 0x7FFF  # repeated, a NaN in every floating-point format and a huge integer

# An allocation begins mid-slot, so that an overrun either way is still known as its own. As on a GPU, it is
# aligned to 256 bytes and no more.
_START_IN_SLOT = 2 ** (SLOT_SHIFT - 1) + 256


def poisoned(nbytes: int) -> np.ndarray:
    """Bytes, padded so that they can be viewed in units of any access width."""
    return np.full(-(-nbytes // 32) * 16, POISON, np.uint16).view(np.uint8)


class Buffer(NamedTuple):
    address: int
    nbytes: int
    data: np.ndarray


class GlobalMemory:
    def __init__(self) -> None:
        self._buffers: dict[int, Buffer] = {}
        self._slots = itertools.count(GLOBAL_BASE >> SLOT_SHIFT)
        self._heap: dict[int, int] = {}

    def allocate(self, nbytes: int) -> int:
        try:
            if nbytes > MAX_ALLOCATION_BYTES:
                raise MemoryError(f"its limit is {MAX_ALLOCATION_BYTES >> 30} GiB an array")
            data = poisoned(nbytes)
        except MemoryError as error:
            raise DeviceError(f"allocating {nbytes:,} bytes on the emulator failed: {error}") from None
        slot = next(self._slots)
        self._buffers[slot] = Buffer((slot << SLOT_SHIFT) + _START_IN_SLOT, nbytes, data)
        return self._buffers[slot].address

    def free(self, address: int) -> None:
        del self._buffers[address >> SLOT_SHIFT]

    def allocate_on_heap(self, nbytes: int) -> int:
        """0 if there is no room."""
        if nbytes + sum(self._heap.values()) > HEAP_BYTES:
            return 0
        self._heap[address := self.allocate(nbytes)] = nbytes
        return address

    def free_on_heap(self, address: int) -> bool:
        if is_known := self._heap.pop(address, None) is not None:
            self.free(address)
        return is_known

    def used_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in list(self._buffers.values()))

    def near(self, address: int) -> Buffer | None:
        """The allocation that an address lies in, or has strayed from."""
        return self._buffers.get(address >> SLOT_SHIFT)

    def why_outside(self, address: int, nbytes: int) -> str | None:
        buffer = self.near(address)
        if buffer is None:
            return f"{nbytes} bytes at {address:#x} lie in no allocation"
        offset = address - buffer.address
        if not 0 <= offset <= buffer.nbytes - nbytes:
            return f"{nbytes} bytes at offset {offset} lie outside their allocation of {buffer.nbytes} bytes"
        return None

    def view(self, address: int, nbytes: int) -> np.ndarray:
        if reason := self.why_outside(address, nbytes):
            raise DeviceError(reason)
        buffer = self._buffers[address >> SLOT_SHIFT]
        return buffer.data[address - buffer.address :][:nbytes]
