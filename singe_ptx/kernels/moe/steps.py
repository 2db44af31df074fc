"""The launches of each routed kernel: its table of segments, then the product."""

from ...devices.protocol import TensorShape
from ...devices.traits import Traits
from ..plan import Argument, Plan, Pointer, Step, TensorMap, Variant
from ..tiles.tma import tensor_map
from .problem import Ragged, RoutedProduct, Scales, Unsorted
from .segments import Table, add_table, indptr_arguments, most_tiles, typical_rows
from .tiling import choose_tiling

_TILE = 128  # both sides of a tile in the kernels without TMA


def _routing_arguments(product: RoutedProduct, table: Table) -> dict[str, Argument]:
    """With those for the output and the scales, which every kernel takes alike."""
    routing, segments, bias = product.routing, product.segments, product.gating and product.gating.bias
    finding: dict[str, Argument] = {"segments": table.segments}
    if isinstance(segments, Unsorted):
        finding = {"ids": segments.ids.pointer, "experts": segments.count, "segment_columns": product.columns}
    return {
        **finding,
        **({"bias": bias.pointer, "bias_stride": bias.row_bytes} if bias else {}),
        "indices": routing.indices or 0,
        "index_limit": routing.index_limit,
        "top_k": routing.top_k,
        "scatters": int(routing.scatters),
        "factors": Pointer(routing.factors) if routing.factors else 0,
        "out": product.out.pointer,
        "out_stride": product.out.row_bytes,
        "reduction": product.reduction,
        **(_scale_arguments(product.scales) if product.scales else {}),
    }


def _layer_constants(product: RoutedProduct) -> dict[str, object]:
    """Those that only a whole layer varies."""
    act, bias = product.gating or ("none", None)
    ids = product.segments.ids.index_type if isinstance(product.segments, Unsorted) else "none"
    return {"IDS": ids, "GATED": int(bool(product.gating)), "ACT": act, "BIAS": bias.dtype if bias else "none"}


def _rhs_map(product: RoutedProduct, depth: int) -> TensorMap:
    base, tensor = tensor_map(product.rhs, (depth, 64))
    if not product.gating:
        return TensorMap(base, tensor)
    # A box has 8 gates and their 8 factors, four times over.
    (row, expert), columns = tensor.strides, product.columns
    shape, strides = (tensor.shape[0], 8, 2, columns // 8, tensor.shape[2]), (row, columns * row, 8 * row, expert)
    return TensorMap(base, TensorShape(2, shape, strides, (depth, 8, 2, 4, 1), 128))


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


def add_hopper(plan: Plan, product: RoutedProduct, traits: Traits) -> None:
    height, width, stages, cluster = choose_tiling(product, traits)
    segments, sides = product.segments, (height * cluster, width)
    # A plain layer is a ragged product of one segment, which the kernel can read for itself.
    lone = segments if isinstance(segments, Ragged) and segments.count == 1 and not product.gating else None
    table = Table(0, 0, most_tiles(product, *sides)) if lone else add_table(plan, product, traits, *sides)
    lhs, gathers, depth = product.lhs, product.routing.top_k > 0, 128 // product.lhs.layout.itemsize
    arguments = _routing_arguments(product, table)
    arguments |= {"rhs_map": _rhs_map(product, depth), "columns": product.columns}
    if gathers:
        arguments |= {"lhs": lhs.pointer, "lhs_stride": lhs.row_bytes}
    else:
        arguments["lhs_map"] = tensor_map(lhs, (depth, 32))
        arguments |= {} if isinstance(segments, Unsorted) else indptr_arguments(lone)
    constants: dict[str, object] = {"GATHER": int(gathers), "WIDTH": width, "STAGES": stages, "CLUSTER": cluster}
    if product.scales:
        variant = Variant.of("moe/scaled_wgmma.ptx", traits, OUT=product.out.dtype, **constants)
    else:
        k_major = int(product.rhs.transposed)
        constants |= _layer_constants(product)
        variant = Variant.of(
            "moe/routed_wgmma.ptx", traits, T=lhs.dtype, RHS_K_MAJOR=k_major, HEIGHT=height, **constants
        )
        if not gathers:
            del arguments["top_k"]
    why = f"Hopper, with operands that TMA can reach, and about {typical_rows(product)} rows to a segment"
    grid = cluster * min(traits.sm_count // cluster, table.most_tiles)
    plan.steps.append(Step.of(variant, grid, arguments, why))


def add_mma(plan: Plan, product: RoutedProduct, traits: Traits, why: str) -> None:
    table = add_table(plan, product, traits, _TILE, _TILE)
    variant = Variant.of(
        "moe/routed_mma.ptx",
        traits,
        T=product.lhs.dtype,
        OUT=product.out.dtype,
        RHS_K_MAJOR=int(product.rhs.transposed),
        ROOM=traits.shared_bytes,
        **_layer_constants(product),
        WGMMA=int(traits.has_wgmma and not product.scales),
    )
    grid = min(variant.exports["BLOCKS"] * traits.sm_count, table.most_tiles)
    plan.steps.append(Step.of(variant, grid, _operand_arguments(product, table), why))


def add_fma(plan: Plan, product: RoutedProduct, traits: Traits, why: str) -> None:
    table, lhs = add_table(plan, product, traits, _TILE, _TILE), product.lhs
    k_major = int(product.rhs.transposed)
    variant = Variant.of(
        "moe/routed_fma.ptx",
        traits,
        T=lhs.dtype,
        OUT=product.out.dtype,
        RHS_K_MAJOR=k_major,
        **_layer_constants(product),
    )
    arguments = _operand_arguments(product, table)
    arguments["lhs_step"] = lhs.row_bytes if lhs.transposed else lhs.layout.itemsize
    plan.steps.append(Step(variant, min(2 * traits.sm_count, table.most_tiles), 256, arguments, why))
