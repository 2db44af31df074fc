"""The launch of each dense kernel, once its tiling is settled."""

from functools import lru_cache

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisor
from ..plan import Argument, Pointer, Step, Variant
from ..stored import Stored
from ..tiles.epilogue import Epilogue, array_arguments
from ..tiles.tma import clipping_map, interleaved_map, is_within_tma_limits, tensor_map
from .planes import PLANES, Flags
from .problem import Product
from .tiling import CACHED_CHOICES, Tiling

_BAND_ROWS = 2048
_MOST_UNSTAGED_RESULTS = 64 * 64
FEW_ROWS = 16  # and the columns that a block of that kernel makes


def _operands(product: Product) -> dict[str, Argument]:
    return array_arguments("lhs", product.lhs) | array_arguments("rhs", product.rhs) | product.epilogue.arguments()


def _extent(product: Product) -> dict[str, Argument]:
    """It follows the epilogue's arguments, since rows of partial sums are padded past the product's columns."""
    return {
        "masked_rows": Pointer("masked_rows") if product.is_masked else 0,
        "rows": product.rows,
        "columns": product.columns,
    }


def work_arguments(product: Product, tiling: Tiling) -> dict[str, Argument]:
    down, across = tiling.counts(product)
    # A mask leaves the first rows. Going across first deals their tiles out evenly.
    band = 1 if product.is_masked else min(down, max(1, _BAND_ROWS * down // product.rows))
    return _extent(product) | _schedule(tiling, int(down), across, int(band), product.reduction)


@lru_cache(maxsize=CACHED_CHOICES)
def _schedule(tiling: Tiling, down: int, across: int, band: int, reduction: int) -> dict[str, Argument]:
    """For work_parameters in ptx/lib/schedule.ptx."""
    return {
        "reduction": reduction,
        "split_length": tiling.split_length,
        "splits": divisor(tiling.splits),
        "slab_tiles": divisor(down * across),
        "band_tiles": divisor(band * across),
        "band_height": divisor(band),
        "last_band_height": divisor(down % band or band),
        "whole_bands": down // band,
        "band_rows": band * tiling.tile.rows * tiling.tile.cluster,
    }


def _constants(product: Product, tiling: Tiling) -> dict[str, object]:
    return {
        **product.epilogue.constants(),
        "LHS_K_MAJOR": product.lhs_k_major,
        "RHS_K_MAJOR": product.rhs_k_major,
        "INTERLEAVED": int(product.is_interleaved),
        "TILE_M": tiling.tile.rows,
        "TILE_N": tiling.tile.columns,
    }


def why_tiled(reason: str, pieces: int, tiling: Tiling) -> str:
    split = f", with the reduction in {tiling.splits} parts" if tiling.splits > 1 else ""
    blocks = pieces * tiling.tile.cluster * tiling.tile.abreast
    return f"{reason}; the cheapest cut is {blocks} tile(s) of {tiling.tile.rows} x {tiling.tile.columns}{split}"


def wgmma_step(
    product: Product, tiling: Tiling, traits: Traits, planes: tuple[Stored, Stored, Flags] | None = None
) -> Step:
    tile, epilogue, store = tiling.tile, product.epilogue, wgmma_store(product)
    is_bare = epilogue == Epilogue(product.out) and product.out.dtype == "f32"
    is_small = tile.rows * tile.columns <= _MOST_UNSTAGED_RESULTS and tiling.pieces(product) <= tile.clusters(traits)
    if is_bare and is_small and store == "tma":
        store = "fragments"
    lhs, rhs = planes[:2] if planes else (product.lhs, product.rhs)
    down, across, pieces = tile.cluster, tile.abreast, tiling.pieces(product)
    # TMA is slow to fill whole rows with zeros, so a K-major box is no higher than its matrix.
    height = min(tile.rows, product.rows) if product.lhs_k_major and across == 1 else tile.rows
    width = min(tile.columns, product.columns) if product.rhs_k_major and down == 1 else tile.columns
    lhs_box = 64, (height if product.lhs_k_major else 64) // across
    rhs_box, chunk = (64, (width if product.rhs_k_major else 64) // down), 32 >> epilogue.gated
    make_map = clipping_map if product.is_masked else tensor_map
    out_map = make_map(product.out, (chunk, 16), chunk * product.out.layout.itemsize) if store == "tma" else None
    arguments = {
        **epilogue.arguments(out_map),
        **work_arguments(product, tiling),
        "lhs_map": tensor_map(lhs, lhs_box),
        "lhs_share": lhs_box[1],
        "lhs_sharers": 1 + (1 << down),
        "rhs_map": interleaved_map(rhs, rhs_box) if product.is_interleaved else tensor_map(rhs, rhs_box),
        "rhs_share": rhs_box[1],
        "rhs_sharers": (1 << down) - 1,
        "sharing": (across > 1) + 2 * (down > 1),
        "cluster_rows": tile.rows * down,
        "cluster_columns": tile.columns * across,
        "loaded_bytes": (PLANES if planes else 1) * 128 * (height + width),
        "pieces": pieces,
    }
    if planes:
        arguments |= {"flags": planes[2].pointer, "flag_count": planes[2].words}
    variant = Variant.of(
        "gemm/dense_wgmma.ptx",
        traits,
        T=lhs.dtype,
        PLANES=PLANES if planes else 1,
        **_constants(product, tiling),
        STORE=store,
        CLIPS=int(product.is_masked and store == "tma"),
        KEEPS=int(store == "tma" and product.waits_for_residual),
        BLOCKS=tile.blocks,
        ROOM=traits.shared_bytes_each(tile.blocks),
    )
    grid = down * min(tile.clusters(traits) * tiling.together(product, traits), pieces), across
    return Step.of(
        variant, grid, arguments, why_tiled("Hopper has wgmma and TMA", pieces, tiling), cluster=(down, across)
    )


def wgmma_store(product: Product) -> str:
    out, residual = product.out, product.epilogue.residual
    is_aligned = out.has_aligned_rows and (not residual or residual.has_aligned_rows)
    if is_aligned and out.has_whole_chunks and is_within_tma_limits(out):
        return "tma"
    return "runs" if is_aligned or product.epilogue.gated else "elements"


def _pipelined_step(
    file: str,
    product: Product,
    tiling: Tiling,
    traits: Traits,
    why: str,
    extra: dict[str, Argument] | None = None,
    **constants: object,
) -> Step:
    """Of a kernel built on ptx/gemm/parts/pipeline.ptx."""
    part_rows, part_columns = tiling.tile.part
    constants |= _constants(product, tiling) | {"PART_M": part_rows, "PART_N": part_columns}
    variant = Variant.of(file, traits, **constants, ROOM=traits.shared_bytes)
    arguments = {**_operands(product), **work_arguments(product, tiling), **(extra or {})}
    pieces = tiling.pieces(product)
    return Step.of(variant, pieces, arguments, why_tiled(why, pieces, tiling), spreads=True)


def mma_step(product: Product, tiling: Tiling, traits: Traits) -> Step:
    why = f"sm_{traits.arch} has mma.sync for {product.lhs.dtype}"
    return _pipelined_step("gemm/dense_mma.ptx", product, tiling, traits, why, T=product.lhs.dtype)


def mma_f64_step(product: Product, tiling: Tiling, traits: Traits) -> Step:
    why = f"sm_{traits.arch} has mma.sync for f64"
    unit = 2 if product.lhs.has_whole_chunks and product.rhs.has_whole_chunks else 1
    return _pipelined_step("gemm/dense_mma_f64.ptx", product, tiling, traits, why, UNIT=unit)


def fma_step(product: Product, tiling: Tiling, traits: Traits, why: str, flags: Flags | None = None) -> Step:
    extra: dict[str, Argument] = {"flags": flags.pointer if flags else 0, "flag_count": flags.words if flags else 0}
    unit = 4 if product.rhs.dtype == "f32" and not product.rhs_k_major and product.rhs.has_whole_chunks else 1
    return _pipelined_step(
        "gemm/dense_fma.ptx", product, tiling, traits, why, extra, T=product.lhs.dtype, RHS_UNIT=unit
    )


def sum_step(product: Product, partial: Stored, splits: int, traits: Traits) -> Step:
    variant, runs = Variant.of("gemm/sum_splits.ptx", traits, **product.epilogue.constants()), partial.row_bytes // 16
    arguments = {
        **array_arguments("partial", partial),
        **product.epilogue.arguments(),
        **_extent(product),
        "splits": splits,
        "rows_down": divisor(product.rows),
        "runs_across": divisor(runs),
        "batches": product.batches,
    }
    grid = cdiv(product.batches * product.rows * runs, variant.exports["THREADS"])
    return Step.of(variant, grid, arguments, f"the {splits} parts of the reduction are added in a fixed order")


def few_rows_step(product: Product, traits: Traits) -> Step:
    tiles = cdiv(product.columns, FEW_ROWS)
    blocks = tiles * product.batches
    warps = 4 if product.reduction <= 1024 and blocks > 4 * traits.sm_count else 8
    variant = Variant.of("gemm/few_rows.ptx", traits, T=product.lhs.dtype, **product.epilogue.constants(), WARPS=warps)
    arguments = {**_operands(product), **_extent(product), "reduction": product.reduction, "slab_tiles": divisor(tiles)}
    why = "a few rows times weights stored [columns, reduction] are bound by reading them"
    return Step.of(variant, blocks, arguments, why)


def matvec_step(product: Product, traits: Traits) -> Step:
    variant = Variant.of("gemm/matvec.ptx", traits, T=product.lhs.dtype, **product.epilogue.constants())
    arguments = {
        **product.epilogue.arguments(),
        "lhs": product.lhs.pointer,
        "rhs": product.rhs.pointer,
        "rhs_row_stride": product.rhs.row_bytes,
        "chunks": product.reduction * product.lhs.layout.itemsize // 16,
    }
    why = "one row times weights stored [columns, reduction] is bound by reading them"
    return Step.of(variant, cdiv(product.columns, variant.exports["WARPS"]), arguments, why)
