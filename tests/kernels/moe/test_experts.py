import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx import ops
from tests.harness import assert_planned, laid_out, poisoned, random, run
from tests.kernels.moe.cases import HIGHEST, LOWEST, assert_routed, indices, scaled_operands
from tests.operations import CALLS
from tests.operations import check as check_function
from tests.reference.moe import aligned, slot_routes
from tests.reference.precision import DTYPES

SCALED = "fused_moe_f8e4m3_block_scaled_f32"


def random_tables(tokens, top_k, experts, block_size):
    ids = np.random.default_rng(tokens).integers(-1, experts, (tokens, top_k))
    sorted_token_ids, expert_ids, cumsum, _ = aligned(ids, experts, block_size, ids.size + experts * (block_size - 1))
    return sorted_token_ids, np.append(expert_ids, indices([0, HIGHEST])), int(cumsum[-1]), block_size


def check(device, type, tables, tokens, top_k, experts, n, k, weighs=1, pad=0, offset=0):
    dtype, (sorted_token_ids, expert_ids, count, block_size) = DTYPES[type], tables
    lhs, weights = random((tokens, k), dtype, 1), random((experts, n, k), dtype, 2)
    factors = random((tokens, top_k) if weighs else 0, np.float32, 3)
    out, *stored = (laid_out(each, pad, offset) for each in (poisoned((tokens * top_k, n), dtype), lhs, weights))
    listed = indices(sorted_token_ids), indices(expert_ids), indices([count])
    plan = run(
        device, f"fused_moe_{type}", out, *stored, factors, *listed, block_size=block_size, mul_routed_weight=weighs
    )
    routes = slot_routes(*tables, top_k, tokens * top_k, experts if k else 2**31)
    routes = [(source, expert % experts, target) for source, expert, target in routes]
    assert_routed(out, lhs, weights, routes, factors if weighs else None)
    return plan


def check_scaled(device, tables, tokens, top_k, experts, n, k, group_n, group_k, spare_groups=0, scaled_experts=None):
    lhs, weights, lhs_scales, weight_scales, *exact = scaled_operands(tokens, experts, n, k, group_n, group_k)
    padded = (
        np.concatenate([each, poisoned((*each.shape[:-1], spare_groups), np.float32)], -1)
        for each in (lhs_scales, weight_scales[:scaled_experts])
    )
    out, factors = poisoned((tokens * top_k, n), np.float32), random(tokens * top_k, np.float32, 3)
    listed = indices(tables[0]), indices(tables[1]), indices([tables[2]])
    scalars = {"block_size": tables[3], "group_n": group_n, "group_k": group_k, "mul_routed_weight": 1}
    scalars |= {"k_groups": lhs_scales.shape[-1] + spare_groups} if spare_groups else {}
    plan = run(device, SCALED, out, lhs, weights, *padded, factors, *listed, **scalars)
    assert_routed(out, *exact, slot_routes(*tables, top_k, len(out), scaled_experts or experts), factors, 4e-3)
    return plan


@pytest.mark.parametrize(
    ("type", "block_size", "weighs"), [("bf16", 16, 1), ("f16", 1, 0), ("f16", 200, 1), ("f32", 7, 1)]
)
def test_any_block_size(device, type, block_size, weighs):
    check(device, type, random_tables(30, 3, 4, block_size), 30, 3, 4, 40, 72, weighs, pad=8)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("tokens", "experts", "variant"), [(130, 2, "WIDTH=256 STAGES=4 CLUSTER=1"), (250, 2, "CLUSTER=2")]
)
def test_wide_tiles_as_the_ring_wraps(device, tokens, experts, variant):
    plan = check(device, "bf16", random_tables(tokens, 2, experts, 64), tokens, 2, experts, 504, 328)
    assert_planned(device, plan, variant)


@pytest.mark.parametrize(("tokens", "experts", "n", "k"), [(9, 3, 7, 65), (1, 5, 63, 3), (4, 2, 5, 0)])
def test_odd_sizes_one_element_into_their_buffers(device, tokens, experts, n, k):
    check(device, "f16", random_tables(tokens, 2, experts, 4), tokens, 2, experts, n, k, offset=1)


SLOTS = [12, 3, -1, 0, 7, HIGHEST, 1, 12, 5, 6, LOWEST, 2, 11, 4, 13, 8, 9, 10]


@pytest.mark.parametrize(
    ("expert_ids", "count"),
    [
        ([2, 0, 0, 2, 1], 18),
        ([2, -1, 3, LOWEST, HIGHEST], HIGHEST),
        ([1, 1, 0, 0, 2], 10),
        ([1, 2], 18),
        ([0, 1, 2, 0, 1], -1),
    ],
)
def test_tables_with_dead_slots_anywhere(device, expert_ids, count):
    check(device, "f16", (SLOTS, expert_ids, count, 4), 6, 2, 3, 8, 16)


def test_more_blocks_than_one_round_of_the_table(device):
    slots, expert_ids = np.full(1200, -1), np.arange(1200) // 7 % 3
    slots[[5, 1022, 1023, 1024, 1025, 1199]] = range(6)
    check(device, "f16", (slots, expert_ids, 1200, 1), 3, 2, 3, 8, 8)


@pytest.mark.parametrize(
    ("group_n", "group_k", "spare_groups"), [(128, 128, 0), (256, 128, 2), (1, 64, 0), (48, 50, 1)]
)
@pytest.mark.tiers(75, 80, 89, 90)
def test_block_scales(device, group_n, group_k, spare_groups):
    plan = check_scaled(device, random_tables(10, 2, 2, 16), 10, 2, 2, 136, 144, group_n, group_k, spare_groups)
    assert ("scaled_wgmma.ptx" in plan) == (device.traits.has_wgmma and group_k == 128)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("tokens", "top_k", "cluster"), [(120, 2, 1), (1200, 1, 2)])
def test_wide_fp8_tiles_as_the_ring_wraps(device, tokens, top_k, cluster):
    plan = check_scaled(device, random_tables(tokens, top_k, top_k, 32), tokens, top_k, top_k, 504, 656, 128, 128)
    assert_planned(device, plan, f"WIDTH=256 STAGES=4 CLUSTER={cluster}")


def test_the_functions_read_64_bit_indices_whole_and_take_narrow_gates():
    x, weights, experts, gates = CALLS["moe_linear"][0]
    routed = x, weights, np.where(experts < 0, 2**32, experts.astype(np.int64)), gates.astype(bfloat16)
    check_function("moe_linear", ops.moe_linear(*routed), np.asarray, routed)
    got = ops.grouped_linear(x, weights, np.int64([1, 2**32, 1]))
    check_function("grouped_linear", got, np.asarray, (x, weights, np.int64([1, 3, 0])))


def test_an_expert_without_scales_is_dead(device):
    check_scaled(device, (SLOTS, [2, 0, 1, 2, 1], 18, 4), 6, 2, 3, 8, 16, 128, 128, scaled_experts=2)


@pytest.mark.parametrize("tokens", [24, 3000])
def test_many_waves(gpu, tokens):
    tables = random_tables(tokens, 4, 40, 64)
    check(gpu, "bf16", tables, tokens, 4, 40, 520, 520)
    check_scaled(gpu, tables, tokens, 4, 40, 520, 528, 128, 128)


def test_an_expert_past_2_to_the_31_elements(gpu):
    lhs, last = random((1, 2048), bfloat16, 1), random((1, 2048, 2048), bfloat16, 2)
    weights, out = sp.empty((513, 2048, 2048), bfloat16, gpu), poisoned((1, 2048), bfloat16)
    weights[512:].copy_from(last)
    tables = indices([0]), indices([512]), indices([1])
    sp.Launcher("fused_moe_bf16", gpu).run(out, lhs, weights, np.zeros(0, np.float32), *tables, block_size=1)
    assert_routed(out, lhs, last, [(0, 0, 0)])
