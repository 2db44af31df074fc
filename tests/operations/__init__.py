"""A small call of each of `singe_ptx.ops`, with its float64 result."""

import importlib
import inspect
import pkgutil
from functools import partial

import numpy as np
from ml_dtypes import float8_e4m3fn

import singe_ptx as sp
from singe_ptx import ops
from singe_ptx.ops.calling import OPERATIONS
from tests.harness import assert_close, random
from tests.reference import conv, layers, quant
from tests.reference.activations import activate

X, Y, ROW = random((3, 4, 24), np.float32, 1), random((4, 1), np.float32, 2), random(24, np.float32, 3)
WEIGHT, BIAS, HALF = random((16, 24), np.float16, 4), random(16, np.float16, 5), X.astype(np.float16)
EXPERTS, CHOICES = random((3, 16, 24), np.float16, 6), np.array([[0, 2], [2, 1], [-1, 0], [1, 2]], np.int32)
GATES, TAPS = random((4, 2), np.float32, 7), random((6, 2, 3), np.float32, 8)
FP8, SCALES = random((5, 256), float8_e4m3fn, 9), np.abs(random((5, 2), np.float32, 10))
STEPS = np.random.default_rng(11).choice(np.float16([-1, -0.4, 0.1, 0.7, 2]), (16, 24))  # no code is near a tie
DOWN = random((3, 24, 8), np.float16, 12)
CODES = (np.arange(16 * 24).reshape(16, 24) * 37 % 256).astype(np.uint8)


def normalized(x):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)


def conv2d(x, weight, bias, stride, padding, activation="none"):
    stride, padding = (np.broadcast_to(each, 2).astype(int).tolist() for each in (stride, padding))
    size = [(x.shape[2 + i] + 2 * padding[i] - weight.shape[2 + i]) // stride[i] + 1 for i in (0, 1)]
    return conv.conv2d(x, weight, bias, size, stride, padding, (1, 1), x.shape[1] // weight.shape[1], activation)


def routed(x, weights, experts, gates):
    is_live = (experts >= 0) & (experts < len(weights))
    rows = x if x.ndim == 3 else x[:, None].repeat(experts.shape[1], 1)
    return np.einsum("tcnk,tck,tc->tcn", weights[experts * is_live], rows, gates * is_live)


def grouped(x, weights, sizes):
    experts = np.concatenate([np.arange(len(sizes)).repeat(sizes), np.full(len(x), -1)])
    return routed(x, weights, experts[: len(x), None], 1)[:, 0]


def nf4_codes(weight):
    return quant.pack_nibbles(quant.nf4_distances(weight, sp.NF4_LEVELS).argmin(-1)), quant.absmax_of(weight)


def fp8_codes(x):
    scales = np.abs(x).max(1, keepdims=True) / 448
    return (x / scales).astype(float8_e4m3fn), scales


def largest(x, k):
    indices = np.argsort(-x, stable=True)[..., :k]
    return np.take_along_axis(x, indices, -1), indices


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
    "sum": ((X, -2), lambda x, axis: x.sum(tuple(map(int, np.ravel(axis))))),
    "mean": ((X,), np.mean),
    "softmax": ((X,), lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    "layer_norm": ((X, ROW, ROW), lambda x, w, b: normalized(x - x.mean(-1, keepdims=True)) * w + b),
    "rms_norm": ((X, ROW), lambda x, w: normalized(x) * w),
    "topk": ((X, 3), largest),
    "embed": ((WEIGHT, np.abs(CHOICES)), lambda table, tokens: table[tokens]),
    "matmul": ((HALF[0], WEIGHT.T), np.matmul),
    "linear": ((HALF, WEIGHT, BIAS, "gelu", True, HALF[..., :8].copy()), layers.linear),
    "moe_layer": ((HALF[0], EXPERTS / 4, DOWN, CHOICES, GATES, "silu", X[1]), layers.moe_layer),
    "quantize_int8": ((STEPS,), lambda w: (np.rint(quant.unrounded_int8_codes(w)), quant.minmax_of(w))),
    "linear_int8": ((HALF, CODES, np.float16([-1, 1] * 3)), lambda x, codes, _: x @ (codes / 127.5 - 1).T),
    "quantize_nf4": ((WEIGHT,), nf4_codes),
    "linear_nf4": (
        (HALF, CODES[:, :12].copy(), np.abs(BIAS[:6])),
        lambda x, codes, absmax: x @ quant.decode_nf4(codes, sp.NF4_LEVELS, absmax).T,
    ),
    "quantize_fp8": ((X[0],), fp8_codes),
    "linear_fp8": (
        (FP8, SCALES, FP8, SCALES[:1]),
        lambda x, s, w, t: (x * s.repeat(128, 1)) @ (w * t.repeat(128, 1)).T,
    ),
    "grouped_linear": ((HALF[0], EXPERTS, np.int32([1, 0, 2])), grouped),
    "moe_linear": ((HALF[0], EXPERTS, CHOICES, GATES), routed),
    "conv1d": (
        (X, TAPS, 2, 1),
        lambda x, w, stride, padding: conv2d(x[:, :, None], w[:, :, None], None, (1, stride), (0, padding))[:, :, 0],
    ),
    "conv2d_gelu": ((X[:, :, None], TAPS[:, :, None], ROW[:6], (1, 2), (0, 1)), partial(conv2d, activation="gelu")),
    "causal_conv1d_silu": ((X, TAPS[:4, 0], ROW[:4]), lambda x, w, b: conv.causal_silu(x, w, b, x.shape[2])),
}

UPDATED = {name: set(each.updated.values()) for name, each in OPERATIONS.items() if each.updated}
# A family may keep its calls in a module of its own, here.
for module in pkgutil.iter_modules(__path__):
    CALLS |= importlib.import_module(f"{__name__}.{module.name}").CALLS


def arguments_of(name, convert):
    return [
        convert(each.copy(order="K") if name in UPDATED else each) if isinstance(each, np.ndarray) else each
        for each in CALLS[name][0]
    ]


def results_of(function, name, arguments):
    """What a call returns, and after that the arrays that it changed in place."""
    results = function(*arguments)
    given = zip(inspect.signature(getattr(ops, name)).parameters, arguments, strict=False)
    changed = tuple(value for key, value in given if key in UPDATED.get(name, ()) and value is not None)
    return (
        (*(results if isinstance(results, tuple) else [] if results is None else [results]), *changed)
        if changed
        else results
    )


def check(name, results, to_numpy, arguments=None):
    """Against the reference for `arguments`, which by default are those of the function's own call."""
    widened = (
        each.astype(np.float64) if isinstance(each, np.ndarray) and each.dtype.kind not in "iub" else each
        for each in arguments or CALLS[name][0]
    )
    exact = CALLS[name][1](*widened)
    for got, expected in zip(*(each if isinstance(each, tuple) else (each,) for each in (results, exact)), strict=True):
        got = to_numpy(got)
        if name in UPDATED and got.size == expected.size:  # an array that is changed keeps the caller's spelling
            got = got.reshape(expected.shape)
        if np.ma.isMaskedArray(expected):  # where the function writes nothing
            got, expected = got[~np.ma.getmaskarray(expected)], expected.compressed()
        assert_close(got, expected, {"float32": 2e-5, "float16": 4e-3, "bfloat16": 1.6e-2}.get(got.dtype.name, 0))


def as_tensor(array):
    import torch

    bits = torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return bits.clone() if sp.get_device().place == "emulator" else bits.cuda()


def from_any(array):
    return sp.to_device(array).numpy()
