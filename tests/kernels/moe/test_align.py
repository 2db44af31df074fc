import numpy as np
import pytest

from tests.harness import poisoned, run
from tests.kernels.moe.cases import HIGHEST, LOWEST, indices
from tests.reference.moe import aligned


def check(device, topk_ids, experts, block_size, spare=0):
    """Returns the padded total, the blocks' experts and the plan."""
    topk_ids = indices(topk_ids)
    slots = topk_ids.size + experts * (block_size - 1) + spare
    lengths = slots, -(-slots // block_size), 1, experts + 1, 1
    sorted_token_ids, expert_ids, total, cumsum, largest = outputs = [poisoned(length, np.int32) for length in lengths]
    plan = run(device, "moe_align_block_size_i32", topk_ids, *outputs, block_size=block_size)
    exact_slots, exact_experts, exact_cumsum, exact_largest = aligned(topk_ids, experts, block_size, slots)
    np.testing.assert_array_equal(cumsum, exact_cumsum)
    np.testing.assert_array_equal(sorted_token_ids, exact_slots)
    untouched = poisoned(len(expert_ids) - len(exact_experts), np.int32)
    np.testing.assert_array_equal(expert_ids, np.append(exact_experts, untouched))
    assert (total[0], largest[0]) == (exact_cumsum[-1], exact_largest)
    return total[0], exact_experts.tolist(), plan


@pytest.mark.parametrize(
    ("assignments", "experts", "block_size", "launches"),
    [(0, 3, 4, 1), (1, 1, 1, 1), (129, 5, 3, 1), (2000, 70, 16, 1), (4099, 33, 64, 3), (9000, 2, 1, 3)],
)
def test_the_sort_is_stable(device, assignments, experts, block_size, launches):
    topk_ids = np.random.default_rng(assignments).integers(-1, experts + 1, assignments)
    assert check(device, topk_ids, experts, block_size, spare=5)[2].count("align.ptx") == launches


@pytest.mark.parametrize("experts", [257, 1025, 4096])
def test_any_number_of_experts(device, experts):
    assert check(device, [[0, experts - 1], [experts - 1, 7]], experts, 4)[:2] == (12, [0, 7, experts - 1])


def test_invalid_ids_get_no_slot(device):
    assert check(device, [[0, -1], [-1, -1], [3, 4], [LOWEST, HIGHEST]], 4, 4)[:2] == (8, [0, 3])


@pytest.mark.tiers(90)
def test_no_assignments_and_many_slots(device):
    assert check(device, [], 2, 40000)[:2] == (0, [])


def test_what_lies_past_the_stated_lengths_is_untouched(device):
    outputs = [np.full(20, -7, np.int32) for _ in range(5)]
    run(device, "moe_align_block_size_i32", indices([1, 1, 0, 0]), *outputs, 3, 2, 2, 5, 3, 5)
    written = [[2, 3, 0, 1, 3], [0, 1], [4], [0, 2, 4], [2]]
    assert [each.tolist() for each in outputs] == [each + [-7] * (20 - len(each)) for each in written]


@pytest.mark.parametrize(("assignments", "experts"), [(32768, 256), (1_000_003, 9), (100_000, 5000)])
def test_large_sorts(gpu, assignments, experts):
    check(gpu, np.random.default_rng(0).integers(0, experts, assignments), experts, 16)
