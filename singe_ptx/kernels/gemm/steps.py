"""The launch of each dense kernel, once its tiling is settled."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisor
from ..plan import Argument, Late, Pointer, Step, Variant
from ..stored import Stored
from .planes import PLANES, Flags
from .problem import Product
from .tiling import Tiling
from .tma import is_within_tma_limits, tensor_map

_STAGING_BYTES = 4096  # for each 16 rows of a tile; as in ptx/gemm/parts/staging.ptx
_BARRIER_BYTES = 16
_BAND_ROWS = 2048
_MAX_STAGES = 10
_PIPELINE_DEPTH = 16  # of the reduction, in a stage of f32 or f64
_MATVEC_WARPS = 4
FEW_ROWS = 16  # and the columns that a block of that kernel makes


def _array(role: str, matrix: Stored) -> dict[str, Argument]:
    return {role: matrix.pointer, f"{role}_slab_stride": matrix.batch_bytes, f"{role}_row_stride": matrix.row_bytes}


def _factors(product: Product) -> dict[str, Argument]:
    return {"alpha": Late("alpha"), "beta": Late("beta")} if product.is_scaled else {"alpha": 1.0, "beta": 0.0}


def _output(product: Product) -> dict[str, Argument]:
    return {**_array("out", product.out), **(_factors(product) if product.out.layout.itemsize > 2 else {})}


def _operands(product: Product) -> dict[str, Argument]:
    return {**_array("lhs", product.lhs), **_array("rhs", product.rhs), **_output(product)}


def _extent(product: Product) -> dict[str, Argument]:
    return {
        "masked_rows": Pointer("masked_rows") if product.is_masked else 0,
        "rows": product.rows,
        "columns": product.columns,
    }


def _work(product: Product, tiling: Tiling) -> dict[str, Argument]:
    down, across = tiling.counts(product)
    # A mask leaves the first rows. Going across first deals their tiles out evenly.
    band = 1 if product.is_masked else min(down, max(1, _BAND_ROWS * down // product.rows))
    return {
        **_extent(product),
        "reduction": product.reduction,
        "split_length": tiling.split_length,
        "splits": divisor(tiling.splits),
        "slab_tiles": divisor(down * across),
        "band_tiles": divisor(band * across),
        "band_height": divisor(band),
        "last_band_height": divisor(down % band or band),
        "whole_bands": down // band,
        "band_rows": band * tiling.tile.rows * tiling.tile.cluster,
    }


def _shape(product: Product, tiling: Tiling) -> dict[str, int]:
    majors = {"LHS_K_MAJOR": product.lhs_k_major, "RHS_K_MAJOR": product.rhs_k_major}
    return {**majors, "TILE_M": tiling.tile.rows, "TILE_N": tiling.tile.columns}


def _why(reason: str, product: Product, tiling: Tiling) -> str:
    split = f", with the reduction in {tiling.splits} parts" if tiling.splits > 1 else ""
    blocks = tiling.pieces(product) * tiling.tile.cluster
    return f"{reason}; the cheapest cut is {blocks} tile(s) of {tiling.tile.rows} x {tiling.tile.columns}{split}"


def wgmma_step(
    product: Product, tiling: Tiling, traits: Traits, planes: tuple[Stored, Stored, Flags] | None = None
) -> Step:
    tile, out, store = tiling.tile, product.out, _wgmma_store(product)
    lhs, rhs = planes[:2] if planes else (product.lhs, product.rhs)
    arguments = {**_work(product, tiling), "pieces": tiling.pieces(product)}
    # TMA is slow to fill whole rows with zeros, so a K-major box is no higher than its matrix.
    height = min(tile.rows, product.rows) if product.lhs_k_major else tile.rows
    width = min(tile.columns, product.columns) if product.rhs_k_major and tile.cluster == 1 else tile.columns
    arguments["lhs_map"] = tensor_map(lhs, (64, height if product.lhs_k_major else 64))
    arguments["rhs_map"] = tensor_map(rhs, (64, (width if product.rhs_k_major else 64) // tile.cluster))
    arguments["loaded_bytes"] = (PLANES if planes else 1) * 128 * (height + width)
    arguments |= {"out_map": tensor_map(out, (32, 16))} if store == "tma" else _output(product)
    if planes:
        arguments |= {"flags": planes[2].pointer, "flag_count": planes[2].words}
    consumers, plane_count = cdiv(tile.rows, 64), PLANES if planes else 1
    stage_bytes = plane_count * 128 * (tile.rows + tile.columns) + _BARRIER_BYTES
    staging_bytes = tile.rows // 16 * _STAGING_BYTES
    stages = min(_MAX_STAGES, (traits.shared_bytes_each(tile.blocks) - staging_bytes) // stage_bytes)
    variant = Variant.of(
        "gemm/dense_wgmma.ptx",
        traits,
        T=lhs.dtype,
        OUT=out.dtype,
        PLANES=plane_count,
        **_shape(product, tiling),
        CLUSTER=tile.cluster,
        STAGES=stages,
        STORE=store,
        BLOCKS=tile.blocks,
    )
    return Step(
        variant,
        grid=tile.cluster * min(max(1, traits.sm_count // tile.cluster), tiling.pieces(product)),
        block=128 + 128 * consumers,
        shared_bytes=stages * stage_bytes + (0 if store == "direct" else staging_bytes),
        arguments=arguments,
        why=_why("Hopper has wgmma and TMA", product, tiling),
    )


def _wgmma_store(product: Product) -> str:
    out = product.out
    if not out.has_whole_chunks:
        return "elements"
    is_plain = out.dtype == "f32" and not (product.is_scaled or product.is_masked)
    return "tma" if is_plain and is_within_tma_limits(out) else "direct"


def _pipelined_step(
    file: str,
    product: Product,
    tiling: Tiling,
    traits: Traits,
    *,
    threads_per_part: int,
    stage_bytes: int,
    why: str,
    extra: dict[str, Argument] | None = None,
    **constants: object,
) -> Step:
    """Of a kernel built on ptx/gemm/parts/pipeline.ptx."""
    tile, (part_rows, part_columns) = tiling.tile, tiling.tile.part
    stages = min(3 if stage_bytes > 20_000 else 4, traits.shared_bytes // stage_bytes)
    stages = stages if traits.arch >= 80 else 2
    shape = {**_shape(product, tiling), "PART_M": part_rows, "PART_N": part_columns, "STAGES": stages}
    return Step(
        Variant.of(file, traits, **constants, **shape),
        grid=tiling.pieces(product),
        block=threads_per_part * (tile.rows // part_rows) * (tile.columns // part_columns),
        shared_bytes=stages * stage_bytes,
        spreads=True,
        arguments={**_operands(product), **_work(product, tiling), **(extra or {})},
        why=_why(why, product, tiling),
    )


def mma_step(product: Product, tiling: Tiling, traits: Traits) -> Step:
    return _pipelined_step(
        "gemm/dense_mma.ptx",
        product,
        tiling,
        traits,
        threads_per_part=32,
        stage_bytes=128 * (tiling.tile.rows + tiling.tile.columns),
        why=f"sm_{traits.arch} has mma.sync for {product.lhs.dtype}",
        T=product.lhs.dtype,
        OUT=product.out.dtype,
    )


def mma_f64_step(product: Product, tiling: Tiling, traits: Traits) -> Step:
    return _pipelined_step(
        "gemm/dense_mma_f64.ptx",
        product,
        tiling,
        traits,
        threads_per_part=32,
        stage_bytes=(_PIPELINE_DEPTH + 4) * 8 * (tiling.tile.rows + tiling.tile.columns),
        why=f"sm_{traits.arch} has mma.sync for f64",
        UNIT=2 if product.lhs.has_whole_chunks and product.rhs.has_whole_chunks else 1,
    )


def fma_step(product: Product, tiling: Tiling, traits: Traits, why: str, flags: Flags | None = None) -> Step:
    return _pipelined_step(
        "gemm/dense_fma.ptx",
        product,
        tiling,
        traits,
        threads_per_part=1,
        stage_bytes=_PIPELINE_DEPTH
        * max(product.lhs.layout.itemsize, 4)
        * (tiling.tile.rows + tiling.tile.columns + 8),
        why=why,
        extra={"flags": flags.pointer if flags else 0, "flag_count": flags.words if flags else 0},
        T=product.lhs.dtype,
        OUT=product.out.dtype,
        RHS_UNIT=4 if product.rhs.dtype == "f32" and not product.rhs_k_major and product.rhs.has_whole_chunks else 1,
    )


def sum_step(product: Product, partial: Stored, splits: int, traits: Traits) -> Step:
    runs = partial.row_bytes // 16
    return Step(
        Variant.of("gemm/sum_splits.ptx", traits, OUT=product.out.dtype),
        grid=cdiv(product.batches * product.rows * runs, 256),
        block=256,
        arguments={
            **_array("partial", partial),
            **_output(product),
            **_extent(product),
            "splits": splits,
            "rows_down": divisor(product.rows),
            "runs_across": divisor(runs),
            "batches": product.batches,
        },
        why=f"the {splits} parts of the reduction are added in a fixed order",
    )


def few_rows_step(product: Product, traits: Traits) -> Step:
    tiles = cdiv(product.columns, FEW_ROWS)
    blocks = tiles * product.batches
    warps = 4 if product.reduction <= 1024 and blocks > 4 * traits.sm_count else 8
    return Step(
        Variant.of("gemm/few_rows.ptx", traits, T=product.lhs.dtype, OUT=product.out.dtype, WARPS=warps),
        grid=blocks,
        block=32 * warps,
        arguments={
            **_operands(product),
            **_extent(product),
            "reduction": product.reduction,
            "slab_tiles": divisor(tiles),
        },
        why="a few rows times weights stored [columns, reduction] are bound by reading them",
    )


def matvec_step(product: Product, traits: Traits) -> Step:
    return Step(
        Variant.of("gemm/matvec.ptx", traits, T=product.lhs.dtype),
        grid=cdiv(product.columns, _MATVEC_WARPS),
        block=32 * _MATVEC_WARPS,
        arguments={
            **{name: getattr(product, name).pointer for name in ("out", "lhs", "rhs")},
            **_factors(product),
            "rhs_row_stride": product.rhs.row_bytes,
            "columns": product.columns,
            "chunks": product.reduction * product.lhs.layout.itemsize // 16,
        },
        why="one row times weights stored [columns, reduction] is bound by reading them",
    )
