"""Dense matrix products beside cuBLAS."""

from functools import partial

import torch

import singe_ptx as sp

from ..workload import Case, Workload, assert_close, nbytes, poisoned, randn


def _matmul(m: int, n: int, k: int) -> Case:
    lhs, rhs = randn(m, k, dtype=torch.bfloat16), randn(k, n, dtype=torch.bfloat16)
    out = poisoned(m, n, dtype=torch.float32)
    return Case(
        [sp.Launcher("matmul_bf16_f32").bind(out, lhs, rhs)],
        lambda: torch.mm(lhs, rhs, out_dtype=torch.float32),
        lambda _: assert_close(out, lhs.double() @ rhs.double(), 2e-5 * max(1, k / 4096)),
        nbytes(out, lhs, rhs),
    )


WORKLOADS = [
    Workload(f"matmul_bf16_f32 {side}^3", "mm(out_dtype=f32)", partial(_matmul, side, side, side), floor, target)
    for side, floor, target in [(8192, 1.00, 1.06), (4096, 0.95, 1.03), (2048, 0.90, 1.02), (1024, 0.85, 1.02)]
]
