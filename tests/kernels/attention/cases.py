"""Calls of the three attention kernels, with NaN in everything that lies past a length, and their check."""

import numpy as np
from ml_dtypes import bfloat16

from tests.harness import assert_within, poisoned, random, run
from tests.reference import attention as reference

TOLERANCE = {"float16": 4e-3, "bfloat16": 2.4e-2, "float32": 1e-4}
REFERENCES = {"attention": reference.dense, "varlen_attention": reference.varlen, "paged_attention": reference.paged}


def _starts(counts, index):
    return np.cumsum([0, *counts]).astype(index)


def _drawn(shape, dtype, seed, spare):
    """With `spare` rows of NaN at the end."""
    array = poisoned((shape[0] + spare, *shape[1:]), dtype)
    array[: shape[0]] = random(shape, dtype, seed)
    return array


def dense(batch, queries, keys, heads=(4, 2), size=64, value=None, dtype=bfloat16, index=np.int32):
    """`keys` is a count, or a list of each sequence's."""
    most = keys if isinstance(keys, int) else max(keys) + 3
    call = {
        "q": random((batch, queries, heads[0], size), dtype, 1),
        "k": random((batch, most, heads[1], size), dtype, 2),
        "v": random((batch, most, heads[1], value or size), dtype, 3),
    }
    if not isinstance(keys, int):
        call["key_lengths"] = np.array(keys, index)
        for b, length in enumerate(keys):
            call["k"][b, length:] = call["v"][b, length:] = np.nan
    return call


def packed(queries, keys, heads=(4, 2), size=64, value=None, dtype=bfloat16, index=np.int32, spare=2):
    return {
        "q": _drawn((sum(queries), heads[0], size), dtype, 1, spare),
        "k": _drawn((sum(keys), heads[1], size), dtype, 2, spare),
        "v": _drawn((sum(keys), heads[1], value or size), dtype, 3, spare),
        "query_starts": _starts(queries, index),
        "key_starts": _starts(keys, index),
    }


def paged(
    queries,
    keys,
    heads=(4, 2),
    size=64,
    value=None,
    dtype=bfloat16,
    index=np.int32,
    spare=0,
    page=16,
    cache=None,
    room=0,
):
    """The pages are shuffled, and spare entries of the table are -1. It has `room` for at least so many keys."""
    counts = [-(-length // page) for length in keys]
    order = iter(np.random.default_rng(4).permutation(sum(counts) + 1))
    table = np.full((len(keys), max(*counts, room // page) + 1), -1)
    k, v = (poisoned((sum(counts) + 1, page, heads[1], n), cache or dtype) for n in (size, value or size))
    for b, (count, length) in enumerate(zip(counts, keys, strict=True)):
        table[b, :count] = [next(order) for _ in range(count)]
        slots = table[b, np.arange(length) // page], np.arange(length) % page
        for seed, each in enumerate((k, v)):
            each[slots] = random((length, *each.shape[2:]), each.dtype, 10 + 2 * b + seed)
    return {
        "q": _drawn((sum(queries), heads[0], size), dtype, 1, spare),
        "k_cache": k,
        "v_cache": v,
        "block_table": table.astype(index),
        "query_starts": _starts(queries, index),
        "key_lengths": np.array(keys, index),
    }


def name_of(call):
    return "paged_attention" if "k_cache" in call else "varlen_attention" if "key_starts" in call else "attention"


def with_results(call):
    q, values = call["q"], call.get("v", call.get("v_cache"))
    return {
        "output": poisoned((*q.shape[:-1], values.shape[-1]), q.dtype),
        "lse": poisoned(q.shape[:-1], np.float32),
    } | call


def assert_right(call, output, lse):
    """Rows outside every sequence must still be NaN.

    The root mean square is each token's own: one that sees few keys has larger results, and errors, than the others.
    """
    inputs = {key: value for key, value in call.items() if key not in ("output", "lse")}
    exact, exact_lse = REFERENCES[name_of(call)](**inputs)
    rms = np.sqrt(np.mean(exact**2, (-2, -1), keepdims=True))
    assert_within(output, exact, TOLERANCE[output.dtype.name] * (np.abs(exact) + rms))
    if lse is not None:
        assert_within(lse, exact_lse, 2e-3 + 1e-5 * np.abs(exact_lse))


def results(device, call, **options):
    """The output, lse and plan, unchecked."""
    call = with_results(call | options)
    plan = run(device, name_of(call), **call)
    return call["output"], call["lse"], plan


def check(device, call, **options):
    """Gives the plan. Hopper's kernel for prompts sums its weights in another way if there is no `lse`."""
    output, lse, plan = results(device, call, **options)
    assert_right(call | options, output, lse)
    if "ONES=0" in plan and lse is not None:
        check(device, call, **options | {"lse": None})
    return plan
