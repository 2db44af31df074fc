"""Streams: ours, and those of other libraries."""

import sys
import weakref
from typing import Any

from .arguments.scalars import shown
from .devices import get_device
from .devices.protocol import DEFAULT_STREAM, Device
from .errors import ArgumentError


class Stream:
    """A queue of device work that runs beside other streams, the default one included."""

    _is_pooled = True

    def __init__(self, device: Device | str | None = None) -> None:
        self.device = get_device(device)
        self._handle = self.device.create_stream()
        weakref.finalize(self, self.device.release_stream, self._handle).atexit = False

    def synchronize(self) -> None:
        """Waits for the work queued so far."""
        self.device.synchronize_stream(self._handle)

    def wait(self, other: Any) -> None:
        """Makes later work on this stream wait for the work queued so far on `other`."""
        self.device.order(self._handle, after=handle_of(other, self.device))

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle

    def __repr__(self) -> str:
        return f"<Stream {self._handle:#x} on {self.device.place}>"


def handle_of(stream: Any, device: Device) -> int:
    """The handle of a `Stream`, a torch or CuPy stream, or a handle. None is the default stream."""
    if stream is None:
        return DEFAULT_STREAM
    if isinstance(stream, Stream):
        if stream.device.place != device.place:
            raise ArgumentError(f"stream: expected a stream of {device.place}; got one of {stream.device.place}")
        return stream._handle
    handle: object
    if type(stream) is int:
        handle = stream
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif hasattr(type(stream), "native_handle"):  # a generic torch.Stream
        handle = stream.native_handle if stream.device.type == "cuda" else None
    elif protocol := getattr(stream, "__cuda_stream__", None):
        handle = (protocol() if callable(protocol) else protocol)[1]
    elif type(stream).__module__.startswith("cupy"):
        handle = getattr(stream, "ptr", None)
    else:
        handle = int(stream) if type(stream).__name__ == "CUstream" else None
    # The driver would follow any other small number as a pointer, and crash.
    if not isinstance(handle, int) or not (0 <= handle <= 2 or 4096 <= handle < 2**64):
        raise ArgumentError(f"stream: expected a stream or its handle; got {shown(stream)}")
    return handle or DEFAULT_STREAM


def stream_behind(handle: Any) -> Any:
    """DLPack passes a bare handle. CuPy destroys the streams that it drops, so one of CuPy's must be kept."""
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(handle, int) and handle > 2 and cupy.cuda.get_current_stream().ptr == handle:
        return cupy.cuda.get_current_stream()
    return handle
