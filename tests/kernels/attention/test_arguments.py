"""Calls that are refused, and what planning may cost in variants and in memory."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

import singe_ptx as sp
from singe_ptx import ops
from singe_ptx.devices.traits import TIERS, Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.attention.samples import dense_sample, paged_sample
from singe_ptx.kernels.call import Call
from tests.harness import poisoned, random
from tests.kernels.attention.cases import assert_right, dense, name_of, packed, paged, results, with_results
from tests.mutation import check_mutations

DENSE, PACKED, PAGED = dense(2, 3, 5), packed([1, 2], [3, 4]), paged([1, 2], [3, 4])


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (dense(1, 1, 1, size=12), "q: expected a head size that is a multiple of 8, up to 256; got 12"),
        (dense(1, 1, 1, value=264), "v: expected a head size"),
        (dense(1, 1, 1, (3, 2)), "k: expected a count of heads that divides the queries' 3"),
        (DENSE | {"k": DENSE["k"].astype(np.float16)}, "k: expected dtype bf16"),
        (DENSE | {"v": DENSE["v"][:, :4]}, r"v: expected shape \(B, Tk, Hk, Dv\) = \(2, 5, 2, any\)"),
        (DENSE | {"mask": np.ones((2, 5), bool)}, "mask: expected a shape that broadcasts"),
        (DENSE | {"key_lengths": np.int32([1])}, "key_lengths: expected shape"),
        (DENSE | {"sinks": np.float32([1, 2])}, "sinks: expected shape"),
        (DENSE | {"window": -1}, "window: expected 0 or more"),
        (DENSE | {"lse": poisoned((2, 4, 3), np.float32)}, "lse: expected shape"),
        (DENSE | {"output": DENSE["q"]}, "output: expected an array that shares no element with q"),
        (PACKED | {"key_starts": np.int32([0, 3])}, "key_starts: expected shape"),
        (PACKED | {"query_starts": np.float32([0, 1, 3])}, "query_starts: expected dtype"),
        (PAGED | {"block_table": PAGED["block_table"][:1]}, "block_table: expected shape"),
        (PAGED | {"k_cache": PAGED["k_cache"].astype(float8_e4m3fn)}, "v_cache: expected dtype f8e4m3"),
    ],
)
def test_refusals(emulator, call, complaint):
    with pytest.raises(sp.ArgumentError, match=complaint):
        results(emulator, call)


@pytest.mark.parametrize("make", [lambda: dense(2, 2, [3, 1], size=16), lambda: packed([2], [3], size=16, spare=0)])
def test_mutated_calls_are_refused_or_right(emulator, make):
    def check(before, after):
        rank = make()["q"].ndim
        full = {
            name: value.reshape((1,) * (rank - (name == "lse") - value.ndim) + value.shape)
            for name, value in (before | {key: after[key] for key in ("output", "lse") if key in after}).items()
            if name in ("q", "k", "v", "output", "lse")
        }
        indices = {name: np.atleast_1d(value) for name, value in before.items() if name.endswith(("starts", "lengths"))}
        if full["output"].size:
            assert_right(before | full | indices, full["output"], full.get("lse"))

    check_mutations(emulator, name_of(make()), lambda: with_results(make()), check)


def test_ops_copies_only_what_no_kernel_reads():
    call, mask = dense(2, 3, 5, dtype=np.float16), random((5, 3), np.float32).T
    strided = {"q": np.asfortranarray(call["q"]), "mask": np.broadcast_to(mask, (2, 4, 3, 5))}
    assert_right(call | {"mask": mask}, *ops.attention(**call | strided, return_lse=True))


def test_rows_of_padding_in_out_keep_their_contents():
    call = paged([1, 2], [3, 4], spare=2)
    out = ops.paged_attention(**call, out=poisoned(call["q"].shape, call["q"].dtype))
    assert_right(call, out, None)


def plan_of(name, sample, tier):
    kernel = registry.find(name)
    return kernel.plan(Call(kernel, sample).describe(), Traits.of(tier, 132))


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("size", [64, 128])
def test_a_model_needs_few_variants_whatever_the_lengths(tier, size):
    variants = {
        step.variant
        for batch in (1, 2, 7, 33, 256)
        for tokens in (batch, batch + 3, batch + 300, 8192)
        for keys in (16, 528, 8192, 2**17)
        for step in plan_of("paged_attention", paged_sample(batch, tokens, keys, size), tier).steps
    }
    assert len(variants) <= 8


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("queries", [1, 100, 2**17])
def test_scratch_memory_does_not_grow_with_the_lengths(tier, queries):
    assert plan_of("attention", dense_sample(1, queries, 2**17, 256), tier).scratch_bytes <= 2**26
    assert plan_of("paged_attention", paged_sample(64, 63 + queries, 2**17, 256), tier).scratch_bytes <= 2**26
