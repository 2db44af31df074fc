"""The plan for a convolution of channels-last images in narrow groups, on the tensor cores."""

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors
from ..plan import Argument, Plan, Step, Variant
from .arguments import epilogue_of
from .images import rearranged
from .pieces import Pieces
from .problem import SMALL, Convolution

_GROUPS = (4, 8, 16, 32)
_MOST_TAPS = 9
_MOST_PIXELS = 512
_LEAST_PIXELS = 256  # of an image, to repay loading the filters of the widest groups
_BLOCKS_PER_SM = 2  # for which pieces are made smaller


def plan_grouped(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    images, filters, channels = conv.input, conv.weight, conv.channels_out
    if not (conv.group_in == conv.group_out in _GROUPS and conv.taps <= _MOST_TAPS and conv.channels_last):
        return False
    if not (images.has_aligned_pixels(8, channels) and conv.has_small_counts and images.pixel < SMALL // 2):
        return False
    if conv.group_in == _GROUPS[-1] and conv.output_pixels < _LEAST_PIXELS:
        return False
    epilogue, slice_channels = epilogue_of(conv, True), 16 if channels <= 16 else 32 if channels <= 32 else 64
    variant = Variant.of(
        "conv/grouped.ptx",
        traits,
        T=conv.dtype,
        **epilogue.constants(),
        KERNEL_H=conv.height.kernel,
        KERNEL_W=conv.width.kernel,
        GROUP=conv.group_in,
        CHANNELS=slice_channels,
    )
    slices, limits = cdiv(channels, slice_channels), variant.exports
    pixels = min(_MOST_PIXELS, conv.pixels * slices // (_BLOCKS_PER_SM * traits.sm_count))
    pieces = Pieces.within(conv, max(pixels, 2 * limits["PIXELS_AT_ONCE"]), limits["PATCH_CELLS"])
    if not pieces or pieces.total * slices >= SMALL:
        return False
    if not (filters.has_aligned_pixels(2) and filters.image == conv.reduction):
        filters = rearranged(plan, filters, True, traits)
    arguments: dict[str, Argument] = {
        **epilogue.arguments(),
        **pieces.arguments(),
        **divisors(slices=slices),
        "input": images.pointer,
        "image_stride": 2 * images.image,
        "pixel_stride": 2 * images.pixel,
        "weight": filters.pointer,
    }
    why = f"groups of {conv.group_in} channels, channels-last; blocks take {pieces}"
    plan.steps.append(Step.of(variant, pieces.total * slices, arguments, why, spreads=True))
    return True
