import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.harness import assert_within, laid_out, poisoned, random, run
from tests.reference import decoder as reference


def routed(device, logits, k, index=np.int32, **options):
    weights, ids = (laid_out(poisoned((len(logits), k), dtype), pad=1) for dtype in (np.float32, index))
    run(device, "moe_route", logits, weights, ids, **options)
    return weights, ids


def check(device, logits, k, index=np.int32, **options):
    weights, ids = routed(device, logits, k, index, **options)
    exact, chosen = reference.moe_route(logits, k, **options)
    assert ids.tolist() == chosen.tolist()
    assert_within(weights, exact, 3e-6 * exact)


@pytest.mark.parametrize(
    ("experts", "k", "dtype", "index", "options"),
    [
        (8, 2, np.float16, np.int32, {}),
        (60, 60, np.float32, np.uint32, {"renormalize": False}),
        (128, 8, bfloat16, np.int64, {"scale": 2.5}),
        (384, 8, np.float32, np.int32, {"scoring": "sigmoid"}),
        (1000, 3, np.float16, np.int32, {"scoring": "sigmoid", "renormalize": False}),
    ],
)
def test_the_best_experts(device, experts, k, dtype, index, options):
    logits = laid_out(random((7, experts), dtype, scale=2), pad=3, offset=1)
    check(device, logits, k, index, **options)
    check(device, logits, k, index, bias=random(experts, np.float32, 1, 0.1), **options)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(
    ("experts", "groups", "top_groups", "k"),
    [
        (256, 8, 4, 8),
        (160, 5, 2, 6),
        (210, 2, 1, 105),
        (210, 70, 9, 20),
        (20, 20, 3, 3),
        (20, 4, 4, 9),
        (2048, 16, 2, 4),
    ],
)
def test_groups(device, experts, groups, top_groups, k):
    logits, options = random((5, experts), np.float32), {"groups": groups, "top_groups": top_groups}
    check(device, logits, k, scoring="sigmoid", bias=random(experts, np.float32, 1) - 2, scale=2.5, **options)
    check(device, logits, k, scoring="sigmoid", **options)


@pytest.mark.tiers(75, 90)
def test_the_lower_index_wins_a_tie(device):
    logits = np.zeros((2, 256), np.float32)
    logits[1, [200, 37, 69]], logits[1, 0] = 1, -0.0
    assert routed(device, logits, 5)[1].tolist() == [[0, 1, 2, 3, 4], [37, 69, 200, 0, 1]]
    check(device, logits, 5, scoring="sigmoid", groups=8, top_groups=2)


@pytest.mark.tiers(90)
def test_scores_that_f32_cannot_tell_apart_keep_their_order(device):
    check(device, np.float32([[20, 25, 22, -3]]), 2, scoring="sigmoid")
    assert routed(device, np.float32([[-300, 0, -200, -np.inf]]), 4)[1].tolist() == [[1, 2, 0, 3]]
    assert not routed(device, np.float32([[-300, -200]]), 2, scoring="sigmoid")[0].any()


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("options", [{}, {"scoring": "sigmoid", "groups": 8, "top_groups": 2}], ids=str)
def test_ids_are_distinct_whatever_the_logits(device, options):
    logits = random((4, 200), np.float32)
    logits[0], logits[1, ::2], logits[2], logits[3, 7] = np.nan, np.nan, -np.inf, np.inf
    for bias in {}, {"bias": random(200, np.float32)}:
        for ids in routed(device, logits, 50, **options, **bias)[1]:
            assert len(set(ids.tolist()) & set(range(200))) == 50
