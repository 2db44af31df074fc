import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from tests.harness import FEW_SMS, laid_out, poisoned, random, run
from tests.kernels.rwkv.cases import assert_accurate, check, make, pack, relaid
from tests.reference import rwkv as reference
from tests.reference.precision import TOLERANCE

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


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(
    ("types", "channels", "offset", "saves"),
    [(TYPES[0], 264, 0, True), (TYPES[1], 301, 1, True), (TYPES[2], 16, 0, False), (TYPES[0], 3, 0, False)],
)
def test_token_shift_of_a_layer_norm(device, types, channels, offset, saves):
    cursors = sp.cursors([3, 0, 1], pad_to=5) if saves else sp.cursors([1, 0, 2])
    mix, rows = random((2, 1, channels), types[1], 1), random((len(cursors), channels), np.float32, 2) + 3
    rows, state = laid_out(rows.astype(types[1]), 0, offset), random((3, 1, channels), np.float32, 3)
    norm = {"norm_weight": random(channels, types[2], 4), "norm_bias": random(channels, types[2], 5), "eps": 0.1}
    output, y = poisoned((2, *rows.shape), types[0]), reference.layer_norm(rows, *norm.values())
    exact = reference.token_shift(cursors, mix, state, y, output.shape, saves)
    exact_state, _ = reference.channel_mix_v7(cursors, state, y, y) if saves else (state.astype(np.float64), None)
    run(device, "token_shift", cursors, mix, state, rows, output, saves, **norm, saved=state if saves else None)
    assert_accurate(output, exact)
    assert_accurate(state, exact_state, TOLERANCE[output.dtype.name])
    assert not saves or (state[::2] == state[::2].astype(output.dtype)).all()


HEADS = [(TYPES[0], 64, 0), (TYPES[1], 127, 1), (TYPES[2], 40, 0), (TYPES[0], 1, 0)]


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(("types", "size", "offset"), HEADS)
def test_time_first_between_a_norm_and_a_gate(device, types, size, offset):
    u, weight, bias = (random((5, size), types[2], seed) for seed in range(3))
    r, x, gate = (random((3, 5, size), types[0], seed) for seed in range(3, 6))
    n = laid_out(random((4, 3, 5, size), types[0], 6), 8, offset)
    exact = reference.time_first_v7(u, r, n, reference.layer_norm(x, weight, bias, 64e-5)) * gate.astype(np.float64)
    run(device, "time_first_v7", u, r, n, x, norm_weight=weight, norm_bias=bias, gate=gate)
    assert_accurate(x, exact)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(("types", "size", "offset"), HEADS)
def test_control_k_with_kappa_and_the_mix_of_values(device, types, size, offset):
    p, weight = random(5 * size, types[2], 1), random((5, size), types[2], 2)
    a, k, v, first_v, share = (laid_out(random((3, 5 * size), types[0], seed), 8, offset) for seed in range(3, 8))
    k[0, :size] = 0
    kappa, values = poisoned(k.shape, k.dtype), {"v": v, "first_v": first_v, "v_share": share} if size > 1 else {}
    scaled, (wide_v, wide_first, wide_share) = (
        k.reshape(3, 5, size) * weight.astype(np.float64),
        reference.doubles(v, first_v, share),
    )
    exact_k = reference.control_k_v7(p, a, k)
    run(device, "control_k_v7", p, a, k, kappa=kappa, kappa_weight=weight, **values)
    assert_accurate(k, exact_k)
    assert_accurate(kappa, (scaled / np.sqrt((scaled**2).sum(-1, keepdims=True) + 1e-12)).reshape(k.shape))
    assert_accurate(v, wide_v + wide_share * (wide_first - wide_v) * bool(values))


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("name", "options", "blamed"),
    [
        ("token_shift", {"saved": zeros(1, 1, 8, dtype=np.float32)}, "norm_weight"),
        ("token_shift", {"norm_weight": zeros(8)}, "norm_bias"),
        ("token_shift", {"norm_weight": zeros(8), "norm_bias": zeros(8), "input": zeros(2, 1, 8)}, "input"),
        ("token_shift", {"norm_weight": zeros(8), "norm_bias": zeros(8, dtype=bfloat16)}, "norm_bias"),
        ("time_first_v7", {"norm_bias": zeros(2, 4)}, "norm_weight"),
        ("time_first_v7", {"gate": zeros(1, 2, 5)}, "gate"),
        ("control_k_v7", {"kappa": zeros(1, 8)}, "kappa_weight"),
        ("control_k_v7", {"kappa": zeros(1, 8), "kappa_weight": zeros(2, 5)}, "k"),
        ("control_k_v7", {name: zeros(1, 8) for name in ("v", "first_v", "v_share")}, "kappa"),
    ],
)
def test_options_that_are_incomplete_or_misshapen(emulator, name, options, blamed):
    valid = {
        "token_shift": {"cursors": sp.cursors([1]), "time_mix": zeros(8), "state": zeros(1, 1, 8, dtype=np.float32)}
        | {"input": zeros(1, 8), "output": zeros(2, 1, 8)},
        "time_first_v7": {"u": zeros(2, 4), "r": zeros(1, 2, 4), "n": zeros(4, 1, 2, 4), "x": zeros(1, 2, 4)},
        "control_k_v7": {"p": zeros(8), "a": zeros(1, 8), "k": zeros(1, 8)},
    }
    with pytest.raises(sp.ArgumentError, match=f"{name}: {blamed}: expected"):
        sp.Launcher(name, emulator).run(**valid[name] | options)


def test_more_rows_than_a_grid_has_in_y(gpu):
    p, a, k = random(8, np.float16, 1), random((65537, 1, 8), np.float16, 2), random((65537, 1, 8), np.float16, 3)
    exact = reference.control_k_v7(p, a, k)
    sp.Launcher("control_k_v7", gpu).run(p, a, k)
    assert_accurate(k, exact)
