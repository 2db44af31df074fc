"""Copies in scratch memory of the operands that the tensor-core kernels cannot read as they lie."""

from dataclasses import replace

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..gemm.repack import repack, repacked_bytes
from ..plan import SPARE_SCRATCH_BYTES, Plan, Step, Variant
from ..stored import Stored
from .problem import Groups, RoutedProduct

_SQUARE = 64


def straightened(plan: Plan, product: RoutedProduct, traits: Traits, aligns: bool) -> RoutedProduct:
    """The product with lhs stored by rows and, if it `aligns`, with aligned operands, as far as scratch allows."""
    if isinstance(product.segments, Groups) or not product.reduction:
        return product
    lhs, rhs = product.lhs, product.rhs
    room = SPARE_SCRATCH_BYTES // 2 + sum(each.layout.span * each.layout.itemsize for each in (product.out, lhs, rhs))
    if lhs.transposed:
        if _transposed_layout(lhs).span * lhs.layout.itemsize <= room:
            lhs = _transpose(plan, lhs, traits)
    elif aligns and not lhs.has_aligned_rows and repacked_bytes(lhs) <= room:
        lhs = repack(plan, lhs, traits)
    # With fewer rows than experts, most of a copy of rhs would never be read.
    is_all_read = product.segments.positions >= rhs.layout.shape[0]
    if aligns and not rhs.has_aligned_rows and is_all_read and plan.scratch_bytes + repacked_bytes(rhs) <= room:
        rhs = repack(plan, rhs, traits)
    return replace(product, lhs=lhs, rhs=rhs)


def _transposed_layout(matrix: Stored) -> Layout:
    reduction, rows = matrix.layout.shape
    return Layout(matrix.dtype, (rows, reduction), (round_up(reduction, 16 // matrix.layout.itemsize), 1))


def _transpose(plan: Plan, matrix: Stored, traits: Traits) -> Stored:
    layout = _transposed_layout(matrix)
    (rows, reduction), packed = layout.shape, plan.reserve(layout.span * layout.itemsize)
    copy = Stored(packed.name, layout, offset=packed.offset)
    step = Step(
        Variant.of("moe/transpose.ptx", traits, BITS=8 * layout.itemsize),
        grid=cdiv(rows, _SQUARE) * cdiv(reduction, _SQUARE),
        block=(32, 8),
        arguments={
            "packed": packed,
            "source": matrix.pointer,
            "packed_stride": copy.row_bytes,
            "source_stride": matrix.row_bytes,
            "rows": rows,
            "reduction": reduction,
        },
        why=f"{matrix.name} is stored transposed, and a segment may start at any of its rows",
    )
    plan.steps.append(step)
    return copy
