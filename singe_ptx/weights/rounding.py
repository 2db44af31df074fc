"""`quantize`."""

from typing import Any

import numpy as np

from ..arguments.layout import Layout
from ..arguments.readers import read_array
from ..arguments.scalars import choice
from ..array import empty
from ..devices import get_device
from ..devices.protocol import Device
from ..dtypes import FLOAT
from ..kernels.arithmetic import cdiv
from ..kernels.packed.loading import Nibbles, Source, round_step
from ..launcher import Launcher
from .eight_bit import BY_ROW, Room
from .four_bit import FourBit
from .memory import check_shape, launch, naming, on_device
from .reading import Tensors, group_length
from .weight import QuantizedWeight


def quantize(weight: Any, format: str, group: int | None = 128) -> QuantizedWeight:
    """Rounds a float (N, K) weight to the nearest code, on its device, or on the default one.

    "int4" has a scale and a zero point for each `group` values of a row, and "fp8" a scale for each row.
    """
    with naming("quantize"):
        shape = Tensors({"weight": weight}).shape("weight", FLOAT, "(N, K)")
        check_shape("weight", shape)
        with naming("format"):
            format = choice(format, ("int4", "fp8"))
        with naming("group"):
            length = group_length(group, shape[1])
    device = get_device(read_array(weight).device)
    if format == "int4":
        return _rounded_to_int4(on_device(weight, device), length, device).packed(device)
    room = Room.new(shape, BY_ROW, device)
    Launcher("quantize_f8e4m3", device).run(on_device(weight, device), room.codes[0], room.scales[0], shape[1])
    return room.filled()


def _rounded_to_int4(weight: Any, group: int, device: Device) -> FourBit:
    dtype, (rows, width) = read_array(weight).layout[:2]
    count, pairs = cdiv(width, group), cdiv(width, 2)
    arrays = {
        "codes": empty((rows, pairs), np.uint8, device),
        "scales": empty((rows, count), np.float32, device),
        "zeros": empty((rows, count), np.uint8, device),
    }
    launch(device, [round_step(Layout.compact(dtype, rows, width), group, device.traits)], input=weight, **arrays)
    arrays["codes"][:1, :1].numpy()  # waits, since the weight's library may have chosen another stream than the next
    source = Source(Nibbles.strided(2 * pairs, 1), group, count, (count, 1), zeros=Nibbles.strided(2 * count, 2))
    return FourBit("int4", (rows, width), source, arrays)
