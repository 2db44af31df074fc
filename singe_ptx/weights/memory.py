"""What every way of making a QuantizedWeight needs: arrays on its device, room for it, and launches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..arguments.layout import view
from ..arguments.readers import read_array
from ..array import DeviceArray, to_device, zeros
from ..calling.bound import BoundCall
from ..calling.front import Arguments
from ..calling.program import Program
from ..devices.protocol import Device
from ..dtypes import NUMPY
from ..errors import ArgumentError
from ..kernels.packed.packing import MAX_LENGTH, MAX_ROWS, Packing
from ..kernels.plan import Plan, Step
from ..kernels.stored import Stored


@contextmanager
def naming(what: str) -> Iterator[None]:
    """Puts `what` before the message of an ArgumentError."""
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(f"{what}: {error}") from None


def check_shape(name: str, shape: tuple[int, ...]) -> None:
    if not all(0 < length <= MAX_LENGTH for length in shape) or np.prod(shape[:-1]) > MAX_ROWS:
        expected = f"a weight with axes of 1 to {MAX_LENGTH}, and at most {MAX_ROWS} rows in all"
        raise ArgumentError(f"{name}: expected {expected}; got one of shape {shape}")


def on_host(array: Any) -> np.ndarray:
    operand = read_array(array)
    if not operand.on_host:
        return to_device(array).numpy()
    return view(operand.address, operand.layout, operand.owner).copy().view(NUMPY[operand.layout.dtype])


def on_device(array: Any, device: Device) -> Any:
    """The array itself if it is row-major and there, else such a copy."""
    operand = read_array(array)
    is_ready = operand.device and operand.device.place == device.place and operand.layout.is_compact
    return array if is_ready else to_device(array, device)


def allocate(packing: Packing, device: Device) -> DeviceArray:
    return zeros(packing.nbytes, np.uint8, device)


def part_of(memory: DeviceArray, part: Stored) -> DeviceArray:
    return DeviceArray(memory._allocation, memory.pointer + part.offset, part.layout)


def launch(device: Device, steps: list[Step], **arrays: Any) -> None:
    operands = {name: read_array(array) for name, array in arrays.items()}
    BoundCall("weights", Arguments(operands), Program.of_plan(device, Plan(steps))).run(None)
