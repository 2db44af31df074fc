"""Random layers as each method stores them, with the float64 weights that they stand for."""

import json
from typing import NamedTuple

import numpy as np
from ml_dtypes import float8_e4m3fn

import singe_ptx as sp

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


class Checkpoint(NamedTuple):
    tensors: dict
    config: dict
    weight: np.ndarray


def words(nibbles, order=range(8)):
    """Packs the last axis, so that nibble j of a word is its element order[j]."""
    padded = np.pad(nibbles, [(0, 0), (0, -nibbles.shape[1] % 8)]).reshape(len(nibbles), -1, 8).astype(np.uint32)
    return sum(padded[..., element] << np.uint32(4 * j) for j, element in enumerate(order)).view(np.int32)


def json_bytes(values):
    return np.frombuffer(json.dumps(values).encode(), np.uint8).copy()


def _scales(rng, shape, k, spread, dtype):
    """Of either sign, and so that a product with unit inputs is about 1."""
    return (rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape) / spread / k**0.5).astype(dtype)


def _integers(n, k, group, dtype, seed, symmetric=False, groups=None):
    rng, group = np.random.default_rng(seed), k if group == -1 else group
    shape, groups = (n, -(-k // group)), np.arange(k) // group if groups is None else groups
    codes, scales = rng.integers(0, 16, (n, k)), _scales(rng, shape, k, 6, dtype)
    zeros = np.full(shape, 8) if symmetric else rng.integers(0, 16, shape)
    return codes, zeros, scales, scales.astype(np.float64)[:, groups] * (codes - zeros[:, groups])


def shuffled_groups(k, group):
    return np.random.default_rng(7).permutation(np.arange(k) // group).astype(np.int32)


def gptq(n, k, group=128, dtype=np.float16, seed=0, version="gptq", symmetric=False, groups=None):
    codes, zeros, scales, weight = _integers(n, k, group, dtype, seed, symmetric, groups)
    stored = (zeros - (version == "gptq")) & 15
    tensors = {"qweight": words(codes).T, "qzeros": words(stored.T), "scales": scales.T}
    config = {"quant_method": "gptq", "bits": 4, "group_size": group, "checkpoint_format": version}
    return Checkpoint(tensors | ({} if groups is None else {"g_idx": groups}), config, weight)


def awq(n, k, group=128, dtype=np.float16, seed=0):
    (codes, zeros, scales, weight), order = _integers(n, k, group, dtype, seed), (0, 2, 4, 6, 1, 3, 5, 7)
    tensors = {"qweight": words(codes.T, order), "qzeros": words(zeros.T, order), "scales": scales.T}
    return Checkpoint(tensors, {"quant_method": "AWQ", "bits": 4, "group_size": group, "version": "GEMM"}, weight)


def _compressed(format, **scheme):
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"group_0": {"weights": scheme}}}


def pack_quantized(n, k, group=128, dtype=np.float16, seed=0, symmetric=True, groups=None):
    codes, zeros, scales, weight = _integers(n, k, group, dtype, seed, symmetric, groups)
    tensors = {"weight_packed": words(codes), "weight_scale": scales, "weight_shape": np.array([n, k])}
    tensors |= {} if symmetric else {"weight_zero_point": words(zeros.T).T}
    tensors |= {} if groups is None else {"weight_g_idx": groups}
    sizes = {"strategy": "channel", "group_size": None} if group == -1 else {"strategy": "group", "group_size": group}
    return Checkpoint(tensors, _compressed("pack-quantized", num_bits=4, type="int", **sizes), weight)


def float_quantized(n, k, strategy="channel", dtype=np.float32, seed=0):
    rng, (down, across) = (
        np.random.default_rng(seed),
        {"tensor": (n, k), "channel": (1, k), "block": (128, 128)}[strategy],
    )
    codes = (rng.standard_normal((n, k)) * 2.0 ** rng.integers(-8, 8, (n, k))).clip(-448, 448).astype(float8_e4m3fn)
    scales = _scales(rng, (-(-n // down), -(-k // across)), k, 36, dtype)
    weight = codes.astype(np.float64) * scales.astype(np.float64)[np.arange(n) // down][:, np.arange(k) // across]
    config = _compressed("float-quantized", num_bits=8, type="float", strategy=strategy)
    return Checkpoint({"weight": codes, "weight_scale": scales}, config, weight)


def fp8(n, k, in_blocks=True, seed=0):
    tensors, _, weight = float_quantized(n, k, "block" if in_blocks else "tensor", seed=seed)
    scales, config = tensors.pop("weight_scale"), {"quant_method": "fp8"}
    if in_blocks:
        return Checkpoint(tensors | {"weight_scale_inv": scales}, config | {"weight_block_size": [128, 128]}, weight)
    return Checkpoint(tensors | {"weight_scale": scales.reshape(())}, config, weight)


def bitsandbytes(n, k, block=64, nested=False, seed=0):
    rng, count = np.random.default_rng(seed), -(-n * k // block)
    codes, state = rng.integers(0, 16, n * k).astype(np.uint8), {"shape": [n, k], "blocksize": block}
    tensors = {"weight": (codes[::2] << 4 | codes[1::2])[:, None], "weight.quant_map": sp.NF4_LEVELS}
    tensors["weight.absmax"] = absmax = _scales(rng, count, k, 0.5, np.float32)
    if nested:
        stored, levels = rng.integers(0, 256, count).astype(np.uint8), np.linspace(-1, 1, 256, dtype=np.float32)
        outer, offset = _scales(rng, -(-count // 16), k, 1, np.float32), np.float32(2 / k**0.5)
        absmax = levels[stored] * outer[np.arange(count) // 16] + offset
        tensors |= {"weight.absmax": stored, "weight.nested_quant_map": levels, "weight.nested_absmax": outer}
        state |= {"nested_blocksize": 16, "nested_offset": float(offset)}
    tensors["weight.quant_state.bitsandbytes__nf4"] = json_bytes(state)
    weight = sp.NF4_LEVELS.astype(np.float64)[codes] * absmax[np.arange(n * k) // block]
    return Checkpoint(tensors, {"quant_method": "bitsandbytes", "load_in_4bit": True}, weight.reshape(n, k))


def mxfp4(n, k, experts=(), seed=0):
    rng, shape = np.random.default_rng(seed), (*experts, n, k // 32)
    codes = rng.integers(0, 16, (*shape, 32)).astype(np.uint8)
    scales = (rng.integers(124, 127, shape) - round(np.log2(k) / 2)).astype(np.uint8)
    weight = E2M1[codes] * 2.0 ** (scales[..., None] - 127.0)
    tensors = {"blocks": codes[..., ::2] | codes[..., 1::2] << 4, "scales": scales}
    return Checkpoint(tensors, {"quant_method": "mxfp4"}, weight.reshape(*experts, n, k))
