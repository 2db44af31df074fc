import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import assert_planned
from tests.kernels.conv.calls import check_conv2d
from tests.reference.precision import DTYPES


@pytest.mark.parametrize("type", DTYPES)
def test_a_dense_layer_with_partial_tiles(device, type):
    plan = check_conv2d(device, type, (2, 40, 9, 10), 72, 3, padding=1)
    older = "implicit_mma" if device.traits.has_mma(type) else "implicit_gather"
    assert_planned(device, plan, "implicit_wgmma" if device.traits.has_wgmma else older)


@pytest.mark.tiers(75, 80)
@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize(("shape", "groups", "gap"), [((1, 50, 4, 6), 1, 0), ((3, 74, 3, 5), 2, 3)])
def test_few_tiles_split_the_reduction(device, type, shape, groups, gap):
    plan = check_conv2d(device, type, shape, 54, 3, padding=1, groups=groups, gap=gap)
    assert_planned(device, plan, "finish.ptx")


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("shape", "channels_out", "geometry", "expected"),
    [
        ((2, 32, 6, 40), 250, {"kernel": (2, 1), "size": (6, 40)}, "RUN=0"),  # padded below only
        ((2, 32, 6, 38), 250, {"kernel": (2, 1), "size": (6, 38)}, "RUN=4"),
        ((1, 32, 2, 380), 136, {"kernel": (1, 2)}, "RUN=1"),
        ((39, 64, 5, 5), 24, {"kernel": (2, 1), "size": (5, 4)}, "wgmma"),  # many images to a tile, and a column unread
        ((3, 72, 13, 17), 40, {"kernel": 2, "stride": (3, 2), "padding": (2, 1), "dilation": (2, 3)}, "wgmma"),
        ((5, 192, 6, 10), 48, {"kernel": 2, "padding": 1, "groups": 3}, "wgmma"),  # several tiles to a block
        ((1, 64, 1, 700), 16, {"kernel": (1, 2), "stride": 8}, "wgmma"),
        ((3, 144, 10, 20), 288, {"kernel": 1, "groups": 2, "gap": 8}, "PLANAR_INPUT=1"),
        ((2, 72, 8, 8), 32, {"kernel": 1, "offset": 1, "gap": 3}, "PLANAR_INPUT=0"),
        ((2, 72, 2, 6), 32, {"kernel": 1, "size": (4, 8)}, "to_f16_v4"),
    ],
)
def test_each_way_of_fetching_pixels_with_tma(device, shape, channels_out, geometry, expected):
    plan = check_conv2d(device, "f16", shape, channels_out, **geometry)
    assert_planned(device, plan, expected)


@pytest.mark.parametrize("type", DTYPES)
def test_a_three_channel_stem(device, type):
    plan = check_conv2d(device, type, (2, 3, 20, 24), 64, 7, stride=2, padding=3)
    assert ("stem.ptx" if device.traits.has_mma(type) else "MMA=0") in plan


@pytest.mark.tiers(75, 80)
@pytest.mark.parametrize("type", ["f16", "f32"])
def test_tall_tiles_in_groups_one_element_into_their_buffers(device, type):
    plan = check_conv2d(device, type, (3, 10, 7, 11), 240, (3, 4), 1, (2, 3), (2, 2), 2, gap=5, offset=1)
    assert_planned(device, plan, "TILE_M=128")


@pytest.mark.tiers(90)
def test_large_kernels_are_gathered_unless_too_many_taps_can_be_padding(device):
    assert "implicit_gather" in check_conv2d(device, "bf16", (1, 1, 32, 32), 16, 16, stride=16)
    assert "implicit_gather" in check_conv2d(device, "bf16", (1, 5, 3, 40), 16, (1, 31), padding=(0, 15))
    assert "direct.ptx" in check_conv2d(device, "bf16", (1, 5, 3, 40), 16, (1, 33), padding=(0, 16))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(
    ("type", "shape", "kernel", "stride", "padding", "expected"),
    [
        ("f16", (2, 24, 27, 24), 7, 1, 3, "ROWS=7"),
        ("bf16", (8, 64, 15, 15), 5, 2, 2, "ROWS=4"),
        ("f32", (1, 3, 6, 8), 3, 1, 1, "SHIFT=3"),
        ("f16", (1, 3, 6, 8), 5, 1, 2, "SHIFT=2"),
        ("bf16", (1, 3, 8, 16), (1, 2), 2, 0, "SHIFT=0"),
    ],
)
def test_depthwise(device, type, shape, kernel, stride, padding, expected):
    plan = check_conv2d(device, type, shape, shape[1], kernel, stride, padding, groups=shape[1])
    assert "window.ptx" in plan
    assert_planned(device, plan, expected)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(
    ("type", "shape", "kernel", "padding"), [("f16", (4, 64, 29, 16), 7, 3), ("f32", (2, 64, 55, 16), 7, (4, 3))]
)
def test_depthwise_by_sliding_down_whole_planes_or_parts(device, type, shape, kernel, padding):
    def spoil(images):
        images[0, 1, -1, -1], images[1, 0, 0, 0] = np.nan, np.inf

    plan = check_conv2d(device, type, shape, shape[1], kernel, 1, padding, groups=shape[1], gap=4, spoil=spoil)
    assert_planned(device, plan, "sliding.ptx")


@pytest.mark.parametrize("type", DTYPES)
def test_small_groups_with_and_without_dilation(device, type):
    assert "window.ptx" in check_conv2d(device, type, (2, 6, 5, 7), 4, 3, padding=1, groups=2, gap=1, offset=1)
    assert "direct.ptx" in check_conv2d(device, type, (2, 6, 5, 7), 4, 3, 1, 2, 2, groups=2, gap=1, offset=1)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("type", ["f16", "f32"])
@pytest.mark.parametrize(
    ("channels_in", "channels_out", "groups", "dilation"), [(144, 32, 2, 1), (3, 40, 1, 1), (4, 4, 4, 1), (4, 4, 4, 2)]
)
def test_a_nan_or_infinity_reaches_only_its_own_taps(device, type, channels_in, channels_out, groups, dilation):
    def spoil(images):
        images[0, 0, 0, 0], images[0, -1, -1, -1], images[1, channels_in // 2, 4, 0] = np.inf, np.nan, -np.inf

    check_conv2d(device, type, (2, channels_in, 8, 8), channels_out, 3, 1, dilation, dilation, groups, spoil=spoil)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("shape", [(2, 3, 0, 4), (2, 3, 4, 0), (2, 0, 4, 4), (0, 3, 4, 4)])
def test_an_empty_input_gives_the_bias(device, shape):
    check_conv2d(device, "f16", shape, 40, 3, size=(2, 5))


@pytest.mark.tiers(90)
def test_positions_past_32_bits_do_not_wrap_into_the_image(device):
    huge = 2**31 - 1
    plan = check_conv2d(device, "f32", (1, 2, 4, 4), 2, 3, (huge, 2**30), (huge - 1, 0), (huge, 1), size=(4, 5))
    assert "BITS=64" in plan


@pytest.mark.tiers(90)
@settings(max_examples=25)
@given(st.data())
def test_random_geometry(device, data):
    def two(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    groups, batch = two(1, 3)
    group_in, group_out = data.draw(st.sampled_from([(1, 1), (2, 3), (3, 17), (33, 18), (65, 7)]))
    check_conv2d(
        device, "f16", (batch, groups * group_in, *two(1, 9)), groups * group_out, two(1, 3), two(1, 3), two(0, 4),
        two(1, 2), groups, size=two(1, 8), gap=data.draw(st.integers(0, 4)),
    )  # fmt: skip
