"""The plan for a depthwise convolution of channels-last images."""

from math import prod
from typing import NamedTuple

from ...devices.traits import WARP, Traits
from ..arithmetic import cdiv, divisors
from ..plan import Argument, Plan, Step, Variant
from .arguments import epilogue_of, geometry
from .images import rearranged
from .problem import SMALL, Convolution

_SLICE_BYTES = 64  # of channels, in a block
_MOST_TAPS, _MOST_DILATION = 31, 64
_LEAST_TRANSPOSED_TAPS = 25
_MOST_ROWS = 14  # of any tile


class _Tile(NamedTuple):
    """`down` x `across` threads for each channel, each with `rows` x `columns` pixels."""

    rows: int
    columns: int
    down: int
    across: int


TILES = {
    1: [
        _Tile(2, 7, 4, 2),
        _Tile(2, 7, 7, 2),
        _Tile(2, 8, 4, 2),
        _Tile(1, 7, 7, 1),
        _Tile(1, 8, 8, 1),
        _Tile(1, 7, 1, 8),
    ],
    2: [_Tile(1, 7, 7, 2), _Tile(1, 7, 7, 1), _Tile(1, 8, 8, 1)],
}


def _steps(conv: Convolution) -> tuple[int, int] | None:
    """The stride and the dilation, if the axes agree on them wherever they have an effect."""
    axes = conv.height, conv.width
    stride, dilation = max(axis.stride for axis in axes), max(axis.dilation for axis in axes)
    agree = all(
        (axis.stride == stride or axis.output == 1) and (axis.dilation == dilation or axis.kernel == 1) for axis in axes
    )
    return (
        (stride, dilation) if agree and stride in TILES and dilation <= (_MOST_DILATION if stride == 1 else 1) else None
    )


def _counts(conv: Convolution, tile: _Tile, dilation: int) -> dict[str, int]:
    """Of an image's blocks. Tiles that interleave, as dilated ones do, differ in their phase."""
    height, width = conv.height.output, conv.width.output
    return {
        "slices": cdiv(conv.groups * conv.input.itemsize, _SLICE_BYTES),
        "phases_across": min(dilation, width),
        "phases_down": min(dilation, height),
        "tiles_across": cdiv(width, tile.across * tile.columns * dilation),
        "tiles_down": cdiv(height, tile.down * tile.rows * dilation),
    }


def _cycles(conv: Convolution, tile: _Tile, stride: int, dilation: int, traits: Traits) -> float:
    """A warp's instructions, times the warps that share a scheduler. Fewer than two cannot keep it busy."""
    height, width = (tile.rows - 1) * stride + conv.height.kernel, (tile.columns - 1) * stride + conv.width.kernel
    instructions = 300 + 4 * height * width + tile.rows * (conv.taps + tile.columns * (2 * conv.taps + 20))
    blocks = conv.batch * prod(_counts(conv, tile, dilation).values())
    warps = cdiv(blocks, traits.sm_count) * cdiv(16 * tile.down * tile.across, WARP)
    return instructions * max(2, warps / 4)


def _is_depthwise(conv: Convolution) -> bool:
    """With filters that the kernel can unroll, and channels in whole pieces of 16 bytes."""
    is_unrolled = max(conv.height.kernel, conv.width.kernel) <= _MOST_TAPS
    return conv.group_in == conv.group_out == 1 and is_unrolled and conv.groups * conv.input.itemsize % 16 == 0


def repays_transposing(conv: Convolution) -> bool:
    """For planar images, whose own unrolled kernels stop at 7 x 7 and have no dilation."""
    if not (_is_depthwise(conv) and conv.taps >= _LEAST_TRANSPOSED_TAPS and (steps := _steps(conv))):
        return False
    return steps[1] > 1 or max(conv.height.kernel, conv.width.kernel) > 7


def plan_depthwise(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    rows, columns, steps, size = conv.height, conv.width, _steps(conv), conv.input.itemsize
    has_dense_filters = conv.weight.image == conv.taps or conv.groups == 1
    if not (_is_depthwise(conv) and steps and conv.has_small_counts and conv.input.pixel < SMALL // 2):
        return False
    stride, dilation = steps
    if conv.pixels + _MOST_ROWS * dilation * columns.output >= SMALL:  # with the rows that a tile overhangs
        return False
    images = conv.input if conv.input.has_aligned_pixels(16 // size) else rearranged(plan, conv.input, True, traits)
    filters = conv.weight if has_dense_filters else rearranged(plan, conv.weight, False, traits)
    epilogue = epilogue_of(conv, True)
    for tile in sorted(TILES[stride], key=lambda tile: _cycles(conv, tile, *steps, traits)):
        sides = dict(zip(("ROWS", "COLUMNS", "DOWN", "ACROSS"), tile, strict=True))
        taps = {"KERNEL_H": rows.kernel, "KERNEL_W": columns.kernel, "STRIDE": stride, "DILATION": dilation}
        variant = Variant.of("conv/depthwise.ptx", traits, T=conv.dtype, **epilogue.constants(), **taps, **sides)
        if variant.exports["SHARED_BYTES"] <= traits.shared_bytes:
            break
    else:
        return False
    counts = _counts(conv, tile, dilation)
    arguments: dict[str, Argument] = {
        **epilogue.arguments(),
        **geometry(conv, "input", "output", "first"),
        **divisors(**counts),
        "input": images.pointer,
        "image_stride": images.image * size,
        "pixel_stride": images.pixel * size,
        "weight": filters.pointer,
    }
    why = f"depthwise and channels-last; a block makes {tile.down * tile.rows} x {tile.across * tile.columns} pixels"
    plan.steps.append(Step.of(variant, conv.batch * prod(counts.values()), arguments, why, spreads=True))
    return True
