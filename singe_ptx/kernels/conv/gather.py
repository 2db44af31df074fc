"""The plan for a convolution as a matrix product on any GPU."""

from dataclasses import replace

from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors, round_up
from ..plan import Plan, Pointer, Step, Variant
from . import arguments
from .arguments import geometry
from .inference import Batched
from .pack import Packing, fit_in_scratch
from .problem import SMALL, Convolution

# These mirror ptx/conv/implicit_gather.ptx.
_SHARED_BYTES = 33 * 1024
_PADDING_BITS = 31
_TILE_PIXELS = 128

_LEAST_SLICES_TO_SPLIT, _LEAST_SPAN_SLICES = 10, 3
_FINISH_THREADS = 128


def has_mma(conv: Convolution, traits: Traits) -> bool:
    return traits.has_mma(conv.dtype) and not conv.sums_too_many


def count_tiles(conv: Convolution, height: int = 64) -> int:
    return conv.groups * cdiv(conv.group_out, height) * cdiv(conv.batch * conv.output_pixels, _TILE_PIXELS)


def _resident_blocks(traits: Traits, mma: bool, height: int) -> int:
    """As many to an SM as leave the kernel enough registers. On Ampere it needs a few more than 128."""
    short_tiles = 4 if mma and traits.arch >= 90 else 3
    return min(short_tiles if height == 64 else 2, traits.shared_bytes // _SHARED_BYTES)


def _span(conv: Convolution, traits: Traits, tiles: int, depth: int) -> int:
    """How much of the reduction a block takes: all of it, unless the tiles are too few to fill the GPU."""
    slices = cdiv(conv.reduction, depth)
    splits = min(2 * traits.sm_count // tiles, slices // _LEAST_SPAN_SLICES) if slices >= _LEAST_SLICES_TO_SPLIT else 1
    return depth * cdiv(slices, max(1, splits))


def _finish_step(conv: Convolution, traits: Traits, parts: Pointer, splits: int) -> Step:
    values = {
        **arguments.output(conv),
        "parts": parts,
        "count": conv.output_count,
        "splits": splits,
        **divisors(by_image=conv.channels_out * conv.output_pixels, by_plane=conv.output_pixels),
    }
    variant = Variant.of("conv/finish.ptx", traits, **arguments.types(conv))
    why = f"few tiles, so the reduction is split {splits} ways"
    return Step(variant, cdiv(conv.output_count, _FINISH_THREADS), _FINISH_THREADS, values, why)


def plan_gather(conv: Convolution, traits: Traits) -> Plan | None:
    """None if the kernel cannot take the problem."""
    rows, columns, mma = conv.height, conv.width, has_mma(conv, traits)
    checked_h, checked_w = (axis.kernel if axis.is_padded else 0 for axis in (rows, columns))
    tap_reach = (conv.group_in * rows.input + rows.kernel * rows.dilation) * columns.input
    if not conv.has_small_counts or tap_reach >= SMALL or checked_h + checked_w > _PADDING_BITS:
        return None
    fills_tall_tiles = round_up(conv.group_out, 128) <= 1.2 * round_up(conv.group_out, 64)
    height = 128 if fills_tall_tiles and count_tiles(conv, 128) >= traits.sm_count else 64
    tiles, pixels = count_tiles(conv, height), conv.batch * conv.output_pixels
    span = _span(conv, traits, tiles, depth=32 if mma else 16)
    splits = cdiv(conv.reduction, span)
    weights = Packing.of_weights(conv, conv.dtype if mma else "f32")
    parts_bytes = 4 * splits * conv.output_count if splits > 1 else 0
    if not fit_in_scratch(conv, weights.nbytes, parts_bytes):
        return None

    plan = Plan()
    packed, out, product = weights.add_to(plan, traits), Pointer("out"), conv
    if splits > 1:
        out, dense = plan.reserve(parts_bytes), Batched(conv.channels_out * conv.output_pixels, 4, 0)
        product = replace(conv, out_dtype="f32", activation="none", has_bias=False, out=dense)
    variant = Variant.of(
        "conv/implicit_gather.ptx",
        traits,
        **arguments.types(product),
        MMA=int(mma),
        TILE_M=height,
        RESIDENT=_resident_blocks(traits, mma, height),
        VECTOR=4 if product.out.is_aligned(4, conv.output_pixels) else 1,
    )
    values = {
        **arguments.images(conv),
        **arguments.patches(product),
        **geometry(conv, "input", "stride", "dilation", "first"),
        "out": out,
        "weight": packed,
        "pixels": pixels,
        "reduction": conv.reduction,
        "span": span,
        "weight_pitch": weights.pitch,
        "checked_h": checked_h,
        "checked_w": checked_w,
        **divisors(output_w=columns.output, kernel_h=rows.kernel, kernel_w=columns.kernel),
        **divisors(tiles_down=cdiv(conv.group_out, height), tiles_across=cdiv(pixels, _TILE_PIXELS)),
    }
    why = f"{conv.group_out} output channels share each tap, of {conv.group_in} input channel(s)"
    plan.steps.append(Step(variant, (tiles, splits), 2 * height, values, why, spreads=True))
    if splits > 1:
        plan.steps.append(_finish_step(conv, traits, out, splits))
    return plan
