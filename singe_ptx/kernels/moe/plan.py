"""Chooses the kernel for a routed product."""

from ...devices.traits import Traits
from ...dtypes import HALF
from ..plan import Plan
from ..tiles.tma import is_within_tma_limits
from . import steps
from .operands import straightened
from .problem import Groups, RoutedProduct

_MMA_SCALE_DEPTH = 32
_SCALE_SQUARE = 128


def plan_routed(product: RoutedProduct, traits: Traits) -> Plan:
    return add_routed(Plan(), product, traits)


def add_routed(plan: Plan, product: RoutedProduct, traits: Traits) -> Plan:
    if product.is_empty:
        return plan
    has_mma = _has_mma(product, traits)
    obstacle = _type_obstacle(product, traits)
    product = straightened(plan, product, traits, aligns=has_mma or not obstacle)
    obstacle = obstacle or _layout_obstacle(product)
    if not obstacle:
        steps.add_hopper(plan, product, traits)
    elif has_mma and not product.lhs.transposed:
        steps.add_mma(plan, product, traits, obstacle)
    else:
        steps.add_fma(plan, product, traits, obstacle)
    return plan


def _has_mma(product: RoutedProduct, traits: Traits) -> bool:
    if scales := product.scales:
        return traits.arch >= 80 and _is_whole(scales.group_k, _MMA_SCALE_DEPTH, product.reduction)
    return traits.has_mma(product.lhs.dtype)


def _is_whole(group: int, unit: int, length: int) -> bool:
    """Whether the scale changes only between units."""
    return group % unit == 0 or group >= length


def _type_obstacle(product: RoutedProduct, traits: Traits) -> str:
    if product.lhs.dtype == "f32":
        return "f32 operands keep all their bits"
    if not traits.has_wgmma:
        return f"sm_{traits.arch} has no wgmma"
    if scales := product.scales:
        sides = (scales.group_n, product.columns), (scales.group_k, product.reduction)
        if not all(_is_whole(group, _SCALE_SQUARE, length) for group, length in sides):
            return f"the blocks that share a scale are not multiples of {_SCALE_SQUARE}"
    return ""


def _layout_obstacle(product: RoutedProduct) -> str:
    if isinstance(product.segments, Groups):
        return "the groups' layouts are on the device, where TMA cannot follow them"
    if not product.reduction:
        return "the reduction is empty"
    if product.lhs.transposed:
        return "a transposed copy of lhs would be too large"
    for matrix in (product.lhs, product.rhs):
        if not matrix.has_aligned_rows:
            return f"the rows of {matrix.name} are not aligned to 16 bytes"
        is_broadcast = any(not stride for _, stride in matrix.layout.axes)
        if is_broadcast or not is_within_tma_limits(matrix) or matrix.row_bytes >= 2**32:
            return f"TMA cannot describe the layout of {matrix.name}"
    if product.lhs.dtype in HALF and not product.out.has_whole_chunks:
        return "the rows of out are not whole, aligned pieces of 16 bytes"
    return ""
