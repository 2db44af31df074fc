"""The plan for a convolution as a matrix product on any GPU, of images as they lie."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors, round_up
from ..plan import Argument, Plan, Step, Variant
from .arguments import geometry, image_groups
from .pack import transposed_filters
from .problem import SMALL, Convolution
from .split import add_finish, product_output

_TILE_PIXELS = 128
_LEAST_SLICES_TO_SPLIT, _LEAST_SPAN_SLICES = 10, 3


def has_mma(conv: Convolution, traits: Traits) -> bool:
    return traits.has_mma(conv.dtype) and not conv.sums_too_many


def count_tiles(conv: Convolution, height: int = 64) -> int:
    return conv.groups * cdiv(conv.group_out, height) * cdiv(conv.pixels, _TILE_PIXELS)


def _span(conv: Convolution, traits: Traits, tiles: int, depth: int) -> int:
    """How much of the reduction a block takes: all of it, unless the tiles are too few to fill the GPU."""
    slices = cdiv(conv.reduction, depth)
    splits = min(2 * traits.sm_count // tiles, slices // _LEAST_SPAN_SLICES) if slices >= _LEAST_SLICES_TO_SPLIT else 1
    return depth * cdiv(slices, max(1, splits))


def plan_gather(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    rows, columns, images, mma = conv.height, conv.width, conv.input, has_mma(conv, traits)
    pixel_reach = rows.kernel * rows.dilation * columns.input + columns.kernel * columns.dilation
    if not conv.has_small_counts or conv.group_in * images.channel + pixel_reach * images.pixel >= SMALL // 2:
        return False
    fills_tall_tiles = round_up(conv.group_out, 128) <= 1.2 * round_up(conv.group_out, 64)
    height = 128 if fills_tall_tiles and count_tiles(conv, 128) >= traits.sm_count else 64
    tiles = count_tiles(conv, height)
    span = _span(conv, traits, tiles, depth=32 if mma else 16)
    splits, channels_vary_first = cdiv(conv.reduction, span), conv.weight.is_channels_last
    weights = transposed_filters(plan, conv, traits, conv.dtype if mma else "f32")
    output = product_output(plan, conv, splits, range(conv.pixels))
    variant = Variant.of(
        "conv/implicit_gather.ptx",
        traits,
        T=conv.dtype,
        **output.constants(),
        RUN=output.run,
        UNIT=4 if channels_vary_first and images.has_aligned_pixels(4, conv.group_in) else 1,
        MMA=int(mma),
        TILE_M=height,
        ROOM=traits.shared_bytes,
    )
    checked_h, checked_w = (axis.kernel if axis.is_padded else 0 for axis in (rows, columns))
    if checked_h + checked_w > variant.exports["PADDING_BITS"]:
        return False
    arguments: dict[str, Argument] = {
        **image_groups(conv),
        **output.arguments(),
        **geometry(conv, "input", "stride", "dilation", "first"),
        "weight": weights.pointer,
        "weight_pitch": weights.channels,
        "pixel_stride": images.pixel * images.itemsize,
        "channel_stride": images.channel * images.itemsize,
        "pixels": conv.pixels,
        "reduction": conv.reduction,
        "span": span,
        "group_out": conv.group_out,
        "checked_h": checked_h,
        "checked_w": checked_w,
        **divisors(output_h=rows.output, output_w=columns.output, kernel_h=rows.kernel, kernel_w=columns.kernel),
        **divisors(tiles_down=cdiv(conv.group_out, height), tiles_across=cdiv(conv.pixels, _TILE_PIXELS)),
        **divisors(tap_channels=conv.group_in if channels_vary_first else 1),
    }
    why = f"{conv.group_out} output channels share each tap, of {conv.group_in} input channel(s)"
    plan.steps.append(Step.of(variant, (tiles, splits), arguments, why, spreads=True))
    if splits > 1:
        add_finish(plan, conv, output, range(conv.pixels), traits)
    return True
