import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from tests.harness import FEW_SMS, laid_out, poisoned, random, run
from tests.kernels.rwkv.cases import assert_accurate, check, make, pack, relaid
from tests.reference import rwkv as reference

# (a type, another, a half type)
TYPES = [(np.float16, np.float32, np.float16), (bfloat16, np.float16, bfloat16), (np.float32, bfloat16, np.float16)]
# (channels, pad, offset): two strips of wide accesses, then each reason for narrow ones.
ROWS = [(264, 8, 0), (65, 0, 0), (8, 1, 0), (8, 0, 1)]


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize(("channels", "pad", "offset"), ROWS)
def test_token_shift(device, types, channels, pad, offset):
    cursors, shape = sp.cursors([3, 0, 1, 2], pad_to=7), (2, 7, channels)
    mix, state, rows, output = (
        laid_out(random(lengths, dtype, seed), pad, offset)
        for seed, (lengths, dtype) in enumerate(
            [(shape, types[1]), ((4, 2, channels), np.float32), (shape, types[0]), (shape, types[0])]
        )
    )
    plan = run(device, "token_shift", cursors, mix, state, rows, output)
    assert_accurate(output, reference.token_shift(cursors, mix, state, rows, shape, False))
    assert ("WIDTH=1" not in plan) == (channels == 264)


@pytest.mark.tiers(80)
@pytest.mark.parametrize("mix_shape", [(16,), (5, 16), (3, 1, 16)])
@pytest.mark.parametrize("input_shape", [(5, 16), (3, 5, 16)])
@pytest.mark.parametrize("reversed", [False, True])
def test_token_shift_broadcasts(device, mix_shape, input_shape, reversed):
    cursors, state, output = sp.cursors([2, 3]), random((2, 1, 16), np.float32), poisoned((3, 5, 16), np.float32)
    mix, rows = random(mix_shape, np.float16, 1), random(input_shape, bfloat16, 2)
    run(device, "token_shift", pack(cursors), mix, state, rows, output, reversed)
    assert_accurate(output, reference.token_shift(cursors, mix, state, rows, output.shape, reversed))


@pytest.mark.parametrize("input_planes", [1, 3])
def test_token_shift_of_enough_tokens_for_a_warp_to_take_every_plane(device, input_planes):
    cursors, state = sp.cursors([40, 0, 27], pad_to=70), random((3, 1, 67), np.float32)
    mix, rows = random((3, 70, 67), np.float16, 1), random((input_planes, 70, 67), np.float16, 2)
    output = poisoned((3, 70, 67), np.float16)
    plan = run(device, "token_shift", cursors, mix, state, rows, output, True)
    assert_accurate(output, reference.token_shift(cursors, mix, state, rows, output.shape, True))
    assert ("grid (27," in plan) == (input_planes == 1 and device.traits.sm_count == FEW_SMS)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("name", ["channel_mix", "channel_mix_v7"])
@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize(("channels", "pad", "offset"), ROWS)
def test_channel_mix(device, name, types, channels, pad, offset):
    check(device, name, relaid(make(name, types[0], [3, 0, 1], 1, channels, pad_to=5), pad, offset))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize(("channels", "pad", "offset"), ROWS)
def test_control_k(device, types, channels, pad, offset):
    p, a = random(channels, types[2], 1), random((2, 3, channels), types[1], 2)
    k = laid_out(random((3, 2, channels), types[0], 3), pad, offset).transpose(1, 0, 2)
    exact = reference.control_k_v7(p, a, k)
    run(device, "control_k_v7", p, a, k)
    assert_accurate(k, exact)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize(("size", "offset"), [(1, 0), (24, 0), (64, 0), (72, 0), (127, 0), (128, 0), (128, 1)])
def test_time_first(device, types, size, offset):
    u, r, x = random((5, size), types[2], 1), random((3, 5, size), types[0], 2), random((3, 5, size), types[0], 3)
    n = laid_out(random((4, 3, 5, size), types[0], 4), 8, offset)
    n[2:] = np.nan
    exact = reference.time_first_v7(u, r, n, x)
    run(device, "time_first_v7", u, r, n, x)
    assert_accurate(x, exact)


def test_more_rows_than_a_grid_has_in_y(gpu):
    p, a, k = random(8, np.float16, 1), random((65537, 1, 8), np.float16, 2), random((65537, 1, 8), np.float16, 3)
    exact = reference.control_k_v7(p, a, k)
    sp.Launcher("control_k_v7", gpu).run(p, a, k)
    assert_accurate(k, exact)
