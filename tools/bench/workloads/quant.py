"""Layers' products beside Humming and `linear` on 16-bit weights, and the quantisers beside a copy."""

import random
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

import singe_ptx as sp

from .. import humming_peer
from ..workload import DTYPES, Case, Workload, assert_close, nbytes, poisoned, randn

_TOLERANCES = {("vec", "f16"): 2e-3, ("vec", "bf16"): 1.6e-2, ("mat", "f16"): 4e-3, ("mat", "bf16"): 2.4e-2}


def _storage(format: str, weights: Any) -> list[Any]:
    """Room for quantised weights, in the order in which the products take it."""
    rows, width = weights.shape
    codes = torch.empty(rows, width // 2 if format == "nf4" else width, dtype=torch.uint8, device="cuda")
    if format == "int8":
        return [codes, poisoned(2 * -(-weights.numel() // 128), dtype=weights.dtype)]
    return [codes, torch.tensor(sp.NF4_LEVELS, device="cuda"), poisoned(-(-weights.numel() // 64), dtype=weights.dtype)]


def _decoded(format: str, stored: list[Any]) -> Any:
    def per_weight(statistics: Any, block: int, like: Any) -> Any:
        return statistics.float().repeat_interleave(block)[: like.numel()].view_as(like)

    if format == "fp16":
        return stored[0].float()
    if format == "int8":
        codes, minmax = stored
        least, greatest = (per_weight(minmax[i::2], 128, codes) for i in (0, 1))
        return least + (greatest - least) * codes / 255
    packed, levels, absmax = stored
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).int()
    return per_weight(absmax, 64, codes) * levels[codes]


def _product(
    kind: str, format: str, tokens: int, rows: int, width: int, dtype: str = "f16", has_rivals: bool = False
) -> Case:
    """Humming has neither format, so it gets integers of as many bits."""
    weights, source = randn(rows, width, dtype=DTYPES[dtype], scale=0.02), randn(tokens, width, dtype=DTYPES[dtype])
    output = poisoned(tokens, rows, dtype=DTYPES[dtype])
    stored = [weights]
    if format != "fp16":
        stored = _storage(format, weights)
        sp.Launcher(f"quantize_mat_{format}").run(weights, *stored[1:], stored[0])
    return Case(
        [sp.Launcher(f"matmul_{kind}_{format}").bind(*stored, source, output)],
        lambda: linear(source, weights),
        lambda _: assert_close(output, linear(source.float(), _decoded(format, stored)), _TOLERANCES[kind, dtype]),
        nbytes(*stored, source, output),
        humming_peer.products(source, stored[0], weights[:, ::128].abs()) if has_rivals else {},
    )


def _quantiser(format: str, rows: int, width: int) -> Case:
    weights = randn(rows, width, dtype=torch.float16, scale=0.02)
    stored = _storage(format, weights)
    return Case(
        [sp.Launcher(f"quantize_mat_{format}").bind(weights, *stored[1:], stored[0])],
        weights.clone,
        lambda _: assert_close(_decoded(format, stored), weights, 0.03 if format == "int8" else 0.3),
        nbytes(weights, *stored),
    )


def _blend(tokens: int, rows: int, rank: int) -> Case:
    factor = torch.tensor([0.5, 0.25, 0, 0], device="cuda")
    xa, xb, output = (randn(*shape, dtype=torch.float16) for shape in ((rows, rank), (tokens, rank), (tokens, rows)))
    theirs = output.clone()
    return Case(
        [sp.Launcher("blend_lora").bind(factor, xa, xb, output)],
        lambda: theirs.addmm_(xb, xa.T, alpha=0.5, beta=0.25),
        lambda expected: assert_close(output, expected, 2e-3),
        nbytes(xa, xb, output, output),
    )


def product_workload(
    kind: str, format: str, sizes: tuple[int, int, int], dtype: str = "f16", floor: float | None = None
) -> Workload:
    name = f"matmul_{kind}_{format} {'x'.join(map(str, sizes))}" + (f" {dtype}" if dtype != "f16" else "")
    make = partial(_product, kind, format, *sizes, dtype, has_rivals=bool(floor))
    return Workload(name, f"linear on {dtype} weights", make, floor)


def _random_products(count: int) -> list[Workload]:
    choose = random.Random(9).choice
    widths = [768, 1024, 2048, 2560, 2880, 3584, 4096, 4544, 5120, 8192]
    workloads = []
    for number in range(count):
        tokens = choose([1, 1, 2, 4, 7, 16, 24, 48, 64, 100, 200, 512, 1000, 4096])
        sizes = tokens, choose([*widths, 1001, 11008]), choose(widths)
        format = ("fp16", "int8", "nf4")[number % 3]
        workloads.append(product_workload("vec" if tokens < 8 else "mat", format, sizes, choose(["f16", "bf16"])))
    return workloads


WORKLOADS = [
    product_workload("vec", "int8", (1, 14336, 4096), floor=0.9),
    product_workload("vec", "nf4", (1, 14336, 4096), floor=0.9),
    product_workload("mat", "int8", (16, 14336, 4096), floor=0.9),
    product_workload("mat", "nf4", (2048, 14336, 4096), floor=0.9),
]

# The layers of an RWKV-7 of 1.5B parameters, as (rows, width).
_DECODER = [(2048, 2048), (8192, 2048), (2048, 8192), (96, 2048), (2048, 96), (65536, 2048)]

SWEEP = [
    *(product_workload(kind, "fp16", (n, *layer)) for kind, n in (("vec", 1), ("mat", 64)) for layer in _DECODER),
    *_random_products(24),
    product_workload("vec", "int8", (1, 4097, 4093)),
    product_workload("mat", "nf4", (300, 4097, 4090)),
    Workload("blend_lora 4096x4096x64", "addmm_", partial(_blend, 4096, 4096, 64)),
    *(
        Workload(f"quantize_mat_{each} 14336x4096", "clone", partial(_quantiser, each, 14336, 4096))
        for each in ("int8", "nf4")
    ),
]
