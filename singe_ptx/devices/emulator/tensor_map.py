"""The emulator's own form of a tensor map, under the driver's limits."""

import struct

from ...errors import DeviceError
from ..protocol import TensorShape
from .faults import Fault

_MARK = b"emulated"
_FORMAT = struct.Struct("<8sQ3B5Q4Q5H5B3h3h?9x")
_LENGTHS = (5, 4, 5, 5, 3, 3)  # of the lists in it: shape, strides, box, steps and the two corners


def im2col_bits(rank: int) -> int:
    """Of each corner, and of each offset in an instruction. The axes of an image share 16."""
    return 16 // max(1, rank - 2)


def _box_rules(tensor: TensorShape) -> dict[str, bool]:
    rank = len(tensor.shape)
    if not tensor.corners:
        return {"box sides of 1 to 256": len(tensor.box) == rank and all(1 <= side <= 256 for side in tensor.box)}
    (lower, upper), (channels, pixels), limit = tensor.corners, tensor.box, 2 ** (im2col_bits(rank) - 1)
    return {
        "corners for each of an image's 1 to 3 axes": 1 <= rank - 2 == len(lower) == len(upper),
        f"corners of {-limit} to {limit - 1}": all(-limit <= each < limit for each in (*lower, *upper)),
        "a base pixel between its corners": all(
            map(lambda n, low, high: n + high > low, tensor.shape[1:], lower, upper)
        ),
        "a box of 1 to 256 channels and 1 to 1024 pixels": 1 <= channels <= 256 and 1 <= pixels <= 1024,
    }


def encode(tensor: TensorShape, address: int) -> bytes:
    rank = len(tensor.shape)
    steps = tensor.steps or (1,) * rank
    inner_bytes = tensor.box[0] * tensor.itemsize
    rules = {
        "a rank of 1 to 5": 1 <= rank <= 5 and rank == len(steps) == len(tensor.strides) + 1,
        "an address aligned to 16 bytes": address % 16 == 0,
        "lengths of 1 to 2**32": all(1 <= length <= 2**32 for length in tensor.shape),
        "strides that are multiples of 16 below 2**40": all(0 <= s < 2**40 and s % 16 == 0 for s in tensor.strides),
        **_box_rules(tensor),
        "steps of 1 to 8": all(1 <= step <= 8 for step in steps),
        "box rows that are a multiple of 16 bytes": inner_bytes % 16 == 0,
        "box rows as long as the swizzle span": tensor.swizzle in (0, inner_bytes)
        and tensor.swizzle in (0, 32, 64, 128),
    }
    for rule, holds in rules.items():
        if not holds:
            raise DeviceError(f"a tensor map needs {rule}; got {tensor} at {address:#x}")
    lists = tensor.shape, tensor.strides, tensor.box, steps, *(tensor.corners or ((), ()))
    items = (item for values, length in zip(lists, _LENGTHS, strict=True) for item in (*values, *[0] * length)[:length])
    return _FORMAT.pack(_MARK, address, tensor.itemsize, rank, tensor.swizzle, *items, bool(tensor.corners))


def decode(data: bytes) -> tuple[TensorShape, int]:
    fields = _FORMAT.unpack(data)
    (mark, address, itemsize, rank, swizzle), rest, is_im2col = fields[:5], fields[5:], fields[-1]
    if mark != _MARK:
        raise Fault("the operand is not a tensor map that the emulator made")
    shape, strides, box, steps = rest[:rank], rest[5 : 4 + rank], rest[9 : 9 + rank], rest[14 : 14 + rank]
    if not is_im2col:
        return TensorShape(itemsize, shape, strides, box, swizzle, steps), address
    corners = rest[19 : 17 + rank], rest[22 : 20 + rank]
    return TensorShape(itemsize, shape, strides, box[:2], swizzle, steps, corners), address
