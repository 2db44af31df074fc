"""Device memory, with the streams that have used it."""

import weakref
from typing import Any

from .protocol import Device


class Allocation:
    """Shared by all views of one piece of memory."""

    __slots__ = ("__weakref__", "address", "device", "home", "owner", "streams")

    def __init__(self, device: Device, address: int, owner: object = None) -> None:
        """Wraps memory that `owner`, or the caller, keeps alive."""
        self.device, self.address, self.owner = device, address, owner
        self.home: int | None = None
        self.streams: dict[int, Any] = {}  # each handle with the object that keeps it valid

    @classmethod
    def new(cls, device: Device, nbytes: int, stream: int, stream_owner: Any = None) -> "Allocation":
        allocation = cls(device, device.allocate(nbytes, stream) if nbytes else 0)
        allocation.home = stream
        allocation.streams[stream] = stream_owner
        if nbytes:
            # At exit the driver may be gone already, and the process gives the memory back anyway.
            weakref.finalize(allocation, device.free, allocation.address, allocation.streams).atexit = False
        return allocation

    def use(self, stream: int, stream_owner: Any = None) -> None:
        if stream not in self.streams:
            if self.home:
                self.device.order(stream, after=self.home)
            self.streams[stream] = stream_owner

    def order_after_uses(self, stream: int) -> None:
        for other in tuple(self.streams):
            self.device.order(stream, after=other)
