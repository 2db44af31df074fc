"""Mutated calls, held to the contracts as read from the arguments themselves."""

from functools import partial
from math import prod

import numpy as np
import pytest

from singe_ptx.kernels.conv.signatures import KERNELS
from tests.harness import assert_close, assert_same_bits, random, with_rank
from tests.mutation import check_mutations, memory_of
from tests.reference import conv as reference
from tests.reference.precision import DTYPES

STEPS = {"stride": 1, "padding": 0, "dilation": 1}  # with their defaults
STATE = "batch channels kernel_size"
FILTERS = {"weight": "channels kernel_size", "bias": "channels"}
WEIGHT_1D = {"weight": "channels_out group_in K"}
SHAPES = {  # by a part of the kernel's name
    "conv2d": {
        "out": "batch channels_out output_h output_w",
        "input": "batch channels_in input_h input_w",
        "weight": "channels_out group_in kernel_h kernel_w",
        "bias": "channels_out",
    },
    "im2col": {"out": "batch groups output_length group_in K", "input": "batch channels_in input_length"},
    "batched": {"out": "batch channels_out output_length", "input": "batch channels_in input_length", **WEIGHT_1D},
    "conv1d_causal": {
        "out": "channels_out output_length",
        "input": "channels_in input_length",
        "bias": "channels_out",
        **WEIGHT_1D,
    },
    "prefill_silu": {"out": "batch channels output_length", "input": "batch channels input_length", **FILTERS},
    "prefill_state": {"conv_state": STATE, "input": "batch channels input_length"},
    "update": {"out": "batch channels", "conv_state": STATE, "input": "batch channels", **FILTERS},
    "append": {"conv_state": STATE, "input": "batch channels"},
}
SIZES = {
    "batch": 2,
    "channels": 4,
    "channels_in": 4,
    "channels_out": 6,
    "groups": 2,
    "group_in": 2,
    "input_h": 3,
    "input_w": 4,
    "output_h": 2,
    "output_w": 4,
    "kernel_h": 3,
    "kernel_w": 3,
    "padding_w": 1,
    "input_length": 8,
    "output_length": 8,
    "kernel_size": 4,
    "left_padding": 1,
}


def shapes_of(kernel):
    shapes = next(each for part, each in SHAPES.items() if part in kernel.name)
    return {array.name: shapes[array.name].split() for array in kernel.arrays}


def fixed_taps(kernel):
    return {"K": int(kernel.name[-1])} if kernel.name[-2] == "k" else {}


def valid_call(kernel):
    sizes, shapes = SIZES | fixed_taps(kernel), shapes_of(kernel)
    arrays = {
        array.name: random([sizes[size] for size in shapes[array.name]], DTYPES[array.dtypes[0]], seed)
        for seed, array in enumerate(kernel.arrays)
    }
    return arrays | {each.name: sizes[each.name] for each in kernel.parameters if each.name in sizes}


def sizes_of(kernel, call):
    """Every mutation leaves some array with its shape, or else is refused."""
    sizes = {}
    for name, axes in shapes_of(kernel).items():
        if call[name].ndim == len(axes) > 1:
            sizes |= dict(zip(axes, call[name].shape, strict=True))
    sizes |= fixed_taps(kernel) | {key: int(value) for key, value in call.items() if not isinstance(value, np.ndarray)}
    if "channels_in" in sizes:
        sizes.setdefault("groups", sizes["channels_in"] // sizes.get("group_in", sizes["channels_in"]))
        sizes["group_in"] = sizes["channels_in"] // sizes["groups"]
    if "prefill_silu" in kernel.name:
        sizes.setdefault("batch", call["out"].size // max(1, sizes["channels"] * sizes["output_length"]))
    return sizes


def seen(kernel, call, sizes, name):
    """An array in the contract's shape."""
    array, shape = call[name], [sizes[size] for size in shapes_of(kernel)[name]]
    if array.ndim > 1 or not prod(shape):
        return array.reshape(shape) if array.size == prod(shape) else np.empty(shape, array.dtype)
    each = prod(shape[1:])
    stride = sizes.get({"out": "output_batch_stride", "input": "input_batch_stride"}.get(name), each)
    return memory_of(array)[stride * np.arange(shape[0])[:, None] + np.arange(each)].reshape(shape)


def expected(kernel, arrays, sizes):
    name, input, weight, bias = kernel.name, arrays["input"], arrays.get("weight"), arrays.get("bias")
    if "conv2d" in name:
        steps = ([sizes.get(f"{step}_{side}", default) for side in "hw"] for step, default in STEPS.items())
        return {"out": reference.conv2d(input, weight, bias, arrays["out"].shape[2:], *steps, sizes["groups"], "gelu")}
    if name.startswith("conv1d"):
        length, stride, dilation = sizes["output_length"], sizes.get("stride", 1), sizes.get("dilation", 1)
        padding = sizes.get("left_padding", 0) + sizes.get("input_start", 0) - sizes.get("output_start", 0) * stride
        geometry = stride, padding, dilation, sizes["groups"]
        if "im2col" in name:
            return {"out": reference.im2col(input, length, sizes["K"], *geometry)}
        batch = input if "batched" in name else input[None]
        out = reference.conv1d(batch, weight, bias, length, *geometry, "gelu_tanh" if "gelu" in name else "none")
        return {"out": out.reshape(arrays["out"].shape)}
    if "prefill_silu" in name:
        return {"out": reference.causal_silu(input, weight, bias, sizes["output_length"])}
    state = arrays["conv_state"]
    if "prefill_state" in name:
        return {"conv_state": np.concatenate([np.zeros_like(state), input], 2)[..., -state.shape[2] :]}
    if "append" in name:
        return {"conv_state": np.concatenate([state[..., :-1], input[..., None]], 2)}
    history = np.concatenate([state[..., 1:], input[..., None]], 2)
    return {
        "out": reference.causal_silu(history, weight, bias, state.shape[2])[..., -1],
        "conv_state": np.concatenate([state[..., 1:], state[..., -1:]], 2),
    }


def check(kernel, before, after):
    sizes = sizes_of(kernel, before)
    arrays = {array.name: seen(kernel, before, sizes, array.name) for array in kernel.arrays}
    for name, exact in expected(kernel, arrays, sizes).items():
        got = seen(kernel, after, sizes, name)
        if exact.dtype == np.float64:
            assert_close(got, exact, reference.tolerance(got.dtype))
        else:
            assert_same_bits(got, exact)


def test_a_mutated_layer_is_right_or_refused(emulator):
    def valid_layer():
        shapes = {"input": (2, 4, 3, 4), "weight": (6, 2, 3, 2), "output": (2, 6, 2, 3), "residual": (2, 6, 2, 3)}
        arrays = {name: random(shape, np.float16, seed) for seed, (name, shape) in enumerate(shapes.items())}
        return arrays | {"bias": random(6, np.float16), "act": "silu", "stride": (2, 1), "padding": (1, 0), "groups": 2}

    def check_layer(before, after):
        images, weight = (with_rank(before.pop(name), 4) for name in ("input", "weight"))
        bias, activation, _ = before.pop("bias", None), before.pop("act", "none"), before.pop("output")
        exact, got = reference.layer(images, weight, bias, activation, **before), with_rank(after["output"], 4)
        assert_close(got, exact, reference.tolerance(got.dtype))

    check_mutations(emulator, "conv2d", valid_layer, check_layer, examples=80)


@pytest.mark.parametrize("kernel", [each for each in KERNELS if each.name != "conv2d"], ids=lambda kernel: kernel.name)
def test_a_mutated_call_is_right_or_refused(emulator, kernel):
    check_mutations(emulator, kernel.name, partial(valid_call, kernel), partial(check, kernel), examples=8)
