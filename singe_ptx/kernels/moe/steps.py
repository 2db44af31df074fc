"""The launch of each routed kernel."""

from ...devices.protocol import TensorShape
from ...devices.traits import Traits
from ..fp8.problem import BLOCK, scale_arguments
from ..plan import Argument, Plan, Pointer, Step, TensorMap, Variant
from ..tiles.tma import is_within_tma_limits, tensor_map
from ..varying import for_each_count
from .problem import Groups, RoutedProduct
from .segments import list_segments, most_tiles, typical_rows
from .tiling import choose_tiling

_TILE = 128  # both sides of a tile in the kernels without TMA
_WIDE_TILE, _LEAST_WIDE_WAVES = 256, 4
SHORT_SPAN = 32  # of the reduction: mma.sync cannot change its scales more often


def _arguments(plan: Plan, product: RoutedProduct, traits: Traits, has_layouts: bool) -> dict[str, Argument]:
    """Those that every kernel takes alike."""
    (listing, layouts), routing = list_segments(plan, product, traits), product.routing
    arguments: dict[str, Argument] = {
        **listing._asdict(),
        "columns": product.columns,
        "indices": routing.indices or 0,
        "index_limit": routing.index_limit,
        "top_k": routing.top_k,
        "scatters": int(routing.scatters),
        "factors": Pointer(routing.factors) if routing.factors else 0,
        "out": product.out.pointer,
        "out_stride": product.out.row_bytes,
        "reduction": product.reduction,
    }
    if bias := product.gating and product.gating.bias:
        arguments["bias"], arguments["bias_stride"] = bias.pointer, bias.row_bytes
    if product.scales:
        arguments |= scale_arguments(*product.scales)
    if has_layouts:
        lhs, rhs = product.lhs, product.rhs
        arguments |= {
            "lhs": lhs.pointer,
            "lhs_stride": lhs.layout.itemsize if lhs.transposed else lhs.row_bytes,
            "rhs": rhs.pointer,
            "rhs_stride": rhs.row_bytes,
            "expert_stride": rhs.batch_bytes,
            "layouts": layouts,
        }
    return arguments


def _gating_constants(product: RoutedProduct) -> dict[str, object]:
    act, bias = product.gating or ("none", None)
    return {"GATED": int(bool(product.gating)), "ACT": act, "BIAS": bias.dtype if bias else "none"}


def _rhs_map(product: RoutedProduct, depth: int) -> TensorMap:
    base, tensor = tensor_map(product.rhs, (depth, 64))
    if not product.gating:
        return TensorMap(base, tensor)
    # A box has a run of gates and then their factors, again and again.
    (row, expert), columns, run = tensor.strides, product.columns, 1 if product.scales else 8
    shape, strides = (tensor.shape[0], run, 2, columns // run, tensor.shape[2]), (row, columns * row, run * row, expert)
    return TensorMap(base, TensorShape(tensor.itemsize, shape, strides, (depth, run, 2, 32 // run, 1), 128))


def add_hopper(plan: Plan, product: RoutedProduct, traits: Traits) -> None:
    height, width, stages, cluster = choose_tiling(product, traits)
    lhs, gathers, depth = product.lhs, product.routing.top_k > 0, 128 // product.lhs.layout.itemsize
    arguments = _arguments(plan, product, traits, has_layouts=False)
    arguments["rhs_map"] = _rhs_map(product, depth)
    if gathers:
        arguments["lhs"], arguments["lhs_stride"] = lhs.pointer, lhs.row_bytes
    else:
        arguments["lhs_map"] = tensor_map(lhs, (depth, 32))
    constants = _gating_constants(product) | {
        "GATHER": int(gathers),
        "WIDTH": width,
        "STAGES": stages,
        "CLUSTER": cluster,
    }
    if product.scales:
        out, chunk = product.out, 32 >> bool(product.gating)
        constants["MAPS"] = int(not product.routing.scatters and out.has_whole_chunks and is_within_tma_limits(out))
        if constants["MAPS"]:
            arguments["out_map"] = tensor_map(out, (chunk, 16), chunk * out.layout.itemsize)
        constants["BY_CHANNEL"] = int(not product.scales.rhs.has_blocks_for_wgmma(bool(product.gating)))
        variant = Variant.of(
            "moe/scaled_wgmma.ptx", traits, OUT=product.out.dtype, ROOM=traits.shared_bytes, **constants
        )
    else:
        if not gathers:
            del arguments["top_k"]
        k_major = int(product.rhs.transposed)
        variant = Variant.of(
            "moe/routed_wgmma.ptx", traits, T=lhs.dtype, RHS_K_MAJOR=k_major, HEIGHT=height, **constants
        )
    why = _why_wgmma(typical_rows(product))
    grid = cluster * min(traits.sm_count // cluster, most_tiles(product, height * cluster, width))
    plan.steps.append(Step.of(variant, grid, arguments, why))


@for_each_count
def _why_wgmma(rows: int) -> str:
    return f"Hopper, with operands that TMA can reach, and about {rows} rows to a segment"


def _plain_constants(product: RoutedProduct) -> dict[str, object]:
    types = {"T": product.lhs.dtype, "OUT": product.out.dtype}
    return {**types, "RHS_K_MAJOR": int(product.rhs.transposed), **_gating_constants(product)}


def _suits_wide_tiles(product: RoutedProduct, traits: Traits) -> bool:
    """They ask less of the L2, but are slow on misaligned groups, at which the host's sizes can only hint."""
    if not (traits.has_wgmma and isinstance(product.segments, Groups)) or product.columns < 4 * _WIDE_TILE:
        return False
    sizes = product.columns, product.lhs.layout.size, product.rhs.layout.size
    fills_waves = product.out.layout.size >= _LEAST_WIDE_WAVES * traits.sm_count * _TILE * _WIDE_TILE
    return fills_waves and not any(size % 8 for size in sizes)


def add_mma(plan: Plan, product: RoutedProduct, traits: Traits, why: str) -> None:
    if scales := product.scales:
        span = BLOCK if scales.lhs.changes_only_at(BLOCK) else SHORT_SPAN
        cores = "fp8" if traits.has_fp8_mma else "mma"
    else:
        span, cores = 0, "wgmma" if traits.has_wgmma else "mma"
    width = _WIDE_TILE if _suits_wide_tiles(product, traits) else _TILE
    constants = _plain_constants(product) | {"SPAN": span, "CORES": cores, "WIDTH": width, "ROOM": traits.shared_bytes}
    variant, arguments = Variant.of("moe/routed_mma.ptx", traits, **constants), _arguments(plan, product, traits, True)
    grid = min(variant.exports["BLOCKS"] * traits.sm_count, most_tiles(product, _TILE, width))
    plan.steps.append(Step.of(variant, grid, arguments, why))


def add_fma(plan: Plan, product: RoutedProduct, traits: Traits, why: str) -> None:
    variant, lhs = Variant.of("moe/routed_fma.ptx", traits, **_plain_constants(product)), product.lhs
    arguments = _arguments(plan, product, traits, has_layouts=True)
    arguments["lhs_step"] = lhs.row_bytes if lhs.transposed else lhs.layout.itemsize
    plan.steps.append(Step.of(variant, min(2 * traits.sm_count, most_tiles(product, _TILE, _TILE)), arguments, why))
