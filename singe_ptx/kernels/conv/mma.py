"""The plan for a convolution as a product of channels-last operands, with mma.sync."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors
from ..plan import Argument, Plan, Step, Variant
from . import pack
from .arguments import geometry
from .problem import SMALL, Convolution
from .split import add_finish, product_output
from .tiling import MMA_TILES, Sizes, choose_tiling

_CHUNK_BYTES = 16


def plan_mma(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    rows, columns, chunks = conv.height, conv.width, cdiv(conv.group_in, 8)
    if not conv.has_small_counts or 8 * chunks * conv.taps >= SMALL:
        return False
    filters = pack.filters_of(plan, conv, traits)
    images = pack.images_of(plan, conv, traits, pack.is_usable(conv.input, conv))
    reach = (rows.input + rows.kernel * rows.dilation) * columns.input + columns.kernel * columns.dilation
    if max(conv.batch * images.image + reach * images.pixel, filters.image) >= SMALL * _CHUNK_BYTES:
        return False

    least_stages = 2 if traits.arch < 80 else 3
    tiles = [tile for tile in MMA_TILES if least_stages * 128 * (tile.rows + tile.columns) <= traits.shared_bytes]
    tiling = choose_tiling(Sizes(conv.pixels, conv.group_out, conv.groups, cdiv(chunks * conv.taps, 8)), tiles, traits)
    tile, output = tiling.tile, product_output(plan, conv, tiling.splits, range(conv.pixels))
    variant = Variant.of(
        "conv/implicit_mma.ptx",
        traits,
        T=conv.dtype,
        **output.constants(),
        RUN=output.run,
        TILE_M=tile.rows,
        TILE_N=tile.columns,
        PART_M=tile.part[0],
        PART_N=tile.part[1],
        ROOM=traits.shared_bytes,
    )
    arguments: dict[str, Argument] = {
        **output.arguments(),
        **tiling.arguments(),
        **geometry(conv, "input", "stride", "dilation", "first"),
        **divisors(by_output_w=columns.output, by_output_h=rows.output, by_kernel_w=columns.kernel, by_chunks=chunks),
        "input": images.pointer,
        "input_group_stride": images.group,
        "image_stride": images.image // _CHUNK_BYTES,
        "pixel_stride": images.pixel // _CHUNK_BYTES,
        "weight": filters.pointer,
        "weight_group_stride": filters.group,
        "filter_stride": filters.image // _CHUNK_BYTES,
        "tap_stride": filters.pixel // _CHUNK_BYTES,
        "rows": conv.pixels,
        "reduction": 8 * chunks * conv.taps,
        "group_out": conv.group_out,
    }
    grid = tiling.down * tiling.across * conv.groups * tiling.splits
    why = f"channels come in chunks of 8; the cheapest cut is {tiling}"
    plan.steps.append(Step.of(variant, grid, arguments, why, spreads=True))
    if tiling.splits > 1:
        add_finish(plan, conv, output, range(conv.pixels), traits)
    return True
