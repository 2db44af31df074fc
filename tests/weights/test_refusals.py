"""Each refusal names the tensor or the key at fault."""

import re
from functools import partial

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops, weights
from tests.reference import checkpoints as stored
from tests.weights.layers import F16, F32, load

pytestmark = pytest.mark.tiers(90)
STATE = "weight.quant_state.bitsandbytes__nf4"
NESTED = {"shape": [8, 128], "blocksize": 64, "nested_blocksize": 16, "nested_offset": 0.5}
LAYERS = {
    "gptq": partial(stored.gptq, 16, 256, groups=stored.shuffled_groups(256, 128)),
    "awq": partial(stored.awq, 16, 256),
    "packed": partial(stored.pack_quantized, 16, 256, symmetric=False),
    "float": partial(stored.float_quantized, 16, 256),
    "fp8": partial(stored.fp8, 16, 256),
    "bnb": partial(stored.bitsandbytes, 8, 128, nested=True),
    "mxfp4": partial(stored.mxfp4, 6, 64),
}


def refused(naming):
    return pytest.raises(sp.ArgumentError, match=re.escape(naming))


@pytest.mark.parametrize("method", LAYERS)
def test_each_tensor_is_checked(device, method):
    tensors, config, _ = LAYERS[method]()
    for name, array in tensors.items():
        faults = [
            np.concatenate([array, array], 0 if method == "float" else -1),
            array[..., :0],
            array.astype(np.int16),
            array.tolist(),
            None,
        ]
        is_optional = name in ("g_idx", "weight_shape", "weight_zero_point")
        for fault in faults[: 4 if is_optional else 5]:
            with refused(name):
                weights.from_checkpoint(tensors | {name: fault}, config, device)


@pytest.mark.parametrize(
    ("method", "key", "value"),
    [
        *(("gptq", "quant_method", each) for each in ("hqq", None, ["gptq"])),
        *(("gptq", "bits", each) for each in (3, 8, "4", None, 4.0)),
        *(("gptq", "group_size", each) for each in (64, 48, 0, -2, True, "128", None, 2**200)),
        ("gptq", "checkpoint_format", "marlin"),
        ("awq", "version", "gemv"),
        ("awq", "zero_point", False),
        ("packed", "format", "marlin-24"),
        ("packed", "transform_config", {"config_groups": {"u": {"type": "hadamard"}}}),
        *(("packed", "config_groups", each) for each in (None, {}, [], {"a": {}}, {"a": 1})),
        *(("fp8", "weight_block_size", each) for each in ([64, 64], 128, [])),
        ("bnb", "load_in_8bit", True),
        ("bnb", "bnb_4bit_quant_type", "fp4"),
        ("bnb", "bnb_4bit_use_double_quant", False),
    ],
)
def test_a_bad_setting(device, method, key, value):
    tensors, config, _ = LAYERS[method]()
    with refused(key):
        weights.from_checkpoint(tensors, config | {key: value}, device)


@pytest.mark.parametrize(
    ("method", "key", "value", "named"),
    [
        ("packed", "num_bits", 8, "num_bits"),
        ("packed", "type", "float", "type"),
        ("packed", "strategy", "channel", "group_size"),
        ("packed", "group_size", 32, "weight_scale"),
        ("packed", "actorder", "group", "weight_g_idx"),
        ("float", "strategy", "tensor", "weight_scale"),
        ("float", "strategy", "token", "strategy"),
        ("float", "num_bits", 4, "num_bits"),
    ],
)
def test_a_bad_scheme_or_two(device, method, key, value, named):
    tensors, config, _ = LAYERS[method]()
    good = config["config_groups"]["group_0"]
    bad = {"weights": good["weights"] | {key: value}}
    with refused(named):
        weights.from_checkpoint(tensors, config | {"config_groups": {"a": bad}}, device)
    with refused("config_groups']: expected the one group"):
        weights.from_checkpoint(tensors, config | {"config_groups": {"a": good, "b": bad}}, device)
    weights.from_checkpoint(tensors, config | {"config_groups": {"a": good, "b": good | {"targets": []}}}, device)


@pytest.mark.parametrize("group", [-1, 2, 2**40])
def test_a_group_out_of_range(device, group):
    tensors, config, _ = LAYERS["gptq"]()
    with refused("g_idx: expected groups from 0 to 1"):
        weights.from_checkpoint(tensors | {"g_idx": np.array([0] * 255 + [group])}, config, device)


@pytest.mark.parametrize(
    "state",
    [
        *(np.frombuffer(each, np.uint8) for each in (b"{", b"\xff\xfe\xfd", b"[]", b"[" * 60000, b" " * 70000)),
        *(stored.json_bytes(NESTED | {"shape": each}) for each in (None, [8], [8, 100], [-8, -128], [2**80, 32])),
        *(stored.json_bytes(NESTED | {"blocksize": each}) for each in (None, 0, 48, 128, 2**80)),
        *(stored.json_bytes(NESTED | {"nested_offset": each}) for each in ("0", float("nan"), 1e300, 10**400)),
        stored.json_bytes(NESTED | {"nested_blocksize": 0}),
    ],
)
def test_broken_json(device, state):
    tensors, config, _ = LAYERS["bnb"]()
    with refused(STATE):
        weights.from_checkpoint(tensors | {STATE: state}, config, device)


def test_what_cannot_be_joined(device):
    plain, ordered = load(stored.gptq(16, 256), device), load(LAYERS["gptq"](), device)
    reordered = load(stored.gptq(16, 256, groups=np.arange(256) % 2), device)
    for join in weights.concat, weights.stack:
        for parts, reason in (
            ([plain, ordered], "g_idx"),
            ([ordered, reordered], "g_idx"),
            ([plain, load(stored.gptq(16, 256, 64), device)], "format"),
            ([plain, load(LAYERS["fp8"](), device)], "format"),
            ([plain, load(stored.gptq(16, 128), device)], "shape"),
            ([plain, np.zeros((16, 256), F16)], "weights[1]: expected a QuantizedWeight"),
            ([], "at least one"),
            (plain, "a list"),
        ):
            with refused(reason):
                join(parts)
    with refused("(N, K)"):
        weights.stack([weights.stack([plain])])


def test_other_bad_calls(device):
    checkpoint, values = stored.mxfp4(5, 64), np.ones((5, 64), F16)
    weight = load(checkpoint, device)
    for call, reason in (
        (lambda: load(checkpoint, device, interleaved=True), "interleaved: expected a layer with an even number"),
        (lambda: weights.from_checkpoint([], checkpoint.config), "tensors: expected a mapping"),
        (lambda: weights.from_checkpoint(checkpoint.tensors, "mxfp4"), "config: expected a mapping"),
        (lambda: weights.quantize(values, "int3"), "quantize: format"),
        (lambda: weights.quantize(values, "int4", 48), "quantize: group"),
        (lambda: weights.quantize(values[0], "int4"), "quantize: weight"),
        (lambda: weights.quantize(weight, "int4"), "quantize: weight"),
        (lambda: weight.dequantize(np.int8), "dequantize: dtype"),
        (lambda: ops.linear(values.astype(F32), weight), "x: expected dtype f16 or bf16"),
        (lambda: ops.linear(values[:, :32], weight), "weight: expected shape"),
        (lambda: ops.linear(values, weights.stack([weight] * 2)), "weight: expected shape"),
        (lambda: ops.linear(values, weight, gated=True), "weight: expected an even number"),
        (lambda: ops.linear(weight, values), "QuantizedWeight"),
        (lambda: ops.neg(weight), "ops.neg: x: expected"),
        (lambda: sp.to_device(weight), "QuantizedWeight"),
        (lambda: sp.Launcher("linear").run(values, values, weight), "QuantizedWeight"),
    ):
        with refused(reason):
            call()
