"""The plan for a convolution of images with at most 4 channels, on the tensor cores."""

from ...devices.traits import MAX_GRID, WARP, Traits
from ..arithmetic import cdiv, divisors
from ..plan import Argument, Plan, Step, Variant
from .arguments import Output, image_groups
from .pieces import Pieces
from .problem import SMALL, Convolution

MOST_CHANNELS = 4
_FEW_TAPS = 16  # for which gathering is faster, unless pieces are whole channels-last rows with a short stride


def plan_stem(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    columns, images, filters = conv.width, conv.input, conv.weight
    output, tile_channels = Output.of(conv), 64 if -conv.group_out % 64 < 32 else 32
    run = 4 if conv.out.itemsize == 4 or (conv.residual and conv.residual.itemsize == 4) else 8
    variant = Variant.of(
        "conv/stem.ptx",
        traits,
        T=conv.dtype,
        **output.constants(),
        RUN=run,
        INPUTS=conv.group_in,
        TILE_N=tile_channels,
    )
    limits, group_tiles = variant.exports, cdiv(conv.group_out, tile_channels)
    pieces = Pieces.within(conv, limits["MOST_WARPS"] * limits["TILE_M"], limits["PATCH_CELLS"])
    if not pieces or (conv.taps <= _FEW_TAPS and (pieces.across > 1 or columns.stride > 2 or not conv.channels_last)):
        return False
    vector = 16 // conv.out.itemsize
    if conv.channels_last:
        is_aligned = conv.out.has_aligned_pixels(vector, conv.group_out)
    else:
        starts = conv.output_pixels, pieces.height * columns.output * (pieces.down > 1)
        is_aligned = conv.out.has_aligned_planes(vector, *starts)
    if not (
        is_aligned
        and conv.taps <= limits["MOST_TAPS"]
        and conv.has_small_counts
        and max(conv.input_pixels * images.pixel, conv.group_out * filters.image) < SMALL
        and conv.groups * group_tiles <= MAX_GRID[1]
    ):
        return False

    warps = cdiv(pieces.height * pieces.width, limits["TILE_M"])
    arguments: dict[str, Argument] = {
        **output.arguments(),
        **image_groups(conv),
        **pieces.arguments(),
        **divisors(by_most_taps=limits["MOST_TAPS"], by_kernel_w=columns.kernel, group_tiles=group_tiles),
        "input_channel_stride": 2 * images.channel,
        "input_step": images.pixel,
        "input_pitch": images.pixel * columns.input,
        "weight": filters.pointer,
        "weight_slab_stride": 0,
        "weight_row_stride": 2 * conv.group_out * filters.image,
        "weight_channel_stride": 2 * filters.channel,
        "weight_step": filters.pixel,
        "weight_pitch": filters.image,
        "pieces": pieces.total,
        "group_out": conv.group_out,
        "taps": conv.taps,
    }
    resident = min(limits["BLOCKS"] * limits["MOST_WARPS"] // warps, traits.shared_bytes // limits["SHARED_BYTES"])
    grid = (
        min(pieces.total, max(1, resident * traits.sm_count // (conv.groups * group_tiles))),
        conv.groups * group_tiles,
    )
    why = f"{conv.group_in} input channel(s); a block takes {pieces}"
    plan.steps.append(Step(variant, grid, WARP * warps, arguments, why, limits["SHARED_BYTES"]))
    return True
