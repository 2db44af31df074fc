"""Reading an array of any library as an `Operand`, without a copy."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .. import devices
from ..devices.protocol import DEFAULT_STREAM, Device
from ..dtypes import short_name
from ..errors import ArgumentError, SingeError
from . import dlpack
from .layout import ALIGNMENT, Layout
from .operand import Operand, element_strides, layout_at
from .tensors import PLAIN_TYPES, is_tensor, read_tensor


def is_array(value: Any) -> bool:
    if type(value) in PLAIN_TYPES:
        return True
    is_exposed = hasattr(type(value), "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    return is_exposed and not isinstance(value, np.generic)


def read_array(value: Any) -> Operand:
    is_plain = type(value) in PLAIN_TYPES
    if not is_plain and (own := getattr(type(value), "_operand", None)):
        return own(value)
    if not is_array(value):
        raise ArgumentError(f"expected an array; got {type(value).__name__}")
    try:
        return read_tensor(value) if is_plain else _read_foreign(value)
    except SingeError:
        raise
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"expected an array that exposes its memory; got {type(value).__name__}: {error}") from None


def read_address(address: int, dtype: str) -> Operand:
    if not 0 <= address < 2**63:
        raise ArgumentError(f"expected an array or a device address; got {address}")
    layout_at(address, dtype, (), None)
    return Operand(address, Layout(dtype, (), (), address % ALIGNMENT, known=False), None)


def _read_foreign(value: Any) -> Operand:
    if isinstance(value, np.ndarray):
        return _read_numpy(value)
    if is_tensor(value):
        return read_tensor(value)
    # JAX's interface waits on the host for the data, where its DLPack orders streams.
    if type(value).__module__.startswith("jax"):
        return replace(_read_dlpack(value), read_only="JAX arrays are immutable")
    interface = getattr(value, "__cuda_array_interface__", None)
    return _read_interface(value, interface) if interface else _read_dlpack(value)


def _read_numpy(array: np.ndarray) -> Operand:
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise ArgumentError("expected a plain array; got one with masked values: pass its filled()")
    dtype, address = short_name(array.dtype), array.ctypes.data
    layout = layout_at(address, dtype, array.shape, element_strides(dtype, array.shape, array.strides))
    operand = Operand(address, layout, None, array, "" if array.flags.writeable else "the NumPy array is read-only")
    root: Any = array
    while getattr(root, "base", None) is not None:
        root = root.base
    if root is not array and isinstance(root, np.ndarray):
        _require_within(operand, *byte_bounds(root))
    return operand


def _bounds(operand: Operand) -> tuple[int, int]:
    """The address of its lowest byte, and of the one after its highest."""
    reaches = [(length - 1) * stride * operand.layout.itemsize for length, stride in operand.layout.axes]
    low = operand.address + sum(reach for reach in reaches if reach < 0)
    return low, low + sum(map(abs, reaches)) + operand.layout.itemsize


def _require_within(operand: Operand, start: int, end: int) -> None:
    low, high = _bounds(operand)
    if operand.layout.size and not start <= low < high <= end:
        got = f"shape {operand.layout.shape} with strides {operand.layout.strides}"
        raise ArgumentError(f"expected a view that lies within the {end - start} bytes of its memory; got {got}")


def _owner_of_both_ends(operand: Operand) -> Device:
    """Neither protocol says how large the memory is, so the most to check is that both ends lie on one device."""
    low, high = _bounds(operand)
    device = devices.owner_of(low)
    if devices.owner_of(high - 1).place != device.place:
        raise ArgumentError(f"expected an array that lies on one device; got one that starts on {device.place}")
    return device


def _read_interface(array: Any, interface: dict[str, Any]) -> Operand:
    if interface.get("mask") is not None:
        raise ArgumentError("expected a plain array; got one with a mask")
    # The type string of bf16 and fp8 says only how wide they are.
    dtype = short_name(
        getattr(array, "dtype", None) if interface["typestr"][1:] in ("V1", "V2", "f1") else interface["typestr"]
    )
    (address, read_only), shape = interface["data"], interface["shape"]
    layout = layout_at(address, dtype, shape, element_strides(dtype, shape, interface.get("strides")))
    operand = Operand(address, layout, None, array, "the array is read-only" if read_only else "")
    operand.ready_on = interface.get("stream")
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(array, cupy.ndarray):
        operand.device = devices.get_device(f"cuda:{array.device.id}")
        operand.current_stream = partial(cupy.cuda.get_current_stream, array.device.id)
        memory = array.data.mem
        # A size of 0 is unknown, and CuPy miscounts that of memory which it took through DLPack.
        if memory.size and type(memory).__name__ != "DLPackMemory":
            _require_within(operand, memory.ptr, memory.ptr + memory.size)
    elif layout.size:
        operand.device = _owner_of_both_ends(operand)
    return operand


def _read_dlpack(array: Any) -> Operand:
    kind, index = array.__dlpack_device__()
    on_gpu = kind in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    if not on_gpu and kind not in (dlpack.CPU, dlpack.CUDA_HOST):
        raise ArgumentError(f"expected an array in CUDA or host memory; got DLPack device type {int(kind)}")
    borrowed = dlpack.borrow(array, DEFAULT_STREAM if on_gpu else None)
    layout = layout_at(borrowed.address, borrowed.dtype, borrowed.shape, borrowed.strides)
    operand = Operand(borrowed.address, layout, None, borrowed.capsule)
    if borrowed.read_only:
        operand.read_only = "the array is read-only"
    if layout.size and not operand.address:
        raise ArgumentError("expected an array with memory; got a null pointer")
    if on_gpu:
        if layout.size:
            _owner_of_both_ends(operand)
        operand.device, operand.ready_on = devices.get_device(f"cuda:{index}"), DEFAULT_STREAM
    return operand
