"""fp8 products beside DeepGEMM, and whole layers with fp8 weights beside our own in bf16."""

from functools import partial
from typing import Any

import torch

import singe_ptx as sp
from singe_ptx import ops

from ..deep_gemm_peer import even_groups
from ..workload import TOLERANCE, Case, Function, Workload, assert_close, beside, nbytes, poisoned, randn
from .moe import dequantized, scaled

_BF16 = torch.bfloat16


def _groups(dtype: str, groups: int, rows: int, n: int, k: int) -> Case:
    """Every group has the same rows, in whole tiles, which is DeepGEMM's best case."""
    starts = torch.arange(0, groups * rows + 1, rows, dtype=torch.int32, device="cuda")
    out, ends = poisoned(groups * rows, n, dtype=_BF16), starts[1:].clone()
    if dtype == "fp8":
        (lhs, lhs_scales), (rhs, rhs_scales) = (
            scaled(groups * rows, k, block_rows=1),
            scaled(groups, n, k, block_rows=128),
        )
        launcher, by_columns = sp.Launcher("ragged_block_scaled_bmm_f8e4m3_bf16"), lhs_scales.T.contiguous().T
        launch = launcher.bind(out, lhs, rhs, lhs_scales, rhs_scales, starts, scale_block=128)
        rival = even_groups((lhs, by_columns), (rhs, rhs_scales), torch.empty_like(out), groups)
        wide = dequantized(lhs, lhs_scales).bfloat16(), dequantized(rhs, rhs_scales).bfloat16()
    else:
        lhs, rhs = wide = randn(groups * rows, k, dtype=_BF16), randn(groups, n, k, dtype=_BF16)
        launch = sp.Launcher("grouped_gemm_bf16").bind(out, lhs, rhs, starts.diff(), starts[:0])
        rival = even_groups(lhs, rhs, torch.empty_like(out), groups)

    def peer() -> Any:
        if dtype == "fp8" and groups == 1:
            return torch._scaled_mm(lhs, rhs[0].T, by_columns, rhs_scales[0].T, out_dtype=_BF16)
        return torch._grouped_mm(wide[0], wide[1].mT, ends)

    check = partial(assert_close, out, tolerance=2 * TOLERANCE[_BF16])
    return Case([launch], peer, check, nbytes(lhs, rhs, out), {"DeepGEMM": rival})


def _quantized(tokens: int, k: int, n: int) -> Case:
    """`ops.linear_fp8` on operands that are fp8 already."""
    (x, x_scales), (weight, scales) = scaled(tokens, k, block_rows=1), scaled(n, k, block_rows=128)
    by_columns = x_scales.T.contiguous().T
    peer = partial(torch._scaled_mm, x, weight.T, by_columns, scales.T, out_dtype=_BF16)
    rival = even_groups((x, by_columns), (weight[None], scales[None]), poisoned(tokens, n, dtype=_BF16), 1)
    ours = partial(ops.linear_fp8, x, x_scales, weight, scales)
    return beside(ours, peer, nbytes(x, weight) + 2 * tokens * n, 2 * TOLERANCE[_BF16], DeepGEMM=rival)


def _layer(strategy: str, tokens: int, k: int, n: int) -> Case:
    """From a bf16 input, so its quantising is timed too."""
    from singe_ptx import weights

    x, codes = randn(tokens, k, dtype=_BF16), randn(n, k, dtype=_BF16).to(torch.float8_e4m3fn)
    shape = (n, 1) if strategy == "channel" else (n // 128, k // 128)
    scales = torch.empty(shape, device="cuda").uniform_(0.5, 2) / k**0.5
    scheme = {"weights": {"num_bits": 8, "type": "float", "strategy": strategy}}
    config = {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": {"all": scheme}}
    weight = weights.from_checkpoint({"weight": codes, "weight_scale": scales}, config)
    ours = Function(partial(ops.linear, x, weight))

    def check(theirs: Any) -> None:
        error = float((ours.result.float() - theirs.float()).norm() / theirs.float().norm())
        assert error <= 0.04, f"the result is wrong: its error is {error:.3g} of its norm"

    wide = dequantized(codes, scales.expand(-1, k // 128)).bfloat16()
    return Case([ours], partial(ops.linear, x, wide), check, nbytes(x, codes) + 2 * tokens * n)


WORKLOADS = [
    *(
        Workload(
            f"fp8 {groups} groups of {rows}x{n}x{k}", peer, partial(_groups, "fp8", groups, rows, n, k), 0.96, 1.04
        )
        for groups, rows, n, k, peer in [
            (1, 4096, 7168, 7168, "_scaled_mm"),
            (1, 128, 7168, 7168, "_scaled_mm"),
            (128, 256, 1536, 2048, "_grouped_mm in bf16"),
        ]
    ),
    Workload("bf16 128 groups of 256x1536x2048", "_grouped_mm", partial(_groups, "bf16", 128, 256, 1536, 2048)),
    *(
        Workload(
            f"linear 4096x28672 {tokens} tokens, fp8 per {strategy}",
            "our linear in bf16",
            partial(_layer, strategy, tokens, 4096, 28672),
            *goals,
        )
        for strategy in ("channel", "block")
        for tokens, goals in [(1, (1.7, 1.95)), (4096, (1.4, 1.8))]
    ),
]
SWEEP = [
    Workload(f"linear_fp8 {k}x{n} {tokens} tokens", "_scaled_mm", partial(_quantized, tokens, k, n))
    for tokens, k, n in [(16, 7168, 2048), (200, 4096, 6144), (768, 2048, 7168), (4096, 14336, 4096)]
]
