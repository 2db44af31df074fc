"""Making arrays of the caller's kind: NumPy, torch, CuPy, JAX or `DeviceArray`."""

import sys
from typing import Any

import numpy as np

from .. import array
from ..arguments.readers import read_array
from ..array import DeviceArray
from ..dtypes import LONG_NAMES, NUMPY, short_name


def is_from(value: Any, library: str, class_name: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, getattr(module, class_name))


def is_tensor(value: Any) -> bool:
    return is_from(value, "torch", "Tensor")


def dtype_of(value: Any) -> str:
    return short_name(value.dtype)


def empty(like: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
    """Where `like` is. A JAX array cannot be written, so this gives one of ours, for `returned` to hand over."""
    dtype = dtype or dtype_of(like)
    if is_tensor(like):
        return like.new_empty(shape, dtype=getattr(sys.modules["torch"], LONG_NAMES[dtype]))
    if is_from(like, "cupy", "ndarray"):
        with like.device:
            return sys.modules["cupy"].empty(shape, NUMPY[dtype])
    device = read_array(like).device
    return array.empty(shape, NUMPY[dtype], device) if device else np.empty(shape, NUMPY[dtype])


def returned(like: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(returned(like, each) for each in result)
    if not is_from(like, "jax", "Array") or is_from(result, "jax", "Array"):
        return result
    jax = sys.modules["jax"]
    return jax.dlpack.from_dlpack(result) if isinstance(result, DeviceArray) else jax.device_put(result, like.device)


def dense(value: Any) -> Any:
    """The array itself if it is row-major, else such a copy."""
    if value is None:
        return None
    if is_tensor(value):
        return value.contiguous()
    if isinstance(value, DeviceArray):
        return value if value._layout.is_compact else array.to_device(value)
    return value if not hasattr(value, "flags") or value.flags.c_contiguous else value.copy()


def matrices(value: Any) -> Any:
    """The array itself if its rows or its columns are contiguous, else a row-major copy."""
    if is_from(value, "jax", "Array"):
        return value
    strides = value.stride() if is_tensor(value) else read_array(value).layout.strides
    return value if 1 in strides[-2:] and min(strides) >= 0 else dense(value)
