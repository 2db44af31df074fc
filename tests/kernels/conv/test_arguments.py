import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.arguments.layout import Layout
from singe_ptx.devices.traits import Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.call import Call
from tests.harness import assert_same_bits, poisoned, random, run

# A valid call of each kind: the shapes of its arrays, and every scalar in order.
CALLS = {
    "conv2d_bias_gelu_f32": (
        {"out": (2, 6, 3, 4), "input": (2, 4, 5, 6), "weight": (6, 2, 3, 2), "bias": (6,)},
        (2, 4, 6, 5, 6, 3, 4, 3, 2, 1, 1, 0, 0, 1, 1, 2, 120, 72, 144),
    ),
    "conv1d_causal_bias_f32_k3": (
        {"out": (6, 5), "input": (4, 7), "weight": (6, 2, 3), "bias": (6,)},
        (4, 6, 0, 7, 0, 5, 1, 1, 2, 0, 30),
    ),
    "conv1d_batched_f32_k2": (
        {"out": (2, 6, 5), "input": (2, 4, 7), "weight": (6, 2, 2)},
        (4, 6, 7, 5, 1, 1, 2, 0, 28, 30, 30, 60),
    ),
    "conv1d_batched_im2col_f32_k2": ({"out": (2, 2, 5, 2, 2), "input": (2, 4, 7)}, (4, 7, 5, 1, 1, 2, 0, 28, 40, 80)),
    "causal_conv1d_prefill_silu_f32": (
        {"out": (2, 3, 5), "input": (2, 3, 7), "weight": (3, 4), "bias": (3,)},
        (3, 4, 7, 5),
    ),
    "causal_conv1d_prefill_state_f32": ({"conv_state": (2, 3, 4), "input": (2, 3, 7)}, (4, 7, 24)),
    "causal_conv1d_update_silu_f32": (
        {"out": (2, 3), "conv_state": (2, 3, 4), "input": (2, 3), "weight": (3, 4), "bias": (3,)},
        (3, 4, 6),
    ),
    "causal_conv1d_append_state_f32": ({"conv_state": (2, 3, 4), "input": (2, 3)}, (4, 6)),
}
CONV2D, CHUNK, BATCHED, IM2COL, PREFILL, PREFILL_STATE, UPDATE, APPEND = CALLS


def arguments_of(name):
    shapes, values = CALLS[name]
    names = [parameter.name for parameter in registry.find(name).parameters][len(shapes) :]
    arrays = {key: random(shape, np.float32, seed) for seed, (key, shape) in enumerate(shapes.items())}
    return arrays, dict(zip(names, values, strict=True))


def flattened(arrays, spare=0):
    return {key: np.concatenate([array.ravel(), poisoned(spare, np.float32)]) for key, array in arrays.items()}


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", CALLS)
def test_inferred_given_and_flat_calls_agree(device, name):
    (inferred, scalars), given = arguments_of(name), arguments_of(name)[0]
    flat = flattened(inferred, spare=0 if name == PREFILL else 3)
    run(device, name, **inferred)
    run(device, name, **given, **scalars)
    run(device, name, **flat, **scalars)
    for key, array in inferred.items():
        assert_same_bits(given[key], array)
        assert_same_bits(flat[key][: array.size], array.ravel())
        assert np.isnan(flat[key][array.size :]).all()


@pytest.mark.parametrize("name", CALLS)
def test_negative_scalars_and_short_buffers_are_refused(emulator, name):
    (arrays, scalars), launcher = arguments_of(name), sp.Launcher(name, emulator)
    flat = flattened(arrays)
    for key in scalars:
        for value in (-1, 0) if key.startswith(("stride", "dilation", "kernel", "groups")) else (-1,):
            with pytest.raises(sp.ArgumentError, match=f"{key}: expected [01] or more"):
                launcher.run(**flat, **scalars | {key: value})
    for key in flat:
        with pytest.raises(sp.ArgumentError, match=f"{key}: expected"):
            launcher.run(**flat | {key: flat[key][:-1]}, **scalars)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (CONV2D, {"groups": 3}, "groups: expected a divisor of channels_in"),
        (CONV2D, {"groups": 4}, "groups: expected a divisor of channels_out"),
        (CONV2D, {"groups": 1}, "weight: expected group_in"),
        (CONV2D, {"weight": (6, 3, 3, 2)}, "weight: expected a number of input channels that divides"),
        (CONV2D, {"weight": (6, 2, 0, 2)}, "weight: expected kernel_h of 1 or more"),
        (CONV2D, {"bias": (7,)}, "bias: expected channels_out = 6"),
        (CONV2D, {"input": (4, 5, 6)}, "input: expected shape"),
        (CONV2D, {"input": (240,)}, "channels_in: expected a value"),
        (CONV2D, {"input_w": 5}, "input_w: expected 6"),
        (CONV2D, {"input_batch_stride": 119}, "input_batch_stride: expected 120"),
        (CONV2D, {"output_len": 72}, "output_len: expected"),
        (CHUNK, {"weight": (6, 2, 5)}, "weight: expected 3 taps"),
        (CHUNK, {"dilation": 2**31}, "dilation"),
        (BATCHED, {"output_values_per_batch": 15}, "output_values_per_batch: expected"),
        (BATCHED, {"out": (60,), "output_length": 5, "output_batch_stride": 29}, "output_batch_stride: expected"),
        (BATCHED, {"out": (60,), "input": (56,), **arguments_of(BATCHED)[1], "output_len": 45}, "a multiple"),
        (IM2COL, {"out": (2, 2, 5, 6)}, "out: expected a last axis"),
        (PREFILL_STATE, {"len": 6}, "len: expected"),
        (UPDATE, {"len": 24}, "len: expected"),
        (APPEND, {"input": (2, 4)}, "input: expected channels = 3"),
    ],
)
def test_invalid_geometry_is_refused(emulator, name, change, message):
    changed = {key: random(value, np.float32) if isinstance(value, tuple) else value for key, value in change.items()}
    with pytest.raises(sp.ArgumentError, match=message):
        sp.Launcher(name, emulator).run(**arguments_of(name)[0] | changed)


def test_arrays_must_be_dense_and_apart(emulator):
    arrays, launcher = arguments_of(PREFILL)[0], sp.Launcher(PREFILL, emulator)
    for view in (random((2, 3, 8), np.float32)[..., :7], random((2, 4, 7), np.float32)[:, :3]):
        with pytest.raises(sp.ArgumentError, match="input: expected an array that is dense"):
            launcher.run(**arrays | {"input": view})
    with pytest.raises(sp.ArgumentError, match="shares no element"):
        launcher.run(**arrays | {"input": arrays["out"]})


def describe(name, **shapes):
    layouts = {
        key: Layout.compact("f32", *value) if isinstance(value, tuple) else value for key, value in shapes.items()
    }
    return Call(registry.find(name), layouts).describe()


def test_an_inferred_count_must_fit_i32():
    with pytest.raises(sp.ArgumentError, match="output_len: expected at most"):
        describe(BATCHED, out=(2, 2**10, 2**20), input=(2, 1, 8), weight=(2**10, 1, 2))


def test_scratch_is_at_most_the_operands_and_64_mib():
    shapes = {"out": (64, 64, 1024), "input": (64, 1024, 8192), "weight": (64, 1024, 5)}
    plan = registry.find(BATCHED).plan(describe("conv1d_batched_f32_k5", **shapes, stride=8), Traits.of(90, 132))
    assert 0 < plan.scratch_bytes <= 4 * sum(np.prod(shape) for shape in shapes.values()) + 2**26
