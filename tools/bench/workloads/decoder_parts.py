"""What a decoder does between its products, and sampling, beside PyTorch."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

import singe_ptx as sp

from ..workload import TOLERANCE, Case, Workload, assert_close, compiled, nbytes, poisoned, randn

_BF16, _EPS, _PAGE = torch.bfloat16, 1e-5, 16
_VOCABULARY, _TOP_P = 128256, 0.9


def _add_and_norm(x: Any, weight: Any, residual: Any) -> Any:
    return functional.rms_norm(residual.add_(x), weight.shape, weight, _EPS)


def _add_rms_norm(tokens: int, columns: int) -> Case:
    x, residual = (randn(tokens, columns, dtype=_BF16) for _ in range(2))
    weight, out, theirs = randn(columns, dtype=_BF16), poisoned(tokens, columns, dtype=_BF16), residual.clone()

    def check(expected: Any) -> None:
        assert_close(residual, theirs, 0)
        assert_close(out, expected, TOLERANCE[_BF16])

    ours = sp.Launcher("add_rms_norm").bind(x, weight, out, _EPS, residual=residual)
    return Case([ours], lambda: compiled(_add_and_norm)(x, weight, theirs), check, nbytes(x, residual, residual, out))


def _swiglu(both: Any) -> Any:
    gate, up = both.chunk(2, -1)
    return functional.silu(gate) * up


def _gated(tokens: int, columns: int) -> Case:
    both, out = randn(tokens, 2 * columns, dtype=_BF16), poisoned(tokens, columns, dtype=_BF16)
    return Case(
        [sp.Launcher("gated_activation").bind(both, out)],
        lambda: compiled(_swiglu)(both),
        lambda expected: assert_close(out, expected, TOLERANCE[_BF16]),
        nbytes(both, out),
    )


def _turn_and_store(heads: Any, cos_sin: Any, positions: Any, caches: Any, slots: Any) -> Any:
    count = caches[0].shape[1]
    (cos, sin), (a, b) = cos_sin[positions, None].chunk(2, -1), heads[:, :-count].chunk(2, -1)
    turned = torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(heads.dtype)
    caches[0][slots], caches[1][slots] = turned[:, -count:], heads[:, -count:]
    return turned


def _rope(tokens: int, query_heads: int, key_heads: int, size: int) -> Case:
    heads = randn(tokens, query_heads + 2 * key_heads, size, dtype=_BF16)
    original, (q, k, v) = heads.clone(), heads.split([query_heads, key_heads, key_heads], 1)
    pages, every = -(-tokens // _PAGE), partial(torch.arange, device="cuda")
    angles = every(tokens + 1)[:, None] * 5e5 ** (-every(0, size, 2) / size)
    cos_sin, positions = torch.cat([angles.cos(), angles.sin()], 1), every(tokens) + 1
    slots = (torch.randperm(pages, device="cuda")[:, None] * _PAGE + every(_PAGE)).flatten()[:tokens]
    caches = torch.zeros((4, pages, _PAGE, key_heads, size), dtype=_BF16, device="cuda")
    theirs = [each.flatten(0, 1).clone() for each in caches[2:]]

    def check(expected: Any) -> None:
        assert_close(heads[:, :-key_heads], expected, TOLERANCE[_BF16])
        assert_close(caches[:2].flatten(1, 2), torch.stack(theirs), TOLERANCE[_BF16])

    return Case(
        [sp.Launcher("rope").bind(q, k, positions, cos_sin, v=v, k_cache=caches[0], v_cache=caches[1], slots=slots)],
        lambda: compiled(_turn_and_store)(original, cos_sin, positions, theirs, slots),
        check,
        2 * nbytes(heads) + nbytes(k, cos_sin[1:], positions, slots),
    )


def _choose(logits: Any, k: int) -> Any:
    weights, ids = logits.softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True), ids


def _route(tokens: int, experts: int, k: int) -> Case:
    logits, weights = randn(tokens, experts, dtype=torch.float32), poisoned(tokens, k, dtype=torch.float32)
    ids = torch.zeros((tokens, k), dtype=torch.int64, device="cuda")

    def check(expected: Any) -> None:
        assert_close(weights, expected[0], TOLERANCE[weights.dtype])
        assert_close(logits.gather(1, ids), logits.topk(k).values, 0)

    ours = sp.Launcher("moe_route").bind(logits, weights, ids)
    return Case([ours], lambda: compiled(_choose)(logits, k), check, nbytes(logits, weights, ids))


def _nucleus(ranked: Any) -> Any:
    shares = ranked.softmax(-1)
    return shares.masked_fill(shares.cumsum(-1) - shares >= _TOP_P, 0)


def _sampling(rows: int, top_k: int) -> Case:
    """The peer draws by an exponential race, so its tokens are others. Ours are held to the exact distribution."""
    logits = randn(rows, _VOCABULARY, dtype=torch.float32, scale=3)
    noise, uniform = torch.empty_like(logits).exponential_(), torch.rand(rows, device="cuda")
    tokens = torch.full((rows,), -1, device="cuda")

    def ranked(values: Any) -> Any:
        return values.topk(top_k) if top_k else values.sort(descending=True)

    def peer() -> Any:
        values, ids = ranked(logits)
        return ids.gather(1, (_nucleus(values) / noise[:, : ids.shape[1]]).argmax(-1, keepdim=True))

    def check(_: Any) -> None:
        values, ids = ranked(logits.double())
        shares = torch.zeros_like(logits, dtype=torch.float64).scatter_(1, ids, _nucleus(values))
        shares /= shares.sum(-1, keepdim=True)
        own, end = (each.gather(1, tokens[:, None])[:, 0] for each in (shares, shares.cumsum(-1)))
        if not ((own > 0) & (end - own - 1e-4 <= uniform) & (uniform <= end + 1e-4)).all():
            raise AssertionError("a token is not the one that its uniform number draws")

    ours = sp.Launcher("sample").bind(logits, uniform, tokens, top_k=top_k, top_p=_TOP_P)
    return Case([ours], peer, check, nbytes(logits))


def _streaming(tokens: int, *goals: float) -> list[Workload]:
    floor, target = goals or (None, None)
    rows = {
        f"add_rms_norm bf16 {tokens}x4096": partial(_add_rms_norm, tokens, 4096),
        f"gated_activation bf16 {tokens}x14336": partial(_gated, tokens, 14336),
        f"rope with a cache write, bf16 {tokens}x(32+8+8)x128": partial(_rope, tokens, 32, 8, 128),
    }
    return [Workload(name, "torch.compile", make, floor, target, bool(goals)) for name, make in rows.items()]


WORKLOADS = [
    *_streaming(8192, 0.85, 0.97),
    *(
        Workload(f"sample {rows}x{_VOCABULARY}, {filters}", peer, partial(_sampling, rows, top_k), 2.5, 8.0)
        for rows in (1, 64)
        for filters, peer, top_k in (("top-k 50, top-p 0.9", "topk", 50), ("top-p 0.9", "sort", 0))
    ),
]
SWEEP = [
    *_streaming(1),
    *_streaming(32),
    *(
        Workload(f"moe_route {k} of {tokens}x{experts}", "torch.compile", partial(_route, tokens, experts, k))
        for tokens, experts, k in ((1, 128, 8), (4096, 128, 8), (4096, 8, 2))
    ),
]
