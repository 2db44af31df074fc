from itertools import count

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16, finfo

from singe_ptx.kernels.activations import ACTIVATIONS
from singe_ptx.kernels.quant import fma, wgmma
from singe_ptx.kernels.quant import plan as planner
from singe_ptx.kernels.quant.tiling import Tiling, tilings
from tests.harness import assert_close, assert_same_bits, laid_out, poisoned, random, run
from tests.kernels.quant.layers import FORMATS, check, check_arrays, stored, varied, with_sms
from tests.reference import quant

F16, BF16, F32 = np.float16, bfloat16, np.float32
each_format = pytest.mark.parametrize("format", FORMATS)


def tensor_kernel(device):
    return "product_wgmma_" if device.traits.has_wgmma else "product_mma_"


@each_format
def test_one_token_with_a_partial_panel_and_row_group(device, format):
    assert "product_fma.ptx" in check(device, f"matmul_vec_{format}", 1, 43, 1312, (F16, F16, F32), pad=16)


@pytest.mark.tiers(90)
@each_format
def test_a_warp_takes_several_panels(device, format):
    check(device, f"matmul_vec_{format}", 1, 11, 17 * 1024 + 32, (BF16, BF16, F32))


@pytest.mark.tiers(90)
@each_format
@pytest.mark.parametrize("tokens", [1, 2])
def test_the_shape_for_large_layers(device, monkeypatch, format, tokens):
    monkeypatch.setattr(fma, "_SMALL_BYTES", 0)
    assert "ROWS=4" in check(with_sms(device, 1), f"matmul_vec_{format}", tokens, 150, 544, (BF16, BF16, F32))


@pytest.mark.tiers(75)
@each_format
def test_f32_inputs_keep_their_precision(device, format):
    assert "product_fma.ptx" in check(device, f"matmul_vec_{format}", 6, 21, 288, (F16, F32, F32), (2, 2))


@pytest.mark.tiers(80)
@each_format
@pytest.mark.parametrize(("tokens", "reduction"), [(1, 66), (3, 130)])
def test_blocks_change_inside_misaligned_rows(device, format, tokens, reduction):
    reduction += format != "nf4"
    check(device, f"matmul_vec_{format}", tokens, 7, reduction, (BF16, BF16, F32), (3, 3), F32, pad=3, offset=1)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("tokens", [1, 9])
def test_rows_of_odd_length_with_aligned_statistics(device, tokens):
    assert "PAIRED=True" in check(device, "matmul_vec_int8", tokens, 9, 131)


@pytest.mark.tiers(90)
@each_format
def test_only_the_input_is_misaligned(device, format):
    arrays, weights = stored(format, varied((9, 128), F16))
    for tokens in (1, 9):
        source, output = laid_out(random((tokens, 128), F16), 1, 1), poisoned((tokens, 9), F16)
        run(device, f"matmul_vec_{format}", *arrays, source, output)
        assert_close(output, quant.linear(weights, source), 2e-3)


@each_format
def test_partial_tiles_on_the_tensor_cores(device, format):
    plan = check(device, f"matmul_mat_{format}", 13, 150, 320, (F16, F16, F32), pad=16)
    assert tensor_kernel(device) in plan and "expand" not in plan


@pytest.mark.tiers(80)
@pytest.mark.parametrize(("format", "tokens", "sms"), [("int8", 5, 1), ("nf4", 30, 4), ("fp16", 60, 1)])
def test_each_tile_width_of_mma(device, format, tokens, sms):
    plan = check(with_sms(device, sms), f"matmul_mat_{format}", tokens, 200, 208, (BF16,) * 3, bias_type=F32)
    assert "product_mma.ptx" in plan or device.traits.has_wgmma


@pytest.mark.tiers(75, 80)
@pytest.mark.parametrize(
    ("format", "reduction", "types", "batches"),
    [
        ("int8", 80, (F16, F16, F16), (1, 1)),
        ("nf4", 80, (F16, F16, F32), (2, 2)),
        ("nf4", 72, (F16, F16, F16), (1, 1)),
        ("fp16", 24, (F16, F32, F32), (1, 1)),
    ],
)
def test_many_tokens_go_through_the_dense_kernel(device, monkeypatch, format, reduction, types, batches):
    monkeypatch.setattr(planner, "_COPY_BYTES", 2 * 80 * 520)
    plan = check(device, f"matmul_mat_{format}", 515, 530 if format == "int8" else 37, reduction, types, batches)
    has_type = device.traits.has_mma("bf16" if types[1] == F32 else "f16")
    assert ("dense_mma.ptx" in plan and "expand.ptx" in plan) == (has_type and not device.traits.has_wgmma)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("name", "dtype", "sizes", "tiling"),
    [
        # One block, so that the ring and the loop over tiles both wrap.
        ("mat_fp16", BF16, (9, 140, 1736), (16, 1, 2, 1, 2)),
        ("mat_int8", BF16, (40, 260, 832), (32, 2, 2, 1, 1)),
        ("vec_nf4", F16, (9, 140, 1216), (16, 1, 2, 1, 2)),
        # Wide tiles leave in several chunks.
        ("mat_fp16", F16, (100, 136, 192), (128, 2, 1, 1, 1)),
        ("mat_nf4", F16, (270, 136, 320), (256, 2, 1, 1, 1)),
        ("vec_int8", BF16, (200, 72, 128), (224, 2, 1, 1, 1)),
        ("mat_fp16", F16, (250, 8, 64), (256, 2, 1, 1, 1)),
        ("mat_nf4", F16, (205, 132, 192), (112, 2, 2, 1, 1)),
        ("mat_nf4", BF16, (150, 8, 64), (160, 2, 1, 1, 1)),
        ("mat_fp16", BF16, (190, 8, 64), (192, 2, 1, 1, 1)),
        ("mat_int8", F16, (100, 72, 128), (96, 2, 2, 1, 1)),
        ("mat_nf4", F16, (130, 200, 448), (128, 3, 2, 1, 1)),
        ("vec_nf4", BF16, (90, 330, 192), (96, 3, 2, 1, 1)),
        ("mat_int8", BF16, (70, 200, 320), (64, 3, 2, 2, 1)),
        ("mat_nf4", BF16, (100, 260, 320), (128, 3, 2, 2, 1)),
        # A cluster shares the reduction, unevenly.
        ("mat_nf4", BF16, (60, 70, 576), (64, 2, 2, 2, 1)),
        ("mat_int8", F16, (19, 70, 1472), (32, 1, 2, 4, 2)),
        ("mat_fp16", F16, (11, 70, 2000), (16, 1, 2, 8, 2)),
        ("mat_nf4", F16, (11, 70, 1984), (16, 1, 2, 8, 2)),
        # With wide tiles each block finishes a share of the tokens, which may be empty.
        ("mat_nf4", F16, (290, 132, 320), (256, 2, 1, 2, 1)),
        ("mat_int8", BF16, (130, 70, 704), (192, 2, 1, 4, 1)),
        ("mat_fp16", F16, (120, 70, 200), (128, 2, 1, 4, 1)),
    ],
)
def test_each_tiling_of_wgmma(device, monkeypatch, name, dtype, sizes, tiling):
    monkeypatch.setattr(wgmma, "choose_tiling", lambda *_: Tiling(*tiling))
    monkeypatch.setattr(planner, "_suits_dense_kernels", lambda *_: False)
    plan = check(with_sms(device, 1), f"matmul_{name}", *sizes, (dtype,) * 3, bias_type=F32)
    assert f"TOKENS={tiling[0]} GROUPS={tiling[1]}" in plan and f"SPLITS={tiling[3]}" in plan


@pytest.mark.parametrize(
    ("name", "dtype"), [("mat_fp16", F16), ("mat_int8", BF16), ("mat_nf4", F16), ("vec_nf4", BF16)]
)
@pytest.mark.parametrize("tokens", [21, 135])
def test_every_tiling_that_is_offered(gpu, monkeypatch, name, dtype, tokens):
    """Too many for the emulator, which runs the kinds above."""
    if not gpu.traits.has_wgmma:
        pytest.skip("needs Hopper")
    left = []

    def take_next(linear, traits):
        left[:] = left or list(tilings(linear, traits))
        return left.pop()

    monkeypatch.setattr(wgmma, "choose_tiling", take_next)
    monkeypatch.setattr(planner, "_suits_dense_kernels", lambda *_: False)
    for rows in count(200):  # a new size is planned anew
        check(gpu, f"matmul_{name}", tokens, rows, 1984, (dtype,) * 3, bias_type=F32)
        if not left:
            break


@pytest.mark.tiers(80, 90)
@each_format
@pytest.mark.parametrize("matrices", [1, 2])
def test_batches_that_are_not_evenly_spaced(device, format, matrices):
    arrays, weights = stored(format, varied((matrices, 9, 64), F16))
    source, output = random((2, 7, 64), F16)[:, :5], poisoned((2, 6, 9), F16)[:, :5]
    assert tensor_kernel(device) in run(device, f"matmul_vec_{format}", *arrays, source, output)
    assert_close(output, quant.linear(weights, source), 2e-3)


@pytest.mark.tiers(90)
def test_batches_of_one_token_share_a_pass_over_the_weights(device):
    assert "TOKENS=16" in check(device, "matmul_vec_int8", 1, 20, 128, batches=(1, 12), pad=16)


@pytest.mark.tiers(75, 90)
@each_format
def test_misaligned_operands_are_copied(device, format):
    plan = check(device, f"matmul_mat_{format}", 17, 53, 74, (F16, F16, F32), (2, 2), pad=3, offset=1)
    assert plan.count("expand.ptx") == 2


@pytest.mark.tiers(90)
@each_format
@pytest.mark.parametrize("types", [(BF16, F32, F32), (BF16, F16, F32), (F16, BF16, F32)])
def test_mixed_types_keep_their_range(device, format, types):
    sizes = {F16: 1.0, BF16: 1e6, F32: 1e6}
    weights, source = varied((24, 64), types[0], sizes[types[0]]), random((26, 64), types[1], 2, sizes[types[1]])
    assert tensor_kernel(device) in check_arrays(device, f"matmul_mat_{format}", weights, source, types[2])


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("format", "batches", "reduction"), [("int8", (2, 2), 24), ("nf4", (1, 1), 22)])
def test_copies_are_made_in_pieces(device, monkeypatch, format, batches, reduction):
    monkeypatch.setattr(planner, "_COPY_BYTES", 64 * 3 * 2 * 24)
    plan = check(device, f"matmul_mat_{format}", 67, 69, reduction, (F16, F32, F32), batches, F32)
    assert plan.count(tensor_kernel(device)) == 4 * batches[1]


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("number", "act"), list(enumerate(ACTIVATIONS)))
@pytest.mark.parametrize("tokens", [2, 5])
def test_the_bias_comes_before_the_activation(device, number, act, tokens):
    dtype = (F16, BF16, F32)[number % 3]
    plan = check(device, "matmul_vec_fp16", tokens, 10, 64, (F16, F16, dtype), bias_type=dtype, act=act)
    assert ("product_fma.ptx" in plan) == (tokens == 2)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("number", "act"), list(enumerate(ACTIVATIONS)))
def test_the_activations_after_decoding(device, number, act):
    name, dtype = ("matmul_mat_int8", "matmul_mat_nf4")[number % 2], (F16, BF16, F32)[number % 3]
    assert "decoding_wgmma.ptx" in check(device, name, 5, 10, 64, (F16, F16, dtype), bias_type=dtype, act=act)


@pytest.mark.tiers(80)
@pytest.mark.parametrize(("number", "act"), list(enumerate(ACTIVATIONS)))
def test_the_activations_without_wgmma(device, number, act):
    dtype = (F16, BF16, F32)[number % 3]
    check(device, "matmul_vec_fp16", 5, 10, 64, (F16, F16, dtype), bias_type=dtype, act=act)


@pytest.mark.tiers(90)
@each_format
@pytest.mark.parametrize("sizes", [(3, 5, 0), (0, 5, 64), (3, 0, 64)])
def test_empty_axes(device, format, sizes):
    check(device, f"matmul_mat_{format}", *sizes, bias_type=F16, act="sigmoid")


@pytest.mark.tiers(90)
def test_leading_axes_may_be_left_off_and_sparse_changes_nothing(device):
    weights, source = varied((6, 64), F16), np.maximum(random(64, F16), 0)
    outputs = poisoned(6, F32), poisoned((1, 1, 6), F32)
    for output, sparse in zip(outputs, (False, True), strict=True):
        run(device, "matmul_vec_fp16", weights, source, output, sparse=sparse)
    assert_close(outputs[0], quant.linear(weights, source), 2e-5)
    assert_same_bits(outputs[1][0, 0], outputs[0])


@pytest.mark.tiers(90)
def test_a_broadcast_input(device):
    weights, source = varied((6, 64), F16), np.broadcast_to(random(64, F16), (5, 64))
    output = poisoned((5, 6), F32)
    run(device, "matmul_mat_fp16", weights, source, output)
    assert_close(output, quant.linear(weights, source), 1e-4)


@pytest.mark.tiers(90)
@each_format
@pytest.mark.parametrize(("tokens", "dtype"), [(4, F32), (4, F16), (28, F32)])
def test_an_infinity_stays_with_its_token(device, format, tokens, dtype):
    weights, source = np.abs(varied((5, 64), F16)) + F16(1), random((tokens, 64), dtype)
    source[1, 7], source[2, 63] = -np.inf, np.nan
    check_arrays(device, f"matmul_mat_{format}", weights, source, F32)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("format", ["int8", "nf4"])
@pytest.mark.parametrize(("kind", "dtype"), [("vec", F16), ("mat", F16), ("mat", BF16)])
def test_rounding_errors_do_not_add_up_over_positive_inputs(device, format, kind, dtype):
    arrays, weights = stored(format, varied((64, 4096), dtype))
    source, output = np.abs(random((5, 4096), dtype)), poisoned((5, 64), dtype if kind == "vec" else F32)
    assert tensor_kernel(device) in run(device, f"matmul_{kind}_{format}", *arrays, source, output)
    exact = quant.linear(weights, source)
    # The roundings of one weight come to less than half of eps, in the root mean square.
    assert np.sqrt(np.mean((output - exact) ** 2) / np.mean(exact**2)) < 0.5 * float(finfo(dtype).eps)


def check_blend(device, tokens, rank, dtype, pad=2):
    factor = np.array([0.75, -1.5, np.nan, np.nan], F32)
    xa, xb = random((2, 70, rank), dtype, 1), random((2, tokens, rank), dtype, 2)
    output = laid_out(random((2, tokens, 70), dtype, 3), pad=pad)
    exact = 0.75 * quant.linear(xa, xb) - 1.5 * output.astype(np.float64)
    run(device, "blend_lora", factor, xa, xb, output)
    assert_close(output, exact, quant.tolerance("blend_lora", xa, xb, output))


@pytest.mark.parametrize(("tokens", "rank", "dtype"), [(1, 24, BF16), (37, 24, F16), (9, 2048, F16), (520, 24, F16)])
def test_blend_lora(device, tokens, rank, dtype):
    check_blend(device, tokens, rank, dtype)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("splits", "pad"), [(1, 2), (1, 3), (2, 2)])
def test_blend_lora_on_wide_tiles(device, monkeypatch, splits, pad):
    monkeypatch.setattr(wgmma, "choose_tiling", lambda *_: Tiling(128, 2, 1, splits, 1))
    monkeypatch.setattr(planner, "_suits_dense_kernels", lambda *_: False)
    check_blend(device, 150, 72, F16, pad)


@pytest.mark.tiers(75, 90)
@settings(max_examples=12)
@given(
    name=st.sampled_from([f"matmul_{kind}_{format}" for kind in ("vec", "mat") for format in FORMATS]),
    sizes=st.tuples(st.integers(1, 40), st.integers(8, 80), st.sampled_from([2, 30, 64, 96, 128, 200])),
    types=st.tuples(st.sampled_from([F16, BF16]), st.sampled_from([F16, BF16, F32]), st.sampled_from([F16, BF16, F32])),
    batches=st.sampled_from([(1, 1), (1, 2), (2, 2)]),
    pad=st.sampled_from([0, 1, 16]),
    offset=st.integers(0, 1),
)
def test_any_layer(device, name, sizes, types, batches, pad, offset):
    check(device, name, *sizes, types, batches, pad=pad, offset=offset)


@each_format
@pytest.mark.parametrize("tokens", [1, 16, 64, 600])
def test_a_full_size_layer(gpu, format, tokens):
    check(gpu, f"matmul_vec_{format}", tokens, 1100, 2560, bias_type=F16)


@pytest.mark.parametrize("sizes", [(1, 3), (3, 3)])
def test_more_batches_than_a_grid_has_rows(gpu, sizes):
    check(gpu, "matmul_mat_fp16", *sizes, 8, (F16, F16, F32), (65537, 65537))
