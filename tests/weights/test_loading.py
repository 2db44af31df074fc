"""Each method's layout, read back through `dequantize`; rounding; and joining."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops, weights
from singe_ptx.kernels.packed.samples import sample_packings
from tests.harness import assert_same_bits, assert_within, laid_out, random
from tests.reference import checkpoints as stored
from tests.weights.layers import BF16, F16, F32, KINDS, assert_holds, load

pytestmark = pytest.mark.tiers(90)
UNEVEN_GROUPS = np.random.default_rng(1).choice([0, 2, 2, 2, 3], 256)
LAYERS = {
    "gptq": partial(stored.gptq, 24, 296),
    "gptq v2 in groups of 96": partial(stored.gptq, 16, 296, 96, version="gptq_v2"),
    "gptq symmetric by row": partial(stored.gptq, 16, 136, -1, symmetric=True),
    "gptq act-order": partial(stored.gptq, 8, 296, 64, groups=stored.shuffled_groups(296, 64)),
    "gptq uneven groups": partial(stored.gptq, 8, 256, 64, groups=UNEVEN_GROUPS),
    "awq": partial(stored.awq, 24, 192, 64),
    "awq in groups of 256": partial(stored.awq, 8, 512, 256),
    "pack-quantized": partial(stored.pack_quantized, 13, 256, dtype=BF16),
    "pack-quantized with zeros": partial(stored.pack_quantized, 13, 320, 32, F32, symmetric=False),
    "pack-quantized by row": partial(stored.pack_quantized, 5, 77, -1, symmetric=False),
    "pack-quantized act-order": partial(stored.pack_quantized, 5, 256, groups=stored.shuffled_groups(256, 128)),
    **{
        f"float-quantized {each}": partial(stored.float_quantized, 5, 150, each, BF16) for each in ("tensor", "channel")
    },
    "float-quantized block": partial(stored.float_quantized, 130, 150, "block"),
    "fp8 by tensor": partial(stored.fp8, 9, 40, in_blocks=False),
    "fp8 by block": partial(stored.fp8, 130, 136),
    "bitsandbytes": partial(stored.bitsandbytes, 9, 192),
    "bitsandbytes nested": partial(stored.bitsandbytes, 19, 192, nested=True),
    "bitsandbytes with blocks that span rows": partial(stored.bitsandbytes, 7, 96, 256),
    "mxfp4": partial(stored.mxfp4, 11, 160),
    "mxfp4 experts": partial(stored.mxfp4, 6, 96, (3,)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_layout(device, name):
    checkpoint = LAYERS[name]()
    assert_holds(load(checkpoint, device), checkpoint.weight)


@pytest.mark.tiers(75, 80, 89)
@pytest.mark.parametrize("kind", KINDS)
def test_each_tier_and_type(device, kind):
    checkpoint, dtype = KINDS[kind](8, 160), F16 if device.traits.arch == 80 else BF16
    assert_same_bits(load(checkpoint, device).dequantize(dtype).numpy(), checkpoint.weight.astype(F32).astype(dtype))


@pytest.mark.parametrize("name", ["gptq act-order", "bitsandbytes nested", "fp8 by tensor"])
def test_tensors_on_the_device_are_not_kept(device, name):
    checkpoint = LAYERS[name]()
    tensors = {key: sp.to_device(each, device) for key, each in checkpoint.tensors.items()}
    weight = weights.from_checkpoint(tensors | {"bias": "is not looked at"}, checkpoint.config)
    for each in tensors.values():
        each.copy_from(np.zeros(each.shape, each.dtype))
    assert weight.device is device
    assert_holds(weight, checkpoint.weight)


@pytest.mark.parametrize("name", ["mxfp4 experts", "awq", "bitsandbytes with blocks that span rows", "fp8 by block"])
def test_interleaved_rows(device, name):
    checkpoint = stored.bitsandbytes(6, 96, 256) if "span" in name else LAYERS[name]()
    exact = np.concatenate([checkpoint.weight[..., ::2, :], checkpoint.weight[..., 1::2, :]], -2)
    assert_holds(load(checkpoint, device, interleaved=True), exact)


def one_at(column, width):
    return np.eye(1, width, column, F16)


@pytest.mark.parametrize(("version", "expected"), [({}, 4), ({"checkpoint_format": "gptq_v2"}, 8)])
def test_gptq_stores_its_zero_points_one_too_low(device, version, expected):
    tensors = {
        "qweight": np.full((32, 8), 0x99999999, np.uint32).view(np.int32),
        "qzeros": np.full((2, 1), 0x77777777, np.int32),
        "scales": np.array([[1] * 8, [4] * 8], F16),
        "g_idx": np.arange(256, dtype=np.int32) % 2,
    }
    weight = weights.from_checkpoint(tensors, {"quant_method": "gptq", "bits": 4, "group_size": 128} | version, device)
    assert ops.linear(one_at(1, 256), weight).tolist() == [[expected] * 8]


def test_awq_shuffles_its_nibbles(device):
    tensors = {"qweight": np.full((128, 1), 0x76543210, np.int32), "qzeros": np.zeros((1, 1), np.int32)}
    config = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm"}
    weight = weights.from_checkpoint(tensors | {"scales": np.ones((1, 8), F16)}, config, device)
    assert ops.linear(one_at(0, 128), weight).tolist() == [[0, 4, 1, 5, 2, 6, 3, 7]]


def test_the_least_scale_of_mxfp4_is_not_zero(device):
    tensors = {"blocks": np.full((3, 1, 16), 0x22, np.uint8), "scales": np.array([[0], [127], [134]], np.uint8)}
    weight = weights.from_checkpoint(tensors, {"quant_method": "mxfp4"}, device)
    assert_holds(weight, np.repeat([[2.0**-127], [1], [128]], 32, 1))


def test_packing_adds_little_to_a_real_layer():
    bits = [4 + 16 / 128, 4 + 20 / 128, 4 + 36 / 32, 4 + 8 / 64, 4 + 8 / 32, 8]  # at the least, in a checkpoint
    for packing, each in zip(sample_packings(2880, 2880), bits, strict=True):
        assert packing.nbytes <= 1.15 * 2880 * 2880 * each / 8


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(("dtype", "group", "width"), [(F16, 128, 301), (BF16, 32, 96), (F32, -1, 75)])
def test_rounding_to_int4(device, dtype, group, width):
    values = random((7, width), dtype)
    values[1], values[2], values[3] = np.abs(values[1]) + 1, -np.abs(values[2]), 0
    got = weights.quantize(sp.to_device(laid_out(values, 3), device), "int4", group).dequantize(F32).numpy()
    for start in range(0, width, length := width if group == -1 else group):
        exact, rounded = values[:, start : start + length].astype(np.float64), got[:, start : start + length]
        step = (exact.max(1, initial=0, keepdims=True) - exact.min(1, initial=0, keepdims=True)) / 15
        assert_within(rounded, exact, 0.5001 * step)
        levels = rounded / np.where(step, step, 1)
        assert_within(levels, np.rint(levels), 1e-4)
        assert np.ptp(levels, axis=1).max() < 15.001


def test_rounding_to_fp8(device):
    values = random((5, 150), BF16) * np.array([[1], [100], [0], [1e-3], [1]], BF16)
    exact, got = values.astype(np.float64), weights.quantize(values, "fp8").dequantize(F32).numpy()
    largest = np.abs(exact).max(1, keepdims=True)
    assert_within(got, exact, np.maximum(np.abs(exact) / 16, largest / 448 / 1024) * 1.001)
    assert_within(np.abs(got).max(1, keepdims=True), largest, 1e-6 * largest)


@pytest.mark.parametrize("kind", KINDS)
def test_concat_and_stack(device, kind):
    parts = [KINDS[kind](n, 160, seed=n) for n in (11, 8, 3)]
    joined, exact = weights.concat([load(each, device) for each in parts]), np.vstack([each.weight for each in parts])
    other = KINDS[kind](22, 160, seed=1)
    experts, exact = weights.stack([joined, load(other, device)]), np.stack([exact, other.weight])
    assert_holds(weights.concat((experts, experts)), np.concatenate([exact, exact], 1))


@pytest.mark.parametrize(
    "parts",
    [
        lambda: [stored.gptq(8, 256, symmetric=True), stored.gptq(16, 256, seed=1)],
        lambda: [stored.fp8(3, 40, in_blocks=False, seed=seed) for seed in (1, 2)],
        lambda: [stored.fp8(128, 136), stored.fp8(5, 136, seed=1)],
        lambda: [stored.float_quantized(5, 136), stored.fp8(130, 136)],
    ],
    ids=["with and without zero points", "a scale each", "whole blocks", "rows and blocks"],
)
def test_joined_layers_keep_their_statistics(device, parts):
    assert_holds(weights.concat([load(each, device) for each in parts()]), np.vstack([each.weight for each in parts()]))


def test_a_weight_is_shared_and_never_stored(device):
    weight = load(stored.mxfp4(4, 32), device)
    assert copy.deepcopy({"weight": weight})["weight"] is weight
    with pytest.raises(TypeError, match="no stored form"):
        pickle.dumps(weight)
