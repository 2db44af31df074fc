"""Chooses the kernel for a convolution, by its sizes and layouts. The epilogue has no say."""

from collections.abc import Callable, Iterator
from math import gcd

from ...devices.traits import Traits
from ..arithmetic import round_up
from ..gemm.plan import plan_tiles
from ..gemm.problem import Product
from ..plan import SPARE_SCRATCH_BYTES, Plan
from . import pack, stem
from .arguments import epilogue_of
from .depthwise import plan_depthwise, repays_transposing
from .direct import direct_step, plan_window
from .gather import count_tiles, has_mma, plan_gather
from .grouped import plan_grouped
from .images import Images, add_copy, rearranged
from .mma import plan_mma
from .problem import Axis, Convolution
from .wgmma import plan_wgmma

# It adds its steps and returns True, or returns False if its kernel cannot take the problem.
Planner = Callable[[Plan, Convolution, Traits], bool]

# The fewest channels to a group for which a matrix product's tiles are full enough to pay.
_PACKED_CHANNELS, _WGMMA_WEIGHTS = 32, 384  # input channels, and those times the output channels
_SPLIT_USES = 256  # of an f32 input, for splitting it to cost less than the tensor cores save
_PACKED_USES = 512  # of a planar input, for a channels-last copy to cost less than gathering
_FEW_TILES = 4  # SMs to a tile
_MMA_CHANNELS, _FMA_CHANNELS = 9, 25
_GATHER_CHANNELS = 4  # where the taps cannot be unrolled
_MAX_PACKED_BYTES = 2**34  # so that the threads that make the copies can be numbered in 31 bits


def _wgmma_pays(conv: Convolution, traits: Traits) -> bool:
    if pack.is_usable(conv.input, conv):
        return conv.group_in % 64 == 0 or (conv.groups == 1 and (conv.group_in >= _PACKED_CHANNELS or conv.taps == 1))
    if conv.dtype == "f32":
        if conv.taps * round_up(conv.group_out, 64) < _SPLIT_USES or _FEW_TILES * count_tiles(conv) < traits.sm_count:
            return False
    elif conv.group_in < 64 and conv.group_out <= 64:  # both sides of a tile would be mostly empty
        return False
    return conv.group_in >= _PACKED_CHANNELS and conv.group_in * conv.group_out >= _WGMMA_WEIGHTS


def _plan_linear(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    """A 1 x 1 convolution of channels-last images is a linear layer."""
    is_unshifted = conv.height.is_identity and conv.width.is_identity and conv.groups == 1
    if not (is_unshifted and conv.channels_last and conv.input.is_matrix and conv.has_small_counts):
        return False
    filters = conv.weight.stored(True)._replace(transposed=True)
    plan_tiles(plan, Product(epilogue_of(conv, True), conv.input.stored(True), filters), traits)
    return True


def _planners(conv: Convolution, traits: Traits) -> Iterator[Planner]:
    is_mma, is_wide = has_mma(conv, traits), conv.group_in >= _PACKED_CHANNELS
    if is_mma:
        yield plan_grouped
    # TMA is slow to pad rows with zeros, and a narrow 1 x 1 layer has nothing to hide that behind.
    if is_mma and conv.taps == 1 and conv.group_in % 64 and conv.group_out <= 64 and pack.is_usable(conv.input, conv):
        yield plan_mma
    if traits.has_wgmma and conv.dtype != "f32" and _wgmma_pays(conv, traits):
        yield plan_wgmma
    if is_wide and not conv.sums_too_many:
        yield _plan_linear
    if traits.has_wgmma and conv.dtype == "f32" and _wgmma_pays(conv, traits):
        yield plan_wgmma
    if is_mma and (pack.is_usable(conv.input, conv) or (is_wide and conv.taps * conv.group_out >= _PACKED_USES)):
        yield plan_mma
    if is_mma and conv.group_in <= stem.MOST_CHANNELS and conv.group_out >= _MMA_CHANNELS:
        yield stem.plan_stem
    # A window thread loads an input for every product of a 1 x 1 convolution, so there gathering pays sooner.
    # Nor can windows split a long reduction that has few outputs.
    is_starved = is_wide and _FEW_TILES * count_tiles(conv) <= traits.sm_count
    gathers_first = is_starved or conv.group_out >= (_MMA_CHANNELS if is_mma or conv.taps == 1 else _FMA_CHANNELS)
    if gathers_first:
        yield plan_gather
    yield plan_depthwise if conv.channels_last else plan_window
    if not gathers_first and conv.group_out >= _GATHER_CHANNELS:
        yield plan_gather


def _alignment(images: Images, channels_last: bool) -> int:
    """In elements, of its pixels or its planes."""
    stride = images.pixel if channels_last else images.channel
    return gcd(8, images.layout.misalignment // images.itemsize, images.image, stride)


def _regular(plan: Plan, conv: Convolution, traits: Traits) -> Convolution:
    """With a place in scratch memory for each array that no kernel takes as it lies, such as a crop."""
    out, residual = conv.out, conv.residual
    if not (out.is_planar or out.is_matrix):
        conv = conv._replace(out=Images.reserved(plan, out, out.layout.strides[1] == 1 or repays_transposing(conv)))
    elif not conv.channels_last and repays_transposing(conv):
        conv = conv._replace(out=Images.reserved(plan, out, True))
    last = conv.channels_last
    if not (conv.input.is_planar or conv.input.is_channels_last):
        conv = conv._replace(input=rearranged(plan, conv.input, last, traits))
    if not conv.weight.has_dense_images:
        conv = conv._replace(weight=rearranged(plan, conv.weight, last, traits))
    # A residual is read in the runs in which the output is written.
    is_alike = residual and (residual.is_matrix if last else residual.is_planar)
    if residual and not (is_alike and _alignment(residual, last) >= _alignment(conv.out, last)):
        conv = conv._replace(residual=rearranged(plan, residual, last, traits))
    return conv


def _folded(conv: Convolution) -> Convolution:
    """Where filters tile channels-last images, a row of patches can count as an image, and a patch's rows as pixels."""
    rows, columns, channels, out = conv.height, conv.width, conv.group_in, conv.out
    are_tiled = all(
        each == Axis.of(each.output * each.kernel, each.output, each.kernel, each.kernel, 1, 0)
        for each in (rows, columns)
    )
    are_dense = all(each.is_channels_last and each.pixel == channels for each in (conv.input, conv.weight))
    if not (
        are_tiled
        and are_dense
        and conv.groups == 1 < min(columns.kernel, columns.output)
        and conv.input.is_matrix
        and not out.is_planar
    ):
        return conv

    def viewed(images: Images, shape: tuple[int, int, int, int], pixel: int, image: int | None = None) -> Images:
        strides = shape[2] * shape[3] * pixel if image is None else image, 1, shape[3] * pixel, pixel
        return Images.of(images.pointer, images.layout._replace(shape=shape, strides=strides))

    batch, wide = conv.batch * rows.output, channels * columns.kernel
    results = batch, conv.group_out, 1, columns.output
    return conv._replace(
        batch=batch,
        group_in=wide,
        height=Axis(rows.kernel, 1, rows.kernel),
        width=Axis(columns.output, columns.output),
        input=viewed(conv.input, (batch, wide, rows.kernel, columns.output), wide),
        weight=viewed(conv.weight, (conv.group_out, wide, rows.kernel, 1), wide, conv.weight.image),
        out=viewed(out, results, out.pixel),
        residual=conv.residual and viewed(conv.residual, results, conv.residual.pixel),
    )


def _plan_product(copies: Plan, conv: Convolution, traits: Traits, allowed_bytes: int) -> Plan:
    why = "the input is empty"
    if conv.group_in and conv.input_pixels:
        why = "no tiled kernel takes this geometry"
        for planner in _planners(conv, traits):
            plan = Plan(copies.steps.copy(), copies.scratch_bytes)
            if planner(plan, conv, traits) and plan.scratch_bytes <= allowed_bytes:
                return plan
    return Plan([*copies.steps, direct_step(conv, traits, why)], copies.scratch_bytes)


def plan_convolution(conv: Convolution, traits: Traits) -> Plan:
    if not conv.output_count:
        return Plan()
    regular = _regular(copies := Plan(), conv, traits)
    layouts = [each.layout for each in (conv.input, conv.weight, conv.out, conv.residual) if each]
    operand_bytes = sum(min(layout.size, layout.span) * layout.itemsize for layout in layouts)
    allowed = min(operand_bytes + SPARE_SCRATCH_BYTES, copies.scratch_bytes + _MAX_PACKED_BYTES)
    plan = _plan_product(copies, _folded(regular), traits, allowed)
    if regular.out is not conv.out:
        add_copy(plan, conv.out, regular.out, traits)
    return plan
