"""Channels-last convolutions of vision models."""

from typing import NamedTuple

from singe_ptx.kernels.conv.samples import layer_sample

from . import Calls


class Layer(NamedTuple):
    """On square images, with a bias. Filters that overlap are padded."""

    batch: int
    channels: int
    side: int
    channels_out: int
    taps: int = 1
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    has_residual: bool = False


def _depthwise(batch: int, channels: int, side: int, taps: int, stride: int = 1, dilation: int = 1) -> Layer:
    return Layer(batch, channels, side, channels, taps, stride, channels, dilation)


def _resnet(batch: int) -> list[Layer]:
    return [
        Layer(batch, 3, 224, 64, 7, 2),
        *(Layer(batch, channels, 3584 // channels, channels, 3) for channels in (64, 128, 256, 512)),
        *(Layer(batch, channels, 3584 // channels, 4 * channels, has_residual=True) for channels in (64, 256)),
        *(Layer(batch, 4 * channels, 3584 // channels, channels) for channels in (64, 512)),
        Layer(batch, 128, 56, 128, 3, 2),
        Layer(batch, 512, 28, 1024, 1, 2),
    ]


# A model's type, activation and layers.
MODELS = {
    "ResNet-50": ("f16", "relu", _resnet(32) + _resnet(1)[::2]),
    "ResNet-50 in f32": ("f32", "relu", _resnet(16)[:9:2] + _resnet(16)[1:8:6]),
    "ResNeXt-50": (
        "f16",
        "relu",
        [Layer(32, width, 7168 // width, width, 3, 1, 32) for width in (128, 256, 512, 1024)],
    ),
    "RegNetY": ("bf16", "relu", [Layer(32, 120, 56, 120, 3, 2, 5), Layer(32, 448, 14, 448, 3, 1, 7)]),
    "ConvNeXt": (
        "bf16",
        "none",
        [
            Layer(32, 3, 224, 96, 4, 4),
            Layer(32, 96, 56, 192, 2, 2),
            *(_depthwise(32, channels, 5376 // channels, 7) for channels in (96, 384, 768)),
        ],
    ),
    "EfficientNet": (
        "f16",
        "silu",
        [
            Layer(32, 3, 224, 32, 3, 2),
            Layer(32, 16, 112, 96),
            Layer(32, 144, 56, 24, has_residual=True),
            Layer(32, 1152, 7, 192),
            Layer(32, 1152, 1, 48),
            Layer(32, 28, 1, 672),
            _depthwise(32, 32, 112, 3),
            _depthwise(32, 96, 112, 3, 2),
            _depthwise(32, 240, 28, 5),
            _depthwise(32, 672, 14, 5, 2),
            _depthwise(1, 480, 14, 3),
        ],
    ),
    "ViT": ("bf16", "none", [Layer(32, 3, 224, 768, 16, 16), Layer(8, 3, 336, 1024, 14, 14)]),
    "Stable Diffusion": (
        "f16",
        "none",
        [
            Layer(2, 4, 64, 320, 3),
            Layer(2, 320, 64, 320, 3, has_residual=True),
            Layer(2, 640, 32, 640, 3),
            Layer(2, 2560, 16, 1280, 3),
            Layer(2, 1280, 8, 1280, 3),
            Layer(2, 320, 64, 4, 3),
            Layer(1, 512, 128, 512, 3),
            Layer(1, 128, 512, 128, 3, has_residual=True),
            Layer(1, 128, 512, 3, 3),
        ],
    ),
    "YOLOv8": (
        "f16",
        "silu",
        [
            Layer(8, 3, 640, 16, 3, 2),
            Layer(8, 16, 320, 32, 3, 2),
            Layer(8, 16, 160, 16, 3, has_residual=True),
            Layer(8, 32, 160, 32, 3),
            Layer(8, 80, 80, 80, 3),
        ],
    ),
    "DeepLabv3": ("bf16", "relu", [Layer(4, 2048, 33, 256, 3, dilation=12), _depthwise(8, 2048, 33, 3, dilation=6)]),
    "RepLKNet": ("f16", "none", [_depthwise(8, 128, 56, 31)]),
}


def calls() -> Calls:
    for dtype, act, layers in MODELS.values():
        for layer in layers:
            sample = layer_sample(dtype, layer[:3], *layer[3:8]) | {"act": act}
            yield "conv2d", sample | ({"residual": sample["output"]} if layer.has_residual else {})
