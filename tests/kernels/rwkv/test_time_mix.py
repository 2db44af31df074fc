import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import singe_ptx as sp
from singe_ptx.kernels.rwkv import plan_time_mix
from tests.harness import assert_planned, laid_out, run
from tests.kernels.rwkv.cases import MATRIX_MIXES, assert_accurate, check, make, relaid
from tests.reference import rwkv as reference
from tests.reference.precision import TOLERANCE

HALVES = [np.float16, bfloat16]
FLOATS = [*HALVES, np.float32]
TIME_MIXES = ["time_mix_v4", *MATRIX_MIXES]


@pytest.mark.parametrize("name", TIME_MIXES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_decoding(device, name, dtype):
    plan = check(device, name, make(name, dtype, [1, 0, 3, 1], 2, 64, pad_to=6), packed=dtype is bfloat16)
    assert "sequence_starts" not in plan


@pytest.mark.tiers(75)
@pytest.mark.parametrize("name", MATRIX_MIXES)
@pytest.mark.parametrize(
    ("lengths", "heads", "size", "lanes"),
    [([19], 2, 64, 16), ([9, 0, 1, 8], 2, 64, 8), ([17], 1, 128, 16), ([5, 2, 10], 2, 100, 8), ([16, 1], 3, 32, 8)],
)
def test_prefill_token_by_token(device, name, lengths, heads, size, lanes):
    plan = check(device, name, make(name, np.float32, lengths, heads, size))
    assert_planned(device, plan, f"LANES={lanes}")
    assert "sequence_starts" in plan


@pytest.mark.tiers(75)
@pytest.mark.parametrize("name", ["time_mix_v6", "time_mix_v7"])
@pytest.mark.parametrize("size", [1, 3, 4, 33, 63, 65, 127, 128])
def test_every_kind_of_head_size(device, name, size):
    check(device, name, make(name, np.float16, [2, 1], 3, size))


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", TIME_MIXES)
@pytest.mark.parametrize(("pad", "offset"), [(8, 0), (1, 0), (0, 1)])
def test_views(device, name, pad, offset):
    plan = check(device, name, relaid(make(name, bfloat16, [14, 4], 2, 64), pad, offset))
    assert ("chunked" in plan) == (name == "time_mix_v7" and pad == 8)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("dtype", "lengths", "heads", "shape"),
    [
        (bfloat16, [131], 2, "WARPS=4 OVERLAP=1"),
        (np.float16, [64, 0, 1, 49, 70], 1, "WARPS=2 OVERLAP=1"),
        (bfloat16, [33, 15, 70, 1, 32], 2, "WARPS=2 OVERLAP=0"),
    ],
)
def test_prefill_in_chunks(device, dtype, lengths, heads, shape):
    plan = check(device, "time_mix_v7", make("time_mix_v7", dtype, lengths, heads, 64, pad_to=sum(lengths) + 3))
    assert_planned(device, plan, shape)


@pytest.mark.tiers(80)
def test_chunks_before_hopper(device):
    assert "chunked" in check(device, "time_mix_v7", make("time_mix_v7", np.float16, [40, 3], 3, 64))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("heads", [1, 3, 5])
def test_chunks_of_every_length_on_the_whole_card(gpu, dtype, heads):
    check(gpu, "time_mix_v7", make("time_mix_v7", dtype, list(range(0, 140, 2 + heads % 3)), heads, 64))


@pytest.mark.tiers(90)
@pytest.mark.parametrize("w", [-30, 30])
def test_chunks_of_tokens_that_all_erase_the_same_key(device, w):
    arguments = make("time_mix_v7", np.float16, [64], 1, 64)
    n = arguments["n"]
    n[2], n[3], arguments["w"][:] = 1, n[3, 0], w
    check(device, "time_mix_v7", arguments)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("scale", "r_scale"), [(4000, 1e-5), (1e-4, 1e4)])
def test_f16_chunks_keep_the_range_of_f32(device, scale, r_scale):
    arguments = make("time_mix_v7", np.float16, [32], 1, 64)
    arguments["n"][:2] *= scale
    arguments["state"] *= scale**2
    arguments["r"] *= r_scale
    check(device, "time_mix_v7", arguments)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("dtype", FLOATS)
def test_any_finite_decay_logit(device, dtype):
    arguments = make("time_mix_v7", dtype, [20], 1, 64)
    arguments["w"][..., ::2], arguments["w"][..., 1::3] = finfo(dtype).max, finfo(dtype).min
    check(device, "time_mix_v7", arguments)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", ["time_mix_v5", "time_mix_v6"])
def test_decays_of_exactly_0_and_1(device, name):
    arguments = make(name, np.float32, [18], 1, 16)
    arguments["time_decay"][..., ::2], arguments["time_decay"][..., 1::3] = 0, 1
    check(device, name, arguments)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("dtype", [bfloat16, np.float32])
def test_17_tokens_at_once_and_16_then_1(device, dtype):
    whole, parts = (make("time_mix_v7", dtype, [17], 2, 64) for _ in range(2))
    check(device, "time_mix_v7", whole)
    for part in (slice(16), slice(16, 17)):
        r, w, n, x = (parts[key][..., part, :, :] for key in "rwnx")
        run(device, "time_mix_v7", sp.cursors([len(x)]), parts["state"], r, w, n, x)
    for key in ("x", "state"):
        assert_accurate(parts[key], whole[key].astype(np.float64), 2 * TOLERANCE[np.dtype(dtype).name])


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("lengths", "channels", "shape"), [([131, 0, 7], 45, "8x8"), ([9, 17, 1], 130, "1x8")])
def test_v4_prefill(device, dtype, lengths, channels, shape):
    plan = check(device, "time_mix_v4", make("time_mix_v4", dtype, lengths, 1, channels))
    assert "SEGMENTS={} DEPTH={}".format(*shape.split("x")) in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize("exponent", [-3.4e38, -1e30, -np.inf])
@pytest.mark.parametrize("length", [3, 20, 70])
def test_v4_from_a_fresh_state_with_keys_of_100(device, exponent, length):
    arguments = make("time_mix_v4", np.float32, [length], 1, 32)
    arguments["state"][:, :3], arguments["state"][:, 3] = 0, exponent
    arguments["k"] = np.copysign(np.float32(100), arguments["k"])
    check(device, "time_mix_v4", arguments)
    assert_accurate(arguments["x"][0], reference.sigmoid(arguments["r"][0].astype(np.float64)) * arguments["v"][0])


@pytest.mark.parametrize("name", TIME_MIXES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_thousands_of_tokens_with_slow_decays(gpu, name, dtype):
    arguments = make(name, dtype, [3000, 700], 2, 64)
    if name == "time_mix_v7":
        arguments["w"] -= 10
    else:
        arguments["time_decay"] = arguments["time_decay"] / 256 + np.float32(0 if name == "time_mix_v4" else 255 / 256)
    check(gpu, name, arguments)


@pytest.mark.parametrize("length", [1, 40])
def test_a_slot_more_than_4_gib_into_the_state(gpu, length):
    arguments = make("time_mix_v7", bfloat16, [0, length], 1, 64)
    exact_state, exact_x = reference.time_mix_v7(**arguments)
    state = sp.empty((2, 2**24 + 1, 64), np.float32, gpu)[:, :65]
    state.copy_from(arguments["state"])
    x = laid_out(arguments["x"])
    sp.Launcher("time_mix_v7", gpu).run(**(arguments | {"state": state, "x": x}))
    assert_accurate(x, exact_x)
    assert_accurate(state.numpy(), exact_state, 4e-3)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("pad", [0, 8], ids=["dense", "padded"])
def test_a_large_state_is_asked_for_ahead(device, monkeypatch, pad):
    monkeypatch.setattr(plan_time_mix, "_GUESSED_STATE_BYTES", 0)
    monkeypatch.setattr(plan_time_mix, "_AHEAD_BYTES", 1)
    check(device, "time_mix_v7", relaid(make("time_mix_v7", bfloat16, [1, 2, 0, 1, 1], 3, 64, pad_to=7), pad, 0))
