import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from tests.harness import assert_same_bits, assert_within, laid_out, poisoned, run
from tests.kernels.quant.layers import varied, with_sms
from tests.reference import quant

# (shape, dtype, pad, offset): one run of memory; aligned rows with gaps; blocks that span misaligned rows and batches.
LAYOUTS = [((3, 40, 44), np.float16, 0, 0), ((2, 9, 72), bfloat16, 8, 0), ((3, 5, 26), bfloat16, 3, 1)]


def quantize_int8(device, weights, pad=0, offset=0):
    minmax = laid_out(poisoned(2 * -(-weights.size // 128), weights.dtype), 0, offset)
    codes = laid_out(poisoned(weights.shape, np.uint8), pad, offset)
    run(device, "quantize_mat_int8", laid_out(weights, pad, offset), minmax, codes)
    assert_same_bits(minmax, quant.minmax_of(weights))
    assert_within(codes, quant.unrounded_int8_codes(weights), 0.501)
    return codes, minmax


def quantize_nf4(device, weights, levels=sp.NF4_LEVELS, pad=0, offset=0):
    absmax = laid_out(poisoned(-(-weights.size // 64), weights.dtype), 0, offset)
    packed = laid_out(poisoned((*weights.shape[:-1], weights.shape[-1] // 2), np.uint8), pad, offset)
    run(device, "quantize_mat_nf4", laid_out(weights, pad, offset), levels, absmax, packed)
    assert_same_bits(absmax, quant.absmax_of(weights))
    codes, distances = quant.unpack_nibbles(packed), quant.nf4_distances(weights, levels)
    assert_within(np.take_along_axis(distances, codes[..., None], -1)[..., 0], distances.min(-1), 2e-6)
    return codes, absmax


@pytest.mark.parametrize(("shape", "dtype", "pad", "offset"), LAYOUTS)
def test_int8(device, shape, dtype, pad, offset):
    quantize_int8(device, varied(shape, dtype), pad, offset)


@pytest.mark.parametrize(("shape", "dtype", "pad", "offset"), LAYOUTS)
def test_nf4(device, shape, dtype, pad, offset):
    quantize_nf4(device, varied(shape, dtype), pad=pad, offset=offset)


@pytest.mark.tiers(90)
def test_a_block_of_threads_takes_several_turns(device):
    quantize_int8(with_sms(device, 1), varied((33, 1000), np.float16))


@pytest.mark.tiers(75)
@pytest.mark.parametrize("length", [0, 1, 3, 63, 65, 129, 4099])
def test_lengths_in_buffers_of_just_that_size(device, length):
    quantize_int8(device, varied((length,), np.float16))
    quantize_nf4(device, varied((2 * length,), np.float16))


@pytest.mark.tiers(90)
@pytest.mark.parametrize("size", [3e38, 1e-39])
def test_the_ends_of_the_range_of_bf16(device, size):
    weights = (np.linspace(-1, 1, 128) * size).astype(bfloat16)
    quantize_int8(device, weights)
    quantize_nf4(device, weights)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("value", [0.0, -3.25])
def test_a_constant_block_decodes_exactly(device, value):
    weights = np.full((2, 64), value, np.float16)
    codes, minmax = quantize_int8(device, weights)
    assert not codes.any()
    assert (quant.decode_int8(codes, minmax) == value).all()
    assert (quantize_nf4(device, weights)[0] == (0 if value else 7)).all()


@pytest.mark.tiers(75, 90)
def test_a_short_last_block_ignores_what_lies_behind_it(device):
    weights = np.array([0.5] * 66 + [1e4] * 62, np.float16)
    absmax, packed = poisoned(2, np.float16), poisoned(33, np.uint8)
    whole = sp.to_device(weights, device)
    results = sp.to_device(absmax, device), sp.to_device(packed, device)
    sp.Launcher("quantize_mat_nf4").run(whole[:66], sp.to_device(sp.NF4_LEVELS, device), *results)
    assert results[0].numpy().tolist() == [0.5, 0.5]
    assert (results[1].numpy() == 0xFF).all()


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("seed", range(3))
def test_levels_in_any_order_give_ties_to_the_lower_index(device, seed):
    levels = np.random.default_rng(seed).permutation([*range(-6, 7), 0, 0, 4]).astype(np.float32) / 8
    weights = (3 * np.arange(-32, 32) / 32).astype(np.float16)  # on each level, and on each midpoint
    assert (quantize_nf4(device, weights, levels)[0] == quant.nf4_distances(weights, levels).argmin(-1)).all()
