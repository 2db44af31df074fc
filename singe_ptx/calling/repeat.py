"""The quick way through `Launcher.run`, for a call like one that has passed every check before.

A call's fingerprint holds everything that the checks and the plan depend on, so what is left to do is the overlap
check, the range check of floats, and packing.
"""

from typing import Any

from ..arguments.placement import stream_source
from ..array import DeviceArray
from ..devices.protocol import DEFAULT_STREAM
from ..errors import ArgumentError
from ..stream import handle_of
from .bound import BoundCall
from .front import Front
from .recognition import Names, Values, recogniser

MAX_REPEATS = 512


class Repeat:
    def __init__(self, front: Front, call: BoundCall, values: Values, keywords: Names) -> None:
        self.recognise = recogniser(values, keywords)
        self.successor: Repeat | None = None  # the call that last followed this one, and so is tried first
        names = (*front.positional[: len(values) - len(keywords)], *keywords)
        operands = call.arguments.operands
        self._program, self._device = call.program, call.program.device
        self._values = call.values()
        self._latest: tuple[list[Any], dict[str, Any]] = ([], {})
        self._addresses = [(i, name) for i, name in enumerate(names) if name in operands]
        self._own = [i for i, value in enumerate(values) if type(value) is DeviceArray]
        self._floats = [
            (i, name, front.scalar_converter(call.arguments, name))
            for i, name in enumerate(names)
            if type(values[i]) is float
        ]
        self._current_stream = stream_source(operands.values())

    def run(self, values: Values, late: list[Any], stream: Any) -> bool:
        """False, with nothing done, if the call needs the general way after all, if only for its error."""
        latest, packed = self._latest
        try:
            if late != latest or (self._floats and 0.0 in late):  # -0.0 equals 0.0
                packed = self._values.copy()
                for i, name in self._addresses:
                    packed[name] = late[i]
                for i, name, convert in self._floats:
                    packed[name] = convert(late[i])
                self._latest = late, packed
            current = (self._current_stream() or DEFAULT_STREAM) if self._current_stream else DEFAULT_STREAM
            handle = current if stream is None else handle_of(stream, self._device)
            for i in self._own:
                values[i]._allocation.use(handle, stream)
            self._program.run(packed, handle, check_overlap=True)
        except ArgumentError:
            return False
        if handle != current and self._current_stream:
            self._device.hold(values, handle)
        return True
