"""The plan for a convolution as a matrix product on Hopper."""

from ...devices.protocol import TensorShape
from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors, round_up
from ..plan import Argument, Plan, Step, TensorMap, Variant
from ..tiles import machine
from ..tiles.tma import is_within_tma_limits, tensor_map
from . import pack
from .arguments import Output, geometry
from .pack import Operand
from .problem import SMALL, Axis, Convolution
from .split import add_finish, product_output
from .tiling import WGMMA_TILES, Sizes, Tiling, choose_tiling

_MAX_STEP, _MAX_STRIDE_BYTES = 8, 2**40
_ROUND_STAGES = 32
_MAX_ROUNDED_SUMS = 128 * 128  # a second set of accumulators must fit beside the first
_F32_PASSES = 6


def _axes(conv: Convolution) -> tuple[Axis, ...]:
    """Of the images' tensor map, innermost first."""
    return (conv.width,) if conv.height == Axis() else (conv.width, conv.height)


def _upper_corner(axis: Axis) -> int:
    return axis.first + (axis.output - 1) * axis.stride - (axis.input - 1)


def _suits_im2col(conv: Convolution) -> bool:
    """The axes share 16 bits for each corner, and for a tap's offsets."""
    axes = _axes(conv)
    limit = 2 ** (16 // len(axes) - 1)
    return all(
        axis.stride <= _MAX_STEP
        and -limit <= axis.first < limit
        and -limit <= _upper_corner(axis) < limit
        and (axis.kernel - 1) * axis.dilation < 2 * limit
        for axis in axes
    )


def _reads_planes(conv: Convolution) -> bool:
    """TMA can start a box only at a multiple of 16 bytes along its rows, which rules out shifted taps."""
    is_unshifted = conv.height.is_identity and conv.width.is_identity and conv.input_pixels >= 64
    is_planar = not conv.channels_last and conv.input.has_aligned_planes(8)
    return is_unshifted and is_planar and conv.dtype != "f32"


def _planes_map(conv: Convolution) -> TensorMap:
    images = conv.input
    shape = conv.input_pixels, conv.group_in, conv.groups, conv.batch
    strides = 2 * images.channel, 2 * images.channel * conv.group_in, 2 * images.image
    return TensorMap(images.pointer, TensorShape(2, shape, strides, (64, 64, 1, 1), 128))


def _im2col(conv: Convolution, images: Operand, height: int, in_place: bool) -> dict[str, Argument]:
    """In place, groups lie along the channels. In a copy, each group and each of its planes has images of its own."""
    axes = _axes(conv)
    channels = images.channels * (conv.groups if in_place else 1)
    count = conv.batch * (1 if in_place else conv.groups * _planes(conv))
    shape = channels, *(axis.input for axis in axes), count
    strides = *(images.pixel, images.pixel * conv.width.input)[: len(axes)], images.image
    corners = tuple(axis.first for axis in axes), tuple(map(_upper_corner, axes))
    steps = 1, *(axis.stride for axis in axes), 1
    return {
        "image_map": TensorMap(images.pointer, TensorShape(2, shape, strides, (64, height), 128, steps, corners)),
        "group_channels": images.channels if in_place else 0,
        "plane_images": 0 if in_place else conv.batch,
        "is_one_row": int(len(axes) == 1),
        **geometry(conv, "stride", "dilation", "first"),
        **divisors(by_output_w=conv.width.output, by_output_h=conv.height.output, by_kernel_w=conv.width.kernel),
    }


def _weight_map(conv: Convolution, filters: Operand, width: int) -> TensorMap:
    shape = filters.channels, conv.group_out, conv.taps, conv.groups * _planes(conv)
    strides = filters.image, filters.pixel, filters.group
    return TensorMap(filters.pointer, TensorShape(2, shape, strides, (64, width, 1, 1), 128))


def _planes(conv: Convolution) -> int:
    return 3 if conv.dtype == "f32" else 1


def _leaves_by_tma(conv: Convolution, output: Output, image_rows: int) -> bool:
    """A chunk is 16 pixels of 32 channels. It must stay in its group, and if it is planar in its image."""
    if not output.channels_last and (output.epilogue.residual or (conv.batch > 1 and image_rows % 16)):
        return False
    out, has_whole_chunks = output.epilogue.out, conv.groups == 1 or conv.group_out % 32 == 0
    return has_whole_chunks and out.has_whole_chunks and is_within_tma_limits(out)


def _cut_rows(sizes: Sizes, conv: Convolution, traits: Traits, may_split: bool) -> dict[range, Tiling]:
    """A tiling for each span of pixels. What would make a last, nearly empty wave gets a launch of its own."""
    tiles = [tile for tile in WGMMA_TILES if tile.rows * tile.columns <= _MAX_ROUNDED_SUMS or not conv.sums_too_many]
    tiles = [tile for tile in tiles if tile.cluster == 1 or sizes.columns % tile.columns == 0]
    whole, tile = choose_tiling(sizes, tiles, traits, may_split), tiles[0]
    blocks_across = cdiv(sizes.columns, tile.columns) * sizes.groups * tile.cluster
    waves = sizes.rows // (tile.rows * tile.cluster) * blocks_across // traits.sm_count
    cut = waves * traits.sm_count // blocks_across * tile.rows * tile.cluster
    if 0 < cut < sizes.rows:
        head = Tiling.of(sizes._replace(rows=cut), tile, 1, traits)
        if head.nanoseconds + machine.LAUNCH_NANOSECONDS < whole.nanoseconds:
            tail = choose_tiling(sizes._replace(rows=sizes.rows - cut), tiles, traits, may_split)
            if head.nanoseconds + 2 * machine.LAUNCH_NANOSECONDS + tail.nanoseconds < whole.nanoseconds:
                return {range(cut): head, range(cut, sizes.rows): tail}
    return {range(sizes.rows): whole}


def plan_wgmma(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    reads_planes, depth = _reads_planes(conv), round_up(conv.group_in, 64)
    in_place = pack.is_usable(conv.input, conv) and (conv.groups == 1 or conv.group_in == depth)
    reduction = (_F32_PASSES if conv.dtype == "f32" else 1) * conv.taps * depth
    image_rows = round_up(conv.output_pixels, 64) if reads_planes else conv.output_pixels
    if not (
        conv.has_small_counts
        and _suits_im2col(conv)
        and max(reduction, conv.batch * image_rows, conv.batch * conv.groups) < SMALL
        and 2 * max(conv.input.layout.span, conv.weight.layout.span) < _MAX_STRIDE_BYTES
    ):
        return False
    sizes = Sizes(conv.batch * image_rows, conv.group_out, conv.groups, reduction // 64)
    spans = _cut_rows(sizes, conv, traits, may_split=not reads_planes)
    filters = pack.filters_of(plan, conv, traits)
    images = None if reads_planes else pack.images_of(plan, conv, traits, in_place)

    for span, tiling in spans.items():
        tile, output = tiling.tile, product_output(plan, conv, tiling.splits, span)
        out, out_map = output.epilogue.out, None
        if _leaves_by_tma(conv, output, image_rows):
            box = (32, 16) if output.channels_last else (16, 32)
            out_map, output.run = tensor_map(out, box, box[0] * out.layout.itemsize), 0
            if output.channels_last and tiling.splits == 1:
                output.epilogue = output.epilogue._replace(stand_by=conv.dtype)
        # TMA is slow to fill whole rows with zeros, so a box is no higher than its matrix.
        height = tile.rows if reads_planes else min(tile.rows, sizes.rows)
        edge = conv.group_out % tile.columns or tile.columns
        pieces = tiling.down * tiling.across * conv.groups * tiling.splits
        arguments = output.arguments(out_map) | tiling.arguments()
        arguments |= {
            "weight_map": _weight_map(conv, filters, min(tile.columns, conv.group_out) // tile.cluster),
            "edge_map": _weight_map(conv, filters, edge),
            "pieces": pieces,
            "first_row": span.start,
            "skipped_rows": span.start if tiling.splits > 1 else 0,
            "rows": span.stop,
            "reduction": reduction,
            "whole_bytes": 128 * (height + tile.columns),
            "edge_bytes": 128 * (height + edge),
            "group_out": conv.group_out,
            "group_in": conv.group_in,
            **divisors(by_taps=conv.taps, by_depth=depth, by_group_out=conv.group_out),
        }
        if images:
            arguments |= _im2col(conv, images, height, in_place)
        else:
            arguments |= {"image_map": _planes_map(conv), **divisors(by_image=image_rows)}
        variant = Variant.of(
            "conv/implicit_wgmma.ptx",
            traits,
            T=conv.dtype,
            **output.constants(),
            RUN=output.run,
            PLANAR_INPUT=int(reads_planes),
            TILE_M=tile.rows,
            TILE_N=tile.columns,
            CLUSTER=tile.cluster,
            BLOCKS=tile.blocks,
            ROOM=traits.shared_bytes_each(tile.blocks),
            ROUND=_ROUND_STAGES * conv.sums_too_many,
        )
        grid = tile.cluster * min(max(1, traits.sm_count // tile.cluster), pieces)
        plan.steps.append(Step.of(variant, grid, arguments, f"Hopper, and many channels; the cheapest cut is {tiling}"))
        if tiling.splits > 1:
            add_finish(plan, conv, output, span, traits)
    return True
