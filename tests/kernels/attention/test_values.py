"""What is computed, by the kernel for few rows and the one for many on each tier."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

from tests.harness import assert_planned, laid_out, poisoned, random
from tests.kernels.attention.cases import check, dense, packed, paged

# With two heads to a key head, 9 tokens are the fewest that the kernel for few rows does not take.
each_kernel = pytest.mark.parametrize("queries", [1, 9], ids=["few rows", "many rows"])
HEADS = 2, 1


@each_kernel
@pytest.mark.parametrize(
    ("size", "value", "dtype"),
    [(8, 24, np.float16), (80, 80, bfloat16), (192, 128, np.float16), (192, 192, bfloat16), (256, 256, np.float16)],
)
def test_head_sizes(device, queries, size, value, dtype):
    plan = check(device, dense(1, queries, 19, HEADS, size, value, dtype), causal=True)
    many = "wgmma" if device.traits.has_wgmma else "prefill_mma"
    assert_planned(device, plan, "portable" if device.traits.arch < 80 else "decode" if queries == 1 else many)


@pytest.mark.tiers(89)
def test_the_largest_heads_in_the_least_shared_memory(device):
    assert_planned(device, check(device, dense(1, 1, 75, HEADS, 256, dtype=np.float16)), "WARPS=2")


@pytest.mark.parametrize("size", [32, 256])
def test_f32(device, size):
    assert "portable" in check(device, dense(2, 3, [19, 2], HEADS, size, dtype=np.float32), causal=True)


@each_kernel
@pytest.mark.parametrize(
    "options",
    [
        {"causal": True, "window": 5},
        {"window": 3, "scale": -0.3},
        {"scale": 0.0, "lse": None},
        {"sinks": np.float32([-np.inf, 3]), "causal": True},
    ],
    ids=lambda options: " ".join(options),
)
def test_options(device, queries, options):
    check(device, dense(3, queries, [21, 4, 0], HEADS), **options)


@each_kernel
def test_softcap(device, queries):
    call = dense(1, queries, 20, HEADS, dtype=np.float16)
    for softcap, scale in (50.0, 2.0), (1.5, 0.3), (0.0, 0.1):
        check(device, call, softcap=softcap, scale=scale, causal=True)


@each_kernel
@pytest.mark.parametrize("dtype", [np.bool_, np.float16, bfloat16, np.float32])
def test_masks(device, queries, dtype):
    """One row sees nothing."""
    call, values = dense(2, queries, [21, 18], HEADS), random((2, 2, queries, 24), np.float32)
    values[1, 0, 0], values[..., 3] = -np.inf, -np.inf
    mask = values > 0 if dtype == np.bool_ else values.astype(dtype)
    check(device, call, mask=mask)
    if dtype == np.bool_:
        check(device, call, mask=mask[:, :1, :1].astype(np.uint8) * 7, causal=True)
        check(device, call, mask=mask[0, :, :, :1])


@each_kernel
def test_a_mask_of_the_lowest_float_hides_unless_all_keys_have_it(device, queries):
    mask = np.full((2, 1, 20), np.finfo(np.float32).min)
    mask[0, :, 5:9] = 0
    check(device, dense(1, queries, 20, HEADS), mask=mask, lse=None)


@each_kernel
@pytest.mark.parametrize("sign", [1, -1])
def test_scores_of_ten_thousand(device, queries, sign):
    """The maximum rises, or falls, from each block of keys to the next."""
    keys = 40 if device.traits.arch < 80 else 300
    call = dense(1, queries, keys, HEADS)
    call["q"][..., :2], call["k"][..., 0] = (100, 1), sign * 100
    call["k"][0, :, 0, 1] = sign * np.arange(keys) // 4
    check(device, call, scale=1.0)


@each_kernel
@pytest.mark.parametrize(("dtype", "size"), [(bfloat16, 128), (np.float16, 48)])
def test_fp8_caches(device, queries, dtype, size):
    call = paged([queries], [37], HEADS, size, dtype=dtype, cache=float8_e4m3fn)
    first = call["v_cache"][call["block_table"][0, 0]]
    first[0, 0, :4] = 448, -448, 2.0**-9, -(2.0**-7)
    check(device, call, k_scale=0.7, v_scale=1.9)


@pytest.mark.tiers(80, 90)
@each_kernel
def test_pytorchs_layout_and_slices_of_one_projection(device, queries):
    call = dense(2, queries, 20)
    by_head = {name: array.swapaxes(1, 2).copy().swapaxes(1, 2) for name, array in call.items()}
    output, lse = poisoned((2, 4, queries, 64), bfloat16).swapaxes(1, 2), poisoned((2, 4, queries), np.float32).mT
    assert "portable" not in check(device, by_head, output=output, lse=lse, causal=True)
    fused = random((queries, 8, 64), bfloat16)
    slices = {"q": fused[:, :4], "k": fused[:, 4:6], "v": fused[:, 6:]}
    assert "portable" not in check(device, packed([queries], [queries]) | slices, causal=True)


@pytest.mark.tiers(80, 90)
@each_kernel
def test_keys_that_every_sequence_shares(device, queries):
    call = dense(2, queries, 20)
    check(device, call | {name: np.broadcast_to(call[name][:1, :, :1], call[name].shape) for name in "kv"})


@pytest.mark.tiers(90)
@pytest.mark.parametrize("name", ["q", "k", "v", "output"])
def test_rows_that_are_not_aligned(device, name):
    call = dense(1, 3, 5, HEADS) | {"output": poisoned((1, 3, 2, 64), bfloat16)}
    assert "portable" in check(device, call | {name: laid_out(call[name], pad=1, offset=1)})


@each_kernel
@pytest.mark.parametrize("size", [40, 72, 80, 96])
def test_the_next_head_may_be_nan(device, queries, size):
    call = {name: laid_out(array, pad=size) for name, array in dense(1, queries, 5, HEADS, size).items()}
    check(device, call)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("size", [64, 120])
@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
def test_the_tensor_cores_sum_the_weights(device, size, dtype):
    """One sequence has no keys, and in another the maximum keeps rising, as keys are taken from the last."""
    call = dense(3, 70, [300, 0, 37], HEADS, size, dtype=dtype)
    call["q"][0, ..., 0], call["k"][0, :300, 0, 0] = 8, -np.arange(300) / 8
    assert_planned(device, check(device, call, lse=None, sinks=np.float32([-np.inf, 1]), causal=True), "ONES=1")


@pytest.mark.tiers(90)
def test_lse_is_of_weights_that_were_not_rounded_to_bf16(device):
    """All weights but one lie just below a tie of bf16, and would each lose 0.4%."""
    call = dense(1, 9, 100, HEADS)
    call["q"][:], call["k"][:] = 0, 0
    call["q"][..., 0], call["k"][0, 1:, 0, 0] = 1, -1
    assert_planned(device, check(device, call, scale=-np.log(0.5019)), "ONES=0")
