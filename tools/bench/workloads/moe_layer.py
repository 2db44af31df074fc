"""A whole mixture-of-experts layer, from routing ids to summed rows, beside SGLang's tuned Triton kernels."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch

from singe_ptx import ops

from .. import sglang_peer
from ..workload import TOLERANCE, Case, Workload, beside, compiled, nbytes, randn
from .linear import swiglu


def _combine(rows: Any, places: Any, weights: Any) -> Any:
    return (rows[places] * weights[..., None]).sum(1).to(rows.dtype)


def _grouped(x: Any, gate_up: Any, down: Any, ids: Any, weights: Any) -> Callable[[], Any]:
    """PyTorch's own grouped product, with the rest compiled. Its sort is not timed."""
    order = ids.flatten().argsort(stable=True)
    sources, places = order // ids.shape[1], order.argsort().view_as(ids)
    ends = torch.bincount(ids.flatten(), minlength=len(down)).cumsum(0).int()

    def run() -> Any:
        hidden = compiled(swiglu)(torch._grouped_mm(x[sources], gate_up.mT, ends))
        return compiled(_combine)(torch._grouped_mm(hidden, down.mT, ends), places, weights)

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
    rivals = {} if sizes else sglang_peer.layers(*layer)
    moved = len(ids.unique()) * nbytes(gate_up[0], down[0]) + 2 * nbytes(x)
    return beside(partial(ops.moe_layer, *layer), _grouped(*layer), moved, 3 * TOLERANCE[x.dtype], **rivals)


WORKLOADS = [
    Workload(f"moe layer {tokens} tokens", "_grouped_mm", partial(_case, tokens), 1.00, 1.18)
    for tokens in sglang_peer.TILES
]
SWEEP = [
    Workload(
        f"moe layer {tokens} tokens, top-{sizes[1]} of {sizes[0]}, {sizes[2]}x{sizes[3]}",
        "_grouped_mm",
        partial(_case, tokens, *sizes),
    )
    for sizes, tokens in product([(8, 2, 4096, 14336), (64, 8, 2048, 1024)], (2, 9, 150, 1700))
]
