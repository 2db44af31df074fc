"""Grouped, fp8 and mixture-of-experts products beside PyTorch's, DeepGEMM and SGLang, with uniformly random routing."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch

import singe_ptx as sp

from .. import deep_gemm_peer, sglang_peer
from ..workload import DTYPES, TOLERANCE, Case, Workload, also_compiled, assert_close, nbytes, poisoned, randn

_FP8 = torch.float8_e4m3fn
_BLOCK_SIZE = 64
_FUSED_PEER = "sort, gather, _grouped_mm, scale, scatter"


def _indices(*values: int) -> Any:
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def _routing(tokens: int, top_k: int, experts: int) -> Any:
    return torch.rand(tokens, experts, device="cuda").topk(top_k).indices.int()


def _counts(ids: Any, experts: int) -> Any:
    """Unlike bincount, this can be captured."""
    counts = torch.zeros(experts, dtype=torch.int32, device="cuda")
    return counts.index_add_(0, ids.flatten(), torch.ones_like(ids).flatten())


def _segments(counts: Any) -> list[tuple[int, slice]]:
    ends = accumulate(counts.tolist(), initial=0)
    return [(expert, slice(*pair)) for expert, pair in enumerate(pairwise(ends)) if pair[1] > pair[0]]


def _exact(lhs: Any, rhs: Any, counts: Any) -> Any:
    """Of sorted rows, with `rhs` [experts, reduction, columns]."""
    return torch.cat([lhs[rows].double() @ rhs[expert].double() for expert, rows in _segments(counts)])


def _used_bytes(weights: Any, counts: Any) -> int:
    return nbytes(weights[0]) * int(counts.count_nonzero())


def _sorted_rows(
    dtype: str, tokens: int, top_k: int, experts: int, n: int, k: int, ragged: bool = False, has_rivals: bool = False
) -> Case:
    """`_grouped_mm` has a kernel only for aligned bf16. Otherwise the peer is one `mm` an expert, with sizes known."""
    counts, element = _counts(_routing(tokens, top_k, experts), experts), DTYPES[dtype]
    lhs, out = randn(tokens * top_k, k, dtype=element), poisoned(tokens * top_k, n, dtype=element)
    ends, segments, theirs = counts.cumsum(0).int(), _segments(counts), torch.empty_like(out)
    if ragged:
        rhs = randn(experts, k, n, dtype=element, scale=k**-0.5)
        launch = sp.Launcher(f"ragged_bmm_{dtype}").bind(out, lhs, rhs, torch.cat([_indices(0), ends]))
    else:
        rhs = randn(experts, n, k, dtype=element, scale=k**-0.5).mT
        launch = sp.Launcher(f"grouped_gemm_{dtype}").bind(out, lhs, rhs.mT, counts, _indices())

    def peer() -> Any:
        if _has_grouped_mm(dtype, n, k):
            return torch._grouped_mm(lhs, rhs, ends)
        return [torch.mm(lhs[rows], rhs[expert], out=theirs[rows]) for expert, rows in segments]

    return Case(
        [launch],
        peer,
        lambda _: assert_close(
            out, _exact(lhs, rhs, counts), TOLERANCE[out.dtype] * (max(1, k / 4096) if dtype == "f32" else 1)
        ),
        nbytes(out, lhs) + _used_bytes(rhs, counts),
        {"DeepGEMM": deep_gemm_peer.padded_groups(counts, rhs.mT)} if has_rivals else {},
    )


def _has_grouped_mm(dtype: str, n: int, k: int) -> bool:
    return dtype == "bf16" and not (n % 8 or k % 8)


def _alignment(ids: Any, experts: int, block_size: int) -> tuple[Any, list[Any]]:
    slots = ids.numel() + experts * (block_size - 1)
    lengths = slots, -(-slots // block_size), 1, experts + 1, 1
    tables = [torch.zeros(length, dtype=torch.int32, device="cuda") for length in lengths]
    return sp.Launcher("moe_align_block_size_i32").bind(ids, *tables, block_size=block_size), tables


def _sort(tokens: int, top_k: int, experts: int) -> Case:
    ids = _routing(tokens, top_k, experts)
    launch, tables = _alignment(ids, experts, _BLOCK_SIZE)
    return Case(
        [launch],
        lambda: (ids.flatten().argsort(stable=True), _counts(ids, experts).cumsum(0)),
        lambda theirs: torch.testing.assert_close(tables[0][tables[0] < ids.numel()].long(), theirs[0]),
        nbytes(ids, *tables),
    )


def scaled(*shape: int, block_rows: int) -> tuple[Any, Any]:
    """fp8 values, and a scale for every block_rows x 128 of them."""
    *batch, rows, columns = shape
    scales = torch.empty(*batch, rows // block_rows, columns // 128, device="cuda").uniform_(0.5, 2)
    return randn(*shape, dtype=torch.bfloat16).to(_FP8), scales


def dequantized(values: Any, scales: Any) -> Any:
    spread = scales.repeat_interleave(values.shape[-2] // scales.shape[-2], -2).repeat_interleave(128, -1)
    return values.float().mul_(spread)


def _fp8(m: int, n: int, k: int) -> Case:
    (lhs, lhs_scale), (rhs, rhs_scale) = scaled(m, k, block_rows=1), scaled(1, n, k, block_rows=128)
    out, by_columns = poisoned(m, n, dtype=torch.bfloat16), lhs_scale.T.contiguous().T
    launcher = sp.Launcher("ragged_block_scaled_bmm_f8e4m3_bf16")
    return Case(
        [launcher.bind(out, lhs, rhs, lhs_scale, rhs_scale, _indices(0, m), scale_block=128)],
        lambda: torch._scaled_mm(lhs, rhs[0].T, by_columns, rhs_scale[0].T, out_dtype=torch.bfloat16),
        lambda _: assert_close(
            out, dequantized(lhs, lhs_scale).double() @ dequantized(rhs, rhs_scale)[0].double().T, 1.6e-2
        ),
        nbytes(out, lhs, rhs, lhs_scale, rhs_scale),
    )


def _fused(
    tokens: int,
    top_k: int,
    experts: int,
    n: int,
    k: int,
    fp8: bool = False,
    block_size: int = _BLOCK_SIZE,
    has_rivals: bool = False,
) -> Case:
    """With `fp8` the peer still works in bf16, since PyTorch has no grouped product with block scales."""
    ids, factors = _routing(tokens, top_k, experts), torch.rand(tokens * top_k, device="cuda")
    counts, (align, tables) = _counts(ids, experts), _alignment(ids, experts, block_size)
    out = poisoned(tokens * top_k, n, dtype=torch.float32 if fp8 else torch.bfloat16)
    scalars = {"block_size": block_size, "mul_routed_weight": 1}
    if fp8:
        (lhs, lhs_scales), (weights, scales) = scaled(tokens, k, block_rows=1), scaled(experts, n, k, block_rows=128)
        exact_lhs, exact_weights = dequantized(lhs, lhs_scales), dequantized(weights, scales)
        launcher, scalars = sp.Launcher("fused_moe_f8e4m3_block_scaled_f32"), scalars | {"group_n": 128, "group_k": 128}
        product = launcher.bind(out, lhs, weights, lhs_scales, scales, factors, *tables[:3], **scalars)
    else:
        lhs = exact_lhs = randn(tokens, k, dtype=torch.bfloat16)
        weights = exact_weights = randn(experts, n, k, dtype=torch.bfloat16)
        product = sp.Launcher("fused_moe_bf16").bind(out, lhs, weights, factors, *tables[:3], **scalars)
    their_lhs, their_weights = exact_lhs.bfloat16(), exact_weights.bfloat16()

    def peer() -> Any:
        order = ids.flatten().argsort(stable=True)
        rows = torch._grouped_mm(their_lhs[order // top_k], their_weights.mT, _counts(ids, experts).cumsum(0).int())
        return torch.empty_like(rows).index_copy_(0, order, rows * factors[order, None].bfloat16())

    def check(_: Any) -> None:
        order = ids.flatten().argsort(stable=True)
        exact = _exact(exact_lhs[order // top_k], exact_weights.mT, counts) * factors[order, None]
        assert_close(out[order], exact, 4e-3 if fp8 else 1.6e-2)

    rivals = sglang_peer.products(lhs, weights, ids, factors.view_as(ids)) if has_rivals else {}
    return Case([align, product], peer, check, nbytes(out, lhs) + _used_bytes(weights, counts), rivals)


def _groups(dtype: str, shapes: list[tuple[int, int, int]]) -> Case:
    element, (rows, columns, reductions) = DTYPES[dtype], zip(*shapes, strict=True)
    sides = [(rows, reductions), (reductions, columns), (rows, columns)]
    offsets = [[*accumulate((h * w for h, w in zip(*side, strict=True)), initial=0)] for side in sides]
    lhs, rhs, out = (randn(each[-1], dtype=element) for each in offsets)
    lefts, rights, results = (
        [buffer[at : at + h * w].view(h, w) for at, h, w in zip(starts, *side, strict=False)]
        for buffer, starts, side in zip((lhs, rhs, out), offsets, sides, strict=True)
    )
    tables = (_indices(*each) for each in (rows, columns, reductions, *(starts[:-1] for starts in offsets)))

    def check(_: Any) -> None:
        for left, right, result in zip(lefts, rights, results, strict=True):
            assert_close(result, left.double() @ right.double(), TOLERANCE[out.dtype])

    return Case(
        [sp.Launcher(f"group_gemm_{dtype}").bind(out, lhs, rhs, *tables, max(rows), max(columns))],
        lambda: [left @ right for left, right in zip(lefts, rights, strict=True)],
        check,
        nbytes(out, lhs, rhs),
    )


def _quantize(dtype: str, rows: int, columns: int) -> Case:
    values = randn(rows, columns, dtype=DTYPES[dtype])
    codes, scales = torch.empty_like(values, dtype=_FP8), poisoned(rows, columns // 128, dtype=torch.float32)

    def peer() -> Any:
        groups = values.view(rows, -1, 128)
        their_scales = groups.abs().amax(-1).float() / 448
        return (groups / their_scales[..., None]).to(_FP8), their_scales

    def check(theirs: Any) -> None:
        assert_close(scales, theirs[1], 1e-6)
        assert_close(dequantized(codes, scales), values, 2**-4)

    return Case(
        [sp.Launcher("quantize_f8e4m3").bind(values, codes, scales)],
        peer,
        check,
        nbytes(values, codes, scales),
        also_compiled(peer),
    )


def _label(tokens: int, top_k: int, experts: int, n: int, k: int) -> str:
    return f"{tokens} tokens top-{top_k} of {experts}, {n}x{k}"


_MIXTRAL, _QWEN, _QWEN_DECODING = (4096, 2, 8, 14336, 4096), (4096, 8, 128, 1536, 2048), (32, 8, 128, 1536, 2048)
WORKLOADS = [
    *(
        Workload(
            f"grouped_gemm_bf16 {_label(*sizes)}",
            "_grouped_mm",
            partial(_sorted_rows, "bf16", *sizes, has_rivals=True),
            0.9,
        )
        for sizes in (_MIXTRAL, _QWEN, _QWEN_DECODING)
    ),
    *(
        Workload(f"fused_moe_bf16 {_label(*sizes)}", _FUSED_PEER, partial(_fused, *sizes, has_rivals=True), 0.9)
        for sizes in (_QWEN, _QWEN_DECODING)
    ),
]

# (top_k, experts, hidden size, an expert's width) in the style of published models.
_LAYERS = [(2, 8, 4096, 3584), (8, 64, 2048, 1024), (6, 64, 2048, 1408), (8, 128, 2048, 768), (4, 32, 2880, 2880)]
_TOKENS = [1, 4, 16, 64, 200, 512, 1500, 4096]


def _sweep() -> Iterator[Workload]:
    draw = random.Random(0)

    def layer(tokens: int, multiple: int = 1) -> tuple[int, int, int, int, int]:
        top_k, experts, *sides = draw.choice([each for each in _LAYERS if not each[3] % multiple])
        n, k = draw.sample(sides, 2)
        return tokens, top_k, experts, n, k

    def sorted_rows(dtype: str, sizes: tuple[int, int, int, int, int], ragged: bool) -> Workload:
        name = f"{'ragged_bmm' if ragged else 'grouped_gemm'}_{dtype} {_label(*sizes)}"
        peer = "_grouped_mm" if _has_grouped_mm(dtype, *sizes[3:]) else "mm for each expert"
        return Workload(name, peer, partial(_sorted_rows, dtype, *sizes, ragged))

    for number, tokens in enumerate(_TOKENS):
        yield sorted_rows("bf16", layer(tokens), ragged=number % 2 == 1)
        sizes, fp8, block_size = layer(tokens, 128), number % 3 == 1, draw.choice([16, 32, 64, 128])
        name = f"fused_moe_{'f8e4m3' if fp8 else 'bf16'} {_label(*sizes)}, blocks of {block_size}"
        yield Workload(name, _FUSED_PEER, partial(_fused, *sizes, fp8=fp8, block_size=block_size))
    for dtype, tokens in ("f16", 8), ("f16", 2048), ("f32", 8), ("f32", 1024):
        yield sorted_rows(dtype, layer(tokens), ragged=tokens > 1024)
    for sizes in (2048, 2, 8, 2047, 1531), (16, 2, 8, 4096, 1001):
        yield sorted_rows("bf16", sizes, ragged=False)
    for m in 4, 64, 500, 2048:
        n, k = draw.sample([1536, 2048, 4096, 7168], 2)
        yield Workload(f"fp8 block-scaled {m}x{n}x{k}", "_scaled_mm", partial(_fp8, m, n, k))
    for dtype, count, unit, most in (
        ("bf16", 8, 64, 4096),
        ("f16", 32, 8, 1024),
        ("bf16", 8, 1, 2048),
        ("f32", 8, 4, 2048),
    ):
        shapes = [(*(unit * draw.randint(most // 8 // unit, most // unit) for _ in range(3)),) for _ in range(count)]
        name = f"group_gemm_{dtype} {count} groups, sides in multiples of {unit} up to {most}"
        yield Workload(name, "mm for each group", partial(_groups, dtype, shapes))  # type: ignore[arg-type]
    for tokens, top_k, experts in (256, 8, 64), (4096, 8, 256), (65536, 8, 1024):
        name = f"moe_align_block_size_i32 {tokens} tokens top-{top_k} of {experts}"
        yield Workload(name, "argsort", partial(_sort, tokens, top_k, experts))
    for dtype, rows in ("bf16", 16384), ("f32", 4096):
        name = f"quantize_f8e4m3 {dtype} {rows}x7168"
        yield Workload(name, "amax, divide, cast", partial(_quantize, dtype, rows, 7168), against_copy=True)


SWEEP = list(_sweep())
