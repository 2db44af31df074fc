"""The emulator's own form of a tensor map, under the driver's limits."""

from functools import lru_cache
from typing import Any

import numpy as np

from ...errors import DeviceError
from ..protocol import SWIZZLES, TensorShape
from .faults import Fault, Unsupported

MARK = b"emulated"
_LISTS = {
    "shape": ("u8", 5),
    "strides": ("u8", 4),
    "box": ("u2", 5),
    "steps": ("u1", 5),
    "lower": ("i2", 3),
    "upper": ("i2", 3),
}
_BYTES = "last_axis", "type", "swizzle", "is_im2col"
RECORD = np.dtype(
    [("mark", "S8"), ("address", "u8"), *_LISTS.items(), *((name, "u1") for name in _BYTES), ("spare", "V9")]
)
_TYPES = "u8", "u16", "u32", "i32", "u64", "i64", "f16", "f32", "", "f64", "bf16"  # as tensormap.replace numbers them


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


def _why_invalid(tensor: TensorShape, address: int) -> str:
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
    broken = (rule for rule, holds in rules.items() if not holds)
    return next((f"a tensor map needs {rule}; got {tensor} at {address:#x}" for rule in broken), "")


def encode(tensor: TensorShape, address: int) -> bytes:
    if reason := _why_invalid(tensor, address):
        raise DeviceError(reason)
    rank = len(tensor.shape)
    lists = tensor.shape, tensor.strides, tensor.box, tensor.steps or (1,) * rank, *(tensor.corners or ((), ()))
    padded = ((*values, *[0] * length)[:length] for values, (_, length) in zip(lists, _LISTS.values(), strict=True))
    small = rank - 1, _TYPES.index(f"{tensor.kind}{8 * tensor.itemsize}"), SWIZZLES.index(tensor.swizzle)
    return np.array((MARK, address, *padded, *small, bool(tensor.corners), b""), RECORD).tobytes()


@lru_cache(maxsize=256)
def decode(data: bytes) -> tuple[TensorShape, int]:
    fields: Any = np.frombuffer(data, RECORD).item()
    mark, address, *lists, last, type, swizzle, is_im2col, _ = fields
    if mark != MARK:
        raise Fault("the operand is not a tensor map that the emulator made")
    if type >= len(_TYPES) or not _TYPES[type] or swizzle >= len(SWIZZLES):
        raise Unsupported(f"a tensor map of element type {type} and swizzle mode {swizzle}")
    lengths = last + 1, last, 2 if is_im2col else last + 1, last + 1, last - 1, last - 1
    shape, strides, box, steps, lower, upper = (
        tuple(each[:n].tolist()) for each, n in zip(lists, lengths, strict=True)
    )
    kind, corners = _TYPES[type].rstrip("0123456789"), (lower, upper) if is_im2col else None
    itemsize = int(_TYPES[type].removeprefix(kind)) // 8
    tensor = TensorShape(itemsize, shape, strides, box, SWIZZLES[swizzle], steps, corners, kind)
    if reason := _why_invalid(tensor, address):
        raise Fault(reason)
    return tensor, address
