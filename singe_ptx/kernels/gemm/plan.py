"""Chooses the kernel for a dense product."""

from ...devices.protocol import TensorShape
from ...devices.traits import Traits
from ..plan import Plan, Pointer, Step, TensorMap, Variant, cdiv, round_up
from .inference import Stored
from .problem import Product

# These mirror ptx/gemm/parts.
_BOX_BYTES = 64 * 64 * 2
_STAGING_BYTES = 8 * 4096
_BARRIER_BYTES = 16

_STAGES = {256: 4, 128: 6}  # by tile width: what fits in shared memory
_NARROW_TILE_COST = 0.6  # of a wide one: half the arithmetic, but two thirds of the loads
_MAX_TMA_LENGTH = 2**31 - 1024  # coordinates are signed, and tiles overhang


def plan_product(product: Product, traits: Traits) -> Plan:
    if not product.out.layout.size:
        return Plan()
    obstacle = _wgmma_obstacle(product, traits)
    return Plan([_fma_step(product, traits, obstacle) if obstacle else _wgmma_step(product, traits)])


def _wgmma_obstacle(product: Product, traits: Traits) -> str:
    if not traits.has_wgmma:
        return f"sm_{traits.arch} has no wgmma"
    if not product.reduction:
        return "the reduction is empty"
    for matrix in (product.lhs, product.rhs, product.out):
        height, width = matrix.layout.shape
        if matrix.layout.misalignment or (height > 1 and matrix.row_bytes % 16):
            return f"the rows of {matrix.name} are not aligned to 16 bytes, as TMA needs"
        if matrix.layout.strides[0] < width or max(height, width) > _MAX_TMA_LENGTH or matrix.row_bytes >= 2**40:
            return f"TMA cannot describe the layout of {matrix.name}"
    if product.columns % 4:
        return "TMA would write past the end of each row of out"
    return ""


def _tensor_map(matrix: Stored, box: tuple[int, int]) -> TensorMap:
    layout = matrix.layout
    tensor = TensorShape(layout.itemsize, layout.shape[::-1], (round_up(matrix.row_bytes, 16),), box, swizzle=128)
    return TensorMap(Pointer(matrix.name), tensor)


def _wgmma_step(product: Product, traits: Traits) -> Step:
    cluster = 2 if product.rows > 128 else 1
    tile_rows, clusters = cdiv(product.rows, 128 * cluster), traits.sm_count // cluster
    waves = {width: cdiv(tile_rows * cdiv(product.columns, width), clusters) for width in _STAGES}
    width = 128 if _NARROW_TILE_COST * waves[128] < waves[256] else 256
    tile_columns, stages = cdiv(product.columns, width), _STAGES[width]
    variant = Variant.of(
        "gemm/dense_wgmma.ptx",
        traits,
        T=product.lhs.dtype,
        LHS_K_MAJOR=product.lhs_k_major,
        RHS_K_MAJOR=product.rhs_k_major,
        TILE_N=width,
        STAGES=stages,
        CLUSTER=cluster,
    )
    return Step(
        variant,
        grid=cluster * min(clusters, tile_rows * tile_columns),
        block=384,
        shared_bytes=stages * ((2 + width // 64) * _BOX_BYTES + _BARRIER_BYTES) + _STAGING_BYTES,
        arguments={
            "lhs_map": _tensor_map(product.lhs, (64, 64)),
            "rhs_map": _tensor_map(product.rhs, (64, 64)),
            "out_map": _tensor_map(product.out, (32, 16)),
            "tile_rows": tile_rows,
            "tile_columns": tile_columns,
            "reduction": product.reduction,
        },
        why=f"Hopper, and TMA can reach all three matrices; tiles of 128 x {width} take {waves[width]} wave(s)",
    )


def _fma_step(product: Product, traits: Traits, why: str) -> Step:
    matrices = {"out": product.out, "lhs": product.lhs, "rhs": product.rhs}
    variant = Variant.of(
        "gemm/dense_fma.ptx",
        traits,
        T=product.lhs.dtype,
        LHS_K_MAJOR=product.lhs_k_major,
        RHS_K_MAJOR=product.rhs_k_major,
    )
    return Step(
        variant,
        grid=cdiv(product.rows, 128) * cdiv(product.columns, 128),
        block=256,
        arguments={
            **{role: Pointer(matrix.name) for role, matrix in matrices.items()},
            **{f"{role}_stride": matrix.row_bytes for role, matrix in matrices.items()},
            "rows": product.rows,
            "columns": product.columns,
            "reduction": product.reduction,
        },
        why=why,
    )
