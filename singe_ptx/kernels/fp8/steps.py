"""The launch of each dense fp8 kernel. A `product` is the layer's, or has partial sums in place of its epilogue."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisor
from ..gemm.problem import Product
from ..gemm.steps import wgmma_store, why_tiled, work_arguments
from ..gemm.tiling import Tiling
from ..plan import Argument, Pointer, Step, Variant
from ..tiles.epilogue import array_arguments
from ..tiles.tma import interleaved_map, tensor_map
from .problem import BLOCK, Layer, Scaled, scale_arguments


def _work(product: Product, tiling: Tiling) -> dict[str, Argument]:
    arguments = work_arguments(product, tiling)
    del arguments["masked_rows"]
    return arguments


def _staging_bytes(product: Product, store: str) -> int:
    """For each warp. Two chunks leave the ring the most room."""
    return 2048 if store == "tma" and product.out.layout.itemsize == 2 else 4096


def wgmma_step(layer: Layer, product: Product, tiling: Tiling, traits: Traits) -> Step:
    tile, epilogue, store, by_channel = tiling.tile, product.epilogue, wgmma_store(product), layer.weight.is_by_channel
    blocks, pieces, chunk = tile.cluster, tiling.pieces(product), 32 >> epilogue.gated
    # TMA is slow to fill whole rows with zeros, so a box is no higher than its matrix.
    height, rhs_box = min(tile.rows, product.rows), (BLOCK, tile.columns // blocks)
    out_map = tensor_map(product.out, (chunk, 16), chunk * product.out.layout.itemsize) if store == "tma" else None
    arguments = {
        **epilogue.arguments(out_map),
        **_work(product, tiling),
        **scale_arguments(layer.input, layer.weight, in_blocks=not by_channel),
        "lhs_map": tensor_map(product.lhs, (BLOCK, height)),
        "rhs_map": (interleaved_map if product.is_interleaved else tensor_map)(product.rhs, rhs_box),
        "loaded_bytes": BLOCK * (height + tile.columns),
        "pieces": pieces,
    }
    variant = Variant.of(
        "fp8/dense_wgmma.ptx",
        traits,
        **epilogue.constants(),
        INTERLEAVED=int(product.is_interleaved),
        BY_CHANNEL=int(by_channel),
        TILE_M=tile.rows,
        TILE_N=tile.columns,
        CLUSTER=blocks,
        STAGING=_staging_bytes(product, store),
        ROOM=traits.shared_bytes,
        STORE=store,
    )
    why = why_tiled("Hopper's wgmma takes f8e4m3", pieces, tiling)
    return Step.of(variant, blocks * min(tile.clusters(traits), pieces), arguments, why)


def mma_step(layer: Layer, product: Product, tiling: Tiling, traits: Traits) -> Step:
    arguments = {
        **array_arguments("lhs", product.lhs),
        **array_arguments("rhs", product.rhs),
        **product.epilogue.arguments(),
        **_work(product, tiling),
        **scale_arguments(layer.input, layer.weight),
    }
    variant = Variant.of(
        "fp8/dense_mma.ptx",
        traits,
        **product.epilogue.constants(),
        INTERLEAVED=int(product.is_interleaved),
        NATIVE=int(traits.has_fp8_mma),
        TILE_M=tiling.tile.rows,
        ROOM=traits.shared_bytes,
    )
    why = "mma.sync takes f8e4m3" if traits.has_fp8_mma else "f8e4m3 is widened to f16 for mma.sync"
    pieces = tiling.pieces(product)
    return Step.of(variant, pieces, arguments, why_tiled(why, pieces, tiling), spreads=True)


def decode_step(matrix: Scaled, rows: range, values: Pointer, traits: Traits) -> Step:
    """The rows of its codes are whole chunks, or padded with zeros to that."""
    variant, codes = Variant.of("fp8/decode.ptx", traits), matrix.codes
    across = cdiv(codes.layout.shape[2], 16)
    arguments: dict[str, Argument] = {
        "chunks_across": divisor(across),
        "group_n": divisor(matrix.group_n),
        "codes": codes.pointer.advanced(rows.start * codes.row_bytes),
        "codes_stride": codes.row_bytes,
        "scales": matrix.scales.pointer,
        "scales_stride": matrix.scales.row_bytes,
        "values": values,
        "scale_step": 0 if matrix.is_by_channel else 4,
        "first_row": rows.start,
        "chunks": len(rows) * across,
    }
    why = f"sm_{traits.arch} multiplies many rows faster in bf16"
    return Step.of(variant, cdiv(len(rows) * across, variant.exports["THREADS"]), arguments, why)
