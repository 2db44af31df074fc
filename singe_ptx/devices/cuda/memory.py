"""Device memory: from a stream-ordered pool, or on a GPU that has no pools from plain allocations."""

import weakref
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ...errors import DeviceError
from . import driver
from .context import Context
from .driver import call, cu

# Freed memory that the pool may keep at a synchronize. The rest goes back, for other libraries to use.
_KEPT_BYTES = 2**30


class Memory(ABC):
    """Its public methods are those of `Device`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._postponed: deque[tuple[int, Collection[int]]] = deque()

    @abstractmethod
    def allocate(self, nbytes: int, stream: int) -> int: ...

    @abstractmethod
    def allocate_scratch(self, nbytes: int, stream: int) -> int: ...

    @abstractmethod
    def free_scratch(self, address: int, stream: int) -> None: ...

    @abstractmethod
    def release_idle(self) -> None:
        """For when the device has no work."""

    @abstractmethod
    def _free_after(self, address: int, stream: int) -> None: ...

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
            self._free_after(address, last)

    def free_postponed(self) -> None:
        with suppress(IndexError):  # another thread was quicker
            for _ in range(len(self._postponed)):
                self.free(*self._postponed.popleft())

    def _address(self, nbytes: int, status: Any, address: Any) -> int:
        if status:
            raise driver.failure(status, f"allocating {nbytes:,} bytes on cuda:{self._context.ordinal}")
        return int(address)


class Pool(Memory):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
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
                return self.allocate_scratch(nbytes, stream)
            # On the capturing stream it would become a node of the graph, with no memory until that runs.
            with self._context.spare_stream() as spare:
                address = self.allocate_scratch(nbytes, spare)
                call(cu.cuStreamSynchronize, spare)
                return address

    def allocate_scratch(self, nbytes: int, stream: int) -> int:
        with self._context.current():
            return self._address(nbytes, *cu.cuMemAllocFromPoolAsync(nbytes, self._pool, stream))

    def free_scratch(self, address: int, stream: int) -> None:
        with self._context.current():
            self._free_after(address, stream)

    def release_idle(self) -> None:
        call(cu.cuMemPoolTrimTo, self._pool, 0)

    def _free_after(self, address: int, stream: int) -> None:
        call(cu.cuMemFreeAsync, address, stream)


class _Doomed:
    """Frees its memory when it is dropped."""

    def __init__(self, address: int) -> None:
        weakref.finalize(self, cu.cuMemFree, address).atexit = False


class PlainMemory(Memory):
    """Plain allocations are slow and wait for the device, so each stream keeps its scratch memory for the next call."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._idle: defaultdict[int, list[int]] = defaultdict(list)  # by stream
        self._scratch_bytes: dict[int, int] = {}

    def allocate(self, nbytes: int, stream: int) -> int:
        self.free_postponed()
        with self._context.outside_capture():
            self._context.release_finished()
            return self._address(nbytes, *cu.cuMemAlloc(nbytes))

    def allocate_scratch(self, nbytes: int, stream: int) -> int:
        with suppress(IndexError):
            address = self._idle[stream].pop()
            if self._scratch_bytes[address] >= nbytes:
                return address
            del self._scratch_bytes[address]
            self.free(address, [stream])
        address = self.allocate(nbytes, stream)
        self._scratch_bytes[address] = nbytes
        return address

    def free_scratch(self, address: int, stream: int) -> None:
        with self._context.current():
            if not self._context.is_capturing(stream):  # a graph may be replayed for as long as the process lives
                self._idle[stream].append(address)

    def release_idle(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                del self._scratch_bytes[address := idle.pop()]
                call(cu.cuMemFree, address)

    def _free_after(self, address: int, stream: int) -> None:
        self._context.hold(_Doomed(address), stream)
