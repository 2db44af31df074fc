"""Tensor maps for TMA."""

import ctypes
from functools import lru_cache
from itertools import starmap
from typing import Any

from ..protocol import TensorShape
from .context import Context
from .driver import call, cu

_ENUMERATIONS = {
    "tensorDataType": "DataType",
    "interleave": "Interleave",
    "swizzle": "Swizzle",
    "l2Promotion": "L2promotion",
    "oobFill": "FloatOOBfill",
}
_ARRAYS = {
    "globalDim": "cuuint64_t",
    "globalStrides": "cuuint64_t",
    "boxDim": "cuuint32_t",
    "elementStrides": "cuuint32_t",
}


@lru_cache(maxsize=1024)
def _for_bindings(name: str, value: Any) -> Any:
    if name in _ENUMERATIONS:
        return getattr(cu, f"CUtensorMap{_ENUMERATIONS[name]}")(value)
    if name in _ARRAYS:
        return list(map(getattr(cu, _ARRAYS[name]), value or (0,)))
    return list(value) if isinstance(value, tuple) else value


@lru_cache(maxsize=8192)
def encode(context: Context, tensor: TensorShape, address: int) -> bytes:
    encoder = cu.cuTensorMapEncodeIm2col if tensor.corners else cu.cuTensorMapEncodeTiled
    dtype, rank, *others = starmap(_for_bindings, tensor.driver_arguments().items())
    # The documents ask for a map aligned to 64 bytes. The bindings allocate it themselves, to 16, and the driver
    # takes that; the copy that a kernel reads lies in a packet, aligned to 128.
    with context.current():
        encoded = call(encoder, dtype, rank, address, *others)
    return ctypes.string_at(encoded.getPtr(), 128)
