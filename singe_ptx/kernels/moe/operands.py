"""Copies in scratch memory of the operands that the tensor-core kernels cannot read as they lie."""

from ...devices.traits import Traits
from ..plan import SPARE_SCRATCH_BYTES, Plan
from ..tiles.repack import repack, repacked_bytes, transpose, transposed_bytes
from .problem import Groups, RoutedProduct


def straightened(plan: Plan, product: RoutedProduct, traits: Traits, aligns: bool) -> RoutedProduct:
    """The product with lhs stored by rows and, if it `aligns`, with aligned operands, as far as scratch allows."""
    if isinstance(product.segments, Groups) or not product.reduction:
        return product
    lhs, rhs = product.lhs, product.rhs
    room = SPARE_SCRATCH_BYTES // 2 + sum(each.layout.span * each.layout.itemsize for each in (product.out, lhs, rhs))
    if lhs.transposed:
        if transposed_bytes(lhs) <= room:
            lhs = transpose(plan, lhs, traits)
    elif aligns and not lhs.has_aligned_rows and repacked_bytes(lhs) <= room:
        lhs = repack(plan, lhs, traits)
    # With fewer rows than experts, most of a copy of rhs would never be read.
    is_all_read = product.segments.positions >= rhs.layout.shape[0]
    if aligns and not rhs.has_aligned_rows and is_all_read and plan.scratch_bytes + repacked_bytes(rhs) <= room:
        rhs = repack(plan, rhs, traits)
    return product if lhs is product.lhs and rhs is product.rhs else product._replace(lhs=lhs, rhs=rhs)
