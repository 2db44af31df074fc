"""Sizes that only a GPU can run, and PyTorch as a second opinion."""

import random

import numpy as np
import pytest

import singe_ptx as sp
from tests.harness import assert_close
from tests.kernels.conv.calls import check_batched, check_conv2d
from tests.reference.precision import TOLERANCE

pytestmark = pytest.mark.gpu

TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch built for CUDA")
    torch.manual_seed(0)
    return torch


@pytest.mark.parametrize("seed", range(18))
def test_random_geometry_agrees_with_torch(torch, seed):
    pick, type = random.Random(seed).choice, list(TYPES)[seed % 3]
    groups, (group_in, group_out) = pick((1, 2, 5)), pick([(1, 1), (1, 2), (3, 48), (40, 130), (96, 256)])
    is_1d, dtype = seed % 2, getattr(torch, TYPES[type])
    kernel, stride, padding, dilation, size = (
        tuple(pick(values) for _ in range(2 - is_1d))
        for values in ((1, 2, 3, 5), (1, 2, 3), (0, 1, 4), (1, 1, 2), (130, 517) if is_1d else (9, 20, 41))
    )
    images = torch.randn(3, groups * group_in, *size, dtype=dtype)
    weight = torch.randn(groups * group_out, group_in, *kernel, dtype=dtype) / (group_in * np.prod(kernel)) ** 0.5
    bias, functional = torch.randn(len(weight), dtype=dtype), torch.nn.functional
    if is_1d:
        exact = functional.conv1d(images.double(), weight.double(), None, stride, padding, dilation, groups)
        out = torch.full(exact.shape, np.nan, device="cuda")
        launcher = sp.Launcher(f"conv1d_batched_{type}{'_f32' * (type != 'f32')}_k{kernel[0]}")
        launcher.run(out, images.cuda(), weight.cuda(), stride=stride[0], dilation=dilation[0], left_padding=padding[0])
    else:
        exact = functional.conv2d(images.double(), weight.double(), bias.double(), stride, padding, dilation, groups)
        exact, out = functional.gelu(exact), torch.full(exact.shape, np.nan, dtype=dtype, device="cuda")
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        scalars = {f"{name}_{side}": value[i] for name, value in steps.items() for i, side in enumerate("hw")}
        sp.Launcher(f"conv2d_bias_gelu_{type}").run(out, images.cuda(), weight.cuda(), bias.cuda(), **scalars)
    assert_close(out.double().cpu().numpy(), exact.numpy(), TOLERANCE[str(out.dtype).removeprefix("torch.")])


@pytest.mark.tiers(80, 90)
@pytest.mark.parametrize("type", ["f16", "f32"])
@pytest.mark.parametrize("channels", [1632, 6000])
def test_long_sums_keep_the_f32_tolerance(device, type, channels):
    check_batched(device, type, (1, channels, 200), 128, 5, padding=2)


@pytest.mark.tiers(75)
def test_many_tiles(device):
    check_conv2d(device, "f16", (4, 64, 56, 56), 64, 3, padding=1)


def test_a_prefill_of_more_than_2_to_the_31_elements(torch):
    channels, length = 2**15 + 8, 2**16
    sequences = torch.randn(1, channels, length, dtype=torch.float16, device="cuda")
    weight, bias = (torch.randn(shape, dtype=torch.float16, device="cuda") for shape in ((channels, 4), (channels,)))
    padded = torch.nn.functional.pad(sequences[:, -16:].double().cpu(), (3, 0))
    exact = torch.nn.functional.conv1d(padded, weight[-16:, None].double().cpu(), bias[-16:].double().cpu(), groups=16)
    for out_length in (length, length - 1):  # by vectors, and by the general kernel
        out = torch.full((1, channels, out_length), np.nan, dtype=torch.float16, device="cuda")
        sp.Launcher("causal_conv1d_prefill_silu_f16").run(out, sequences, weight, bias)
        assert_close(out[:, -16:].cpu().numpy(), torch.nn.functional.silu(exact[..., :out_length]).numpy(), 2e-3)


@pytest.mark.parametrize(("channels", "groups"), [(64, 1), (16, 1), (4, 4)])
def test_batch_offsets_past_2_to_the_31(torch, channels, groups):
    shape, strides = (3, channels, 64), (2**30 + 8, 64, 1)
    sequences, out = (
        torch.empty_strided(shape, strides, dtype=t, device="cuda") for t in (torch.float16, torch.float32)
    )
    sequences.copy_(torch.randn(shape))
    weight = torch.randn(channels, channels // groups, 3, dtype=torch.float16)
    sp.Launcher("conv1d_batched_f16_f32_k3").run(out, sequences, weight.cuda(), left_padding=1)
    exact = torch.nn.functional.conv1d(sequences.cpu().double(), weight.double(), padding=1, groups=groups)
    assert_close(out.cpu().numpy(), exact.numpy(), 2e-5)
