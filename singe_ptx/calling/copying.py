"""Copies between device arrays of any strides."""

from ..arguments.layout import Layout
from ..devices.protocol import Device
from ..kernels.strided_copy import plan_strided_copy
from .program import Program


def copy_elements(
    device: Device, address: int, layout: Layout, source: int, source_layout: Layout, stream: int
) -> None:
    if layout.is_compact and source_layout.is_compact:
        device.copy(address, source, layout.size * layout.itemsize, stream)
    else:
        program = Program.of_plan(device, plan_strided_copy(layout, source_layout, device.traits))
        program.run({"destination": address, "source": source}, stream)
