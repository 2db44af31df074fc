"""The quick way through `Launcher.run`, for a call like one that has passed every check before.

A call's fingerprint holds everything that the checks and the plan depend on, so what is left to do is the overlap
check, the range check of floats, and packing.
"""

import sys
from typing import Any

from ..arguments.placement import stream_source
from ..array import DeviceArray
from ..devices.protocol import DEFAULT_STREAM
from ..errors import ArgumentError
from ..stream import handle_of
from .bound import BoundCall
from .front import Front

MAX_REPEATS = 512
_BY_VALUE = {int, bool, str, type(None)}


def fingerprint(values: tuple[Any, ...], names: tuple[str, ...]) -> tuple[tuple | None, list[Any]]:
    """The fingerprint, or None if there is no quick way, and the values with each array replaced by its address."""
    key: list[Any] = [names]
    late = []
    for value in values:
        kind = type(value)
        if kind in _tensor_types:
            address = value.data_ptr()
            key += (
                value.dtype,
                value.shape,
                value.stride(),
                value.get_device(),
                value.requires_grad,
                value.is_neg(),
                address & 15,
            )
            late.append(address)
            continue
        if kind is DeviceArray:
            key.append(value._fingerprint)
            late.append(value.pointer)
            continue
        if kind is float:
            key.append(kind)
        elif kind in _BY_VALUE or (kind is tuple and all(type(item) is int for item in value)):
            key += (kind, value)
        else:
            _learn_tensor_types()
            return None, late
        late.append(value)
    return tuple(key), late


_tensor_types: set[type] = set()


def _learn_tensor_types() -> None:
    if not _tensor_types and (torch := sys.modules.get("torch")) and hasattr(torch, "nn"):
        _tensor_types.update((torch.Tensor, torch.nn.Parameter))


class Repeat:
    def __init__(self, front: Front, call: BoundCall, names: tuple[str, ...], values: tuple[Any, ...]) -> None:
        operands = call.arguments.operands
        self._program, self._device = call.program, call.program.device
        self._values = call.values()
        self._addresses = [(i, name) for i, name in enumerate(names) if name in operands]
        self._own = [i for i, value in enumerate(values) if type(value) is DeviceArray]
        self._floats = [
            (i, name, front.scalar_converter(call.arguments, name))
            for i, name in enumerate(names)
            if type(values[i]) is float
        ]
        self._current_stream = stream_source(operands.values())

    def run(self, values: tuple[Any, ...], late: list[Any], stream: Any) -> bool:
        """False, with nothing done, if the call needs the general way after all, if only for its error."""
        packed = self._values.copy()
        for i, name in self._addresses:
            packed[name] = late[i]
        try:
            for i, name, convert in self._floats:
                packed[name] = convert(late[i])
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
