"""Prefill and paged decoding, beside FlashAttention-3 and cuDNN. The peers get 16-bit keys with no pages."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import singe_ptx as sp
from singe_ptx import ops

from ..workload import DTYPES, Case, Workload, assert_close, beside, nbytes, randn

_PAGE = 16
_LLAMA = 32, 8
# Each side has an error of its own, and it is largest in the first rows of a causal tile, which average few values.
_TOLERANCE = {torch.float16: 1.2e-2, torch.bfloat16: 8e-2}
# Query heads, key heads and size.
_MODELS = {
    "Llama 3 1B": (32, 8, 64),
    "Llama 3 70B": (64, 8, 128),
    "Llama 2 7B": (32, 32, 128),
    "Qwen2.5 7B": (28, 4, 128),
    "Qwen3 0.6B": (16, 8, 128),
    "SmolLM2 135M": (9, 3, 64),
    "Gemma 3 12B": (16, 8, 256),
    "Phi-3 mini": (32, 32, 96),
    "gpt-oss": (64, 8, 64),
}


def _sdpa(backend: Any, q: Any, k: Any, v: Any, causal: bool = False) -> Any:
    with sdpa_kernel(backend):
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True).transpose(1, 2)


def _flash_attention_3(*arrays: Any, **options: Any) -> Any:
    from fa3_fwd_interface import flash_attn_with_kvcache

    return flash_attn_with_kvcache(*arrays, num_splits=0, **options)


def _rivals(q: Any, *arrays: Any, **options: Any) -> dict[str, Any]:
    """The published build of FlashAttention-3 has no f16."""
    return {"FlashAttention-3": partial(_flash_attention_3, q, *arrays, **options)} if q.dtype == torch.bfloat16 else {}


def _prompts(size: int, batch: int, tokens: int, heads: tuple[int, ...], dtype: str) -> list[Any]:
    return [randn(batch, tokens, count, size, dtype=DTYPES[dtype]) for count in (*heads, heads[1])]


def prefill(
    size: int, causal: bool, batch: int, tokens: int, heads: tuple[int, ...] = _LLAMA, dtype: str = "bf16"
) -> Case:
    q, k, v = _prompts(size, batch, tokens, heads, dtype)
    return beside(
        partial(ops.attention, q, k, v, causal=causal),
        partial(_sdpa, SDPBackend.CUDNN_ATTENTION, q, k, v, causal),
        nbytes(q, k, v, q),
        _TOLERANCE[q.dtype],
        **_rivals(q, k, v, causal=causal),
    )


def _capped(size: int, causal: bool, batch: int, tokens: int) -> Case:
    q, k, v = _prompts(size, batch, tokens, _LLAMA, "bf16")
    output = torch.empty_like(q)
    launch = sp.Launcher("attention", sp.get_device("cuda", "sm_80")).bind(q, k, v, output, causal=causal)
    peer = partial(_sdpa, SDPBackend.FLASH_ATTENTION, q, k, v, causal)
    return Case([launch], peer, lambda theirs: assert_close(output, theirs, _TOLERANCE[q.dtype]), nbytes(q, k, v, q))


def _starts(counts: Any) -> Any:
    return F.pad(counts.cumsum(0), (1, 0)).to("cuda", torch.int32)


def paged(
    kind: str, batch: int, context: int, size: int = 128, heads: tuple[int, ...] = _LLAMA, dtype: str = "bf16"
) -> Case:
    """Ragged lengths lie between 1 and the context. In a mixed batch, two sequences also bring 512 new tokens."""
    lengths, news = torch.full((batch,), context), torch.ones(batch, dtype=torch.long)
    if kind in ("ragged", "mixed"):
        lengths = (context * torch.rand(batch, generator=torch.Generator().manual_seed(0)) ** 3).long() + 1
    if kind == "mixed":
        news[:2], lengths[:2] = 512, context
    table = torch.randperm(batch * context // _PAGE, device="cuda", dtype=torch.int32).view(batch, -1)
    q = randn(int(news.sum()), heads[0], size, dtype=DTYPES[dtype])
    caches = randn(2, table.numel(), _PAGE, heads[1], size, dtype=q.dtype)
    caches = caches.to(torch.float8_e4m3fn) if kind == "fp8" else caches
    k, v = (each.to(q.dtype)[table].flatten(1, 2) for each in caches)
    starts, seen, most = _starts(news), lengths.to("cuda", torch.int32), int(news.max())
    if kind in ("ragged", "mixed"):
        is_seen = torch.arange(context, device="cuda") < seen[:, None]
        packed = q, k[is_seen], v[is_seen], starts, _starts(lengths), most, context
        peer = lambda: torch.ops.aten._flash_attention_forward(*packed, 0.0, True, False)[0]  # noqa: E731
    else:
        peer = lambda: _sdpa(SDPBackend.CUDNN_ATTENTION, q[:, None], k, v)[:, 0]  # noqa: E731
    rivals = _rivals(q, k, v, cache_seqlens=seen, cu_seqlens_q=starts, max_seqlen_q=most, causal=True)
    moved = int(lengths.sum()) * nbytes(caches[:, 0, 0]) + 2 * nbytes(q)
    ours = partial(ops.paged_attention, q, *caches, table, starts, seen)
    return beside(ours, peer, moved, _TOLERANCE[q.dtype], **rivals)


def _paged_peer(kind: str) -> str:
    return "PyTorch's flash backend" if kind in ("ragged", "mixed") else "cuDNN"


def _rows() -> Iterator[Workload]:
    kinds = {"causal": 1.10, "full": 1.06}
    for size, kind, (batch, tokens) in product((64, 128, 256), kinds, [(16, 1024), (1, 2048), (2, 8192)]):
        make = partial(prefill, size, kind == "causal", batch, tokens)
        yield Workload(f"prefill size {size} {kind} {batch}x{tokens}", "cuDNN", make, 0.92, kinds[kind])
    for kind, batch, context, floor, target in [
        *(("even", *each, 0.90, 1.05) for each in [(1, 2048), (1, 32768), (32, 2048), (128, 1024)]),
        ("ragged", 64, 16384, 0.95, 1.06),
        ("mixed", 64, 8192, 0.85, 1.15),
        ("fp8", 32, 4096, 1.50, 1.90),
    ]:
        make = partial(paged, kind, batch, context)
        yield Workload(f"paged {kind} {batch}x{context}", _paged_peer(kind), make, floor, target)
    for size, kind in product((64, 128), kinds):
        make = partial(_capped, size, kind == "causal", 4, 2048)
        yield Workload(f"attention size {size} {kind} 4x2048, on sm_80", "PyTorch's flash backend", make, 0.8, 1.05)


def _sweep() -> Iterator[Workload]:
    rng = random.Random(17)
    for model, (*heads, size) in _MODELS.items():
        dtype, tokens = rng.choice(["f16", "bf16"]), int(2 ** rng.uniform(8, 13))
        batch = rng.randint(1, max(1, 8192 // tokens))
        make = partial(prefill, size, True, batch, tokens, tuple(heads), dtype)
        yield Workload(f"prefill {model} {dtype} {batch}x{tokens}", "cuDNN", make)
        kind, batch = rng.choice(["even", "ragged"]), int(2 ** rng.uniform(0, 7))
        context = _PAGE * int(2 ** rng.uniform(5, 13 - batch.bit_length() / 1.5))
        make = partial(paged, kind, batch, context, size, tuple(heads), dtype)
        yield Workload(f"paged {kind} {model} {dtype} {batch}x{context}", _paged_peer(kind), make)


WORKLOADS = list(_rows())
SWEEP = list(_sweep())
