from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from tests.harness import assert_same_bits, laid_out, poisoned, random, run
from tests.reference import decoder as reference

SLACK = 1e-5  # of a comparison of masses: a tenth of what the contract allows
# A row for each mix of the filters.
MIXES = {
    "temperature": np.float32([1, 0, 0.7, 1.3, 0.8, 1, 0.5, 2]),
    "top_k": np.int32([0, 5, 7, 0, 50, 0, 700, 2**31 - 1]),
    "top_p": np.float32([1, 0.5, 1, 0.9, 0.8, 1, 0.99, 0.3]),
    "min_p": np.float32([0, 0, 0, 0, 0.01, 0.05, 0, 0]),
}


def uniforms(count, seed=0):
    return np.random.default_rng(seed).random(count, np.float32)


def sampled(device, logits, uniform, dtype=np.int32, **options):
    tokens = poisoned(len(logits), dtype)
    return tokens, run(device, "sample", logits, np.asarray(uniform, np.float32), tokens, **options)


def check(device, logits, uniform, dtype=np.int32, **options):
    """Each token must be a kept one whose stretch of the running mass holds its uniform number."""
    tokens, plan = sampled(device, logits, uniform, dtype, **options)
    for row, token in enumerate(tokens):
        own = {name: np.broadcast_to(value, len(tokens))[row] for name, value in options.items()}
        top_p = own.pop("top_p", 1)
        fits = []
        for nudge in (0, -SLACK, SLACK) if top_p < 1 else (0,):
            shares = reference.probabilities(logits[row], top_p=top_p + nudge, **own)
            end = shares[: token + 1].sum()
            fits.append(shares[token] > 0 and end - shares[token] - SLACK <= uniform[row] <= end + SLACK)
        assert any(fits), f"row {row} gave {token}, not {reference.draw(shares, uniform[row])}"
    return tokens, plan


def with_sms(device, count):
    return device.with_traits(replace(device.traits, sm_count=count))


@pytest.mark.parametrize(
    ("dtype", "columns", "token_type", "k_type"),
    [
        (np.float32, 1200, np.int32, np.int32),
        (bfloat16, 2056, np.int64, np.uint32),
        (np.float16, 1001, np.uint32, np.int64),
    ],
)
def test_every_mix_of_filters(device, dtype, columns, token_type, k_type):
    logits = laid_out(random((8, columns), dtype, scale=3), pad=8)
    check(device, logits, uniforms(8), token_type, **MIXES | {"top_k": MIXES["top_k"].astype(k_type)})


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("blocks", "columns", "rows"), [(1, 20000, 8), (2, 4100, 8), (3, 8200, 4), (8, 28700, 1)])
def test_blocks_that_share_a_row(device, blocks, columns, rows):
    device, logits = (
        with_sms(device, (4 * blocks * rows + 2) // 3),
        random((rows, columns), np.float32, blocks, scale=3),
    )
    mixes = {name: np.roll(value, 4)[:rows] for name, value in MIXES.items()}
    _, plan = check(device, logits, uniforms(rows, blocks), **mixes)
    assert f"{blocks} block(s)" in plan


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 128256), (8, 151936), (14, 50257), (32, 32000), (64, 128256), (200, 262144)]
)
def test_real_vocabularies(gpu, dtype, rows, columns):
    logits = random((rows, columns), dtype, rows, scale=3)
    for shift in range(0, 8, rows):
        mixes = {name: np.resize(np.roll(value, shift), rows) for name, value in MIXES.items()}
        tokens, _ = check(gpu, logits, uniforms(rows, shift), **mixes)
        assert_same_bits(sampled(gpu, logits, uniforms(rows, shift), **mixes)[0], tokens)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.6, "top_k": 9}, {"top_p": 0.8}, {"top_k": 12, "top_p": 0.9}, {"min_p": 0.1}],
    ids=str,
)
def test_frequencies_match_the_exact_distribution(device, options):
    draws = 320 if device.place == "emulator" else 200_000
    row, uniform = random(40, np.float32, 3, scale=1.5), poisoned(draws, np.float32)
    run(device, "random_uniform", np.uint32([7, 0, 0, 0]), uniform)
    tokens, _ = sampled(device, np.broadcast_to(row, (draws, 40)).copy(), uniform, **options)
    counts, expected = np.bincount(tokens, minlength=40), draws * reference.probabilities(row, **options)
    assert not counts[expected == 0].any()
    # Pearson's statistic, with the rare tokens as one class, is within five deviations of its mean.
    is_common = expected >= 5
    seen, due = (np.append(each[is_common], each[~is_common].sum()) for each in (counts, expected))
    assert ((seen - due) ** 2 / np.maximum(due, 1)).sum() < len(due) + 5 * np.sqrt(2 * len(due))


def spread(device, row, count=12, **options):
    """How often each token comes, for evenly spaced uniform numbers."""
    tokens, _ = sampled(device, np.tile(np.float32(row), (count, 1)), (np.arange(count) + 0.5) / count, **options)
    return np.bincount(tokens, minlength=len(row)).tolist()


@pytest.mark.tiers(90)
def test_top_p_keeps_the_token_that_crosses_it(device):
    row = [*np.log([0.125, 0.5, 0.125, 0.25]), -np.inf]
    assert spread(device, row, top_p=0.7) == [0, 8, 0, 4, 0]
    assert spread(device, row, 16, top_p=1.0) == [2, 8, 2, 4, 0]
    for top_p in 1e-9, 0.0, -1.0:
        assert spread(device, row, top_p=top_p) == [0, 12, 0, 0, 0]
    assert spread(device, row, min_p=0.4) == [0, 8, 0, 4, 0]
    assert spread(device, row, min_p=3.0) == [0, 12, 0, 0, 0]


@pytest.mark.tiers(90)
@pytest.mark.parametrize("top_k", [2, 4, 0, 99, -1])
def test_ties_with_the_kth_are_kept(device, top_k):
    assert spread(device, [2, 1, 1, 1, -np.inf], 23, top_k=top_k) == [11, 4, 4, 4, 0]


@pytest.mark.tiers(90)
def test_the_kth_largest_is_found_to_the_last_bit(device):
    """The logits span all of f32, and the last one kept is next to the first one dropped."""
    for last in np.float32([1, -1, 0, 1e-45, -3e-39]):
        row = [np.nextafter(last, -np.inf), last + 1, last, finfo(np.float32).min]
        assert sampled(device, np.float32([row] * 2), [0, 0.999], top_k=2)[0].tolist() == [1, 2]
    assert spread(device, [-0.0, 0.0, -1], top_k=1) == [6, 6, 0]


@pytest.mark.tiers(90)
def test_a_flat_row_is_cut_as_finely_as_a_peaked_one(device):
    logits = random((3, 9000), np.float32, scale=1e-3)
    logits[2] = 0
    check(device, logits, uniforms(3), top_k=np.int32([2, 0, 5]), top_p=np.float32([0.50005, 0.5, 0.5]))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("options", [{}, {"temperature": 0.0}, {"top_k": 3, "top_p": 0.9, "min_p": 0.01}], ids=str)
def test_rows_that_are_not_finite(device, options):
    logits = random((7, 4200), np.float32)
    logits[0, [4100, 700, 701]] = np.inf
    logits[1], logits[2], logits[3, :-1], logits[4, ::2] = -np.inf, np.nan, np.nan, np.nan
    logits[5], logits[5, 2222] = -np.inf, finfo(np.float32).min
    logits[6, [3000, 5]] = finfo(np.float32).max, finfo(np.float32).min
    tokens, _ = check(with_sms(device, 14), logits, uniforms(7), **options)
    assert tokens[[0, 1, 2, 3, 5, 6]].tolist() == [700, 0, 0, 4199, 2222, 3000]


@pytest.mark.tiers(90)
def test_any_uniform_number_and_temperature_give_a_kept_token(device):
    logits = np.tile(np.float32([-np.inf, 0, 3, 3, 1, -np.inf]), (6, 1))
    extremes = [0, 1 - 2**-24, 1, 5, -1, np.nan]
    assert sampled(device, logits, extremes)[0].tolist() == [1, 4, 4, 4, 1, 1]
    temperatures = np.float32([-1, np.nan, 1e-44, 1e-30, 1e30, np.inf])
    assert sampled(device, logits, [0.9] * 6, temperature=temperatures)[0].tolist() == [2, 2, 3, 3, 4, 4]
    assert sampled(device, logits[:, :1], extremes, top_k=1, top_p=0.5)[0].tolist() == [0] * 6


@pytest.mark.parametrize(("count", "offset"), [(1, 0), (7, 1), (4096, 0), (9001, 0), (5000, 3)])
def test_random_uniform(device, count, offset):
    state, output = np.uint32([5, 2**32 - 3, 2**32 - 2, 9]), laid_out(poisoned(count, np.float32), offset=offset)
    numbers, after = reference.random_uniform(state, count)
    run(device, "random_uniform", state, output)
    assert output.tolist() == numbers.tolist()
    assert_same_bits(state, after)


@pytest.mark.tiers(90)
def test_philox_gives_its_known_answer(device):
    state, output = np.zeros(4, np.uint32), poisoned(4, np.float32)
    run(device, "random_uniform", state, output)
    assert (output * 2**24).tolist() == [word >> 8 for word in (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)]
    assert state.tolist() == [0, 0, 1, 0]
