"""`TensorMap`: an array as TMA sees it."""

from math import prod
from numbers import Integral
from typing import Any

from .arguments import scalars
from .arguments.operand import Operand
from .arguments.readers import read_array
from .devices.protocol import SWIZZLES, TensorShape
from .errors import ArgumentError

_KINDS = {"f16": "f", "f32": "f", "f64": "f", "bf16": "bf", "i32": "i", "i64": "i"}
_MAX_BOX_BYTES = 227 * 1024


class TensorMap:
    """The argument for a 128-byte tensor-map parameter of your own PTX. It keeps `array` alive.

    `box` is in the array's own axis order, but an instruction's coordinates go innermost first.
    """

    def __init__(self, array: Any, box: int | tuple[int, ...], swizzle: int = 0) -> None:
        self._array = array
        try:
            self._box = scalars.lengths(box, "a box")
            if not isinstance(swizzle, Integral) or swizzle not in SWIZZLES:
                raise ArgumentError(f"swizzle: expected 0, 32, 64 or 128 bytes; got {scalars.shown(swizzle)}")
            self._swizzle: int = int(swizzle)
            self._read()
        except ArgumentError as error:
            raise ArgumentError(f"TensorMap: {error}") from None

    def _read(self) -> tuple[Operand, TensorShape]:
        """Each call reads the array again, since another library may have moved its memory."""
        try:
            operand = read_array(self._array)
        except ArgumentError as error:
            raise ArgumentError(f"array: {error}") from None
        layout, box, swizzle = operand.layout, self._box, self._swizzle
        shape, size = layout.shape, layout.itemsize

        def require(holds: object, parameter: str, expected: str, got: object) -> None:
            if not holds:
                raise ArgumentError(f"{parameter}: expected {expected}; got {got}")

        require(operand.device, "array", "a device array (see to_device)", "a host array")
        require(not layout.packing, "array", "a plain array", "a quantised weight")
        require(1 <= layout.rank <= 5, "array", "1 to 5 axes", layout.rank)
        require(1 <= min(shape) <= max(shape) <= 2**32, "array", "lengths of 1 to 2**32", shape)
        require(shape[-1] == 1 or layout.strides[-1] == 1, "array", "a contiguous last axis", layout.strides)
        require(not operand.address % 16, "array", "an address aligned to 16 bytes", hex(operand.address))
        strides = [size * step if length > 1 else 16 for length, step in zip(shape, layout.strides, strict=True)][:-1]
        are_aligned = all(0 <= stride < 2**40 and not stride % 16 for stride in strides)
        require(are_aligned, "array", "strides that are multiples of 16 bytes, below 2**40", f"{strides} bytes")
        require(len(box) == layout.rank, "box", f"a side for each of {layout.rank} axes", box)
        require(1 <= min(box) <= max(box) <= 256, "box", "sides of 1 to 256", box)
        row = box[-1] * size
        require(not row % 16, "box", "a last side that is a multiple of 16 bytes", f"{row} bytes")
        require(swizzle in (0, row), "box", f"a last side as long as the swizzle, {swizzle} bytes", f"{row} bytes")
        require(prod(box) * size <= _MAX_BOX_BYTES, "box", "one that fits shared memory", f"{prod(box) * size} bytes")
        kind = _KINDS.get(layout.dtype, "u")
        return operand, TensorShape(size, shape[::-1], tuple(strides[::-1]), box[::-1], swizzle, kind=kind)

    def __repr__(self) -> str:
        return f"<TensorMap of {list(self._array.shape)}, box {list(self._box)}, swizzle {self._swizzle}>"
