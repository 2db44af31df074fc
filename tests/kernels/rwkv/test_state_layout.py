"""Users store states, so these literal values must hold in every release."""

import numpy as np
import pytest

import singe_ptx as sp
from tests.harness import run

pytestmark = pytest.mark.tiers(90)


def floats(*rows):
    return np.array(rows, np.float32)


def test_v4_has_the_input_the_numerator_the_denominator_and_the_exponent(device):
    state = floats([[0, 0], [8, 4], [2, 1], [5, -3.4e38]])
    zeros, k, v, r, x = floats(0, 0), floats([5, 7]), floats([1, 3]), floats([0, 0]), floats([11, 12])
    run(device, "time_mix_v4", sp.cursors([1]), zeros, zeros, state, k, v, r, x)
    assert state.tolist() == [[[11, 12], [9, 3], [3, 1], [5, 7]]]
    np.testing.assert_allclose(x, [[1.5, 1.5]], 1e-6)


@pytest.mark.parametrize("name", ["time_mix_v5", "time_mix_v6", "time_mix_v7"])
def test_a_row_is_a_key_and_a_column_is_a_head_and_value(device, name):
    state = floats([[0, 0, 0, 0], [100, 200, 300, 400], [500, 600, 700, 800]])
    k, v, x = floats([[1, 2], [3, 4]]), floats([[5, 6], [7, 8]]), floats([[-1, -2], [-3, -4]])
    zeros, r = np.zeros_like(k), floats([[1, 0], [0, 1]])
    if name == "time_mix_v7":
        run(device, name, sp.cursors([1]), state, r, zeros - 200, np.stack([k, v, zeros, zeros]), x)
    else:
        run(device, name, sp.cursors([1]), zeros[0] + 1, zeros[0] + 1, state, k, v, r, x)
    assert state.tolist() == [[[-1, -2, -3, -4], [105, 206, 321, 424], [510, 612, 728, 832]]]
    assert x.tolist() == [[[105, 206], [728, 832]]]


def test_one_array_serves_both_halves_of_a_layer(device):
    state = np.arange(2 * 5 * 2, dtype=np.float32).reshape(2, 5, 2)
    expected, x, shifted = state.copy(), floats([1, 2], [3, 4]), floats([0, 0], [0, 0])
    run(device, "token_shift", sp.cursors([0, 2]), floats(0, 0), state[:, -1:], x, shifted)
    run(device, "channel_mix_v7", sp.cursors([0, 2]), state[:, -1:], shifted, x)
    expected[1, 4] = 3, 4
    assert x.tolist() == [[18, 19], [1, 2]]
    assert state.tolist() == expected.tolist()
