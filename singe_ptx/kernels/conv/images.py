"""Where the images of an array lie. Filters are images too, whose pixels are their taps."""

from typing import NamedTuple

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..plan import Plan, Pointer
from ..pointwise.plan import plan_map
from ..pointwise.problem import Region, View, moved
from ..stored import Stored


def dense_strides(shape: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    _, channels, height, width = shape
    image = channels * height * width
    return (image, 1, width * channels, channels) if channels_last else (image, height * width, width, 1)


class Images(NamedTuple):
    """Element (b, c, y, x) is b * image + c * channel + (y * width + x) * pixel elements in. An unused stride is 0.

    An array with one channel, or one pixel, may be both planar and channels-last. One that is neither, such as a crop,
    has only its `layout`.
    """

    pointer: Pointer
    layout: Layout
    image: int
    channel: int
    pixel: int
    is_planar: bool
    is_channels_last: bool

    @classmethod
    def of(cls, pointer: Pointer, layout: Layout) -> "Images":
        (count, channels, height, width), (image, channel, down, across) = layout.shape, layout.strides
        pixels = height * width
        if not count * channels * pixels:
            return cls(pointer, layout, 0, 0, 0, True, True)
        pixel = across if width > 1 else down * (height > 1)
        is_even = height == 1 or down == width * pixel
        is_planar, is_last = is_even and (pixel == 1 or pixels == 1), is_even and (channel == 1 or channels == 1)
        return cls(pointer, layout, image * (count > 1), channel * (channels > 1), pixel, is_planar, is_last)

    @classmethod
    def reserved(cls, plan: Plan, like: "Images", channels_last: bool) -> "Images":
        """Dense ones in scratch memory."""
        layout = Layout(like.dtype, like.layout.shape, dense_strides(like.layout.shape, channels_last))
        return cls.of(plan.reserve(layout.size * layout.itemsize), layout)

    @property
    def dtype(self) -> str:
        return self.layout.dtype

    @property
    def itemsize(self) -> int:
        return self.layout.itemsize

    @property
    def pixels(self) -> int:
        return self.layout.shape[2] * self.layout.shape[3]

    @property
    def is_matrix(self) -> bool:
        """Whether it is channels-last, with the pixels of all its images evenly spaced."""
        is_even = self.layout.shape[0] == 1 or self.pixels == 1 or self.image == self.pixels * self.pixel
        return self.is_channels_last and is_even

    @property
    def has_dense_images(self) -> bool:
        channels, pixels = self.layout.shape[1], self.pixels
        if self.is_planar and (channels == 1 or self.channel == pixels):
            return True
        return self.is_channels_last and (pixels == 1 or self.pixel == channels)

    def has_aligned_planes(self, count: int, *lengths: int) -> bool:
        """Whether each plane, and each run of one of the `lengths` in it, starts at a multiple of `count` elements."""
        starts = (self.layout.misalignment // self.itemsize, self.image, self.channel, *lengths)
        return self.is_planar and not any(start % count for start in starts)

    def has_aligned_pixels(self, count: int, *lengths: int) -> bool:
        """The same for each pixel, and runs of its channels."""
        starts = (self.layout.misalignment // self.itemsize, self.image, self.pixel, *lengths)
        return self.is_channels_last and not any(start % count for start in starts)

    def stored(self, as_matrix: bool) -> Stored:
        """As [1, pixel, channel], or else as [image, channel, pixel]."""
        (count, channels, *_), pixels = self.layout.shape, self.pixels
        if as_matrix:
            shape, strides = (1, count * pixels, channels), (0, self.pixel or self.image, 1)
        else:
            shape, strides = (count, channels, pixels), (self.image, self.channel, self.pixel)
        name, offset = self.pointer
        return Stored(name, Layout(self.dtype, shape, strides, self.layout.misalignment), offset=offset)


def add_copy(plan: Plan, target: Images, source: Images, traits: Traits) -> Images:
    views = {
        role: View.of(each.pointer.name, each.layout, 4)._replace(start=each.pointer)
        for role, each in (("out", target), ("a", source))
    }
    plan.steps += plan_map(moved("copy", Region(target.layout.shape, views)), traits).steps
    return target


def rearranged(plan: Plan, images: Images, channels_last: bool, traits: Traits) -> Images:
    """Adds a step that makes a dense copy in that layout."""
    return add_copy(plan, Images.reserved(plan, images, channels_last), images, traits)
