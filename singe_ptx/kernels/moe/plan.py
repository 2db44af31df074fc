"""Chooses the kernel for a routed product."""

from ...devices.traits import Traits
from ...dtypes import HALF
from ..fp8.problem import BLOCK, Scaled
from ..fp8.quantize import quantized
from ..plan import Plan
from ..tiles.tma import is_within_tma_limits
from . import steps
from .operands import straightened
from .problem import Groups, RoutedProduct, Scales
from .segments import typical_rows

_FEWEST_QUANTIZED_ROWS = 17  # to a segment: with fewer, a product that decodes the weights keeps up with memory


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


def repays_quantizing(product: RoutedProduct, weights: Scaled, traits: Traits) -> bool:
    """Whether `add_quantizing` takes these weights, and beats a product that decodes them."""
    if product.is_empty or not product.reduction or typical_rows(product) < _FEWEST_QUANTIZED_ROWS:
        return False
    if traits.has_wgmma:
        return weights.is_by_channel or weights.has_blocks_for_wgmma(bool(product.gating))
    return traits.has_fp8_mma


def add_quantizing(plan: Plan, product: RoutedProduct, weights: Scaled, traits: Traits) -> Plan:
    """With `weights`, which are [expert, column, reduction], in place of rhs. A first step makes lhs f8e4m3 too."""
    lhs, rhs = quantized(plan, product.lhs, BLOCK, traits), weights.codes._replace(transposed=True)
    return add_routed(plan, product._replace(lhs=lhs.codes, rhs=rhs, scales=Scales(lhs, weights)), traits)


def _has_mma(product: RoutedProduct, traits: Traits) -> bool:
    if scales := product.scales:
        return traits.arch >= 80 and scales.lhs.changes_only_at(steps.SHORT_SPAN)
    return traits.has_mma(product.lhs.dtype)


def _type_obstacle(product: RoutedProduct, traits: Traits) -> str:
    if product.lhs.dtype == "f32":
        return "f32 operands keep all their bits"
    if not traits.has_wgmma:
        return f"sm_{traits.arch} has no wgmma"
    if scales := product.scales:
        has_blocks = scales.rhs.is_by_channel or scales.rhs.has_blocks_for_wgmma(bool(product.gating))
        if not (has_blocks and scales.lhs.changes_only_at(BLOCK)):
            return f"the blocks that share a scale are not multiples of {BLOCK}"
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
