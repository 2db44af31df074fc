import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import singe_ptx as sp
from tests.harness import assert_same_bits, assert_within, laid_out, poisoned, random, run
from tests.reference import decoder as reference
from tests.reference.pointwise import ulp, wide

f16, f32, i32, u32, i64 = np.float16, np.float32, np.int32, np.uint32, np.int64
POSITIONS, SLOTS = [3, 0, 19, 20, -1, 7, 7], [5, 0, 11, -1, 3, 12, 7]


def table(rows, columns, dtype):
    angles = np.arange(rows)[:, None] * 1e4 ** -np.linspace(0, 1, columns // 2)
    return np.hstack([np.cos(angles), np.sin(angles)]).astype(dtype)


def projection(heads, key_heads, size, dtype, **layout):
    """q, k and v as views of one array."""
    merged = laid_out(random((7, (heads + 2 * key_heads) * size), dtype), **layout).reshape(7, -1, size)
    return np.split(merged, [heads, heads + key_heads], 1)


def caches(k, v, dtype, index, page=4):
    stored = [random((12 // page, k.shape[1], page, each.shape[2]), dtype, 1).swapaxes(1, 2) for each in (k, v)]
    return {"v": v, "k_cache": stored[0], "v_cache": stored[1], "slots": np.array(SLOTS).astype(index)}


def check_cache(before, k, arguments):
    for name, new in ("k", k), ("v", arguments["v"]):
        expected = reference.cached(new, before[name], arguments["slots"], arguments.get(f"{name}_scale", 1.0))
        assert_same_bits(arguments[f"{name}_cache"], expected)


def check_rope(device, q, k, positions, cos_sin, **options):
    shared = positions, cos_sin, options.get("interleaved", False)
    exact = [reference.rope(x, *shared, options.get(f"{name}_norm")) for name, x in (("q", q), ("k", k))]
    before = {name: options[f"{name}_cache"].copy() for name in "kv" if "slots" in options}
    plan = run(device, "rope", q, k, positions, cos_sin, **options)
    for got, expected in zip((q, k), exact, strict=True):
        largest = np.abs(expected).max(-1, keepdims=True, initial=0)
        assert_within(got, expected, ulp(expected, got.dtype) / 2 + 1e-6 * largest)
    if before:
        check_cache(before, k, options)
    return plan


@pytest.mark.parametrize(
    ("dtype", "table_type", "cache_type", "norm_type", "index", "size", "turned", "width"),
    [
        (bfloat16, f32, bfloat16, None, i64, 128, 128, 8),
        (bfloat16, bfloat16, float8_e4m3fn, bfloat16, i32, 80, 32, 8),
        (f16, f16, f16, f32, u32, 96, 24, 4),
        (f32, f32, f32, f16, i32, 20, 12, 2),
        (f16, f32, float8_e4m3fn, f16, i64, 7, 6, 1),
    ],
)
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_with_norms_and_a_cache(
    device, dtype, table_type, cache_type, norm_type, index, size, turned, width, interleaved
):
    q, k, v = projection(5, 3, size, dtype)
    norms = {f"{name}_norm": random(size, norm_type, seed) for seed, name in enumerate("qk") if norm_type}
    options = caches(k, v, cache_type, index) | norms | {"k_scale": 0.03, "v_scale": 0.005, "interleaved": interleaved}
    plan = check_rope(device, q, k, np.array(POSITIONS).astype(index), table(20, turned, table_type), **options)
    assert plan.count("heads.ptx") == 1
    assert f"WIDTH={width}" in plan


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(
    ("size", "turned", "offset"), [(64, 64, 0), (64, 16, 0), (64, 0, 0), (130, 130, 1), (576, 64, 0)]
)
@pytest.mark.parametrize("normed", ["", "k"])
def test_rope_alone(device, size, turned, offset, normed):
    q, k, _ = projection(3, 1, size, f16, offset=offset)
    norm = {"k_norm": random(size, f16)} if normed else {}
    check_rope(device, q, k, i32(POSITIONS), table(20, turned, f32), **norm)


@pytest.mark.tiers(90)
def test_each_array_has_its_own_dtype_and_values_their_own_size(device):
    q, k, v = random((7, 2, 16), f16), random((7, 1, 16), f32), random((7, 1, 40), bfloat16)
    norms = {"q_norm": random(16, f32), "k_norm": random(16, f16)}
    check_rope(device, q, k, i32(POSITIONS), table(20, 16, f32), **norms, **caches(k, v, f16, i32, page=3))
    check_rope(device, q, k, i32(POSITIONS), table(20, 16, f32), **caches(k, v.astype(f32), f16, i32, page=1))


@pytest.mark.tiers(90)
def test_far_positions_keep_their_angles_in_bf16(device):
    q, k = random((4, 1, 16), bfloat16), random((4, 1, 16), bfloat16, 1)
    check_rope(device, q, k, i64([257, 100_001, 2**32 + 1, 2**31]), table(100_002, 16, f32))


@pytest.mark.tiers(90)
def test_what_is_not_turned_keeps_its_bits(device):
    q, k = poisoned((2, 1, 32), f16), np.full((2, 1, 32), np.inf, f16)
    q[0, :, :16] = k[0, :, :16] = 0
    before = q.copy(), k.copy()
    run(device, "rope", q, k, i32([0, -1]), table(4, 16, f32))
    assert_same_bits(q, before[0])
    assert_same_bits(k, before[1])


@pytest.mark.parametrize(
    ("dtype", "cache_type", "index", "size"),
    [
        (bfloat16, bfloat16, i64, 64),
        (f16, float8_e4m3fn, i32, 24),
        (f32, float8_e4m3fn, u32, 8),
        (f32, float8_e4m3fn, i32, 6),
    ],
)
def test_write_cache(device, dtype, cache_type, index, size):
    _, k, v = projection(1, 3, size, dtype)
    k[0, 0, :6] = np.inf, -np.inf, 60000, -0.0, 3 * 17, 3 * 2**-10  # the last two are ties after the division
    arguments = caches(k, v, cache_type, index) | {"k_scale": 3.0, "v_scale": 0.007}
    before = {name: arguments[f"{name}_cache"].copy() for name in "kv"}
    run(device, "write_cache", k, **arguments)
    check_cache(before, k, arguments)


@pytest.mark.tiers(75, 90)
def test_nan_stays_nan_in_an_fp8_cache(device):
    new, stored = np.full((1, 1, 8), np.nan, f16), np.zeros((2, 1, 1, 1, 8), float8_e4m3fn)
    run(device, "write_cache", new, new, *stored, i32([0]))
    assert np.isnan(wide(stored)).all()


def test_a_cache_of_more_than_2_to_the_32_elements(gpu):
    pages, k = 2**18 + 1, random((1, 8, 128), f16)
    k_cache, v_cache = (sp.empty((pages, 16, 8, 128), float8_e4m3fn, gpu) for _ in "kv")
    new = sp.to_device(k, gpu)
    sp.Launcher("write_cache", gpu).run(new, new, k_cache, v_cache, sp.to_device(i64([16 * pages - 1]), gpu))
    assert_same_bits(v_cache[-1, -1].numpy(), k[0].astype(float8_e4m3fn))
