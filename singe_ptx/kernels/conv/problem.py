"""What a call of a convolution kernel asks for."""

from dataclasses import dataclass
from typing import NamedTuple

from ...arguments.layout import Layout
from ..call import Call
from ..plan import Pointer
from ..stored import Stored
from .images import Images
from .inference import Sizes

# Kernels that keep positions and counts in 32 bits take them up to here, which leaves room for tiles to overhang.
SMALL = 2**30
# Tensor cores truncate as they accumulate. An f32 result keeps its tolerance over this many products.
_MAX_TRUNCATED_SUM = 8192


class Axis(NamedTuple):
    """Tap k of output t reads the input at first + t * stride + k * dilation."""

    input: int = 1
    output: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    first: int = 0

    @classmethod
    def of(cls, input: int, output: int, kernel: int, stride: int, dilation: int, first: int) -> "Axis":
        """A stride or dilation that has no effect becomes 1."""
        return cls(input, output, kernel, stride if output > 1 else 1, dilation if kernel > 1 else 1, first)

    @property
    def last(self) -> int:
        return self.first + (self.output - 1) * self.stride + (self.kernel - 1) * self.dilation

    @property
    def is_padded(self) -> bool:
        return self.first < 0 or self.last >= self.input

    @property
    def is_small(self) -> bool:
        return max(self.input, abs(self.first) + (self.output + 4) * self.stride + self.kernel * self.dilation) < SMALL

    @property
    def is_identity(self) -> bool:
        return self == Axis(self.input, self.input)


class Convolution(NamedTuple):
    """Any of the convolutions; a 1-d one has a height of 1. `group_in` and `group_out` count a group's channels."""

    activation: str
    batch: int
    groups: int
    group_in: int
    group_out: int
    height: Axis
    width: Axis
    out: Images
    input: Images
    weight: Images
    bias: Stored | None = None
    residual: Images | None = None

    @property
    def dtype(self) -> str:
        return self.input.dtype

    @property
    def channels_last(self) -> bool:
        """Whether the output is written so. One that is both has runs along its channels only if it has no others."""
        return not self.out.is_planar or (self.output_pixels == 1 and self.out.is_channels_last)

    @property
    def channels_out(self) -> int:
        return self.groups * self.group_out

    @property
    def input_pixels(self) -> int:
        return self.height.input * self.width.input

    @property
    def output_pixels(self) -> int:
        return self.height.output * self.width.output

    @property
    def pixels(self) -> int:
        """Of the whole output."""
        return self.batch * self.output_pixels

    @property
    def output_count(self) -> int:
        return self.pixels * self.channels_out

    @property
    def taps(self) -> int:
        return self.height.kernel * self.width.kernel

    @property
    def reduction(self) -> int:
        return self.group_in * self.taps

    @property
    def unrolled_stride(self) -> int:
        """For the kernels whose taps are unrolled: 1 or 2 on both axes, with no dilation. Else 0."""
        stride, axes = max(self.height.stride, self.width.stride), (self.height, self.width)
        is_plain = all(axis.dilation == 1 and (axis.stride == stride or axis.output == 1) for axis in axes)
        return stride if is_plain and stride <= 2 else 0

    @property
    def is_small(self) -> bool:
        """Whether positions fit in 32 bits."""
        return self.height.is_small and self.width.is_small

    @property
    def has_small_counts(self) -> bool:
        """Whether the sides of the implicit product do too."""
        counts = self.pixels, self.groups * self.reduction, self.channels_out, self.input_pixels
        return self.is_small and max(counts) < SMALL

    @property
    def sums_too_many(self) -> bool:
        """For the tensor cores' own accumulators."""
        return self.out.dtype == "f32" and self.reduction > _MAX_TRUNCATED_SUM


@dataclass(frozen=True)
class Unfolding:
    """im2col."""

    batch: int
    groups: int
    group_in: int
    width: Axis
    input: Layout


@dataclass(frozen=True)
class StateUpdate:
    dtype: str
    rows: int
    channels: int
    width: int


@dataclass(frozen=True)
class StateCopy:
    """The last `slots` of each row of `length` samples go to the end of a state row of `width`."""

    dtype: str
    rows: int
    width: int
    length: int
    slots: int


def _settle_groups(call: Call, sizes: Sizes, source: str) -> None:
    channels_in = sizes["channels_in"]
    if "groups" not in sizes:
        group_in = sizes.get("group_in", channels_in)
        if channels_in != group_in and (not channels_in or not group_in or channels_in % group_in):
            call.refuse(source, f"a number of input channels that divides channels_in = {channels_in}", group_in)
        sizes.settle("groups", channels_in // group_in if group_in else 1, source)
    groups = sizes["groups"]
    for name in ("channels_in", "channels_out"):
        if sizes.get(name, 0) % groups:
            call.refuse("groups", f"a divisor of {name} = {sizes[name]}", groups)
    sizes.settle("group_in", channels_in // groups, source)


def _images(name: str, layout: Layout, missing: tuple[int, ...]) -> Images:
    """With an axis of length 1 at each of the `missing` places."""
    shape, strides = list(layout.shape), list(layout.strides)
    for axis in missing:
        shape.insert(axis, 1)
        strides.insert(axis, 0)
    return Images.of(Pointer(name), layout._replace(shape=tuple(shape), strides=tuple(strides)))


def _convolution(call: Call, sizes: Sizes, activation: str, height: Axis, width: Axis) -> Convolution:
    bias = Stored("bias", sizes.place("bias").with_rank(3)) if call.given("bias") else None
    has_batch, no_rows = "batch" in sizes, () if "kernel_h" in sizes else (2,)
    out, input = (
        _images(name, sizes.place(name, stride * has_batch), (0,) * (not has_batch) + no_rows)
        for name, stride in (("out", "output_batch_stride"), ("input", "input_batch_stride"))
    )
    counts = sizes.get("batch", 1), sizes["groups"], sizes["group_in"], sizes["channels_out"] // sizes["groups"]
    weight = _images("weight", sizes.place("weight"), no_rows)
    return Convolution(activation, *counts, height, width, out, input, weight, bias)


def describe_conv2d(call: Call) -> Convolution:
    sizes = Sizes(
        call,
        out=("batch", "channels_out", "output_h", "output_w"),
        input=("batch", "channels_in", "input_h", "input_w"),
        weight=("channels_out", "group_in", "kernel_h", "kernel_w"),
        bias=("channels_out",),
    )
    _settle_groups(call, sizes, "weight")
    sizes.count("output_len", "batch", "channels_out", "output_h", "output_w")

    def axis(side: str) -> Axis:
        input, output, kernel = (sizes[f"{name}_{side}"] for name in ("input", "output", "kernel"))
        stride, dilation = (sizes.get(f"{name}_{side}", 1) for name in ("stride", "dilation"))
        return Axis.of(input, output, kernel, stride, dilation, -sizes.get(f"padding_{side}", 0))

    return _convolution(call, sizes, "gelu", axis("h"), axis("w"))


def _time_axis(sizes: Sizes) -> Axis:
    stride = sizes.get("stride", 1)
    first = sizes.get("output_start", 0) * stride - sizes.get("left_padding", 0) - sizes.get("input_start", 0)
    return Axis.of(sizes["input_length"], sizes["output_length"], sizes["K"], stride, sizes.get("dilation", 1), first)


def _settle_taps(call: Call, sizes: Sizes, taps: int, source: str) -> None:
    if sizes.get("K", taps) != taps:
        call.refuse(source, f"{taps} taps on its last axis", sizes["K"])
    sizes.settle("K", taps, source)


def describe_chunk(call: Call, taps: int, activation: str) -> Convolution:
    sizes = Sizes(
        call,
        out=("channels_out", "output_length"),
        input=("channels_in", "input_length"),
        weight=("channels_out", "group_in", "K"),
        **({"bias": ("channels_out",)} if call.given("bias") else {}),
    )
    _settle_taps(call, sizes, taps, "weight")
    _settle_groups(call, sizes, "weight")
    sizes.count("output_len", "channels_out", "output_length")
    return _convolution(call, sizes, activation, Axis(), _time_axis(sizes))


def describe_batched(call: Call, taps: int) -> Convolution:
    sizes = Sizes(
        call,
        out=("batch", "channels_out", "output_length"),
        input=("batch", "channels_in", "input_length"),
        weight=("channels_out", "group_in", "K"),
    )
    _settle_taps(call, sizes, taps, "weight")
    _settle_groups(call, sizes, "weight")
    sizes.count("output_values_per_batch", "channels_out", "output_length")
    sizes.batch_from("output_len", "output_values_per_batch")
    return _convolution(call, sizes, "none", Axis(), _time_axis(sizes))


def describe_im2col(call: Call, taps: int) -> Unfolding:
    columns = ("group_in * K",) if call.given("out").rank == 4 else ("group_in", "K")
    sizes = Sizes(
        call, out=("batch", "groups", "output_length", *columns), input=("batch", "channels_in", "input_length")
    )
    _settle_taps(call, sizes, taps, "out")
    _settle_groups(call, sizes, "out")
    merged = sizes["group_in"] * taps
    if sizes.get("group_in * K", merged) != merged:
        call.refuse("out", f"a last axis of channels_in / groups * K = {merged}", sizes["group_in * K"])
    sizes.count("output_values_per_batch", "channels_in", "output_length", "K")
    sizes.batch_from("output_len", "output_values_per_batch")
    sizes.place("out")
    placed = sizes.place("input", "input_batch_stride")
    return Unfolding(sizes["batch"], sizes["groups"], sizes["group_in"], _time_axis(sizes), placed)


_FILTERS = {"weight": ("channels", "kernel_size"), "bias": ("channels",)}
_STATE = ("batch", "channels", "kernel_size")


def describe_prefill(call: Call) -> Convolution:
    out = call.array("out")
    sizes = Sizes(
        call, out=("batch", "channels", "output_length"), input=("batch", "channels", "input_length"), **_FILTERS
    )
    channels, taps = sizes["channels"], sizes["kernel_size"]
    if out.rank == 1:
        each = channels * sizes["output_length"]
        batch = out.size // each if each else sizes.get("batch", 0)
        if batch * each != out.size:
            call.refuse("out", f"a multiple of channels * output_length = {each} elements", out.size)
        sizes.settle("batch", batch, "out")
    width = Axis.of(sizes["input_length"], sizes["output_length"], taps, 1, 1, 1 - taps)
    bias = Stored("bias", sizes.place("bias").with_rank(3))
    result, input = (_images(name, sizes.place(name), (2,)) for name in ("out", "input"))
    weight = _images("weight", sizes.place("weight"), (1, 2))
    return Convolution("silu", sizes["batch"], channels, 1, 1, Axis(), width, result, input, weight, bias)


def describe_update(call: Call) -> StateUpdate:
    sizes = Sizes(call, out=("batch", "channels"), conv_state=_STATE, input=("batch", "channels"), **_FILTERS)
    sizes.batch_from("len", "channels")
    for name in ("out", "conv_state", "input", "weight", "bias"):
        sizes.place(name)
    return StateUpdate(call.given("out").dtype, sizes["len"], sizes["channels"], sizes["kernel_size"])


def _settle_rows(sizes: Sizes, *factors: str) -> int:
    """No parameter carries the channels, so flat buffers are batches of one channel."""
    if "channels" not in sizes:
        sizes.settle("channels", 1, "len")
    sizes.batch_from("len", "channels", *factors)
    sizes.place("conv_state")
    sizes.place("input")
    return sizes["batch"] * sizes["channels"]


def describe_prefill_state(call: Call) -> StateCopy:
    sizes = Sizes(call, conv_state=_STATE, input=("batch", "channels", "input_length"))
    rows, width = _settle_rows(sizes, "kernel_size"), sizes["kernel_size"]
    return StateCopy(call.given("input").dtype, rows, width, sizes["input_length"], width)


def describe_append_state(call: Call) -> StateCopy:
    sizes = Sizes(call, conv_state=_STATE, input=("batch", "channels"))
    return StateCopy(call.given("input").dtype, _settle_rows(sizes), sizes["kernel_size"], 1, 1)
