"""Device memory, with the streams that have used it."""

import weakref
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ..errors import DeviceError
from .protocol import Device


def keeper_of(stream: Any) -> Any:
    """What keeps a stream's handle valid. Ours are never destroyed, and go back to their pool only if let go."""
    return None if getattr(stream, "_is_pooled", False) else stream


def hold_quietly(device: Device, owners: object, streams: Collection[int]) -> None:
    """For a finalizer, which has nobody to report to: keeps `owners` until the work on the streams is done."""
    with suppress(DeviceError):
        for stream in streams:
            device.hold(owners, stream)


class Allocation:
    """Shared by all views of one piece of memory."""

    __slots__ = ("__weakref__", "address", "device", "home", "owner", "streams")

    def __init__(self, device: Device, address: int, owner: object = None) -> None:
        """Wraps memory that `owner`, or the caller, keeps alive."""
        self.device, self.address, self.owner = device, address, owner
        self.home: int | None = None
        self.streams: dict[int, Any] = {}  # each handle with the object that keeps it valid
        if owner is not None:
            weakref.finalize(self, hold_quietly, device, owner, self.streams).atexit = False

    @classmethod
    def new(cls, device: Device, nbytes: int, stream: int, stream_owner: Any = None) -> "Allocation":
        allocation = cls(device, device.allocate(nbytes, stream) if nbytes else 0)
        allocation.home = stream
        allocation.streams[stream] = keeper_of(stream_owner)
        if nbytes:
            # At exit the driver may be gone already, and the process gives the memory back anyway.
            weakref.finalize(allocation, device.free, allocation.address, allocation.streams).atexit = False
        return allocation

    def use(self, stream: int, stream_owner: Any = None) -> None:
        if stream not in self.streams:
            if self.home:
                self.device.order(stream, after=self.home)
            self.streams[stream] = keeper_of(stream_owner)

    def order_after_uses(self, stream: int) -> None:
        for other in tuple(self.streams):
            self.device.order(stream, after=other)
