"""What a call of `conv2d` asks for."""

from ...arguments.layout import Layout
from ...arguments.scalars import pair
from ...errors import ArgumentError
from ..call import Call
from ..plan import Pointer
from ..stored import Stored
from .images import Images
from .inference import MAX_I32
from .problem import Axis, Convolution


def output_length(size: int, taps: int, stride: int, padding: int, dilation: int) -> int:
    """Along one axis, by PyTorch's rule."""
    for name, value, least in (("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)):
        if not least <= value <= MAX_I32:
            raise ArgumentError(f"{name}: expected a {name} from {least} to 2**31 - 1; got {value}")
    reach, padded = dilation * (taps - 1) + 1, size + 2 * padding
    if taps < 1:
        raise ArgumentError(f"weight: expected a filter of at least one tap; got {taps}")
    if reach > padded:
        raise ArgumentError(f"weight: expected a filter within the padded input's {padded}; got one that spans {reach}")
    return (padded - reach) // stride + 1


def _images(call: Call, name: str, axes: str, expected: tuple[int, ...] | None = None) -> Images:
    layout = given = call.array(name)
    if layout.rank < 4:
        layout = layout.with_rank(4)
    if layout.rank > 4 or layout.shape != (expected or layout.shape):
        call.refuse(name, f"shape {axes}{f' = {expected}' if expected else ''}", f"shape {given.shape}")
    if max(layout.shape) > MAX_I32:
        call.refuse(name, f"no axis longer than {MAX_I32}", f"shape {given.shape}")
    return Images.of(Pointer(name), layout)


def describe_layer(call: Call) -> Convolution:
    images, filters = _images(call, "input", "(B, C, H, W)"), _images(call, "weight", "(N, C/groups, R, S)")
    (batch, channels_in, *sides), (channels_out, group_in, *taps) = images.layout.shape, filters.layout.shape
    groups, bias, residual = call.given("groups"), None, None
    if filters.dtype != images.dtype:
        call.refuse("weight", f"dtype {images.dtype}, as the images have", filters.dtype)
    if groups < 1 or channels_in % groups or channels_out % groups:
        call.refuse("groups", f"a divisor of C = {channels_in} and of N = {channels_out}", groups)
    if group_in * groups != channels_in:
        expected = f"shape (N, C/groups, R, S), with C = {channels_in} and groups = {groups}"
        call.refuse("weight", expected, f"shape {call.array('weight').shape}")
    steps = (pair(call.given(name)) for name in ("stride", "padding", "dilation"))
    height, width = (
        Axis.of(side, output_length(side, kernel, stride, padding, dilation), kernel, stride, dilation, -padding)
        for side, kernel, stride, padding, dilation in zip(sides, taps, *steps, strict=True)
    )
    axes, shape = "(B, N, height, width)", (batch, channels_out, height.output, width.output)
    out = _images(call, "output", axes, shape)
    if call.given("bias"):
        layout = call.rows("bias", 1)
        if layout.shape != (channels_out,):
            call.refuse("bias", f"shape (N,) = {(channels_out,)}", f"shape {call.array('bias').shape}")
        bias = Stored("bias", Layout(layout.dtype, (1, 1, channels_out), (0, 0, 1), layout.misalignment))
    if call.given("residual"):
        residual = _images(call, "residual", axes, shape)
    counts = batch, groups, group_in, channels_out // groups
    return Convolution(call.given("act"), *counts, height, width, out, images, filters, bias, residual)
