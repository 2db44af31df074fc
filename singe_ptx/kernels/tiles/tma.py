"""Tensor maps of matrices."""

from ...devices.protocol import TensorShape
from ..plan import TensorMap
from ..stored import Stored

_MAX_LENGTH = 2**31 - 1024  # coordinates are signed, and tiles overhang
_MAX_STRIDE = 2**40 - 16


def is_within_tma_limits(matrix: Stored) -> bool:
    """TMA also needs `has_aligned_rows`, and for a store `has_whole_chunks`."""
    layout = matrix.layout
    return max(layout.shape) <= _MAX_LENGTH and max(layout.strides) * layout.itemsize <= _MAX_STRIDE


def tensor_map(matrix: Stored, box: tuple[int, int], swizzle: int = 128) -> TensorMap:
    """`box` is (width, height) as stored. Each leading axis is a further coordinate."""
    itemsize, shape = matrix.layout.itemsize, matrix.layout.shape
    # Only the stride of an axis of length 1, which is never used, can need rounding.
    strides = tuple([(stride * itemsize + 15) & -16 for stride in matrix.layout.strides[-2::-1]])
    return TensorMap(matrix.pointer, TensorShape(itemsize, shape[::-1], strides, (*box, 1, 1)[: len(shape)], swizzle))


def clipping_map(matrix: Stored, box: tuple[int, int], swizzle: int) -> TensorMap:
    """For stores that keep only a box's first rows. Their coordinates are (column, dropped rows, end row, slab).

    Two axes both step by a row. The first is as long as the box, so the rows that are pushed past its end are dropped.
    """
    base, tensor = tensor_map(matrix, box, swizzle)
    (width, rows, slabs), (row_stride, slab_stride) = tensor.shape, tensor.strides
    shape, strides = (width, box[1], rows + 1, slabs), (row_stride, row_stride, slab_stride)
    return TensorMap(
        base.advanced(-box[1] * row_stride), TensorShape(tensor.itemsize, shape, strides, (*box, 1, 1), swizzle)
    )


def interleaved_map(halves: Stored, box: tuple[int, int]) -> TensorMap:
    """Its boxes take their rows from the two slabs in turn, so that each gate's sum lies beside its other factor's."""
    base, tensor = tensor_map(halves, box)
    (width, rows, two, *outer), (row_stride, half_stride, *strides) = tensor.shape, tensor.strides
    shape, sides = (width, two, rows, *outer), (box[0], 2, box[1] // 2, *tensor.box[3:])
    return TensorMap(base, TensorShape(tensor.itemsize, shape, (half_stride, row_stride, *strides), sides, 128))
