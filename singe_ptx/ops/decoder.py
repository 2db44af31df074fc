"""What a decoder needs between its products."""

from math import prod
from typing import Any

from ..errors import ArgumentError
from .calling import operation
from .front import Array, Updated
from .recipe import View, as_rows, dense, empty, rows_of, run


def _flat(value: Any) -> Any:
    """One number for each token. Anything but an array stays as it is."""
    return dense(value.reshape(prod(value.shape))) if isinstance(value, View) else value


@operation(
    q="..., H, D",
    k="..., Hk, D",
    positions="...",
    cos_sin="positions, R",
    q_norm="D",
    k_norm="D",
    v="..., Hk, Dv",
    k_cache="P, page, Hk, D",
    v_cache="P, page, Hk, Dv",
    slots="...",
)
def rope(
    q: Updated,
    k: Updated,
    positions: Array,
    cos_sin: Array,
    interleaved: bool = False,
    q_norm: Array | None = None,
    k_norm: Array | None = None,
    eps: float = 1e-6,
    v: Array | None = None,
    k_cache: Updated | None = None,
    v_cache: Updated | None = None,
    slots: Array | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
) -> None:
    """Turns q and k in place. A row of `cos_sin` is R/2 cosines and then R/2 sines; columns from R on are not turned.

    `q_norm` and `k_norm` first apply an RMS norm to each head. With v, caches and `slots` it does `write_cache` too.
    """
    turn = as_rows(q, 2), as_rows(k, 2), _flat(positions), rows_of(cos_sin), interleaved
    norms = dense(q_norm), dense(k_norm), eps
    run("rope", *turn, *norms, as_rows(v, 2), k_cache, v_cache, _flat(slots), k_scale, v_scale)


@operation(k="..., Hk, D", v="..., Hk, Dv", k_cache="P, page, Hk, D", v_cache="P, page, Hk, Dv", slots="...")
def write_cache(
    k: Array, v: Array, k_cache: Updated, v_cache: Updated, slots: Array, k_scale: float = 1.0, v_scale: float = 1.0
) -> None:
    """Stores each token at cache[slot // page, slot % page], if there is such a slot. fp8 caches get value / scale."""
    run("write_cache", as_rows(k, 2), as_rows(v, 2), k_cache, v_cache, _flat(slots), k_scale, v_scale)


@operation(logits="..., E", bias="E")
def moe_route(
    logits: Array,
    k: int,
    scoring: str = "softmax",
    renormalize: bool = True,
    bias: Array | None = None,
    groups: int = 1,
    top_groups: int = 1,
    scale: float = 1.0,
) -> tuple[Array, Array]:
    """The f32 weights and the i32 ids of each token's k best experts, by their scores plus `bias`.

    With `groups`, only the `top_groups` whose two best experts sum highest take part.
    """
    experts = logits.shape[-1]
    eligible = experts // groups * top_groups if 0 < top_groups <= groups and experts % groups == 0 else experts
    if not 0 <= k <= eligible:
        raise ArgumentError(f"k: expected 0 to the {eligible} experts that take part; got {k}")
    weights, ids = (empty(logits, (*logits.shape[:-1], k), dtype) for dtype in ("f32", "i32"))
    options = scoring, renormalize, dense(bias), groups, top_groups, scale
    run("moe_route", as_rows(logits), as_rows(weights), as_rows(ids), *options)
    return weights, ids


@operation(logits="..., V", uniform="...", temperature="...", top_k="...", top_p="...", min_p="...")
def sample(
    logits: Array,
    uniform: Array,
    temperature: Array | float = 1.0,
    top_k: Array | int = 0,
    top_p: Array | float = 1.0,
    min_p: Array | float = 0.0,
) -> Array:
    """An i32 token for each row, drawn by its `uniform` in [0, 1). A temperature of 0 takes the largest logit.

    Each option is a number, or an array with one for each row.
    """
    tokens = empty(logits, logits.shape[:-1], "i32")
    run("sample", as_rows(logits), *map(_flat, (uniform, tokens, temperature, top_k, top_p, min_p)))
    return tokens


@operation(state="4")
def random_uniform(state: Updated, n: int) -> Array:  # type: ignore[type-var]
    """n f32 numbers in [0, 1). `state` is four u32, a key and then a counter, which advances."""
    if not 0 <= n <= 2**40:
        raise ArgumentError(f"n: expected 0 to 2**40; got {n}")
    run("random_uniform", state, numbers := empty(state, (n,), "f32"))
    return numbers
