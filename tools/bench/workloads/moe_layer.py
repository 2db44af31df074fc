"""A whole mixture-of-experts layer, from routing ids to summed rows, beside SGLang's tuned Triton kernels."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

import torch

import singe_ptx as sp
from singe_ptx import ops

from ..workload import TOLERANCE, Case, Workload, beside, nbytes, randn
from .linear import swiglu

_SGLANG_FILE = "sglang.srt.layers.moe.fused_moe_triton.fused_moe_triton_kernels"
_SETTINGS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")
# By tokens: what SGLang 0.5.10 ships for this very layer on the H100 and the H200, and a deeper pipeline.
_TILES = {
    1: [(16, 64, 128, 1, 4, 3), (16, 64, 64, 1, 4, 5), (16, 32, 256, 1, 4, 4)],
    32: [(16, 128, 256, 1, 8, 3), (16, 64, 128, 16, 4, 2), (16, 64, 128, 1, 4, 4)],
    512: [(64, 128, 128, 1, 4, 2), (64, 128, 64, 1, 4, 3), (64, 128, 64, 1, 4, 4)],
    4096: [(128, 256, 64, 1, 8, 4), (128, 256, 64, 16, 8, 4), (128, 128, 64, 1, 8, 3)],
}


@cache
def _sglang_kernels() -> Any:
    """From SGLang, or from a copy of that one file, without its imports of SGLang, as `sglang_moe`."""
    return import_module("sglang_moe" if find_spec("sglang_moe") else _SGLANG_FILE)


def _sglang(layer: tuple[Any, ...], tile: tuple[int, ...], uses_tma: bool) -> Callable[[], Any]:
    """SGLang's sort is CUDA code in another package, so it borrows ours, whose tables are the same."""
    x, gate_up, down, ids, weights = layer
    (experts, hidden, inner), settings, count = down.shape, dict(zip(_SETTINGS, tile, strict=True)), ids.numel()
    slots = count + experts * (tile[0] - 1)
    tables = [ids.new_empty(size) for size in (slots, -(-slots // tile[0]), 1, experts + 1, 1)]
    sort = sp.Launcher("moe_align_block_size_i32").bind(ids, *tables, block_size=tile[0])
    both, gated, rows = (x.new_empty(count, width) for width in (2 * inner, inner, hidden))
    out = torch.empty_like(x)

    def run() -> Any:
        import triton.language as tl

        kernels = _sglang_kernels()

        def multiply(source: Any, matrices: Any, target: Any, is_weighted: bool, choices: int) -> None:
            arrays = source, matrices, None, target, None, None, None, weights, ids, tables[0][: count * tile[0]]
            options = is_weighted, choices, settings, tl.bfloat16, *[False] * 5
            kernels.invoke_fused_moe_kernel(*arrays, *tables[1:3], *options, b_use_tma=uses_tma, filter_expert=False)

        sort.run()
        multiply(x, gate_up, both, False, ids.shape[1])
        kernels.act_and_mul_triton(both, gated, settings, ids)
        multiply(gated, down, rows, True, 1)
        kernels.moe_sum_reduce_triton(rows.view(*ids.shape, hidden), out, 1.0)
        return out

    return run


def _grouped(x: Any, gate_up: Any, down: Any, ids: Any, weights: Any) -> Callable[[], Any]:
    """PyTorch's own grouped product. Its sort is not timed."""
    order = ids.flatten().argsort(stable=True)
    sources, places = order // ids.shape[1], order.argsort().view_as(ids)
    ends = torch.bincount(ids.flatten(), minlength=len(down)).cumsum(0).int()

    def run() -> Any:
        rows = torch._grouped_mm(swiglu(torch._grouped_mm(x[sources], gate_up.mT, ends)), down.mT, ends)
        return (rows[places] * weights[..., None]).sum(1).to(x.dtype)

    return run


def random_layer(
    tokens: int, experts: int = 128, choices: int = 8, hidden: int = 2048, inner: int = 768
) -> tuple[Any, ...]:
    """By default that of Qwen3 30B."""
    gate_up = randn(experts, 2 * inner, hidden, dtype=torch.bfloat16, scale=hidden**-0.5)
    down = randn(experts, hidden, inner, dtype=torch.bfloat16, scale=inner**-0.5)
    scores, ids = randn(tokens, experts, dtype=torch.float32).topk(choices)
    return randn(tokens, hidden, dtype=torch.bfloat16), gate_up, down, ids.int(), scores.softmax(-1)


def _case(tokens: int, *sizes: int) -> Case:
    x, gate_up, down, ids, _ = layer = random_layer(tokens, *sizes)
    tunings = () if sizes else product(_TILES[tokens], (False, True))
    rivals = {f"SGLang #{tile}{' TMA' * tma}": _sglang(layer, tile, tma) for tile, tma in tunings}
    moved = len(ids.unique()) * nbytes(gate_up[0], down[0]) + 2 * nbytes(x)
    return beside(partial(ops.moe_layer, *layer), _grouped(*layer), moved, 3 * TOLERANCE[x.dtype], **rivals)


WORKLOADS = [
    Workload(f"moe layer {tokens} tokens", "_grouped_mm", partial(_case, tokens), 1.00, 1.18) for tokens in _TILES
]
SWEEP = [
    Workload(
        f"moe layer {tokens} tokens, top-{sizes[1]} of {sizes[0]}, {sizes[2]}x{sizes[3]}",
        "_grouped_mm",
        partial(_case, tokens, *sizes),
    )
    for sizes, tokens in product([(8, 2, 4096, 14336), (64, 8, 2048, 1024)], (2, 9, 150, 1700))
]
