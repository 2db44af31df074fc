"""Calls that between them reach every value of every constant.

The kernels share their files, so the shapes that reach rarer values are spread over them, and not given to each.
"""

from ...arguments.layout import Layout
from ..signature import Sample, Samples
from .images import dense_strides
from .layer import output_length

# (batch, channels in, channels out, groups, side, taps, stride, dilation)
_IMAGES = {
    "f16": [
        (32, 256, 256, 1, 56, 3, 1, 1),
        (32, 3, 64, 1, 224, 7, 2, 1),
        (32, 192, 192, 192, 56, 7, 1, 1),
        (64, 256, 256, 256, 14, 7, 1, 1),
        (1, 512, 128, 1, 7, 3, 1, 1),
        (2, 64, 64, 64, 33, 3, 1, 2),
    ],
    "bf16": [(16, 128, 128, 1, 96, 3, 1, 1), (8, 64, 64, 1, 14, 3, 1, 1), (32, 96, 96, 96, 57, 5, 2, 1)],
    "f32": [
        (32, 3, 64, 1, 64, 3, 1, 1),
        (8, 32, 32, 32, 64, 3, 1, 1),
        (1, 512, 512, 1, 7, 3, 1, 1),
        (16, 64, 64, 64, 128, 7, 1, 1),
    ],
}
# (channels, groups, length, stride), by type and taps
_SEQUENCES = {
    ("bf16", 1): [(512, 1, 4096, 1), (64, 64, 4096, 1)],
    ("bf16", 3): [(1280, 1, 3000, 1)],
    ("f16", 5): [(2048, 1, 1024, 1)],
    ("f32", 2): [(64, 64, 4096, 2), (4, 1, 1, 2**30)],
}


def _layouts(dtype: str, **shapes: tuple[int, ...]) -> Sample:
    return {name: Layout.compact(dtype, *shape) for name, shape in shapes.items()}


def conv2d(dtype: str) -> Samples:
    for batch, channels_in, channels_out, groups, side, taps, stride, dilation in _IMAGES[dtype]:
        out_side = (side - 1) // stride + 1
        steps = {"stride": stride, "dilation": dilation, "padding": taps // 2 * dilation}
        yield _layouts(
            dtype,
            out=(batch, channels_out, out_side, out_side),
            input=(batch, channels_in, side, side),
            weight=(channels_out, channels_in // groups, taps, taps),
            bias=(channels_out,),
        ) | {f"{name}_{axis}": value for name, value in steps.items() for axis in "hw"}


def layer_sample(
    dtype: str,
    shape: tuple[int, int, int],
    channels_out: int,
    taps: int = 1,
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
) -> Sample:
    """Channels-last, on square images of (batch, channels, side). Filters that overlap are padded."""
    (batch, channels, side), padding = shape, taps // 2 * dilation * (taps != stride)
    out_side = output_length(side, taps, stride, padding, dilation)
    steps = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    shapes = {
        "input": (batch, channels, side, side),
        "weight": (channels_out, channels // groups, taps, taps),
        "output": (batch, channels_out, out_side, out_side),
    }
    arrays = {name: Layout(dtype, shape, dense_strides(shape, True)) for name, shape in shapes.items()}
    return arrays | _layouts(dtype, bias=(channels_out,)) | steps


def layers() -> Samples:
    yield layer_sample("f16", (32, 256, 56), 256, 3) | {"act": "gelu"}
    yield layer_sample("f16", (32, 3, 224), 64, 7, 2) | {"act": "gelu"}
    yield layer_sample("f16", (32, 192, 56), 192, 7, groups=192) | {"act": "gelu"}
    yield layer_sample("f16", (32, 512, 14), 512, 3) | {"act": "gelu"}
    for dtype, channels, groups in ("f16", 128, 32), ("bf16", 1024, 32):
        sample = layer_sample(dtype, (32, channels, 28), channels, 3, groups=groups)
        yield sample | {"act": "relu", "residual": sample["output"]}


def _sequence(dtype: str, taps: int, batch: tuple[int, ...], shape: tuple[int, int, int, int]) -> Sample:
    channels, groups, length, stride = shape
    return {
        "out": Layout.compact("f32", *batch, channels, max(2, length // stride)),
        **_layouts(dtype, input=(*batch, channels, length), weight=(channels, channels // groups, taps)),
        "stride": stride,
        "left_padding": max(0, taps - stride),
    }


def chunk(dtype: str, taps: int, has_bias: bool) -> Samples:
    bias = _layouts(dtype, bias=(512,)) if has_bias else {}
    yield _sequence(dtype, taps, (), (512, 1, 8192, 1)) | bias


def batched(dtype: str, taps: int) -> Samples:
    for shape in [(512, 1, 1024, 1), *_SEQUENCES.get((dtype, taps), [])]:
        yield _sequence(dtype, taps, (8,), shape)


def im2col(taps: int) -> Samples:
    yield _layouts("f32", out=(8, 1, 1000, 80, taps), input=(8, 80, 1000))


def prefill(dtype: str) -> Samples:
    shapes = {"bf16": [(4, 2048), (4, 2000)], "f16": [(3, 2048), (3, 2000)], "f32": [(2, 2048)]}
    for taps, length in shapes[dtype]:
        yield _layouts(dtype, out=(2, 1536, length), input=(2, 1536, 2048), weight=(1536, taps), bias=(1536,))


def prefill_state(dtype: str) -> Samples:
    yield _layouts(dtype, conv_state=(2, 1536, 4), input=(2, 1536, 2048))


def update(dtype: str) -> Samples:
    yield _layouts(dtype, out=(2, 1536), conv_state=(2, 1536, 4), input=(2, 1536), weight=(1536, 4), bias=(1536,))


def append_state(dtype: str) -> Samples:
    yield _layouts(dtype, conv_state=(2, 1536, 4), input=(2, 1536))
