"""Reading an array of any library as an `Operand`, without a copy."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from .. import devices
from ..devices.protocol import DEFAULT_STREAM
from ..dtypes import short_name
from ..errors import ArgumentError, SingeError
from . import dlpack
from .layout import ALIGNMENT, Layout
from .operand import Operand, element_strides, layout_at


def is_array(value: Any) -> bool:
    kind = type(value)
    if isinstance(value, np.generic):
        return False
    return hasattr(kind, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def read_array(value: Any) -> Operand:
    if own := getattr(type(value), "_operand", None):
        return own(value)
    if not is_array(value):
        raise ArgumentError(f"expected an array; got {type(value).__name__}")
    try:
        operand = _read_foreign(value)
    except SingeError:
        raise
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"expected an array that exposes its memory; got {type(value).__name__}: {error}") from None
    if type(value).__module__.startswith("jax"):
        operand.read_only = "JAX arrays are immutable"
    return operand


def read_address(address: int, dtype: str) -> Operand:
    if not 0 <= address < 2**63:
        raise ArgumentError(f"expected an array or a device address; got {address}")
    layout_at(address, dtype, (), None)
    return Operand(address, Layout(dtype, (), (), address % ALIGNMENT, known=False), None)


@cache
def torch_stream(index: int) -> Callable[[], int]:
    """Reads torch's current stream on a GPU. The private call costs a twentieth of the public one."""
    torch = sys.modules["torch"]
    if raw_stream := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return partial(raw_stream, index)
    return lambda: torch.cuda.current_stream(index).cuda_stream


def _read_foreign(value: Any) -> Operand:
    if isinstance(value, np.ndarray):
        return _read_numpy(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _read_torch(value)
    # JAX's interface waits on the host for the data, where its DLPack orders streams.
    prefers_dlpack = type(value).__module__.startswith("jax")
    interface = None if prefers_dlpack else getattr(value, "__cuda_array_interface__", None)
    return _read_interface(value, interface) if interface else _read_dlpack(value)


def _read_numpy(array: np.ndarray) -> Operand:
    dtype, address = short_name(array.dtype), array.ctypes.data
    layout = layout_at(address, dtype, array.shape, element_strides(dtype, array.shape, array.strides))
    return Operand(address, layout, None, array, "" if array.flags.writeable else "the NumPy array is read-only")


def _read_torch(tensor: Any) -> Operand:
    if not (tensor.is_cuda or tensor.is_cpu):
        raise ArgumentError(f"expected a CUDA or CPU tensor; got one on {tensor.device}")
    if tensor.is_neg():
        raise ArgumentError("expected a tensor whose memory holds its values; got a lazily negated one")
    address = tensor.data_ptr()
    operand = Operand(
        address, layout_at(address, short_name(tensor.dtype), tensor.shape, tensor.stride()), None, tensor
    )
    if tensor.requires_grad:
        operand.read_only = "the tensor requires grad, and a kernel's writes are invisible to autograd"
    if tensor.is_cuda:
        operand.device = devices.get_device(f"cuda:{tensor.get_device()}")
        operand.current_stream = torch_stream(tensor.get_device())
    return operand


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
    elif layout.size:
        operand.device = devices.owner_of(address)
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
    if on_gpu:
        operand.device, operand.ready_on = devices.get_device(f"cuda:{index}"), DEFAULT_STREAM
    return operand
