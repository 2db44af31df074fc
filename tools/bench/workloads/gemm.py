"""Dense matrix products beside cuBLAS."""

import random
from functools import partial
from typing import Any

import torch

import singe_ptx as sp

from ..workload import DTYPES, Case, Workload, assert_close, nbytes, poisoned, randn

_DTYPES = DTYPES | {"f64": torch.float64}


def _product(kernel: str, sizes: tuple[int, ...], layout: str = "nn", arch: str | None = None) -> Case:
    """`sizes` are ([batches,] rows, columns, reduction). A "t" in `layout` passes that operand as a transposed view."""
    *batch, m, n, k = sizes
    dtype, *_ = suffixes = [_DTYPES[word] for word in kernel.split("_") if word in _DTYPES]
    lhs, rhs = (
        randn(*batch, *shape[::-1], dtype=dtype).mT if letter == "t" else randn(*batch, *shape, dtype=dtype)
        for letter, shape in zip(layout, ((m, k), (k, n)), strict=True)
    )
    out = poisoned(*batch, m, n, dtype=suffixes[-1])
    options = {"out_dtype": out.dtype} if out.dtype != dtype else {}
    masks = [torch.full(batch, m, dtype=torch.int32, device="cuda")] if "masked" in kernel else []
    tolerance = {torch.float64: 1e-12, torch.float32: 2e-5 * max(1, k / 4096)}.get(out.dtype, 1.6e-2)
    return Case(
        [sp.Launcher(kernel, sp.get_device("cuda", arch)).bind(out, lhs, rhs, *masks)],
        lambda: (torch.bmm if batch else torch.mm)(lhs, rhs, **options),
        lambda _: assert_close(out, lhs.double() @ rhs.double(), tolerance),
        nbytes(out, lhs, rhs),
    )


def _matvec(n: int, k: int) -> Case:
    vector, weights = randn(1, k, dtype=torch.float16), randn(n, k, dtype=torch.float16)
    out = poisoned(1, n, dtype=torch.float32)
    return Case(
        [sp.Launcher(f"matvec_transposed_rhs_f16_f32_{k}").bind(out, vector, weights)],
        lambda: torch.nn.functional.linear(vector, weights),
        lambda _: assert_close(out, vector.double() @ weights.double().T, 2e-5),
        nbytes(out, vector, weights),
    )


def _row(kernel: str, sizes: tuple[int, ...], *goals: Any, layout: str = "nn", arch: str | None = None) -> Workload:
    *batch, m, n, k = sizes
    shape = "x".join(map(str, (*batch, f"{m}^3") if m == n == k else sizes))
    notes = [note for note, letter in zip(("lhs.T", "rhs.T"), layout, strict=True) if letter == "t"]
    name = " ".join((kernel, shape, *notes, *([f"as {arch}"] if arch else [])))
    options = ", f32 out" if kernel.endswith("16_f32") else ", TF32 off" if kernel.endswith("f32") else ""
    return Workload(name, "cuBLAS" + options, partial(_product, kernel, sizes, layout, arch), *goals)


WORKLOADS = [
    _row("matmul_bf16_f32", (8192, 8192, 8192), 1.00, 1.06),
    _row("matmul_bf16_f32", (4096, 4096, 4096), 0.95, 1.03),
    _row("matmul_bf16_f32", (2048, 2048, 2048), 0.90, 1.02),
    _row("matmul_bf16_f32", (1024, 1024, 1024), 0.85, 1.02),
    *(_row("matmul_bf16_f32", (16, 14336, 4096), 0.90, 1.15, layout=layout) for layout in ("nn", "nt")),
    *(_row("matmul_bf16_f32", (128, 4096, 14336), 0.85, 1.10, layout=layout) for layout in ("nn", "nt")),
    _row("matmul_bf16_f32", (4095, 4097, 4093), 2.0, 3.3),
    _row("matmul_bf16_f32", (4096, 4096, 4096), 0.45, 0.62, arch="sm_80"),
    _row("matmul_f32", (4096, 4096, 4096), 0.80, 1.5),
    _row("matmul_f64", (4096, 4096, 4096), 0.70, 1.0),
    _row("bmm_bf16_f32", (64, 1024, 1024, 1024), 0.90, 1.05),
    Workload("matvec f16 16384x3072", "cuBLAS", partial(_matvec, 16384, 3072), 0.95, 1.03),
]


def _sweep() -> list[Workload]:
    draw = random.Random(6)
    widths = [768, 1024, 1536, 2048, 2560, 3584, 4096, 5120, 7168, 11008]
    half = ["matmul_bf16_f32", "matmul_f16_f32"]

    def layers(kernels: list[str], tokens: list[int], widths: list[int]) -> list[Workload]:
        return [
            _row(draw.choice(kernels), (m, *draw.choices(widths, k=2)), layout=draw.choice(["nn", "nt", "nt"]))
            for m in tokens
        ]

    def heads(kernel: str) -> list[Workload]:
        """The two products of attention."""
        count, length, size = draw.choice([12, 32, 96]), draw.choice([197, 512, 1024]), draw.choice([64, 128])
        return [_row(kernel, (count, length, length, size), layout="nt"), _row(kernel, (count, length, size, length))]

    return [
        *layers(half, [1, 1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 200, 256, 512, 777, 1024, 2048, 3000], widths),
        *layers(["matmul_f32"], [1, 8, 64, 300, 2048], widths[:7]),
        *layers(["matmul_f64"], [1, 16, 200, 1500], widths[:5]),
        *(row for kernel in ("bmm_bf16_f32", "bmm_f16_f32", "bmm_f32", "masked_bmm_bf16") for row in heads(kernel)),
        _row("matmul_bf16_f32", (8, 50257, 768), layout="nt"),
        _row("matmul_bf16_f32", (1024, 50257, 768), layout="nt"),
        _row("matmul_bf16_f32", (8, 50257, 768)),
        _row("matmul_bf16_f32", (4096, 8, 4096), layout="nt"),
        _row("matmul_bf16_f32", (768, 3072, 8192), layout="tn"),
        _row("matmul_f16_f32", (1001, 1003, 999)),
        _row("matmul_f16_f32", (256, 256, 256)),
        _row("bmm_bf16_f32", (256, 1, 2048, 128), layout="nt"),
        _row("bmm_bf16_f32", (4096, 32, 32, 32)),
        _row("masked_bmm_f16", (8, 512, 2048, 2048), layout="nt"),
    ]


SWEEP = _sweep()
