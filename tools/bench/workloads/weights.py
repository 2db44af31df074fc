"""Four-bit checkpoints beside Humming, vLLM's kernel for them, and beside our own products on 16-bit weights."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch

from singe_ptx import ops, weights

from .. import humming_peer
from ..workload import Case, Function, Workload, assert_close, beside, nbytes, randn
from .linear import LLAMA
from .moe_layer import random_layer

_TOLERANCE = 2.4e-2
_SCHEME = {"weights": {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128, "symmetric": True}}
_CONFIG = {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"group_0": _SCHEME}}


def _random_bytes(*shape: int, low: int = 0, high: int = 256) -> Any:
    return torch.randint(low, high, shape, dtype=torch.uint8, device="cuda")


def _tinygemm(x: Any, codes: Any, scales: Any) -> Callable[[], Any]:
    packed = torch._convert_weight_to_int4pack(codes << 4 | codes >> 4, 8)  # it wants the even column on top
    scales_and_zeros = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
    return partial(torch._weight_int4pack_mm, x, packed, 128, scales_and_zeros)


def _four_bit(k: int, n: int, tokens: int) -> Case:
    x, codes = randn(tokens, k, dtype=torch.bfloat16), _random_bytes(n, k // 2)
    scales = x.new_empty(n, k // 128).uniform_(0.002, 0.004)
    weight = weights.from_checkpoint({"weight_packed": codes.view(torch.int32), "weight_scale": scales}, _CONFIG)
    rivals = humming_peer.products(x, codes, scales)
    moved = weight.nbytes + nbytes(x) + 2 * tokens * n
    return beside(partial(ops.linear, x, weight), _tinygemm(x, codes, scales), moved, 2 * _TOLERANCE, **rivals)


def _decoded(weight: weights.QuantizedWeight) -> Any:
    return torch.from_dlpack(weight.dequantize(torch.bfloat16))


def _small_layer(k: int, n: int, tokens: int) -> Case:
    x, weight = randn(tokens, k, dtype=torch.bfloat16), weights.quantize(randn(n, k, dtype=torch.bfloat16), "int4")
    peer = partial(torch.nn.functional.linear, x, _decoded(weight))
    return beside(partial(ops.linear, x, weight), peer, weight.nbytes + nbytes(x) + 2 * tokens * n, 2 * _TOLERANCE)


def _quantized_experts(format: str, like: Any) -> weights.QuantizedWeight:
    experts, n, k = like.shape
    if format == "int4":
        return weights.stack([weights.quantize(each, "int4") for each in like])
    tensors = {
        "blocks": _random_bytes(experts, n, k // 32, 16),
        "scales": _random_bytes(experts, n, k // 32, low=119, high=122),
    }
    return weights.from_checkpoint(tensors, {"quant_method": "mxfp4"})


def _experts(format: str, tokens: int) -> Case:
    x, gate_up, down, ids, shares = random_layer(tokens)
    matrices = [_quantized_experts(format, each) for each in (gate_up, down)]
    ours = Function(partial(ops.moe_layer, x, *matrices, ids, shares))
    peer = partial(ops.moe_layer, x, *map(_decoded, matrices), ids, shares)
    moved = len(ids.unique()) * sum(each.nbytes for each in matrices) // len(down) + 2 * nbytes(x)
    return Case([ours], peer, lambda theirs: assert_close(ours.result, theirs, 3 * _TOLERANCE), moved)


def _experts_row(format: str, tokens: int, *goals: Any) -> Workload:
    return Workload(
        f"moe layer {tokens} tokens, {format} experts", "ours in bf16", partial(_experts, format, tokens), *goals
    )


WORKLOADS = [
    *(
        Workload(f"4-bit {k}x{n} {tokens} tokens", "tinygemm", partial(_four_bit, k, n, tokens), 0.95, 1.30)
        for (k, n), tokens in product(LLAMA[1:], (1, 16, 64, 512))
    ),
    *(_experts_row(format, 32, 2.2, 3.2) for format in ("int4", "mxfp4")),
]
SWEEP = [
    *(
        Workload(f"int4 {k}x{n} {tokens} tokens", "linear on bf16 weights", partial(_small_layer, k, n, tokens))
        for (k, n), tokens in product([(1024, 3072), (2048, 2048), (2560, 4096), (8192, 2048)], (100, 200, 400))
    ),
    *(_experts_row("mxfp4", tokens) for tokens in (1, 512)),
]
