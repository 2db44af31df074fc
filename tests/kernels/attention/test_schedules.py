"""How the work is shared out: tiles, clusters, streams and pages. The tests' devices have 4 SMs."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from singe_ptx.calling import named
from tests.harness import assert_planned, assert_same_bits
from tests.kernels.attention.cases import check, dense, packed, paged, results

tensor_cores = pytest.mark.tiers(80, 90)


@tensor_cores
@pytest.mark.parametrize("options", [{"causal": True}, {"causal": True, "window": 70}], ids=["causal", "window"])
def test_several_tiles_and_blocks_of_keys(device, options):
    check(device, dense(1, 170, 300, (4, 1), 128), **options)


def test_packed_sequences(device):
    queries, keys = ([40, 0, 3], [45, 9, 2]) if device.traits.arch < 80 else ([150, 0, 1, 70, 20], [150, 9, 130, 30, 0])
    check(device, packed(queries, keys, (2, 1), index=np.int64), causal=True)


@tensor_cores
@pytest.mark.parametrize("heads", [(3, 3), (7, 1), (40, 2)], ids=str)
@pytest.mark.parametrize("queries", [1, 21])
def test_groups_of_heads(device, heads, queries):
    check(device, dense(1, queries, 30, heads, 32), causal=True)


@tensor_cores
@pytest.mark.parametrize("page", [1, 5, 8, 48, 256])
@pytest.mark.parametrize("queries", [[1, 1], [20, 2]], ids=["decoding", "mixed"])
def test_page_sizes(device, page, queries):
    check(device, paged(queries, [150, 17], (2, 1), page=page, index=np.uint32))


@tensor_cores
@pytest.mark.parametrize("queries", [[1, 1], [20, 2]], ids=["decoding", "mixed"])
def test_pages_before_the_window_may_be_gone(device, queries):
    call = paged(queries, [200, 200], (2, 1))
    call["k_cache"][call["block_table"][0, :9]] = call["v_cache"][call["block_table"][0, :9]] = np.nan
    call["block_table"][1, :9] = -1
    check(device, call, window=30)


@tensor_cores
def test_shared_pages_in_a_cache_that_is_stored_by_head(device):
    call = paged([12, 1], [40, 40])
    call["block_table"][1, :2] = call["block_table"][0, :2]
    check(device, call | {name: call[name].swapaxes(1, 2).copy().swapaxes(1, 2) for name in ("k_cache", "v_cache")})


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("keys", "queries"), [(140, 1), (1100, 3)])
def test_a_cluster_shares_a_tile(device, keys, queries):
    plan = check(device, paged([queries], [keys], (5, 1)), sinks=np.float32([0, 1, 2, 3, 9]))
    assert_planned(device, plan, "cluster")


@pytest.mark.parametrize(
    ("size", "dtype", "cache"),
    [(128, bfloat16, None), (128, np.float16, float8_e4m3fn), (80, bfloat16, None), (256, np.float32, None)],
)
def test_one_long_sequence_among_short_ones_is_cut(device, size, dtype, cache):
    keys = [3, 70 if device.traits.arch < 80 or dtype == np.float32 else 700, 0, 20]
    call = paged([1, 2, 1, 0], keys, (2, 1), size, dtype=dtype, cache=cache, room=2**16)
    assert_planned(device, check(device, call, sinks=np.float32([0, 5])), "join.ptx")


@tensor_cores
@pytest.mark.parametrize("options", [{}, {"window": 300, "softcap": 20.0}], ids=["plain", "window"])
def test_a_few_queries_with_many_keys_are_cut(device, options):
    plan = check(device, dense(1, 12, 900, (2, 1), 80, dtype=np.float16), causal=True, **options)
    assert_planned(device, plan, "prefill")
    assert options or "join.ptx" in plan


@tensor_cores
@pytest.mark.parametrize("cache", [None, float8_e4m3fn])
def test_a_mixed_batch(device, cache):
    """Prompts, a continued one, speculative tokens, single ones, an empty slot, and rows of padding."""
    call = paged([1, 140, 4, 0, 1, 20], [600, 140, 130, 5, 1, 290], (2, 1), spare=3, cache=cache)
    assert_planned(device, check(device, call), "join.ptx")
    (first, *_), (second, *_) = results(device, call), results(device, call)
    assert_same_bits(first, second)


@tensor_cores
@pytest.mark.parametrize(("tokens", "room"), [(1, 0), (1, 2**16), (9, 1024)], ids=["dealt", "streamed", "mixed"])
def test_more_sequences_than_a_warp_has_lanes(device, tokens, room):
    queries = [1, *[0] * 33, tokens, 1, *[0] * 30, 5 * tokens]
    check(device, paged(queries, [20 + b for b in range(len(queries))], (2, 1), spare=tokens * 8 - 8, room=room))


@pytest.mark.tiers(90)
def test_three_warpgroups(device):
    call = paged([100, 1], [390, 130], (2, 1), room=2**14)
    assert_planned(device, check(device, call), "CONSUMERS=3")


@pytest.mark.tiers(90)
def test_tickets_go_by_sections_of_heads(device, monkeypatch):
    """With an L2 so small that it holds the keys of only some heads."""
    monkeypatch.setattr("singe_ptx.kernels.attention.schedule._CACHED_BYTES", 2**16)
    named._program.cache_clear()
    assert_planned(device, check(device, dense(1, 260, 260, (5, 5), 16), causal=True), "first_ticket")
    named._program.cache_clear()


@pytest.mark.tiers(90)
@pytest.mark.parametrize("size", [16, 136], ids=["queries in registers", "in shared memory"])
def test_every_ring_wraps(device, size):
    """A block gets a dozen tiles, and its second warpgroup has rows in only some."""
    queries = [9, 70, 1, 6, 66, 2]
    check(device, packed(queries, queries, (8, 8), size, 16), causal=True)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("options", [{"causal": True, "lse": None}, {"window": 100}], ids=["causal", "window"])
@pytest.mark.parametrize("is_paged", [False, True])
def test_many_long_tiles_have_three_warpgroups(device, options, is_paged):
    call = paged([200], [215], (32, 2), 128) if is_paged else dense(1, 200, 215, (32, 2), 128)
    assert_planned(device, check(device, call, **options), "CONSUMERS=3 KEYS=80")
