"""Attention. Arrays are [batch, token, head, size], but for `scaled_dot_product_attention`, which has PyTorch's."""

from itertools import zip_longest
from typing import Any

from ..errors import ArgumentError
from .calling import operation
from .front import Array, DType, OneOrTwo, Zero
from .recipe import as_rows, empty, rows_of, run


def _attend(name: str, q: Any, k: Any, v: Any, *indices: Any, return_lse: bool, **options: Any) -> Any:
    output = empty(q, (*q.shape[:-1], v.shape[-1]))
    lse = empty(q, q.shape[:-1], "f32") if return_lse else None
    arrays = {name: rows_of(options.pop(name)) for name in ("sinks", "key_lengths") if name in options}
    run(name, *map(rows_of, (q, k, v, *indices)), output, lse=lse, **arrays, **options)
    return (output, lse) if return_lse else output


def _mask_rows(mask: Any) -> Any:
    """With its keys contiguous. Axes that are broadcast are never copied out."""
    if mask is None or not mask.recipe.device or mask.layout.has_compact_rows or not mask.layout.strides[-1]:
        return mask
    strides = mask.layout.strides
    stored = tuple(length if stride else 1 for length, stride in zip(mask.shape, strides, strict=True))
    return _stretched(rows_of(mask.strided(stored, strides)), mask.shape)


@operation("k", q="B, Tq, H, D", k="B, Tk, Hk, D", v="B, Tk, Hk, Dv", mask="...", key_lengths="B", sinks="H")
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    key_lengths: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
) -> OneOrTwo:
    """softmax(scale * q @ k.T + mask) @ v for each head, as [B, Tq, H, Dv]. The last query is level with the last key.

    `mask` broadcasts to [B, H, Tq, Tk]. `return_lse` adds the f32 logarithm of each softmax's sum, [B, Tq, H].
    """
    options = {"scale": scale, "causal": causal, "window": window, "softcap": softcap, "sinks": sinks}
    return _attend(
        "attention", q, k, v, mask=_mask_rows(mask), key_lengths=key_lengths, return_lse=return_lse, **options
    )


@operation(q="T, H, D", k="S, Hk, D", v="S, Hk, Dv", query_starts="starts", key_starts="starts", sinks="H")
def varlen_attention(
    q: Array,
    k: Array,
    v: Array,
    query_starts: Array,
    key_starts: Array,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
) -> OneOrTwo:
    """`attention` for sequences packed end to end: sequence b has the rows from starts[b] up to starts[b + 1].

    Rows of the result from query_starts[-1] on are not written.
    """
    options = {"scale": scale, "causal": causal, "window": window, "softcap": softcap, "sinks": sinks}
    return _attend("varlen_attention", q, k, v, query_starts, key_starts, return_lse=return_lse, **options)


@operation(
    q="T, H, D",
    k_cache="P, page, Hk, D",
    v_cache="P, page, Hk, Dv",
    block_table="B, pages",
    query_starts="starts",
    key_lengths="B",
    sinks="H",
)
def paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    block_table: Array,
    query_starts: Array,
    key_lengths: Array,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    scale: float | None = None,
    causal: bool = True,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
) -> OneOrTwo:
    """`varlen_attention` where key j of sequence b is k_cache[block_table[b, j // page], j % page].

    `key_lengths` counts the new tokens too. `k_scale` and `v_scale` multiply the codes of fp8 caches.
    """
    arrays = q, k_cache, v_cache, block_table, query_starts, key_lengths
    options = {"scale": scale, "causal": causal, "window": window, "softcap": softcap, "sinks": sinks}
    return _attend("paged_attention", *arrays, k_scale=k_scale, v_scale=v_scale, return_lse=return_lse, **options)


@operation(outputs="N, T, H, Dv", lses="N, T, H")
def merge_attention(outputs: Array, lses: Array, return_lse: bool = False, out_dtype: DType = None) -> OneOrTwo:
    """Joins the results of attention over N disjoint sets of keys, by default in the dtype of `outputs`."""
    output = empty(outputs, outputs.shape[1:], out_dtype)
    lse = empty(outputs, lses.shape[1:], "f32") if return_lse else None
    run("merge_attention", rows_of(outputs), rows_of(lses), output, lse=lse)
    return (output, lse) if return_lse else output


@operation("key", query="...q, L, E", key="...k, S, E", value="...v, S, Ev", attn_mask="...")
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: Zero = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """PyTorch's function, on [..., head, token, size], with no dropout. `is_causal` levels the first query and key."""
    queries, keys = query.shape[-2], key.shape[-2]
    shared = _broadcast("value", key.shape[:-2], value.shape[:-2])
    outer = _broadcast("key", query.shape[:-2], (*shared[:-1], 1) if enable_gqa and shared else shared)
    scores = (*outer, queries, keys)
    if attn_mask is not None and _broadcast("attn_mask", scores, attn_mask.shape) != scores:
        raise ArgumentError(
            f"attn_mask: expected a shape that broadcasts to {list(scores)}; got {list(attn_mask.shape)}"
        )
    output = _like(query, (*outer, queries, value.shape[-1]))
    if not query.recipe.device:
        return output

    batches, heads, key_heads = outer[:-1], outer[-1:] or (1,), shared[-1:] or (1,)
    q, k, v, out = (
        _by_token(_batched(each, batches, count))
        for each, count in ((query, heads), (key, key_heads), (value, key_heads), (output, heads))
    )
    mask = None if attn_mask is None else _batched_mask(_mask_rows(attn_mask), batches)
    # The queries that have a key level with them are causal as the kernel means it, and any later ones see all keys.
    level = min(queries, keys) if is_causal else 0
    for first, end, seen, causal in (0, level, level, True), (level, queries, keys, False):
        if first < end or not (queries or causal):
            part = mask and _cut(_cut(_stretched(mask, (*mask.shape[:2], queries, keys)), 2, first, end), 3, 0, seen)
            arrays = _cut(q, 1, first, end), _cut(k, 1, 0, seen), _cut(v, 1, 0, seen), _cut(out, 1, first, end)
            run("attention", *arrays, mask=part, scale=scale, causal=causal)
    return output


def _broadcast(name: str, first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=1))[::-1]
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ArgumentError(f"{name}: expected axes that broadcast with {list(first)}; got {list(second)}")
    return tuple(m if n == 1 else n for m, n in pairs)


def _like(query: Any, shape: tuple[int, ...]) -> Any:
    """Where the heads of a token are adjacent in `query`, they are in the result too, as PyTorch has it."""
    if len(shape) == len(query.shape) == 4 and query.layout.strides[1] < query.layout.strides[2]:
        _, heads, tokens, size = shape
        return empty(query, shape, strides=(tokens * heads * size, size, heads * size, 1))
    return empty(query, shape)


def _stretched(view: Any, shape: tuple[int, ...]) -> Any:
    layout = view.layout.with_rank(len(shape))
    strides = (step * (had == wanted) for had, wanted, step in zip(layout.shape, shape, layout.strides, strict=True))
    return view.strided(shape, tuple(strides))


def _batched(view: Any, batches: tuple[int, ...], heads: tuple[int, ...]) -> Any:
    """As [batch, head, token, size]."""
    view = _stretched(rows_of(view), (*(batches or (1,)), *heads, *view.shape[-2:]))
    return view if len(view.shape) == 4 else as_rows(view, 3)


def _batched_mask(mask: Any, batches: tuple[int, ...]) -> Any:
    """With four axes, of which those that are broadcast have a length of 1."""
    layout = mask.layout.with_rank(3 + max(len(batches), 1))
    shape = tuple(length if stride else min(length, 1) for length, stride in zip(*layout[1:3], strict=True))
    return _batched(mask.strided(shape, layout.strides), batches, shape[-3:-2])


def _by_token(view: Any) -> Any:
    return view.strided(*((each[0], each[2], each[1], each[3]) for each in (view.shape, view.layout.strides)))


def _cut(view: Any, axis: int, first: int, end: int) -> Any:
    shape, strides = view.shape, view.layout.strides
    return view.strided((*shape[:axis], end - first, *shape[axis + 1 :]), strides, first * strides[axis])
