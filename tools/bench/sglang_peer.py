"""SGLang's Triton kernels for experts, as a peer.

Its sort is CUDA code in another package, so it borrows ours, whose tables are the same.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

import torch

import singe_ptx as sp

_FILE = "sglang.srt.layers.moe.fused_moe_triton.fused_moe_triton_kernels"
_SETTINGS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")
# By tokens: what SGLang 0.5.10 ships for Qwen3 30B on the H100 and the H200, and a deeper pipeline.
TILES = {
    1: [(16, 64, 128, 1, 4, 3), (16, 64, 64, 1, 4, 5), (16, 32, 256, 1, 4, 4)],
    32: [(16, 128, 256, 1, 8, 3), (16, 64, 128, 16, 4, 2), (16, 64, 128, 1, 4, 4)],
    512: [(64, 128, 128, 1, 4, 2), (64, 128, 64, 1, 4, 3), (64, 128, 64, 1, 4, 4)],
    4096: [(128, 256, 64, 1, 8, 4), (128, 256, 64, 16, 8, 4), (128, 128, 64, 1, 8, 3)],
}


@cache
def _kernels() -> Any:
    """From SGLang, or from a copy of that one file, without its imports of SGLang, as `sglang_moe`."""
    return import_module("sglang_moe" if find_spec("sglang_moe") else _FILE)


class _Routing:
    def __init__(self, ids: Any, weights: Any, experts: int, tile: tuple[int, ...], uses_tma: bool) -> None:
        slots = ids.numel() + experts * (tile[0] - 1)
        tables = [ids.new_empty(size) for size in (slots, -(-slots // tile[0]), 1, experts + 1, 1)]
        self.sort = sp.Launcher("moe_align_block_size_i32").bind(ids, *tables, block_size=tile[0]).run
        self.settings, self._uses_tma = dict(zip(_SETTINGS, tile, strict=True)), uses_tma
        self._tables = weights, ids, tables[0][: ids.numel() * tile[0]], *tables[1:3]

    def multiply(self, source: Any, matrices: Any, target: Any, is_weighted: bool) -> Any:
        import triton.language as tl

        arrays = source, matrices, None, target, None, None, None, *self._tables
        options = is_weighted, len(target) // len(source), self.settings, tl.bfloat16, *[False] * 5
        _kernels().invoke_fused_moe_kernel(*arrays, *options, b_use_tma=self._uses_tma, filter_expert=False)
        return target


def _tunings(ids: Any, weights: Any, experts: int) -> dict[str, _Routing]:
    return {
        f"SGLang #{tile}{' TMA' * tma}": _Routing(ids, weights, experts, tile, tma)
        for tile, tma in product(TILES[len(ids)], (False, True))
    }


def layers(x: Any, gate_up: Any, down: Any, ids: Any, weights: Any) -> dict[str, Callable[[], Any]]:
    experts, hidden, inner = down.shape
    both, gated, rows = (x.new_empty(ids.numel(), width) for width in (2 * inner, inner, hidden))
    out = torch.empty_like(x)

    def run(routing: _Routing) -> Any:
        routing.sort()
        routing.multiply(x, gate_up, both, False)
        _kernels().act_and_mul_triton(both, gated, routing.settings, ids)
        routing.multiply(gated, down, rows, True)
        _kernels().moe_sum_reduce_triton(rows.view(*ids.shape, hidden), out, 1.0)
        return out

    return {name: partial(run, routing) for name, routing in _tunings(ids, weights, experts).items()}


def products(x: Any, matrices: Any, ids: Any, weights: Any) -> dict[str, Callable[[], Any]]:
    """The sort, and one weighted product."""
    out = x.new_empty(ids.numel(), matrices.shape[1])

    def run(routing: _Routing) -> Any:
        routing.sort()
        return routing.multiply(x, matrices, out, True)

    return {name: partial(run, routing) for name, routing in _tunings(ids, weights, len(matrices)).items()}
