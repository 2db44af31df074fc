"""Random calls of the RWKV kernels that take cursors and overwrite x, and their check against float64."""

import numpy as np

import singe_ptx as sp
from tests.harness import assert_same_bits, assert_within, laid_out, random, run
from tests.reference import rwkv as reference
from tests.reference.precision import TOLERANCE

MATRIX_MIXES = ["time_mix_v5", "time_mix_v6", "time_mix_v7"]
MIXES = ["time_mix_v4", *MATRIX_MIXES, "channel_mix", "channel_mix_v7"]


def uniform(shape, dtype, seed):
    return np.random.default_rng(seed).random(shape).astype(dtype)


def make(name, dtype, lengths, heads, size, pad_to=None):
    """Arguments by name. The state is random too, and so not symmetric."""
    cursors, slots, channels = sp.cursors(lengths, pad_to=pad_to), len(lengths), heads * size
    shape = (len(cursors), heads, size) if name in MATRIX_MIXES else (len(cursors), channels)
    k, v, r, x, w = (random(shape, dtype, seed) for seed in range(5))
    state = random((slots, size + 1 if name in MATRIX_MIXES else 4 if "time" in name else 1, channels), np.float32, 5)
    common = {"cursors": cursors, "state": state, "x": x}
    if name.startswith("channel"):
        return common | {"v": v} | ({"r": r} if name == "channel_mix" else {})
    if name == "time_mix_v7":
        kappa = random(shape, np.float64, 6)
        kappa /= np.linalg.norm(kappa, axis=-1, keepdims=True)
        return common | {"r": r, "w": w * 3, "n": np.stack([k, v, uniform(shape, dtype, 7), kappa.astype(dtype)])}
    decay = uniform(shape if name == "time_mix_v6" else shape[1:], np.float32, 6) ** 0.25
    if name == "time_mix_v4":
        decay, state[:, 2] = np.log(decay), 1 + np.abs(state[:, 2])
    return common | {"time_decay": decay, "time_first": random(shape[1:], np.float32, 7), "k": k, "v": v, "r": r}


def relaid(arguments, pad, offset):
    return {key: laid_out(array, pad, offset) for key, array in arguments.items()}


def pack(cursors):
    batch, first, length = cursors.astype(np.uint32).T
    return batch + (first << 8) + (length << 24)


def assert_accurate(got, exact, tolerance=None):
    tolerance = tolerance or TOLERANCE[got.dtype.name]
    assert_within(got, exact, reference.allowed_error(exact, got.dtype, tolerance))


def check(device, name, arguments, packed=False):
    """Runs the kernel, which changes arguments' state and x, and returns its plan."""
    cursors, state, x = (arguments[key] for key in ("cursors", "state", "x"))
    old_state, old_x = state.copy(), x.copy()
    exact_state, exact_x = getattr(reference, name)(**arguments)
    plan = run(device, name, **(arguments | {"cursors": pack(cursors) if packed else cursors}))

    tolerance, state_tolerance = TOLERANCE[x.dtype.name], reference.STATE_TOLERANCE
    if "chunked" in plan:
        tolerance = state_tolerance = 2 * tolerance
    elif "time" in name:
        tolerance = max(tolerance, state_tolerance)
    valid = list(reference.valid_tokens(cursors, len(state)))
    done = np.isin(np.arange(len(x)), [token for token, *_ in valid])
    used = np.isin(np.arange(len(state)), [batch for _, batch, *_ in valid])
    assert_accurate(x[done], exact_x[done], tolerance)
    assert_same_bits(x[~done], old_x[~done])
    assert_same_bits(state[:, 0], exact_state[:, 0].astype(np.float32))
    for rows in (1, 2, 3) if name == "time_mix_v4" else (slice(1, None),):
        assert_accurate(state[used, rows], exact_state[used, rows], state_tolerance)
    assert_same_bits(state[~used], old_state[~used])
    return plan
