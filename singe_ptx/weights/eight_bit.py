"""A layer of fp8 codes as its checkpoint has it, and its packing."""

from typing import Any, NamedTuple

import numpy as np

from ..array import DeviceArray, to_device
from ..devices.protocol import Device
from ..kernels.arithmetic import cdiv
from ..kernels.packed.packing import PANEL, Packed, Packing
from .memory import allocate, part_of
from .weight import QuantizedWeight

BY_ROW, BY_BLOCK, BY_PANEL = (1, 0), (PANEL, PANEL), (1, PANEL)  # as `Packing.block`


class Room(NamedTuple):
    """The memory of an fp8 QuantizedWeight, with views of its parts. Each has an axis of experts."""

    packing: Packing
    memory: DeviceArray
    codes: DeviceArray
    scales: DeviceArray

    @classmethod
    def new(cls, shape: tuple[int, ...], block: tuple[int, int], device: Device) -> "Room":
        packing = Packing("e4m3", shape, cdiv(shape[-1], PANEL), block=block)
        return cls.of(packing, allocate(packing, device))

    @classmethod
    def of(cls, packing: Packing, memory: DeviceArray) -> "Room":
        packed = Packed("", packing)
        return cls(packing, memory, part_of(memory, packed.codes()), part_of(memory, packed.scales()))

    def filled(self) -> QuantizedWeight:
        return QuantizedWeight(self.memory, self.packing)


def by_panel(scales: np.ndarray, block: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """The same scales, with one for each panel of each row."""
    of_rows = np.repeat(scales, block[0], -2)[..., : shape[-2], :]
    return np.broadcast_to(of_rows, (*of_rows.shape[:-1], cdiv(shape[-1], PANEL)))


class EightBit(NamedTuple):
    shape: tuple[int, ...]
    codes: Any
    scales: np.ndarray
    block: tuple[int, int]

    def packed(self, device: Device, is_interleaved: bool = False) -> QuantizedWeight:
        scales, block, half = self.scales, self.block, self.shape[0] // 2
        if is_interleaved and block == BY_BLOCK:
            scales, block = by_panel(scales, block, self.shape), BY_PANEL
        room, codes = Room.new(self.shape, block, device), to_device(self.codes, device)
        if is_interleaved:
            scales = np.concatenate([scales[::2], scales[1::2]])
            for first in (0, 1):
                room.codes[0, first * half : (first + 1) * half].copy_from(codes[first::2])
        else:
            room.codes[0].copy_from(codes)
        room.scales[0].copy_from(scales.astype(np.float32))
        return room.filled()
