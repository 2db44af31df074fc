"""Machine-learning GPU kernels in hand-written PTX. Importing this package touches no driver."""

from .array import DeviceArray, empty, to_device, zeros
from .calling.warming import warm_up
from .devices import get_device
from .errors import ArgumentError, CompileError, DeviceError, SingeError
from .graph import Graph
from .kernels.quant.formats import NF4_LEVELS
from .kernels.registry import kernel_names
from .kernels.rwkv.cursors import cursors, pack_cursors
from .launch import Launch
from .launcher import Launcher
from .stream import Stream
from .tensor_map import TensorMap

__all__ = [
    "NF4_LEVELS",
    "ArgumentError",
    "CompileError",
    "DeviceArray",
    "DeviceError",
    "Graph",
    "Launch",
    "Launcher",
    "SingeError",
    "Stream",
    "TensorMap",
    "cursors",
    "empty",
    "get_device",
    "kernel_names",
    "pack_cursors",
    "to_device",
    "warm_up",
    "zeros",
]
