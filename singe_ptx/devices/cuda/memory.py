"""A stream-ordered memory pool."""

from collections import deque
from collections.abc import Collection
from contextlib import suppress

from ...errors import DeviceError
from . import driver
from .context import Context
from .driver import call, cu

# Freed memory that the pool may keep at a synchronize. The rest goes back, for other libraries to use.
_KEPT_BYTES = 2**30


class Pool:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._postponed: deque[tuple[int, Collection[int]]] = deque()
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = context.ordinal
        with context.outside_capture():
            self._pool = call(cu.cuMemPoolCreate, properties)
            threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            call(cu.cuMemPoolSetAttribute, self._pool, threshold, cu.cuuint64_t(_KEPT_BYTES))

    def used_bytes(self) -> int:
        return int(call(cu.cuMemPoolGetAttribute, self._pool, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT))

    def allocate(self, nbytes: int, stream: int) -> int:
        self.free_postponed()
        with self._context.outside_capture():
            if not self._context.is_capturing(stream):
                return self.allocate_on(nbytes, stream)
            # On the capturing stream it would become a node of the graph, with no memory until that runs.
            with self._context.spare_stream() as spare:
                address = self.allocate_on(nbytes, spare)
                call(cu.cuStreamSynchronize, spare)
                return address

    def allocate_on(self, nbytes: int, stream: int) -> int:
        status, address = cu.cuMemAllocFromPoolAsync(nbytes, self._pool, stream)
        if status:
            raise driver.failure(status, f"allocating {nbytes:,} bytes on cuda:{self._context.ordinal}")
        return int(address)

    def free(self, address: int, streams: Collection[int]) -> None:
        if not driver.is_usable():
            return
        # A finalizer has nobody to report to, and a lost context shows at the next call.
        with suppress(DeviceError), self._context.outside_capture():
            if any(self._context.is_capturing(stream) for stream in streams):
                self._postponed.append((address, streams))
                return
            *others, last = streams
            for other in others:
                self._context.order(last, after=other)
            call(cu.cuMemFreeAsync, address, last)

    def free_postponed(self) -> None:
        with suppress(IndexError):  # another thread was quicker
            for _ in range(len(self._postponed)):
                self.free(*self._postponed.popleft())
