"""The plan for a depthwise convolution of channels-last images."""

from typing import NamedTuple

from ...devices.traits import WARP, Traits
from ..arithmetic import cdiv, divisors
from ..plan import Argument, Plan, Step, Variant
from .arguments import epilogue_of, geometry
from .images import rearranged
from .problem import SMALL, Convolution

_SLICE_BYTES = 64  # of channels, in a block
_MOST_TAPS = 13


class _Tile(NamedTuple):
    """`down` x `across` threads for each channel, each with `rows` x `columns` pixels."""

    rows: int
    columns: int
    down: int
    across: int


TILES = {
    1: [
        _Tile(2, 14, 7, 2),
        _Tile(2, 7, 7, 2),
        _Tile(2, 8, 8, 2),
        _Tile(1, 7, 7, 1),
        _Tile(1, 8, 8, 1),
        _Tile(1, 7, 1, 8),
    ],
    2: [_Tile(1, 7, 7, 2), _Tile(1, 7, 7, 1), _Tile(1, 8, 8, 1)],
}


def _counts(conv: Convolution, tile: _Tile) -> tuple[int, int, int]:
    """Of the slices of channels, and of the tiles across and down an image."""
    across, down = cdiv(conv.width.output, tile.across * tile.columns), cdiv(conv.height.output, tile.down * tile.rows)
    return cdiv(conv.groups * conv.input.itemsize, _SLICE_BYTES), across, down


def _cycles(conv: Convolution, tile: _Tile, stride: int, traits: Traits) -> float:
    """A warp's instructions, times the warps that share a scheduler. Fewer than two cannot keep it busy."""
    height, width = (tile.rows - 1) * stride + conv.height.kernel, (tile.columns - 1) * stride + conv.width.kernel
    instructions = 300 + 4 * height * width + tile.rows * (conv.taps + tile.columns * (2 * conv.taps + 20))
    slices, across, down = _counts(conv, tile)
    warps = cdiv(conv.batch * slices * across * down, traits.sm_count) * cdiv(16 * tile.down * tile.across, WARP)
    return instructions * max(2, warps / 4)


def plan_depthwise(plan: Plan, conv: Convolution, traits: Traits) -> bool:
    rows, columns, stride, size = conv.height, conv.width, conv.unrolled_stride, conv.input.itemsize
    has_dense_filters = conv.weight.image == conv.taps or conv.groups == 1
    if not (conv.group_in == conv.group_out == 1 and stride and max(rows.kernel, columns.kernel) <= _MOST_TAPS):
        return False
    if not (conv.has_small_counts and conv.groups * size % 16 == 0 and conv.input.pixel < SMALL // 2):
        return False
    images = conv.input if conv.input.has_aligned_pixels(16 // size) else rearranged(plan, conv.input, True, traits)
    filters = conv.weight if has_dense_filters else rearranged(plan, conv.weight, False, traits)
    epilogue = epilogue_of(conv, True)
    for tile in sorted(TILES[stride], key=lambda tile: _cycles(conv, tile, stride, traits)):
        sides = dict(zip(("ROWS", "COLUMNS", "DOWN", "ACROSS"), tile, strict=True))
        taps = {"KERNEL_H": rows.kernel, "KERNEL_W": columns.kernel, "STRIDE": stride}
        variant = Variant.of("conv/depthwise.ptx", traits, T=conv.dtype, **epilogue.constants(), **taps, **sides)
        if variant.exports["SHARED_BYTES"] <= traits.shared_bytes:
            break
    else:
        return False
    slices, across, down = _counts(conv, tile)
    arguments: dict[str, Argument] = {
        **epilogue.arguments(),
        **geometry(conv, "input", "output", "first"),
        **divisors(slices=slices, tiles_across=across, tiles_down=down),
        "input": images.pointer,
        "image_stride": images.image * size,
        "pixel_stride": images.pixel * size,
        "weight": filters.pointer,
    }
    why = f"depthwise and channels-last; a block makes {tile.down * tile.rows} x {tile.across * tile.columns} pixels"
    plan.steps.append(Step.of(variant, conv.batch * down * across * slices, arguments, why, spreads=True))
    return True
