"""Host arrays on the device for the length of one call."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ..devices.allocation import Allocation
from ..devices.protocol import Device
from .layout import ALIGNMENT, view
from .operand import Operand


@dataclass
class _Stretch:
    """Host bytes that one or more arguments lie in. Arguments that overlap on the host do so on the device."""

    start: int
    end: int
    names: list[str]


class Staging:
    """Copies the host operands in. Each keeps its strides and its offset from 16-byte alignment."""

    def __init__(self, device: Device, operands: Mapping[str, Operand], stream: int) -> None:
        self._device, self._stream = device, stream
        self._operands = {name: operand for name, operand in operands.items() if operand.on_host}
        self._allocations = []
        self.addresses = dict.fromkeys(self._operands, 0)
        for stretch in _stretches(self._operands):
            lead = stretch.start % ALIGNMENT
            allocation = Allocation.new(device, lead + stretch.end - stretch.start, stream)
            self._allocations.append(allocation)
            device.upload(allocation.address + lead, stretch.start, stretch.end - stretch.start, stream)
            for name in stretch.names:
                self.addresses[name] = allocation.address + lead + self._operands[name].address - stretch.start

    def copy_back(self, written: Collection[str]) -> None:
        """Only a view's own elements return: another thread may be using the gaps between them."""
        for name, operand in self._operands.items():
            layout = operand.layout
            if name not in written or not layout.size:
                continue
            nbytes = layout.span * layout.itemsize
            if layout.is_compact:
                self._device.download(operand.address, self.addresses[name], nbytes, self._stream)
            else:
                whole = np.empty(nbytes, np.uint8)
                self._device.download(whole.ctypes.data, self.addresses[name], nbytes, self._stream)
                view(operand.address, layout)[...] = view(whole.ctypes.data, layout)


def _stretches(operands: Mapping[str, Operand]) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    for name, operand in sorted(operands.items(), key=lambda item: item[1].address):
        end = operand.address + operand.layout.span * operand.layout.itemsize
        if end == operand.address:
            continue
        if stretches and operand.address < stretches[-1].end:
            stretches[-1].end = max(stretches[-1].end, end)
            stretches[-1].names.append(name)
        else:
            stretches.append(_Stretch(operand.address, end, [name]))
    return stretches
