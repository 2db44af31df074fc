"""The DLPack capsule: reading another library's, and making ours."""

import ctypes
from typing import Any, NamedTuple

from ..errors import ArgumentError
from .layout import Layout, view

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

_CODES = {
    **{f"{kind}{bits}": (code, bits) for code, kind in enumerate("iu") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": (2, bits) for bits in (16, 32, 64)},
    "bf16": (4, 16),
    "bool": (6, 8),
    "f8e4m3": (10, 8),
    "f8e5m2": (12, 8),
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_VERSIONED_FLAGS, _VERSIONED_TENSOR = 24, 32  # offsets in DLManagedTensorVersioned

# Prototypes of our own: setting argtypes on ctypes.pythonapi would change them for every library.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Borrowed(NamedTuple):
    capsule: Any  # the memory stays valid while this lives, since it is never renamed
    address: int
    dtype: str
    shape: list[int]
    strides: list[int] | None
    read_only: bool


def borrow(array: Any, stream: int | None) -> Borrowed:
    """Reads `array`; its producer makes `stream` wait for the data."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    tensor, flags = _open(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise ArgumentError(f"expected a supported dtype; got DLPack code {tensor.code} of {tensor.bits} bits")
    strides = tensor.strides[: tensor.rank] if tensor.strides else None
    shape = tensor.shape[: tensor.rank] if tensor.rank else []
    return Borrowed(capsule, tensor.data + tensor.byte_offset, dtype, shape, strides, bool(flags & 1))


def export(address: int, layout: Layout, owner: object, device: tuple[int, int], max_version: Any) -> Any:
    """A capsule that keeps `owner` alive.

    NumPy makes it, so that the deleter is C code: a ctypes callback crashes when it runs during an exception.
    """
    capsule = view(address or 1, layout, owner).__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.data = address
    tensor.device_type, tensor.device_id = device
    tensor.code, tensor.bits = _CODES[layout.dtype]
    return capsule


def _open(capsule: Any) -> tuple[_DLTensor, int]:
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _DLTensor.from_address(pointer), 0
    if name != b"dltensor_versioned" or ctypes.c_uint32.from_address(pointer).value != 1:
        raise ArgumentError(f"expected an unused DLPack capsule of major version 1; got one named {name!r}")
    flags = ctypes.c_uint64.from_address(pointer + _VERSIONED_FLAGS).value
    return _DLTensor.from_address(pointer + _VERSIONED_TENSOR), flags
