"""A small call of each of `singe_ptx.ops`, with its float64 result."""

from functools import partial

import numpy as np
from ml_dtypes import float8_e4m3fn

import singe_ptx as sp
from tests.harness import assert_close, random
from tests.reference.activations import activate

X, Y, ROW = random((3, 4, 24), np.float32, 1), random((4, 1), np.float32, 2), random(24, np.float32, 3)
WEIGHT, BIAS, HALF = random((16, 24), np.float16, 4), random(16, np.float16, 5), X.astype(np.float16)
EXPERTS, CHOICES = random((3, 16, 24), np.float16, 6), np.array([[0, 2], [2, 1], [-1, 0], [1, 2]], np.int32)
GATES, TAPS = random((4, 2), np.float32, 7), random((6, 2, 3), np.float32, 8)
FP8, SCALES = random((5, 256), float8_e4m3fn, 9), np.abs(random((5, 2), np.float32, 10))
CODES = (np.arange(16 * 24).reshape(16, 24) * 37 % 256).astype(np.uint8)


def normalized(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)


def conv1d(x, weight, stride, padding):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (0, 0), padding)), weight.shape[-1], 2)[
        :, :, ::stride
    ]
    groups = x.shape[1] // weight.shape[1]
    grouped = windows.reshape(len(x), groups, -1, *windows.shape[2:]), weight.reshape(groups, -1, *weight.shape[1:])
    return np.einsum("bgctk,gock->bgot", *grouped).reshape(len(x), len(weight), -1)


def routed(x, weights, experts, gates):
    return np.einsum("tcnk,tk,tc->tcn", weights[experts], x, gates * (experts >= 0))


def nf4_codes(weight):
    blocks = weight.reshape(-1, 64)
    absmax = np.abs(blocks).max(1)
    codes = np.abs((blocks / absmax[:, None]).reshape(*weight.shape, 1) - sp.NF4_LEVELS).argmin(-1)
    return codes[:, ::2] + 16 * codes[:, 1::2], absmax


def nf4_weight(codes, absmax):
    levels = sp.NF4_LEVELS[np.stack([codes & 15, codes >> 4], -1)]
    return (levels.reshape(-1, 64) * absmax[:, None]).reshape(len(codes), -1)


def int8_codes(weight):
    blocks = weight.reshape(-1, 128)
    low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    return np.rint(255 * (blocks - low) / (high - low)).reshape(weight.shape), np.hstack([low, high]).ravel()


def fp8_codes(x):
    scales = np.abs(x).max(1, keepdims=True) / 448
    return (x / scales).astype(float8_e4m3fn), scales


CALLS = {
    "add": ((X, Y), np.add),
    "sub": ((Y, X), np.subtract),
    "mul": ((X.transpose(2, 1, 0), Y), np.multiply),
    "div": ((X, ROW), np.divide),
    "neg": ((HALF,), np.negative),
    "relu": ((X[:, ::2],), lambda x: np.maximum(x, 0)),
    "exp": ((X,), np.exp),
    "log": ((np.abs(X),), np.log),
    "sqrt": ((np.abs(X),), np.sqrt),
    "tanh": ((X,), np.tanh),
    "sigmoid": ((X,), partial(activate, "sigmoid")),
    "silu": ((X,), partial(activate, "silu")),
    "gelu": ((X,), partial(activate, "gelu")),
    "scale": ((X, 0.3), np.multiply),
    "sum": ((X, -2), np.sum),
    "mean": ((X,), np.mean),
    "softmax": ((X,), lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    "layer_norm": ((X, ROW, ROW), lambda x, w, b: normalized(x - x.mean(-1, keepdims=True)) * w + b),
    "rms_norm": ((X, ROW), lambda x, w: normalized(x) * w),
    "topk": ((X, 3), lambda x, k: (-np.sort(-x)[..., :k], np.argsort(-x)[..., :k])),
    "embed": ((WEIGHT, np.abs(CHOICES)), lambda table, tokens: table[tokens]),
    "matmul": ((HALF[0], WEIGHT.T), np.matmul),
    "linear": ((HALF, WEIGHT, BIAS, "gelu"), lambda x, w, b, _: activate("gelu", x @ w.T + b)),
    "quantize_int8": ((WEIGHT,), int8_codes),
    "linear_int8": ((HALF, CODES, np.float16([-1, 1] * 3)), lambda x, codes, _: x @ (codes / 127.5 - 1).T),
    "quantize_nf4": ((WEIGHT,), nf4_codes),
    "linear_nf4": ((HALF, CODES[:, :12].copy(), np.abs(BIAS[:6])), lambda x, *weight: x @ nf4_weight(*weight).T),
    "quantize_fp8": ((X[0],), fp8_codes),
    "linear_fp8": (
        (FP8, SCALES, FP8, SCALES[:1]),
        lambda x, s, w, t: (x * s.repeat(128, 1)) @ (w * t.repeat(128, 1)).T,
    ),
    "grouped_linear": (
        (HALF[0], EXPERTS, np.int32([1, 0, 2])),
        lambda x, weights, _: routed(x, weights, np.array([[0], [2], [2], [-1]]), 1)[:, 0],
    ),
    "moe_linear": ((HALF[0], EXPERTS, CHOICES, GATES), routed),
    "conv1d": ((X, TAPS, 2, 1), lambda x, w, stride, padding: conv1d(x, w, stride, (padding, padding))),
    "conv2d_gelu": (
        (X[:, :, None], TAPS[:, :, None], ROW[:6], (1, 2), (0, 1)),
        lambda x, w, b, *_: activate("gelu", conv1d(x[:, :, 0], w[:, :, 0], 2, (1, 1)) + b[:, None])[:, :, None],
    ),
    "causal_conv1d_silu": (
        (X, TAPS[:4, 0], ROW[:4]),
        lambda x, w, b: activate("silu", conv1d(x, w[:, None], 1, (2, 0)) + b[:, None]),
    ),
}


def arguments_of(name, convert):
    return [convert(each) if isinstance(each, np.ndarray) else each for each in CALLS[name][0]]


def check(name, results, to_numpy):
    exact = CALLS[name][1](
        *arguments_of(name, lambda array: array if array.dtype.kind in "iu" else array.astype(np.float64))
    )
    for got, expected in zip(*(each if isinstance(each, tuple) else (each,) for each in (results, exact)), strict=True):
        got = to_numpy(got)
        assert_close(got, expected, {"float32": 2e-5, "float16": 4e-3, "bfloat16": 1.6e-2}.get(got.dtype.name, 0))


def as_tensor(array):
    import torch

    bits = torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return bits if sp.get_device().place == "emulator" else bits.cuda()


def from_any(array):
    return sp.to_device(array).numpy()
