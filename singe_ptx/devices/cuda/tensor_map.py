"""Tensor maps for TMA."""

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial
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


def _for_bindings(name: str, value: Any) -> Any:
    if name in _ENUMERATIONS:
        return getattr(cu, f"CUtensorMap{_ENUMERATIONS[name]}")(value)
    if name in _ARRAYS:
        return list(map(getattr(cu, _ARRAYS[name]), value or (0,)))
    return list(value) if isinstance(value, tuple) else value


@lru_cache(maxsize=1024)
def _arguments(rank: int, itemsize: int, *rest: Any) -> list[Any]:
    """Those of the driver, for any lengths: a new count of tokens changes nothing else."""
    return list(starmap(_for_bindings, TensorShape(itemsize, (1,) * rank, *rest).driver_arguments().items()))


class _Prepared:
    """A map but for its address. It is hashed by identity, which is quick."""

    def __init__(self, context: Context, tensor: TensorShape) -> None:
        self.context = context
        self.function = cu.cuTensorMapEncodeIm2col if tensor.corners else cu.cuTensorMapEncodeTiled
        self.dtype, self.rank, _, *self.others = _arguments(len(tensor.shape), tensor.itemsize, *tensor[2:])
        self.lengths = list(map(cu.cuuint64_t, tensor.shape))


@lru_cache(maxsize=1024)
def encoder(context: Context, tensor: TensorShape) -> Callable[[int], bytes]:
    return partial(_encode, _Prepared(context, tensor))


@lru_cache(maxsize=8192)
def _encode(prepared: _Prepared, address: int) -> bytes:
    # The documents ask for a map aligned to 64 bytes. The bindings allocate it themselves, to 16, and the driver
    # takes that; the copy that a kernel reads lies in a packet, aligned to 128.
    with prepared.context.current():
        encoded = call(prepared.function, prepared.dtype, prepared.rank, address, prepared.lengths, *prepared.others)
    return ctypes.string_at(encoded.getPtr(), 128)
