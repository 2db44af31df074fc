"""`Graph`: launches replayed as one."""

from collections.abc import Iterable, Iterator
from typing import Any

from .arguments.placement import choose_stream, hold_until_done, stream_source
from .devices.allocation import Allocation, keeper_of
from .devices.protocol import DEFAULT_STREAM
from .errors import ArgumentError
from .launch import Launch
from .stream import handle_of

MAX_NESTING = 32


class Graph:
    """One CUDA graph of launches, given as lists that may nest. Building it runs nothing.

    Addresses and scalars are fixed; new inputs go in through `DeviceArray.copy_from`.
    """

    def __init__(self, launches: Iterable[Any]) -> None:
        self._launches = flat = list(_flattened(launches, 0))
        if not flat:
            raise ArgumentError("Graph: launches: expected at least one Launch; got none")
        self._device = device = flat[0]._device
        for launch in flat:
            if launch._device.place != device.place:
                raise ArgumentError(f"Graph: launches: expected all to be on {device.place}; got {launch!r}")
        self._operands = [operand for launch in flat for operand in launch._operands]
        self._current_stream = stream_source(self._operands)
        self._streams = hold_until_done(self, device, self._operands)
        # The launches run one after another, and so do replays, so one scratch area serves them all.
        self._scratch = Allocation.new(device, max(launch._program.scratch_bytes for launch in flat), DEFAULT_STREAM)
        scratch = self._scratch.address

        def enqueue(stream: int) -> None:
            for launch in flat:
                launch._enqueue(scratch, stream)

        self._replay = device.capture(enqueue)

    def run(self, stream: Any = None) -> None:
        """Replays the launches in order, on the stream that `Launch.run` would choose."""
        if stream is None and self._current_stream:
            stream = self._current_stream()
        handle = handle_of(stream, self._device)
        if handle not in self._streams:
            choose_stream(self._device, self._operands, handle if stream is None else stream)
            self._scratch.use(handle, stream)
            self._streams[handle] = keeper_of(stream)
        self._replay(handle)

    def __repr__(self) -> str:
        return f"<Graph of {len(self._launches)} launches on {self._device.place}>"


def _flattened(item: Any, depth: int) -> Iterator[Launch]:
    if isinstance(item, Launch):
        yield item
    elif not isinstance(item, list | tuple | Iterator):
        raise ArgumentError(f"Graph: launches: expected results of Launcher.bind, in lists; got {type(item).__name__}")
    elif depth == MAX_NESTING:
        raise ArgumentError(f"Graph: launches: expected lists nested at most {MAX_NESTING} deep; got deeper ones")
    else:
        for inner in item:
            yield from _flattened(inner, depth + 1)
