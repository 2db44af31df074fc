"""Chooses the kernel for a routed product."""

from typing import NamedTuple

from ...devices.traits import Traits
from ...dtypes import HALF
from ..arithmetic import cdiv, round_up
from ..gemm.tma import is_within_tma_limits, tensor_map
from ..plan import Argument, Plan, Pointer, Step, Variant
from .operands import straightened
from .problem import Groups, RoutedProduct, Scales
from .segments import Table, add_table, busy_segments, typical_rows

_TILE = 128  # both sides of a tile in the kernels without TMA
_MMA_STAGE_BYTES = 32 * 1024
_MMA_SCALE_BYTES = 4 * 1024
_MMA_SCALE_DEPTH = 32
_SCALE_SQUARE = 128
_SCALED_UNIT = 64  # rows, in which an fp8 tile grows
_SCALE_BATCH_BYTES = 132 * 36
_BARRIER_AND_NOTE_BYTES = 32
_FEW_ROWS = 40  # to a segment: the time is then that of reading rhs, which small tiles share out best

# On a Hopper SM, for 128 bytes of the reduction.
_RESULTS_PER_CYCLE = 32
_CYCLES_PER_LINE = 2.4  # to fetch a row or a column
_NEAR_ENOUGH = 1.08  # a tiling that is preferred wins within this of the best estimate


class Tiling(NamedTuple):
    """Of a Hopper kernel. A cluster's blocks lie on top of each other."""

    height: int
    width: int
    stages: int
    cluster: int = 1


_SHORT, _NARROW = Tiling(64, 128, 9), Tiling(160, 128, 6)
_WIDE, _PAIRED = Tiling(160, 256, 4), Tiling(160, 256, 4, cluster=2)
_SCALED_NARROW, _SCALED_WIDE = Tiling(128, 128, 6), Tiling(128, 256, 4)
_SCALED_PAIRED = Tiling(128, 128, 6, cluster=2)


def plan_routed(product: RoutedProduct, traits: Traits) -> Plan:
    plan = Plan()
    if product.is_empty:
        return plan
    has_mma = _has_mma(product, traits)
    obstacle = _type_obstacle(product, traits)
    product = straightened(plan, product, traits, aligns=has_mma or not obstacle)
    obstacle = obstacle or _layout_obstacle(product)
    if not obstacle:
        _add_hopper(plan, product, traits)
    elif has_mma and not product.lhs.transposed:
        _add_mma(plan, product, traits, obstacle)
    else:
        _add_fma(plan, product, traits, obstacle)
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


def _cycles(product: RoutedProduct, traits: Traits, tiling: Tiling) -> float:
    """What the busiest block spends on each 128 bytes of the reduction, with the rows spread at random."""
    rows, segments = typical_rows(product), busy_segments(product)
    longest = rows + 1.5 * rows**0.5 * (segments > 1)
    down = cdiv(int(longest), tiling.height * tiling.cluster)
    rounds = cdiv(segments * down * cdiv(product.columns, tiling.width), traits.sm_count // tiling.cluster)
    height = round_up(cdiv(rows, down * tiling.cluster), _SCALED_UNIT if product.scales else 1)
    loading = _CYCLES_PER_LINE * (height + tiling.width / tiling.cluster)
    return rounds * max(height * tiling.width / _RESULTS_PER_CYCLE, loading)


def choose_tiling(product: RoutedProduct, traits: Traits) -> Tiling:
    rows = typical_rows(product)
    if rows <= _FEW_ROWS:
        return _SCALED_NARROW if product.scales else _SHORT
    if product.scales:
        candidates = [_SCALED_WIDE, _SCALED_NARROW, _SCALED_PAIRED]
    elif _WIDE.height < rows <= 4 * _WIDE.height:
        # So few tiles share an expert's matrix that it comes from memory, and a cluster fetches it once for two.
        candidates = [_PAIRED, _NARROW]
    else:
        candidates = [_WIDE, _PAIRED, _NARROW]
    cycles = {tiling: _cycles(product, traits, tiling) for tiling in candidates}
    return next(tiling for tiling in candidates if cycles[tiling] <= _NEAR_ENOUGH * min(cycles.values()))


def _routing_arguments(product: RoutedProduct, table: Table) -> dict[str, Argument]:
    """With those for the output and the scales, which every kernel takes alike."""
    routing = product.routing
    return {
        "segments": table.segments,
        "indices": Pointer(routing.indices) if routing.indices else 0,
        "index_limit": routing.index_limit,
        "top_k": routing.top_k,
        "scatters": int(routing.scatters),
        "factors": Pointer(routing.factors) if routing.factors else 0,
        "out": product.out.pointer,
        "out_stride": product.out.row_bytes,
        "reduction": product.reduction,
        **(_scale_arguments(product.scales) if product.scales else {}),
    }


def _scale_arguments(scales: Scales) -> dict[str, Argument]:
    return {
        "lhs_scales": scales.lhs.pointer,
        "lhs_scale_stride": scales.lhs.row_bytes,
        "rhs_scales": scales.rhs.pointer,
        "rhs_scale_stride": scales.rhs.row_bytes,
        "expert_scale_stride": scales.rhs.batch_bytes,
        "group_n": scales.group_n,
        "group_k": scales.group_k,
    }


def _operand_arguments(product: RoutedProduct, table: Table) -> dict[str, Argument]:
    lhs = product.lhs
    return _routing_arguments(product, table) | {
        "lhs": lhs.pointer,
        "lhs_stride": lhs.layout.itemsize if lhs.transposed else lhs.row_bytes,
        "rhs": product.rhs.pointer,
        "rhs_stride": product.rhs.row_bytes,
        "expert_stride": product.rhs.batch_bytes,
        "layouts": table.layouts,
    }


def _add_hopper(plan: Plan, product: RoutedProduct, traits: Traits) -> None:
    height, width, stages, cluster = choose_tiling(product, traits)
    table = add_table(plan, product, traits, height * cluster, width)
    lhs, gathers, depth = product.lhs, product.routing.top_k > 0, 128 // product.lhs.layout.itemsize
    arguments = _routing_arguments(product, table)
    arguments |= {"rhs_map": tensor_map(product.rhs, (depth, 64)), "columns": product.columns}
    if gathers:
        arguments |= {"lhs": lhs.pointer, "lhs_stride": lhs.row_bytes}
    else:
        arguments["lhs_map"] = tensor_map(lhs, (depth, 32))
    constants = {"GATHER": int(gathers), "WIDTH": width, "STAGES": stages, "CLUSTER": cluster}
    shared_bytes = stages * ((height + width) * 128 + _BARRIER_AND_NOTE_BYTES)
    if product.scales:
        variant = Variant.of("moe/scaled_wgmma.ptx", traits, OUT=product.out.dtype, **constants)
        shared_bytes += stages * _SCALE_BATCH_BYTES
    else:
        k_major = int(product.rhs.transposed)
        variant = Variant.of(
            "moe/routed_wgmma.ptx", traits, T=lhs.dtype, RHS_K_MAJOR=k_major, HEIGHT=height, **constants
        )
        if not gathers:
            del arguments["top_k"]
        shared_bytes += 4 * 16 * (width + 16)  # the epilogue's buffers
    why = f"Hopper, with operands that TMA can reach, and about {typical_rows(product)} rows to a segment"
    grid = cluster * min(traits.sm_count // cluster, table.most_tiles)
    plan.steps.append(Step(variant, grid, 384, arguments, why, shared_bytes))


def _add_mma(plan: Plan, product: RoutedProduct, traits: Traits, why: str) -> None:
    table = add_table(plan, product, traits, _TILE, _TILE)
    stage_bytes = _MMA_STAGE_BYTES + (_MMA_SCALE_BYTES if product.scales else 0)
    blocks = 2 if traits.shared_bytes >= 4 * stage_bytes and not product.scales else 1
    stages = min(3, traits.shared_bytes // (blocks * stage_bytes))
    variant = Variant.of(
        "moe/routed_mma.ptx",
        traits,
        T=product.lhs.dtype,
        OUT=product.out.dtype,
        RHS_K_MAJOR=int(product.rhs.transposed),
        STAGES=stages,
        BLOCKS=blocks,
        WGMMA=int(traits.has_wgmma and not product.scales),
    )
    grid = min(blocks * traits.sm_count, table.most_tiles)
    plan.steps.append(Step(variant, grid, 256, _operand_arguments(product, table), why, stages * stage_bytes))


def _add_fma(plan: Plan, product: RoutedProduct, traits: Traits, why: str) -> None:
    table, lhs = add_table(plan, product, traits, _TILE, _TILE), product.lhs
    k_major = int(product.rhs.transposed)
    variant = Variant.of("moe/routed_fma.ptx", traits, T=lhs.dtype, OUT=product.out.dtype, RHS_K_MAJOR=k_major)
    arguments = _operand_arguments(product, table)
    arguments["lhs_step"] = lhs.row_bytes if lhs.transposed else lhs.layout.itemsize
    plan.steps.append(Step(variant, min(2 * traits.sm_count, table.most_tiles), 256, arguments, why))
