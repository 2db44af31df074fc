"""The operands of the implicit products: the caller's own arrays where they will do, and else channels-last copies."""

from typing import NamedTuple

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..arithmetic import cdiv, divisors, round_up
from ..plan import Argument, Plan, Pointer, Step, Variant
from .images import Images
from .problem import Convolution

_PLANES = 3  # of a split f32


class Operand(NamedTuple):
    """Channels-last images or filters, in aligned chunks. Strides count bytes; a split f32 has one for its planes."""

    pointer: Pointer
    channels: int  # of a group, with any zeros that pad them
    pixel: int
    image: int
    group: int


def is_usable(images: Images, conv: Convolution) -> bool:
    """Whether a product can read it in place."""
    return images.dtype != "f32" and images.has_aligned_pixels(8, conv.group_in)


def images_of(plan: Plan, conv: Convolution, traits: Traits, in_place: bool) -> Operand:
    images = conv.input
    if in_place:
        return Operand(images.pointer, conv.group_in, 2 * images.pixel, 2 * images.image, 2 * conv.group_in)
    return _pack(plan, images, (conv.groups, conv.batch, conv.group_in), conv.group_in * images.channel, traits)


def filters_of(plan: Plan, conv: Convolution, traits: Traits) -> Operand:
    filters = conv.weight
    group = conv.group_out * filters.image
    if is_usable(filters, conv):
        return Operand(filters.pointer, conv.group_in, 2 * filters.pixel, 2 * filters.image, 2 * group)
    return _pack(plan, filters, (conv.groups, conv.group_out, conv.group_in), group, traits)


def transposed_filters(plan: Plan, conv: Convolution, traits: Traits, packed: str) -> Operand:
    """Each group's as one image: its pixels are the reduction as it is stored, and its channels the output's."""
    weight = conv.weight
    layout = Layout(conv.dtype, (1, conv.channels_out, 1, conv.reduction), (0, weight.image, 0, 1))
    filters = Images.of(weight.pointer, layout._replace(misalignment=weight.layout.misalignment))
    return _pack(plan, filters, (conv.groups, 1, conv.group_out), conv.group_out * weight.image, traits, packed)


def _pack(
    plan: Plan, source: Images, counts: tuple[int, int, int], group_stride: int, traits: Traits, packed: str = ""
) -> Operand:
    """`counts` are the groups, and each one's images and channels. The copy is by default for the tensor cores."""
    (groups, images, rows), columns, size = counts, source.pixels, source.itemsize
    packed = packed or ("split" if source.dtype == "f32" else source.dtype)
    pitch = round_up(rows, 16 if rows > 8 else 8)
    pixel = pitch * (4 if packed == "f32" else 2)
    plane = images * columns * pixel
    group = plane * (_PLANES if packed == "split" else 1)
    vectors = (8, 4) if packed in ("f16", "bf16") else (4,)
    vector = next((count for count in vectors if source.has_aligned_planes(count, columns)), 1)
    down = min(pitch // 8, 8 if vector > 1 else 2 if source.is_planar else 32)
    bands, across, start = cdiv(pitch // 8, down), columns // vector, plan.reserve(groups * group)
    variant = Variant.of("conv/pack.ptx", traits, T=source.dtype, PACKED=packed, VECTOR=vector)
    arguments: dict[str, Argument] = {
        **divisors(by_down=down, by_across=across, by_bands=bands, by_images=images),
        "packed": start,
        "packed_slab_stride": columns * pixel,
        "packed_row_stride": pixel,
        "packed_group_stride": group,
        "plane_stride": plane,
        "source": source.pointer,
        "source_slab_stride": source.image * size,
        "source_row_stride": source.channel * size,
        "source_group_stride": group_stride * size,
        "source_column_stride": source.pixel * size,
        "down": down,
        "rows": rows,
        "pitch": pitch,
        "groups": groups,
    }
    grid = cdiv(groups * images * bands * across * down, variant.exports["THREADS"])
    why = f"the product reads {source.pointer.name} in aligned chunks of channels"
    plan.steps.append(Step.of(variant, grid, arguments, why, spreads=True))
    return Operand(start, pitch, pixel, columns * pixel, plane)
