"""Which device and stream a call runs on, and the ordering that its arrays need there."""

import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

from .. import devices
from ..devices.allocation import hold_quietly
from ..devices.protocol import Device
from ..errors import ArgumentError
from ..stream import handle_of
from .operand import Operand


def choose_device(operands: Mapping[str, Operand], preferred: Device | str | None) -> Device:
    """The arrays decide where a call runs. `preferred` still sets the tier, if it is that same place."""
    placed = [(name, operand.device) for name, operand in operands.items() if operand.device]
    if not placed:
        return devices.get_device(preferred)
    first, device = placed[0]
    for name, other in placed:
        if other.place != device.place:
            raise ArgumentError(f"{name}: expected an array on {device.place}, like {first}; got one on {other.place}")
    return preferred if isinstance(preferred, Device) and preferred.place == device.place else device


def stream_source(operands: Collection[Operand]) -> Callable[[], Any] | None:
    """Reads the current stream of the library that owns the arrays."""
    return next((operand.current_stream for operand in operands if operand.current_stream), None)


def choose_stream(device: Device, operands: Collection[Operand], stream: Any) -> int:
    """The stream to run on, once it is ordered after whatever made the arrays."""
    if stream is None and (source := stream_source(operands)):
        stream = source()
    handle = handle_of(stream, device)
    for operand in operands:
        if operand.allocation:
            operand.allocation.use(handle, stream)
        elif operand.ready_on:
            device.order(handle, after=operand.ready_on)
    return handle


def hold_borrowed(device: Device, operands: Collection[Operand], stream: int) -> None:
    """A library's allocator knows only its current stream, so memory used on another must be kept until done."""
    owners = [
        operand.owner
        for operand in operands
        if operand.is_borrowed
        and not (operand.current_stream and handle_of(operand.current_stream(), device) == stream)
    ]
    if owners:
        device.hold(owners, stream)


def hold_until_done(user: object, device: Device, operands: Collection[Operand]) -> dict[int, Any]:
    """For a `user` that keeps its operands alive: when it dies, they live on until its work is done.

    It must enter each stream that it runs on in the returned dictionary, by handle.
    """
    streams: dict[int, Any] = {}
    owners = [operand.owner for operand in operands if operand.is_borrowed]
    if owners:
        weakref.finalize(user, hold_quietly, device, owners, streams).atexit = False
    return streams
