"""What the kernels make of unusual and wrong cursors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singe_ptx as sp
from tests.harness import assert_same_bits, poisoned, random, run
from tests.kernels.rwkv.cases import MIXES, assert_accurate, check, make
from tests.reference import rwkv as reference

pytestmark = pytest.mark.tiers(90)

LOW, HIGH = -(2**31), 2**31 - 1


def invalid_entries(token, tokens, slots):
    return [
        (slots, token, 1),
        (-1, token, 1),
        (0, token + 1, 1),
        (0, -1, token + 2),
        (0, token, 0),
        (0, token, -1),
        (0, token, tokens - token + 1),
        (0, token, HIGH),
        (0, HIGH, HIGH),
        (LOW, LOW, LOW),
        (0, token - 1, 1),
    ]


def with_invalid_tail(lengths):
    cursors = sp.cursors(lengths, pad_to=sum(lengths) + 11)
    for kind, token in enumerate(range(sum(lengths), len(cursors))):
        cursors[token] = invalid_entries(token, len(cursors), len(lengths))[kind]
    return cursors


@pytest.mark.parametrize("name", MIXES)
@pytest.mark.parametrize("lengths", [[0, 2], [0, 17]])
def test_tokens_with_invalid_entries_are_skipped(device, name, lengths):
    arguments = make(name, np.float16, lengths, 1, 64, pad_to=sum(lengths) + 11)
    check(device, name, arguments | {"cursors": with_invalid_tail(lengths)})


def test_token_shift_writes_zeros_for_invalid_entries(device):
    rows, output = poisoned((13, 8), np.float32), poisoned((13, 8), np.float32)
    rows[:2] = 1
    run(device, "token_shift", with_invalid_tail([0, 2]), rows[0], np.ones((2, 1, 8), np.float32), rows, output)
    assert output.tolist() == [[1] * 8] * 2 + [[0] * 8] * 11


@pytest.mark.parametrize("name", MIXES)
@pytest.mark.parametrize("length", [2, 16])
@pytest.mark.parametrize("packed", [False, True])
def test_sequences_in_any_slot_order_with_padding_between(device, name, length, packed):
    cursors = np.array([(2, 0, length)] * length + [(0, 0, 0), (0, length + 1, 1)], np.int32)
    check(device, name, make(name, np.float16, [1, 0, length + 1], 1, 64) | {"cursors": cursors}, packed)


@pytest.mark.parametrize("name", ["time_mix_v4", "time_mix_v6", "time_mix_v7"])
@pytest.mark.parametrize(("length", "cut"), [(5, 1), (5, 4), (1100, 7)])
def test_a_walk_stops_at_the_first_entry_that_differs(device, name, length, cut):
    arguments, short = make(name, np.float16, [length], 1, 64), sp.cursors([cut], pad_to=length)
    _, exact = getattr(reference, name)(**(arguments | {"cursors": short}))
    arguments["cursors"][cut] = 0
    run(device, name, **arguments)
    assert_accurate(arguments["x"][:cut], exact[:cut], 4e-3)
    assert_same_bits(arguments["x"][cut:], exact[cut:].astype(np.float16))


def test_a_walk_stops_far_into_a_sequence(device):
    arguments = make("time_mix_v4", np.float32, [1200], 1, 4)
    _, exact = reference.time_mix_v4(**(arguments | {"cursors": sp.cursors([1030], pad_to=1200)}))
    arguments["cursors"][1030, 2] = 0
    run(device, "time_mix_v4", **arguments)
    assert_accurate(arguments["x"], exact, 1e-4)


@pytest.mark.parametrize("name", [*MIXES, "token_shift"])
@settings(max_examples=6)
@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(-1, 20), st.integers(-1, 20)), min_size=1, max_size=8))
def test_contradictory_entries_stay_inside_the_arrays(device, name, runs):
    """Each entry is repeated three times. `run` fails on any access outside the arrays."""
    cursors = np.repeat(np.array(runs, np.int32), 3, axis=0)
    cursors[::6, 1] = np.arange(0, len(cursors), 6)
    if name == "token_shift":
        rows, state, x = (
            random((len(cursors), 8), np.float32),
            random((2, 1, 8), np.float32),
            poisoned((len(cursors), 8), np.float32),
        )
        run(device, name, cursors, rows[0], state, rows, x)
    else:
        arguments = make(name, np.float16, [len(cursors), 0], 1, 64)
        run(device, name, **(arguments | {"cursors": cursors}))
        state, x = arguments["state"], arguments["x"]
    assert np.isfinite(state).all()
    assert np.isfinite(x).all()


@pytest.mark.parametrize("name", MIXES)
def test_no_tokens_or_no_slots_change_nothing(device, name):
    check(device, name, make(name, np.float16, [0, 0], 1, 8))
    arguments = make(name, np.float16, [2], 1, 8)
    check(device, name, arguments | {"state": arguments["state"][:0]})


def test_wide_cursors_go_past_the_packed_limits(device):
    check(device, "channel_mix_v7", make("channel_mix_v7", np.float32, [0] * 256 + [257], 1, 8))
