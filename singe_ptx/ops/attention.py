"""Attention. Arrays are [batch, token, head, size], but for `scaled_dot_product_attention`, which has PyTorch's."""

from typing import Any

from .calling import operation
from .front import Array, DType, OneOrTwo
from .recipe import empty, rows_of, run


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


@operation(q="B, Tq, H, D", k="B, Tk, Hk, D", v="B, Tk, Hk, Dv", mask="...", key_lengths="B", sinks="H")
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


def _stretched(view: Any, shape: tuple[int, ...]) -> Any:
    layout = view.layout.with_rank(len(shape))
    strides = (step * (had == wanted) for had, wanted, step in zip(layout.shape, shape, layout.strides, strict=True))
    return view.strided(shape, tuple(strides))
