"""Convolutions beside cuDNN, eager and under torch.compile. In the table it may have channels-last inputs."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import singe_ptx as sp
from singe_ptx import ops

from ...layers.convolutions import MODELS, Layer
from ..workload import (
    DTYPES,
    TOLERANCE,
    Case,
    Function,
    Workload,
    also_compiled,
    assert_close,
    compiled,
    nbytes,
    poisoned,
    randn,
)

_COMPILED = "torch.compile, channels-last cuDNN"


def torch_layer(x: Any, weight: Any, bias: Any, residual: Any, activation: str, steps: tuple[int, ...]) -> Any:
    y = functional.conv2d(x, weight, bias, *steps)
    y = y if activation == "none" else getattr(functional, activation)(y)
    return y if residual is None else y + residual


def _layer_case(type: str, activation: str, layer: Layer) -> Case:
    def channels_last(count: int, channels: int, side: int, scale: float = 1.0) -> Any:
        return randn(count, side, side, channels, dtype=DTYPES[type], scale=scale).permute(0, 3, 1, 2)

    batch, channels, side, channels_out, taps, stride, groups, dilation, has_residual = layer
    padding = 0 if taps == stride else taps // 2 * dilation
    out_side, steps = (
        (side + 2 * padding - (taps - 1) * dilation - 1) // stride + 1,
        (stride, padding, dilation, groups),
    )
    x, bias = channels_last(batch, channels, side), randn(channels_out, dtype=DTYPES[type])
    weight = channels_last(channels_out, channels // groups, taps, (channels // groups * taps**2) ** -0.5)
    residual = channels_last(batch, channels_out, out_side) if has_residual else None
    ours = Function(partial(ops.conv2d, x, weight, bias, activation, residual, *steps))
    return Case(
        [ours],
        partial(compiled(torch_layer), x, weight, bias, residual, activation, steps),
        lambda theirs: assert_close(ours.result, theirs, 2 * TOLERANCE[x.dtype]),
        nbytes(x, weight) + batch * channels_out * out_side**2 * x.element_size() * (1 + has_residual),
    )


def _conv2d_case(
    type: str,
    shape: tuple[int, int, int, int],
    channels_out: int,
    taps: int,
    stride: int,
    groups: int,
    dilation: int,
    peer_picks_layout: bool = False,
) -> Case:
    dtype, group_in = DTYPES[type], shape[1] // groups
    padding = 0 if taps == stride else taps // 2 * dilation
    images, bias = randn(*shape, dtype=dtype), randn(channels_out, dtype=dtype)
    weight = randn(channels_out, group_in, taps, taps, dtype=dtype, scale=(group_in * taps**2) ** -0.5)
    size = [(side + 2 * padding - (taps - 1) * dilation - 1) // stride + 1 for side in shape[2:]]
    out = poisoned(shape[0], channels_out, *size, dtype=dtype)
    steps = {"stride": stride, "padding": padding, "dilation": dilation}
    last = [each.to(memory_format=torch.channels_last) for each in (images, weight)]
    scalars = {f"{name}_{side}": value for name, value in steps.items() for side in "hw"}

    def peer(*arrays: torch.Tensor) -> torch.Tensor:
        return functional.gelu(functional.conv2d(*arrays, **steps, groups=groups))

    return Case(
        [sp.Launcher(f"conv2d_bias_gelu_{type}").bind(out, images, weight, bias, **scalars)],
        partial(peer, images, weight, bias),
        lambda _: assert_close(out, _exact(peer, images, weight, bias), TOLERANCE[out.dtype]),
        nbytes(out, images, weight, bias),
        {_COMPILED: partial(compiled(torch_layer), *last, bias, None, "gelu", (stride, padding, dilation, groups))}
        if peer_picks_layout
        else {},
    )


def _conv1d_case(
    name: str,
    type: str,
    shape: tuple[int, int, int],
    channels_out: int,
    taps: int,
    stride: int,
    groups: int,
    peer_picks_layout: bool = False,
) -> Case:
    dtype, group_in, padding = DTYPES[type], shape[1] // groups, (taps - 1) // 2
    sequences = randn(*shape, dtype=dtype)
    weight = randn(channels_out, group_in, taps, dtype=dtype, scale=(group_in * taps) ** -0.5)
    out = poisoned(shape[0], channels_out, (shape[2] + 2 * padding - taps) // stride + 1, dtype=torch.float32)
    peer = partial(functional.conv1d, stride=stride, padding=padding, groups=groups)
    last = [each[:, :, None].to(memory_format=torch.channels_last) for each in (sequences, weight)]
    rival = partial(functional.conv2d, *last, None, stride, (0, padding), 1, groups)
    return Case(
        [sp.Launcher(name).bind(out, sequences, weight, stride=stride, left_padding=padding)],
        partial(peer, sequences, weight),
        lambda _: assert_close(out, _exact(peer, sequences, weight), TOLERANCE[out.dtype]),
        nbytes(out, sequences, weight),
        {"cuDNN, channels-last": rival} if peer_picks_layout else {},
    )


def _prefill_case(type: str, shape: tuple[int, int, int], width: int) -> Case:
    dtype, (_, channels, length) = DTYPES[type], shape
    sequences, out = randn(*shape, dtype=dtype), poisoned(*shape, dtype=dtype)
    weight, bias = randn(channels, width, dtype=dtype, scale=width**-0.5), randn(channels, dtype=dtype)

    def peer(sequences: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        padded = functional.conv1d(sequences, weight[:, None], bias, padding=width - 1, groups=channels)
        return functional.silu(padded[..., :length])

    return Case(
        [sp.Launcher(f"causal_conv1d_prefill_silu_{type}").bind(out, sequences, weight, bias)],
        partial(peer, sequences, weight, bias),
        lambda _: assert_close(out, _exact(peer, sequences, weight, bias), TOLERANCE[out.dtype]),
        nbytes(out, sequences, weight, bias),
        also_compiled(peer, sequences, weight, bias),
    )


def _exact(function: Callable[..., torch.Tensor], *arrays: torch.Tensor) -> torch.Tensor:
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):  # searching for a float64 algorithm is slow
        return function(*(array.double() for array in arrays))


def _label(shape: tuple[int, ...], channels_out: int, taps: int, stride: int, groups: int, dilation: int = 1) -> str:
    sizes = "x".join(map(str, shape))
    is_depthwise = groups == shape[1] == channels_out
    options = {"s": stride, "g": 1 if is_depthwise else groups, "d": dilation}
    suffix = "".join(f" {letter}{value}" for letter, value in options.items() if value > 1)
    return f"depthwise {sizes} k{taps}{suffix}" if is_depthwise else f"{sizes} to {channels_out} k{taps}{suffix}"


def conv_layer(type: str, activation: str, layer: Layer, *goals: Any) -> Workload:
    name = "+".join(["conv", *[activation] * (activation != "none"), *["residual"] * layer.has_residual])
    label = _label((*layer[:3], layer.side), *layer[3:8])
    return Workload(f"{name} {type} {label}", _COMPILED, partial(_layer_case, type, activation, layer), *goals)


def conv2d(
    type: str,
    shape: tuple[int, int, int, int],
    channels_out: int,
    taps: int,
    stride: int = 1,
    groups: int = 1,
    dilation: int = 1,
) -> Workload:
    layer = shape, channels_out, taps, stride, groups, dilation
    return Workload(
        f"conv2d_bias_gelu_{type} {_label(*layer)}", "gelu(conv2d), NCHW", partial(_conv2d_case, type, *layer)
    )


def conv1d(
    type: str, shape: tuple[int, int, int], channels_out: int, taps: int, stride: int = 1, groups: int = 1
) -> Workload:
    name, layer = (
        f"conv1d_batched_{type}{'_f32' * (type != 'f32')}_k{taps}",
        (shape, channels_out, taps, stride, groups),
    )
    peer = "conv1d, TF32 off" if type == "f32" else f"conv1d, {type} out"
    return Workload(f"{name} {_label(*layer)}", peer, partial(_conv1d_case, name, type, *layer))


def prefill(type: str, shape: tuple[int, int, int], width: int) -> Workload:
    name = f"causal_conv1d_prefill_silu_{type} {'x'.join(map(str, shape))} k{width}"
    return Workload(name, "silu(conv1d)", partial(_prefill_case, type, shape, width), against_copy=True)


def _beside_any_layout(workload: Workload) -> Workload:
    return replace(workload, make=partial(workload.make, peer_picks_layout=True))  # type: ignore[call-arg]


WORKLOADS = [
    conv_layer("f16", "gelu", Layer(32, 256, 56, 256, 3), 1.1, 1.35),
    conv_layer("f16", "gelu", Layer(32, 512, 14, 512, 3), 1.1, 1.35),
    conv_layer("f16", "gelu", Layer(32, 3, 224, 64, 7, stride=2), 1.3),
    conv_layer("f16", "gelu", Layer(32, 192, 56, 192, 7, groups=192), 1.3),
    _beside_any_layout(conv2d("f16", (32, 256, 56, 56), 256, 3)),
    _beside_any_layout(conv2d("f16", (32, 3, 224, 224), 64, 7, stride=2)),
    _beside_any_layout(conv2d("f16", (32, 192, 56, 56), 192, 7, groups=192)),
    _beside_any_layout(conv1d("bf16", (8, 1280, 3000), 1280, 3)),
    _beside_any_layout(conv1d("f32", (8, 1280, 3000), 1280, 3)),
    replace(prefill("bf16", (8, 4096, 4096), 4), floor=0.80, target=0.95),
]


def _sweep() -> Iterator[Workload]:
    """Vision models' own layers, and kinds of layer from vision, speech and state-space models at seeded sizes."""
    for type, activation, layers in MODELS.values():
        yield from (conv_layer(type, activation, layer) for layer in layers)
    pick = random.Random(0).choice
    for type in ("f16", "bf16", "f32") * 2:

        def feature_maps() -> tuple[int, int, int, int]:
            channels, sides = pick([(64, (56, 75)), (128, (28, 40)), (256, (14, 19)), (320, (32, 64)), (512, (7, 10))])
            side = pick(sides)
            return pick((1, 2, 8, 16)), channels, side, side

        shape = feature_maps()
        yield conv2d(type, shape, shape[1] * pick((1, 2)), 3, pick((1, 1, 2)))
        shape = feature_maps()
        yield conv2d(type, shape, pick((shape[1] // 2, shape[1] * 4)), 1)
        shape = feature_maps()
        yield conv2d(type, shape, shape[1], *pick([(3, 1, shape[1]), (5, 2, shape[1]), (7, 1, shape[1]), (3, 1, 32)]))
        side, (channels, taps, stride) = (
            pick((224, 299, 336)),
            pick([(32, 3, 2), (64, 7, 2), (96, 4, 4), (768, 14, 14)]),
        )
        yield conv2d(type, (pick((1, 8, 16)), 3, side, side), channels, taps, stride)
        channels = pick((80, 192, 384, 512, 1024))
        shape1d = pick((1, 4, 8)), channels, pick((250, 749, 1500, 2048))
        yield conv1d(type, shape1d, pick((256, 512, 768)), pick((1, 2, 3, 5)), pick((1, 1, 2)))
        yield replace(
            prefill(type, (pick((1, 4)), pick((1536, 5120)), pick((77, 511, 2048))), pick((2, 3, 4))),
            against_copy=False,
        )
    yield conv2d("f16", (8, 256, 33, 33), 256, 3, groups=256, dilation=6)
    yield conv2d("f16", (1, 128, 256, 256), 3, 3)
    yield conv2d("f16", (16, 256, 28, 28), 256, 3, groups=32)
    yield conv2d("bf16", (16, 512, 14, 14), 512, 3, groups=32)
    yield conv2d("f16", (16, 1024, 7, 7), 1024, 3, groups=32)
    yield conv2d("f32", (16, 512, 14, 14), 512, 3, groups=32)
    yield conv2d("f32", (1, 512, 7, 7), 512, 3)
    yield conv2d("f32", (1, 1024, 14, 14), 128, 1)
    yield conv2d("f32", (1, 3, 224, 224), 768, 16, stride=16)
    yield conv2d("f16", (1, 1280, 8, 8), 1280, 3)
    yield conv2d("f32", (8, 64, 112, 112), 64, 3)
    yield conv2d("f32", (8, 16, 128, 128), 32, 3)
    yield conv2d("f16", (32, 24, 56, 56), 144, 1)
    yield conv2d("f32", (32, 144, 56, 56), 24, 1)
    yield conv2d("bf16", (4, 2048, 33, 33), 256, 3, dilation=12)
    yield conv2d("f16", (8, 128, 56, 56), 128, 31, groups=128)
    yield conv1d("f32", (4, 1, 80000), 512, 5, stride=5)
    yield conv1d("f32", (1, 1024, 8), 1024, 3)
    yield conv1d("f32", (16, 2048, 1024), 2048, 1)
    yield conv1d("bf16", (16, 1024, 1024), 1024, 1)
    yield conv1d("f16", (8, 64, 24000), 64, 3)
    yield conv1d("f16", (8, 768, 499), 768, 5, groups=16)
    yield conv1d("bf16", (8, 512, 1500), 512, 5, groups=512)


SWEEP = list({workload.name: workload for workload in _sweep()}.values())
