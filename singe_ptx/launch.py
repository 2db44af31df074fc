"""`Launch`: a call that was checked and packed once."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .arguments.placement import choose_stream, hold_until_done, stream_source
from .calling.bound import BoundCall
from .calling.export import export
from .devices.allocation import Allocation, keeper_of
from .devices.protocol import DEFAULT_STREAM, Resources
from .errors import ArgumentError
from .kernels.plan import SCRATCH
from .stream import handle_of


class Launch:
    """Made by `Launcher.bind`. It may be run on any stream and from any thread."""

    def __init__(self, call: BoundCall) -> None:
        for name, operand in call.arguments.operands.items():
            if operand.on_host and operand.layout.size:
                raise ArgumentError(f"{call.name}: {name}: expected a device array (see to_device); got a host array")
        self._name, self._program, self._values = call.name, call.program, call.values()
        self._device = call.program.device
        self._operands = list(call.arguments.operands.values())
        self._layouts = {name: operand.layout for name, operand in call.arguments.operands.items()}
        self._current_stream = stream_source(self._operands)
        self._streams = hold_until_done(self, self._device, self._operands)
        self._sends: dict[Any, list[Callable[[], None]]] = {}
        self._scratch: list[Allocation] = []

    def run(self, stream: Any = None) -> None:
        """Queues the call on `stream`, else on the current stream of the arrays' library, else on the default one."""
        if stream is None:
            stream = self._current_stream() if self._current_stream else DEFAULT_STREAM
            key = stream if type(stream) is int else handle_of(stream, self._device)
        else:
            key = handle_of(stream, self._device)
        sends = self._sends.get(key)
        if sends is None:
            sends = self._sends[key] = self._pack_for(stream)
        for send in sends:
            send()

    def _pack_for(self, stream: Any) -> list[Callable[[], None]]:
        """Each stream has packets and scratch memory of its own."""
        handle = choose_stream(self._device, self._operands, stream)
        self._streams[handle] = keeper_of(stream)
        scratch = Allocation.new(self._device, self._program.scratch_bytes, handle, stream)
        self._scratch.append(scratch)
        return [packet.send for packet in self._program.pack(self._values | {SCRATCH: scratch.address}, handle)]

    def _enqueue(self, scratch: int, stream: int) -> None:
        for packet in self._program.pack(self._values | {SCRATCH: scratch}, stream):
            packet.send()

    def time(self) -> float:
        """Median seconds that one run takes on the device, by events. It runs the call many times, and synchronizes."""
        choose_stream(self._device, self._operands, DEFAULT_STREAM)
        scratch = Allocation.new(self._device, self._program.scratch_bytes, DEFAULT_STREAM)
        return self._device.time(lambda stream: self._enqueue(scratch.address, stream))

    def explain(self) -> str:
        """For each step: its entry, PTX file and constants, why it was chosen, its launch shape and what it takes."""
        steps = [f"step {i}: {step.explain()}" for i, step in enumerate(self._program.steps, 1)]
        heading = f"{self._name} on {self._device!r}, with {self._program.scratch_bytes} bytes of scratch"
        return "\n".join([heading, *(steps or ["nothing to launch: the output is empty"])])

    def resources(self) -> list[Resources]:
        """For each step: `registers`, `local_bytes`, `shared_bytes` and `blocks_per_sm`."""
        return [step.resources() for step in self._program.steps]

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Writes plain PTX files and launch.json, from which any program can make this call with the driver alone."""
        try:
            if not isinstance(folder, str | os.PathLike):
                raise ArgumentError(f"folder: expected a path; got {type(folder).__name__}")
            export(self._program, self._layouts, self._values, Path(folder))
        except ArgumentError as error:
            raise ArgumentError(f"{self._name}: export: {error}") from None

    def __repr__(self) -> str:
        return f"<Launch of {self._name} on {self._device.place}>"
