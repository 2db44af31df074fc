"""The convolutions of `ops`."""

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops
from tests.harness import assert_close, random
from tests.kernels.conv.calls import arranged, filters
from tests.reference import conv as reference
from tests.reference.precision import DTYPES


@pytest.mark.parametrize(
    ("type", "channels", "taps", "groups", "activation", "out_dtype"),
    [
        ("f32", 4, 4, 2, "none", None),
        ("bf16", 4, 31, 4, "silu", "bf16"),
        ("f16", 64, 7, 1, "gelu", "f16"),
        ("f16", 1, 10, 1, "relu", None),
    ],
)
def test_conv1d_with_any_filter_and_an_epilogue(type, channels, taps, groups, activation, out_dtype):
    dtype, outputs = DTYPES[type], 4 if groups > 1 else 16
    x, bias = random((2, channels, 48), dtype), random(outputs, np.float32, 1)
    weight, length = filters((outputs, channels // groups, taps), dtype), (54 - taps) // 2 + 1
    got = ops.conv1d(x, weight, 2, 3, bias=bias, activation=activation, out_dtype=DTYPES.get(out_dtype))
    assert got.dtype == DTYPES[out_dtype or "f32"]
    exact = reference.conv1d(x, weight, bias, length, 2, 3, 1, groups, activation)
    assert_close(got, exact, reference.tolerance(got.dtype))


@pytest.mark.parametrize("leading", [(), (2,), (2, 3)])
@pytest.mark.parametrize("memory_format", ["contiguous_format", "channels_last"])
def test_conv2d_returns_the_layout_that_it_was_given(torch, place, leading, memory_format):
    images, weight = random((int(np.prod(leading)), 4, 5, 6), np.float16), filters((6, 4, 3, 3), np.float16)
    x = torch.from_numpy(images).to(place, memory_format=getattr(torch, memory_format)).view(*leading, 4, 5, 6)
    got = ops.conv2d(x, torch.from_numpy(weight).to(place), padding=1, out_dtype=torch.float32)
    assert got.stride()[-3:] == ((1, 36, 6) if memory_format == "channels_last" else (30, 6, 1))
    assert_close(got.cpu().numpy(), reference.layer(images, weight, padding=1).reshape(*leading, 6, 5, 6), 2e-5)


@pytest.mark.parametrize("layout", ["planar", "last"])
@pytest.mark.parametrize("kept", [np.s_[:1], np.s_[:, :1], np.s_[..., :1, :1]])
def test_images_and_filters_that_repeat_along_an_axis(layout, kept):
    def viewed(array):
        laid = np.ascontiguousarray(array if layout == "planar" else array.transpose(0, 2, 3, 1))
        memory, array = sp.to_device(laid), laid if layout == "planar" else laid.transpose(0, 3, 1, 2)
        view = np.broadcast_to(array[kept], array.shape)
        strides = [each // 2 for each in view.strides]
        return view, sp.DeviceArray.from_pointer(memory.pointer, view.shape, view.dtype, strides, memory.device, memory)

    images, x = viewed(random((2, 64, 4, 4), np.float16))
    weight, on_device = viewed(filters((8, 64, 2, 2), np.float16))
    bias = random(8, np.float16, 1)
    got = ops.conv2d_gelu(x, on_device, sp.to_device(bias)).numpy()
    assert_close(got, reference.layer(images, weight, bias, "gelu"), 2e-3)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"groups": 2}, "conv2d: weight: expected shape"),
        ({"activation": "swish"}, "conv2d: activation: expected one of"),
        ({"residual": random((2, 6, 5, 6), np.float16)}, "conv2d: residual: expected shape"),
        ({"out_dtype": "i32"}, "expected"),
    ],
)
def test_misuse_names_the_argument(options, complaint):
    with pytest.raises(sp.ArgumentError, match=complaint):
        ops.conv2d(arranged(random((2, 4, 5, 6), np.float16), "last"), filters((6, 4, 3, 3), np.float16), **options)
