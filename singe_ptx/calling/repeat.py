"""The quick way for a call like one that has passed every check before.

A call's fingerprint holds everything that the checks and the plan depend on, so what is left to do is the check of each
tensor's storage, the overlap check, the range check of floats, and packing.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from ..arguments.placement import stream_source
from ..arguments.tensors import PLAIN_TYPES
from ..devices.protocol import DEFAULT_STREAM
from ..errors import ArgumentError
from ..stream import handle_of
from .bound import BoundCall, recording
from .front import Front
from .recognition import OWN_TYPES, Names, Recogniser, Values, fingerprint, recogniser

MAX_REPEATS = 256

Results = Sequence[Any]  # the arrays that a call has made


class Repeat:
    def __init__(self, front: Front, call: BoundCall, values: Values, keywords: Names) -> None:
        self.recognise: Recogniser | None = None
        self.successor: Any = None  # the call that last followed this one, and so is tried first
        operands = call.arguments.operands
        self._program, self._device = call.program, call.program.device
        self._values = call.arguments.late
        self._latest: tuple[list[Any], dict[str, Any]] = ([], {})
        self._addresses: list[tuple[int, str]] = []
        self._own, self._tensors, self._floats = [], [], []
        for i, name in enumerate((*front.positional[: len(values) - len(keywords)], *keywords)):
            if operand := operands.get(name):
                self._addresses.append((i, name))
                if type(values[i]) in OWN_TYPES:
                    self._own.append(i)
                elif type(values[i]) in PLAIN_TYPES:
                    layout = operand.layout
                    itemsize = layout.itemsize if operand.address else 0  # an empty tensor needs no storage
                    self._tensors.append((i, values[i].data_ptr() & 15, layout.span, itemsize))
            elif type(values[i]) is float:
                self._floats.append((i, name, front.scalar_converter(call.arguments, name)))
        self._current_stream = stream_source(operands.values())

    def resized(self, values: Values) -> "Repeat | None":
        """For a call that differs only in the sizes of its tensors. None if it must be read and checked afresh."""
        return None

    def run(self, values: Values, late: list[Any], stream: Any) -> Results | None:
        """`late` is a new list of the values, whose arrays are replaced by their addresses here.

        None, with nothing done, if the call is not like this one after all, or has an error to be put into words.
        """
        try:
            for i, misalignment, span, itemsize in self._tensors:
                late[i] = address = (tensor := values[i]).data_ptr()
                if (tensor.storage_offset() + span) * itemsize > len(tensor.untyped_storage()):
                    return None
                if address & 15 != misalignment:
                    return None
        except RuntimeError:  # its memory is barred, as that of a graph's stale output is
            return None
        try:
            current = (self._current_stream() or DEFAULT_STREAM) if self._current_stream else DEFAULT_STREAM
            handle = current if stream is None else handle_of(stream, self._device)
            for i in self._own:
                late[i] = values[i].pointer
                values[i]._allocation.use(handle, stream)
            latest, packed = self._latest
            if late != latest or (self._floats and 0.0 in late):  # -0.0 equals 0.0
                packed = self._values.copy()
                for i, name in self._addresses:
                    packed[name] = late[i]
                for i, name, convert in self._floats:
                    packed[name] = convert(late[i])
                self._latest = late, packed
            self._program.run(packed, handle, True)
        except ArgumentError:
            return None
        if handle != current and self._current_stream:
            self._device.hold(values, handle)
        return ()


class Repeats:
    """The calls that one launcher or function has seen. It remembers their order, and tries the expected one first."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[tuple | None, Repeat] = OrderedDict()
        self._by_kind: dict[tuple, Repeat] = {}
        self._latest: Repeat | None = None

    def run(self, values: Values, keywords: Names, stream: Any) -> tuple[Results | None, tuple | None]:
        """The results if the call was like an earlier one and has run, or else any key to `add` it under."""
        if recording.get() is not None:
            return None, None
        previous = self._latest
        try:
            is_expected = previous and (expected := previous.successor) and expected.recognise(values, keywords)
        except RuntimeError:  # as below
            return None, None
        if is_expected:
            self._latest = expected
            if (results := expected.run(values, [*values], stream)) is not None:
                return results, None
        try:
            key = fingerprint(values, keywords)
        except RuntimeError:  # a tensor without plain memory, which the checks put into words
            return None, None
        self._latest = repeat = self._by_key.get(key)
        if repeat and not repeat.recognise:  # a call that is never repeated does not pay for this
            repeat.recognise = recogniser(values, keywords)
        if previous:
            previous.successor = repeat
        if not repeat and key and (alike := self._by_kind.get(key[0])) and (repeat := alike.resized(values)):
            self.add(key, repeat)
        return repeat.run(values, [*values], stream) if repeat else None, key

    def add(self, key: tuple, repeat: Repeat) -> None:
        if len(self._by_key) >= MAX_REPEATS:
            stale, oldest = self._by_key.popitem(last=False)  # one at a time, so that no call pays for many
            oldest.successor = None
            if stale and self._by_kind.get(stale[0]) is oldest:
                self._by_kind.pop(stale[0], None)
        self._by_key[key] = self._by_kind[key[0]] = repeat
