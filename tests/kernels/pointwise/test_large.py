"""What the planner does only for large arrays: at small sizes with its thresholds lowered, and for real on a GPU."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import singe_ptx as sp
from singe_ptx.calling import named
from singe_ptx.kernels.pointwise import plan
from singe_ptx.kernels.pointwise.walk import Axis, choose_walk
from tests.harness import assert_same_bits, laid_out, poisoned, random, run


@pytest.fixture
def lower(monkeypatch):
    named._program.cache_clear()
    yield lambda name, value: monkeypatch.setattr(plan, name, value)
    named._program.cache_clear()


@pytest.mark.parametrize(
    ("shape", "pad", "offset", "launches"), [((4099,), 0, 0, 2), ((4099,), 0, 1, 3), ((9, 301), 3, 3, 2)]
)
def test_ragged_ends_get_launches_of_their_own(device, lower, shape, pad, offset, launches):
    lower("PEEL_BYTES", 0)
    x, y = (laid_out(random(shape, np.float16, seed), pad, offset) for seed in (1, 2))
    expected = x + y
    explanation = run(device, "add", x, y)
    assert_same_bits(y, expected)
    assert "WIDTH=8" in explanation
    assert explanation.count("map.ptx") == launches


@pytest.mark.tiers(90)
@pytest.mark.parametrize("dtype", [np.uint16, np.uint64])
def test_a_fill_is_only_ever_cut_between_elements(device, lower, dtype):
    lower("PEEL_BYTES", 0)
    lower("MAX_UNITS", 100)
    x, value = laid_out(poisoned((1003,), dtype), offset=1), 0x0123456789ABCDEF & int(np.iinfo(dtype).max)
    run(device, "fill", x, value)
    assert (x == value).all()


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("a_shape", "b_shape"), [((1000,), (1000,)), ((50, 1), (36,)), ((3, 7, 11), (7, 1))])
def test_too_many_units_for_one_launch(device, lower, a_shape, b_shape):
    lower("MAX_UNITS", 100)
    a, b = random(a_shape, np.float32, 1), random(b_shape, np.float32, 2)
    out = poisoned(np.broadcast_shapes(a_shape, b_shape), np.float32)
    assert run(device, "broadcast_mul_f32", a, b, out).count("map.ptx") > 2
    assert_same_bits(out, a * b)


def test_no_step_of_a_walk_passes_31_bits():
    far = Axis(64, (2**31, 2**31))
    assert choose_walk([far], 2, 256).step.strides == (0, 0)
    assert choose_walk([far, Axis(2, (16, 16))], 2, 256).step.strides == (16, 16)


@given(st.integers(1, 2**31 - 1))
def test_multiplication_divides_exactly(length):
    _, multiplier, shift, _ = struct.unpack("<4I", Axis(length, ()).packed())
    last_multiple = (2**31 - 1) // length * length
    for index in (0, length - 1, length, last_multiple - 1, last_multiple, 2**31 - 1):
        assert index * multiplier >> shift == index // length


@pytest.mark.parametrize("shift", [0, 1])
def test_more_than_2_to_the_32_elements(gpu, shift):
    """With the output shifted by one element, the units are single elements, and need several launches."""
    channels, rows = 4096, 2**20 + 1
    count = rows * channels
    if gpu.traits.arch < 80:
        pytest.skip("needs 17 GiB of device memory")
    row, column = random(channels, np.float16, 1), random((rows, 1), np.float16, 2)
    sums, out = sp.empty((rows, channels), np.float16, gpu), sp.empty(count + 1, np.float16, gpu)
    sp.Launcher("fill").run(out, 7)
    sp.Launcher("broadcast_add_f16").run(sp.to_device(row, gpu), sp.to_device(column, gpu), sums)
    sp.Launcher("neg_f16").run(sums, out[shift : count + shift])
    result = out[shift : count + shift].reshape((rows, channels))
    assert_same_bits(result[::1024].numpy(), -(row + column[::1024]))
    assert_same_bits(result[:, -1].numpy(), -(row[-1] + column[:, 0]))
    assert (out[:1] if shift else out[count:]).numpy() == 7
