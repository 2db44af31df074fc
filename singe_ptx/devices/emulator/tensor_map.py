"""The emulator's own form of a tensor map, under the driver's limits."""

import struct

from ...errors import DeviceError
from ..protocol import TensorShape
from .faults import Fault

_MARK = b"emulated"
_FORMAT = struct.Struct("<8sQ3B5Q4Q5H5B22x")


def encode(tensor: TensorShape, address: int) -> bytes:
    rank = len(tensor.shape)
    steps = tensor.steps or (1,) * rank
    inner_bytes = tensor.box[0] * tensor.itemsize
    rules = {
        "a rank of 1 to 5": 1 <= rank <= 5 and rank == len(tensor.box) == len(steps) == len(tensor.strides) + 1,
        "an address aligned to 16 bytes": address % 16 == 0,
        "lengths of 1 to 2**32": all(1 <= length <= 2**32 for length in tensor.shape),
        "strides that are multiples of 16 below 2**40": all(0 <= s < 2**40 and s % 16 == 0 for s in tensor.strides),
        "box sides of 1 to 256": all(1 <= side <= 256 for side in tensor.box),
        "steps of 1 to 8": all(1 <= step <= 8 for step in steps),
        "box rows that are a multiple of 16 bytes": inner_bytes % 16 == 0,
        "box rows as long as the swizzle span": tensor.swizzle in (0, inner_bytes)
        and tensor.swizzle in (0, 32, 64, 128),
    }
    for rule, holds in rules.items():
        if not holds:
            raise DeviceError(f"a tensor map needs {rule}; got {tensor} at {address:#x}")
    padding = (0,) * (5 - rank)
    lists = (item for values in (tensor.shape, tensor.strides, tensor.box, steps) for item in (*values, *padding))
    return _FORMAT.pack(_MARK, address, tensor.itemsize, rank, tensor.swizzle, *lists)


def decode(data: bytes) -> tuple[TensorShape, int]:
    mark, address, itemsize, rank, swizzle, *rest = _FORMAT.unpack(data)
    if mark != _MARK:
        raise Fault("the operand is not a tensor map that the emulator made")
    shape, strides, box, steps = rest[:rank], rest[5 : 4 + rank], rest[9 : 9 + rank], rest[14 : 14 + rank]
    return TensorShape(itemsize, tuple(shape), tuple(strides), tuple(box), swizzle, tuple(steps)), address
