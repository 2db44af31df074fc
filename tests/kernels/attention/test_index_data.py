"""Empty sequences, rows that see nothing, and index arrays that hold nonsense."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.harness import FEW_SMS, assert_within
from tests.kernels.attention.cases import check, dense, packed, paged, results

HOSTILE = [-1, -(2**31), 2**31 - 1, 2**30, 0, 1, 7, 50, 10**6]


def averages(device, call, values, **options):
    """The first column of the results where every key that is seen weighs the same, and the lse."""
    call["q"][...] = 0
    v = call.get("v", call.get("v_cache"))
    v[...] = np.where(np.isnan(v), np.nan, values)
    output, lse, _ = results(device, call, **options)
    return output[..., 0, 0].ravel().tolist(), lse[..., 0].ravel()


def test_the_last_query_is_level_with_the_last_key(device):
    assert averages(device, dense(1, 2, 5), np.arange(5)[:, None, None], causal=True)[0] == [1.5, 2]


@pytest.mark.parametrize("heads", [(2, 1), (4, 1)], ids=["few rows", "many rows"])
def test_rows_that_see_nothing_are_zeros(device, heads):
    means, lse = averages(device, dense(1, 5, 2, heads), 7, causal=True)
    assert means == [0, 0, 0, 7, 7]
    assert_within(lse, [-np.inf] * 3 + [0, np.log(2)], 2e-3)


def test_sequences_without_queries_or_keys(device):
    values = np.repeat([1, 2, 3, 4], [4, 2, 0, 3])[:, None, None]
    assert averages(device, packed([1, 0, 1, 1], [4, 2, 0, 3], spare=0), values)[0] == [1, 0, 4]


@pytest.mark.parametrize("queries", [1, 12])
def test_a_page_with_one_key_and_spare_entries(device, queries):
    check(device, paged([queries], [17], room=64))


@pytest.mark.tiers(80, 90)
def test_decoding_with_no_key_one_and_thousands(device):
    means, lse = averages(device, paged([1, 1, 1], [0, 1, 4096], (2, 1), 16), 3)
    assert means == [0, 3, 3]
    assert_within(lse, [-np.inf, 0, 8.318], 2e-3)


@pytest.mark.parametrize("queries", [1, 9])
def test_arrays_without_keys(device, queries):
    check(device, dense(1, queries, 0))
    check(device, packed([queries], [0], spare=0))
    call = paged([queries], [0])
    output, *_ = results(device, call | {"k_cache": call["k_cache"][:0], "v_cache": call["v_cache"][:0]})
    assert not output.any()


def test_no_sequences_or_no_queries_write_nothing(device):
    call = packed([], [])
    assert np.isnan(results(device, call)[0]).all()
    assert np.isnan(results(device, packed([0, 0], [3, 1]))[0]).all()
    assert results(device, dense(2, 0, 5))[0].size == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: dense(3, 1, [9, 2, 20], (2, 1)),
        lambda: dense(3, 9, [9, 2, 20], (2, 1)),
        lambda: packed([9, 1, 4], [9, 2, 20], (2, 1)),
        lambda: paged([1, 1, 1], [9, 2, 20], (2, 1)),
        lambda: paged([9, 1, 4], [9, 2, 20], (2, 1)),
    ],
    ids=["dense decoding", "dense", "packed", "paged decoding", "paged"],
)
def test_hostile_index_data_stays_inside_the_arrays(device, make):
    """The harness fails on any access outside them. The rows of a sequence whose own data is sound are still right."""
    for seed in range(2 if device.place == "emulator" else 12):
        call, rng = make(), np.random.default_rng(seed)
        for array in (each for each in call.values() if each.dtype != bfloat16):
            spoiled = array[2 if len(array) > 3 else 1 :]
            spoiled[...] = np.where(rng.random(spoiled.shape) < 0.6, rng.choice(HOSTILE, spoiled.shape), spoiled)
        if "query_starts" in call:  # else another sequence might claim the first one's rows
            call["query_starts"][1:] = np.where(
                call["query_starts"][1:].astype(np.uint32) < call["query_starts"][1], -5, call["query_starts"][1:]
            )
        output, sound = results(device, call)[0], results(device, make())[0]
        rows = call["query_starts"][1] if "query_starts" in call else 1
        assert_within(output[:rows], sound[:rows].astype(np.float64), 2e-2)


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize("queries", [[1, 1, 1], [9, 1, 4]], ids=["decoding", "mixed"])
def test_hostile_index_data_where_keys_are_cut(device, queries):
    call = paged(queries, [9, 2, 20], (2, 1), 16, room=2**16 if max(queries) == 1 else 1024)
    call["block_table"][:, 1:] = np.random.default_rng(0).choice(HOSTILE, call["block_table"][:, 1:].shape)
    call["key_lengths"][:], call["query_starts"][:] = (700, -3, 900), (0, 2, 1, 2**31 - 1)
    assert "join.ptx" in results(device, call)[2] or device.traits.sm_count > FEW_SMS
