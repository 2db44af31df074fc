"""DeepGEMM, as a peer."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_ALIGNMENT = 128


@cache
def _kernels() -> Any:
    import deep_gemm

    deep_gemm._C.set_pdl(True)  # our kernels use dependent launch too
    return deep_gemm


def even_groups(lhs: Any, rhs: Any, out: Any, groups: int) -> Callable[[], Any]:
    """An fp8 operand is its codes and its scales."""
    owners = torch.arange(len(out), dtype=torch.int32, device="cuda") // (len(out) // groups)

    def run() -> Any:
        if not isinstance(lhs, tuple):
            _kernels().m_grouped_bf16_gemm_nt_contiguous(lhs, rhs, out, owners)
        elif groups > 1:
            _kernels().m_grouped_fp8_gemm_nt_contiguous(lhs, rhs, out, owners)
        else:
            _kernels().fp8_gemm_nt(lhs, (rhs[0][0], rhs[1][0]), out, compiled_dims="nk")
        return out

    return run


def padded_groups(counts: Any, rhs: Any) -> Callable[[], Any]:
    """On random bf16 rows. It needs each group's padded to whole tiles, and that is not timed."""
    padded = -(-counts // _ALIGNMENT) * _ALIGNMENT
    owners = torch.repeat_interleave(padded)
    is_row = torch.arange(len(owners), device="cuda") < (padded.cumsum(0) - padded + counts)[owners]
    lhs = rhs.new_empty(len(owners), rhs.shape[2]).normal_() * is_row[:, None]
    out, owners = rhs.new_empty(len(owners), rhs.shape[1]), torch.where(is_row, owners, -1).int()
    return lambda: _kernels().m_grouped_bf16_gemm_nt_contiguous(lhs, rhs, out, owners)
