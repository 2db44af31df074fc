"""Linear layers in the form that models use, beside cuBLAS with its own epilogues, and torch.compile."""

import random
from functools import partial
from itertools import product
from typing import Any

import torch
from torch.nn import functional

import singe_ptx as sp
from singe_ptx import ops

from ..workload import DTYPES, TOLERANCE, Case, Workload, assert_close, beside, compiled, nbytes, poisoned, randn

LLAMA = [(4096, 6144), (4096, 4096), (4096, 28672), (14336, 4096)]  # inputs x outputs
_GOALS = {128: (0.97, 1.08), 512: (0.96, 1.06), 4096: (0.97, 1.04)}
_PEERS = {"plain": "cuBLAS", "bias": "cuBLAS", "bias+gelu": "cuBLASLt", "gated": "torch.compile", "residual": "addmm"}


def swiglu(both: Any) -> Any:
    gate, value = both.chunk(2, -1)
    return functional.silu(gate) * value


def gated_linear(x: Any, weight: Any) -> Any:
    return swiglu(functional.linear(x, weight))


def _layer(epilogue: str, k: int, n: int, tokens: int, type_name: str = "bf16") -> Case:
    dtype = DTYPES[type_name]
    x, weight, bias = randn(tokens, k, dtype=dtype), randn(n, k, dtype=dtype, scale=k**-0.5), randn(n, dtype=dtype)
    residual = randn(tokens if epilogue == "residual" else 0, n, dtype=dtype)
    choices: dict[str, tuple[dict[str, Any], Any]] = {
        "plain": ({}, partial(functional.linear, x, weight)),
        "bias": ({"bias": bias}, partial(functional.linear, x, weight, bias)),
        # cuBLASLt's GELU is the tanh form, and ours the erf form.
        "bias+gelu": (
            {"bias": bias, "activation": "gelu"},
            lambda: torch._addmm_activation(bias, x, weight.T, use_gelu=True),
        ),
        "gated": ({"activation": "silu", "gated": True}, lambda: compiled(gated_linear)(x, weight)),
        "residual": ({"residual": residual}, lambda: torch.addmm(residual, x, weight.T)),
    }
    options, peer = choices[epilogue]
    moved = nbytes(x, weight, residual) + 2 * tokens * n // (1 + (epilogue == "gated"))
    return beside(partial(ops.linear, x, weight, **options), peer, moved, 2 * TOLERANCE[dtype])


def _capped(k: int, n: int, tokens: int) -> Case:
    x, weight = randn(tokens, k, dtype=torch.bfloat16), randn(n, k, dtype=torch.bfloat16, scale=k**-0.5)
    bias, out = randn(n, dtype=x.dtype), poisoned(tokens, n, dtype=x.dtype)
    return Case(
        [sp.Launcher("linear", sp.get_device("cuda", "sm_80")).bind(x, weight, out, bias=bias)],
        partial(functional.linear, x, weight, bias),
        lambda theirs: assert_close(out, theirs, 2 * TOLERANCE[x.dtype]),
        nbytes(x, weight, out),
    )


def _row(epilogue: str, k: int, n: int, tokens: int, *goals: Any, dtype: str = "bf16") -> Workload:
    kind, suffix = (epilogue, "") if epilogue in ("gated", "residual") else ("linear", f" {epilogue}")
    name = f"{kind} {k}x{n} {tokens} tokens{suffix}{'' if dtype == 'bf16' else ' ' + dtype}"
    return Workload(name, _PEERS[epilogue], partial(_layer, epilogue, k, n, tokens, dtype), *goals)


WORKLOADS = [
    *(
        _row(epilogue, k, n, tokens, *goals)
        for (k, n), (tokens, goals), epilogue in product(LLAMA, _GOALS.items(), ("plain", "bias", "bias+gelu"))
    ),
    *(_row("bias", k, n, tokens) for (k, n), tokens in product(LLAMA, (1, 8, 32))),
    *(_row("gated", 4096, 28672, tokens, 1.00, 1.10) for tokens in (1, 32, 512, 4096)),
    *(_row("residual", 14336, 4096, tokens, 0.96, 1.12) for tokens in (1, 32, 512, 4096)),
    Workload("linear 4096x4096 4096 tokens bias as sm_80", "cuBLAS", partial(_capped, 4096, 4096, 4096), 0.5, 0.62),
]


def _sweep(chance: random.Random) -> Workload:
    hidden, inner = chance.choice([(768, 3072), (1024, 3072), (2048, 8192), (2560, 9728), (3584, 18944), (5120, 13824)])
    tokens = round(2 ** chance.uniform(0, 13))
    epilogue, k, n = chance.choice(
        [("bias", hidden, hidden * 3 // 2), ("bias+gelu", hidden, inner), ("residual", inner, hidden)]
    )
    return _row(epilogue, k, n, tokens, dtype=chance.choice(["bf16", "f16"]))


SWEEP = [_sweep(random.Random(seed)) for seed in range(40)]
