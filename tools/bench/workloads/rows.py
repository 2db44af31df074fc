"""Sums, softmax, norms and top-k beside PyTorch, eager and compiled."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import singe_ptx as sp

from ..workload import DTYPES, TOLERANCE, Case, Workload, also_compiled, assert_close, nbytes, poisoned, randn

_EPS = 1e-5

# By kernel: how many weights it takes, and its peer.
_ROW_PEERS: dict[str, tuple[int, Any]] = {
    "softmax": (0, lambda x: torch.softmax(x, -1)),
    "layernorm": (2, lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias, _EPS)),
    "rmsnorm": (1, lambda x, weight: functional.rms_norm(x, x.shape[-1:], weight, _EPS)),
}


def _sum(dtype: str, *shape: int) -> Case:
    """Of a flat array, or over the middle one of three axes."""
    a, is_flat = randn(*shape, dtype=DTYPES[dtype], scale=0.25), len(shape) == 1
    out, axis = poisoned(*(1,) if is_flat else shape[::2], dtype=a.dtype), 0 if is_flat else 1
    return Case(
        [sp.Launcher(f"sum_{dtype}" if is_flat else f"sum_axis_{dtype}").bind(a, out)],
        lambda: a.sum(axis),
        lambda _: assert_close(out, a.sum(axis, dtype=torch.float64), TOLERANCE[out.dtype]),
        nbytes(a, out),
        also_compiled(lambda: a.sum(axis)),
    )


def _row_kernel(name: str, dtype: str, rows: int, columns: int) -> Case:
    count, peer = _ROW_PEERS[name]
    x, out = randn(rows, columns, dtype=DTYPES[dtype]), poisoned(rows, columns, dtype=DTYPES[dtype])
    affine = [randn(columns, dtype=x.dtype) for _ in range(count)]
    return Case(
        [sp.Launcher(f"{name}_{dtype}").bind(x, *affine, out)],
        lambda: peer(x, *affine),
        # Softmax over a long row is subnormal in f16, where one step is more than the usual tolerance.
        lambda expected: assert_close(out, expected, max(TOLERANCE[out.dtype], columns * 2**-24 * (dtype == "f16"))),
        nbytes(x, out, *affine),
        also_compiled(peer, x, *affine),
    )


def _group_norm(dtype: str, tokens: int, heads: int, size: int) -> Case:
    x = randn(tokens, heads, size, dtype=DTYPES[dtype])
    weight, bias, original = randn(heads, size, dtype=x.dtype), randn(heads, size, dtype=x.dtype), x.clone()
    return Case(
        [sp.Launcher("group_norm").bind(weight, bias, x, _EPS)],
        lambda: functional.group_norm(original.view(tokens, -1), heads, weight.view(-1), bias.view(-1), _EPS),
        lambda expected: assert_close(x.view(tokens, -1), expected, 2 * TOLERANCE[x.dtype]),
        nbytes(x, x, weight, bias),
    )


def _topk(dtype: str, rows: int, columns: int, k: int) -> Case:
    x, values = randn(rows, columns, dtype=DTYPES[dtype]), poisoned(rows, k, dtype=DTYPES[dtype])
    indices = torch.zeros((rows, k), dtype=torch.int32, device="cuda")

    def check(expected: Any) -> None:
        assert_close(values, expected.values, 0)
        assert_close(x.gather(1, indices.long()), expected.values, 0)

    return Case(
        [sp.Launcher("topk").bind(x, values, indices)],
        lambda: x.max(1, keepdim=True) if k == 1 else x.topk(k),
        check,
        nbytes(x, values, indices),
    )


def _row_workload(name: str, dtype: str, rows: int, columns: int, *goals: float) -> Workload:
    make = partial(_row_kernel, name, dtype, rows, columns)
    floor, target = goals or (None, None)
    return Workload(f"{name}_{dtype} {rows}x{columns}", name.replace("norm", "_norm"), make, floor, target, bool(goals))


def _sweep() -> Iterator[Workload]:
    rng, dtypes = random.Random(0), list(DTYPES)
    widths = [64, 128, 197, 768, 1001, 2560, 3584, 4099, 8192, 12288]
    vocabularies = [32000, 50257, 65536, 128256, 151936, 262144, 1_000_000]
    for name in _ROW_PEERS:
        for columns in rng.sample(widths, 5) + rng.sample(vocabularies, 4 if name == "softmax" else 1):
            rows = rng.choice([1, 8, 2**22 // columns, 2**25 // columns, 2**26 // columns])
            yield _row_workload(name, rng.choice(dtypes), rows, columns)
    yield _row_workload("softmax", "f16", 2**19, 77)
    yield _row_workload("softmax", "bf16", 2**19, 49)
    for tokens in (1, 8192):
        yield Workload(f"group_norm f16 {tokens}x64x64", "group_norm", partial(_group_norm, "f16", tokens, 64, 64))
    for shape in [
        *((4096,), (1_000_003,), (2**25,), (16384, 4096, 1), (2**20, 64, 1), (2**21, 7, 1), (8, 151936, 1)),
        *((1, 16384, 4096), (4096, 8, 2048), (32, 197, 768), (1, 4096, 4097), (1, 2**22, 3), (1, 512, 768)),
        *((16384, 1024, 2), (8192, 2, 4096), (65536, 64, 8)),
    ]:
        dtype = rng.choice(dtypes)
        yield Workload(f"sum {dtype} {'x'.join(map(str, shape))}", "sum", partial(_sum, dtype, *shape))
    for rows, columns, k in [
        *((16384, 8, 2), (4096, 128, 8), (16384, 256, 8), (1, 64, 6)),
        *((1, 65536, 1), (1, 151936, 64), (128, 128256, 1), (64, 50257, 50)),
    ]:
        dtype = rng.choice(dtypes)
        make = partial(_topk, dtype, rows, columns, k)
        yield Workload(f"topk {dtype} {k} of {rows}x{columns}", "max" if k == 1 else "topk", make)


WORKLOADS = [
    Workload("sum_f16 2^28", "sum", partial(_sum, "f16", 2**28), 0.90, 1.00, against_copy=True),
    _row_workload("softmax", "f16", 32768, 4096, 0.88, 0.97),
    _row_workload("softmax", "f16", 1024, 131072, 0.60, 0.90),
    _row_workload("layernorm", "f16", 32768, 4096, 0.88, 0.97),
    _row_workload("rmsnorm", "f16", 32768, 4096, 0.88, 0.97),
]
SWEEP = list(_sweep())
