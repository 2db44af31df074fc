"""Tensor maps for TMA."""

import ctypes
from functools import lru_cache

from ..protocol import TensorShape
from .context import Context
from .driver import call, cu

_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}
_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}


@lru_cache(maxsize=8192)
def encode(context: Context, tensor: TensorShape, address: int) -> bytes:
    """Loads outside the tensor give zeros, so only the width of the elements matters, not their type."""
    encoder, box = cu.cuTensorMapEncodeTiled, [[cu.cuuint32_t(side) for side in tensor.box]]
    if tensor.corners:
        encoder, box = cu.cuTensorMapEncodeIm2col, [*map(list, tensor.corners), *tensor.box]  # type: ignore[list-item]
    # The documents ask for a map aligned to 64 bytes. The bindings allocate it themselves, to 16, and the driver
    # takes that; the copy that a kernel reads lies in a packet, aligned to 128.
    with context.current():
        encoded = call(
            encoder,
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{_TYPES[tensor.itemsize]}"),
            len(tensor.shape),
            address,
            [cu.cuuint64_t(length) for length in tensor.shape],
            [cu.cuuint64_t(stride) for stride in tensor.strides or (0,)],
            *box,
            [cu.cuuint32_t(step) for step in tensor.steps or (1,) * len(tensor.shape)],
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{_SWIZZLES[tensor.swizzle]}"),
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    return ctypes.string_at(encoded.getPtr(), 128)
