"""`conv2d`: each kernel with each layout and each part of the epilogue."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singe_ptx as sp
from singe_ptx.calling import named
from singe_ptx.devices.traits import Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.activations import ACTIVATIONS
from singe_ptx.kernels.call import Call
from singe_ptx.kernels.conv import depthwise, mma, wgmma
from tests.harness import assert_planned, poisoned, random
from tests.kernels.conv.calls import arranged, check_layer
from tools.layers.convolutions import calls

# A small layer for each kind of kernel: the input's shape, output channels, taps, stride, padding, dilation and groups.
LAYERS = {
    "dense": ((2, 64, 9, 7), 72, 3, 1, 1),
    "split": ((1, 128, 3, 4), 40, 3, 1, 1),
    "pointwise": ((2, 72, 8, 9), 40, 1),
    "grouped": ((2, 48, 6, 5), 36, 3, 2, 1, 1, 3),
    "narrow": ((2, 24, 6, 7), 24, 3, 1, 1, 1, 6),
    "gathered": ((2, 12, 6, 7), 26, (2, 3), 1, 1),
    "stem": ((2, 3, 14, 16), 40, 7, 2, 3),
    "depthwise": ((2, 40, 9, 8), 40, 3, 1, 1, 1, 40),
    "direct": ((2, 6, 5, 7), 4, 3, 1, 2, 2, 2),
}
LAYOUTS = ("planar", "last")


def files(plan):
    return [word for word in plan.split() if word.endswith(".ptx")]


def in_turn(cases, *options):
    """Each case with one of the options."""
    return [(case, *options[number % len(options)]) for number, case in enumerate(cases)]


@pytest.fixture
def only(monkeypatch):
    """Leaves a planner no choice of tile."""

    def offer(module, name, tiles):
        monkeypatch.setattr(module, name, tiles)
        named._program.cache_clear()

    yield offer
    named._program.cache_clear()


@pytest.mark.parametrize("layer", LAYERS)
def test_channels_last_needs_no_conversion(device, layer):
    type = "bf16" if device.traits.arch == 80 else "f16"
    plan = check_layer(device, type, *LAYERS[layer], residual="last", act="gelu")
    assert "pointwise/" not in plan
    assert "reads input" not in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layer", LAYERS)
def test_f32_with_no_epilogue(device, layer):
    assert "pointwise/" not in check_layer(device, "f32", *LAYERS[layer], bias=False, act="none")


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("input", "weight", "output"), [("planar", "planar", "last"), ("last", "last", "planar")])
def test_mixed_layouts(device, layer, input, weight, output):
    check_layer(device, "f16", *LAYERS[layer], input=input, weight=weight, output=output, residual=input)


@pytest.mark.parametrize("arch", [80, 90])
def test_the_epilogue_does_not_change_the_main_loop(arch):
    kernel, traits = registry.find("conv2d"), Traits.of(arch, 132)

    def launches(sample):
        return [(step.variant.file, step.grid) for step in kernel.plan(Call(kernel, sample).describe(), traits).steps]

    for _, sample in list(calls())[::7]:
        bare = {name: value for name, value in sample.items() if name not in ("bias", "act", "residual")}
        assert launches(bare) == launches(sample | {"residual": sample["output"]})


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("act", "layer"), in_turn(ACTIVATIONS, *zip(LAYERS)))
def test_every_activation(device, act, layer):
    check_layer(device, "bf16", *LAYERS[layer], input="planar", act=act, residual="in place")


@pytest.mark.tiers(90)
@pytest.mark.parametrize("act", ["gelu_tanh", "silu"])
def test_an_activation_on_the_way_to_tma(device, act):
    assert_planned(device, check_layer(device, "f16", (2, 64, 9, 7), 72, 1, 2, act=act), f"ACT={act}")


@pytest.mark.tiers(89)
@pytest.mark.parametrize(("layer", "file"), [("dense", "implicit_mma"), ("gathered", "implicit_gather")])
def test_with_the_least_shared_memory(device, layer, file):
    assert_planned(device, check_layer(device, "f16", *LAYERS[layer]), file)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layer", LAYERS)
def test_another_type_of_output(device, layer):
    check_layer(device, "f16", *LAYERS[layer], out_type="f32", residual="in place")


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layer", LAYERS)
def test_slices_of_channels_are_read_and_written_in_place(device, layer):
    assert "pointwise/" not in check_layer(device, "f16", *LAYERS[layer], input="slice", residual="slice", act="gelu")


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("layer", "layout", "residual", "offset"), in_turn(LAYERS, ("last", "slice", 1), ("crop", "crop", 0))
)
def test_crops_and_odd_addresses(device, layer, layout, residual, offset):
    check_layer(device, "f16", *LAYERS[layer], input=layout, residual=residual, offset=offset)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("tile", "layout"), in_turn(wgmma.WGMMA_TILES, ("last",), ("planar",)), ids=str)
def test_each_of_hoppers_tiles(device, only, tile, layout):
    """A block takes several, the last of which hang over both edges."""
    only(wgmma, "WGMMA_TILES", [tile])
    shape, channels = (3, 64, tile.rows // 16 + 1, 16), tile.columns + 40 * (tile.cluster == 1)
    plan = check_layer(device, "f16", shape, channels, (2, 1), input=layout, padding=(1, 0), residual=layout)
    assert f"TILE_M={tile.rows} TILE_N={tile.columns}" in plan or not device.traits.has_wgmma


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("shape", "channels", "taps", "groups", "out_type", "by_tma"),
    [
        ((3, 64, 10, 8), 296, 3, 1, "f16", True),
        ((3, 64, 10, 8), 72, 3, 1, "f32", True),
        ((1, 64, 13, 8), 40, 3, 1, "bf16", True),
        ((3, 64, 9, 8), 40, 1, 1, "f16", True),
        ((2, 128, 4, 8), 192, 3, 2, "f16", True),
        ((3, 64, 9, 8), 40, 3, 1, "f16", False),
    ],
    ids=["many tiles", "f32", "half a last chunk", "read as planes", "groups", "chunks that span images"],
)
def test_a_planar_output_leaves_by_tma(device, only, monkeypatch, shape, channels, taps, groups, out_type, by_tma):
    monkeypatch.setattr("singe_ptx.kernels.conv.tiling._LEAST_SPLIT_STAGES", 100)
    only(wgmma, "WGMMA_TILES", [wgmma.WGMMA_TILES[1 if channels > 256 else 7]])
    plan = check_layer(device, "f16", shape, channels, taps, 1, taps // 2, 1, groups, input="planar", out_type=out_type)
    assert ("CHANNELS_LAST=0 RUN=0" in plan) == by_tma


@pytest.mark.tiers(80)
@pytest.mark.parametrize(("tile", "layout"), in_turn(mma.MMA_TILES, ("last",), ("planar",)), ids=str)
def test_each_tile_of_mma(device, only, tile, layout):
    only(mma, "MMA_TILES", [tile])
    plan = check_layer(device, "f16", (3, 40, 9, 8), tile.columns + 40, 2, padding=1, output=layout, residual=layout)
    assert device.traits.has_wgmma or f"TILE_M={tile.rows} TILE_N={tile.columns}" in plan


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("stride", "tile"), [(stride, tile) for stride, tiles in depthwise.TILES.items() for tile in tiles]
)
def test_each_depthwise_tile(device, only, stride, tile):
    only(depthwise, "TILES", {stride: [tile]})
    shape = 1, 40, (tile.down * tile.rows + 1) * stride, (tile.across * tile.columns + 2) * stride
    assert "depthwise.ptx" in check_layer(device, "f16", shape, 40, (3, 5), stride, (1, 2), groups=40)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("type", "kernel", "stride"), [("bf16", 7, 1), ("f32", 7, 1), ("f16", 5, 2), ("f16", (1, 13), 1)]
)
def test_depthwise_filters(device, type, kernel, stride):
    assert "depthwise.ptx" in check_layer(device, type, (2, 24, 7, 15), 24, kernel, stride, 3, groups=24)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "dilation", "groups"),
    [
        ((1, 72, 9, 12), 3, 1, 1, 9),  # a second slice that is nearly empty
        ((1, 16, 2, 290), (1, 3), (1, 1), (1, 2), 1),  # parts of a row
        ((2, 32, 9, 8), (3, 2), 2, 1, 2),
        ((1, 96, 18, 16), 3, 1, (2, 1), 3),
        ((1, 8, 1, 3), 1, 1, 1, 2),  # fewer cells than threads
    ],
)
def test_narrow_groups(device, shape, kernel, stride, dilation, groups):
    plan = check_layer(device, "f16", shape, shape[1], kernel, stride, 1, dilation, groups, residual="last")
    assert files(plan) == ["ptx/conv/grouped.ptx"]


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"), [(3, 1, 3), ((1, 3), 1, 2), ((9, 31), 1, 1), (13, 2, 1), ((7, 20), 1, 2)]
)
def test_dilated_and_large_depthwise_filters(device, kernel, stride, dilation):
    def spoil(images):
        images[0, 0, -1, 0] = np.inf

    plan = check_layer(device, "f16", (1, 8, 17, 40), 8, kernel, stride, 2, dilation, 8, residual="last", spoil=spoil)
    assert files(plan) == ["ptx/conv/depthwise.ptx"]


@pytest.mark.parametrize(
    ("kernel", "dilation", "layout", "residual"),
    [(9, 1, "planar", "in place"), (5, 2, "planar", None), ((1, 25), 1, "crop", "planar")],
)
def test_large_depthwise_filters_on_planar_images_go_through_copies(device, kernel, dilation, layout, residual):
    plan = check_layer(device, "f16", (2, 8, 10, 26), 8, kernel, 1, 2, dilation, 8, input=layout, residual=residual)
    assert "ptx/conv/depthwise.ptx" in files(plan)


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("shape", "kernel", "expected"),
    [
        ((2, 3, 32, 48), 16, "wgmma"),
        ((2, 3, 14, 28), 14, "to_f16_v1"),
        ((2, 3, 8, 12), 4, "UNIT=4"),
        ((2, 32, 3, 6), (1, 2), "wgmma"),
    ],
)
def test_filters_that_tile_the_image_read_their_rows_as_channels(device, shape, kernel, expected):
    assert expected in check_layer(device, "f16", shape, 72, kernel, kernel, output="slice", residual="last")


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_nearly_empty_last_wave_is_a_launch_of_its_own(device, layout):
    plan = check_layer(device, "f16", (1, 512, 20, 26), 256, 3, padding=1, output=layout, residual="in place")
    assert_planned(device, " ".join(files(plan)), "wgmma.ptx ptx/conv/implicit_wgmma.ptx ptx/conv/finish.ptx")


@pytest.mark.tiers(90)
@pytest.mark.parametrize(("group_out", "run"), [(32, 0), (20, 4), (7, 1)])
def test_wide_groups_are_read_in_place(device, group_out, run):
    plan = check_layer(device, "f16", (2, 192, 9, 9), 3 * group_out, (1, 2), groups=3, residual="last")
    assert "pack" not in plan
    assert_planned(device, plan, f"RUN={run}")


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding", "dilation", "expected"),
    [
        ((1, 64, 2, 4), (1, 2), 1, (0, 128), (1, 255), "wgmma"),
        ((1, 64, 2, 4), (1, 2), 1, (0, 129), (1, 255), "implicit_mma"),
        ((1, 64, 2, 4), (1, 2), 1, (0, 127), (1, 256), "implicit_mma"),
        ((2, 64, 1, 40), (1, 3), 1, (0, 600), (1, 600), "wgmma"),
        ((1, 64, 20, 20), 2, 9, 0, 1, "implicit_mma"),
    ],
)
def test_the_limits_of_im2col(device, shape, kernel, stride, padding, dilation, expected):
    plan = check_layer(device, "f16", shape, 32, kernel, stride, padding, dilation)
    assert expected in plan or not device.traits.has_wgmma


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "channels_out", "kernel", "stride", "padding", "dilation", "groups"),
    [
        ((9, 3, 32, 32), 96, 5, 4, 1, 1, 1),  # several pieces to a block, and narrow tiles
        ((1, 1, 1, 1208), 16, (1, 17), (1, 2), (0, 8), 1, 1),  # parts of a row
        ((1, 4, 22, 24), 64, (3, 2), 1, (2, 1), (1, 2), 1),  # a last piece with fewer rows
        ((2, 4, 4, 6), 48, (8, 7), 1, (4, 3), 1, 2),
        ((1, 2, 3, 8), 32, 1, 1, 0, 1, 1),
    ],
)
def test_stems(device, layout, shape, channels_out, kernel, stride, padding, dilation, groups):
    plan = check_layer(device, "f16", shape, channels_out, kernel, stride, padding, dilation, groups, input=layout)
    assert "stem.ptx" in plan or layout == "planar"


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_nan_or_infinity_reaches_only_its_own_taps(device, layer):
    def spoil(images):
        images[0, 0, 0, 0], images[0, -1, -1, -1], images[-1, 1, 2, 0] = np.inf, np.nan, -np.inf

    check_layer(device, "f16", *LAYERS[layer], residual="last", act="gelu", spoil=spoil)


@pytest.mark.tiers(90)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "channels_out", "kernel", "padding", "groups"),
    [
        ((5, 64, 1, 1), 24, 1, 0, 1),
        ((5, 64, 1, 1), 24, 3, 2, 1),
        ((3, 40, 3, 3), 24, 3, 0, 1),
        ((3, 16, 3, 3), 16, 3, 0, 16),
        ((2, 64, 5, 4), 1, 3, 1, 1),
        ((2, 1, 5, 4), 1, 3, 1, 1),
        ((2, 64, 9, 1), 32, (3, 1), (1, 0), 1),
        ((2, 0, 4, 4), 8, 3, 1, 1),
        ((2, 3, 0, 4), 8, 1, 1, 1),
        ((0, 3, 4, 4), 8, 1, 0, 1),
    ],
)
def test_axes_of_one_element_or_none(device, layout, shape, channels_out, kernel, padding, groups):
    check_layer(device, "f16", shape, channels_out, kernel, 1, padding, 1, groups, input=layout, residual=layout)


@pytest.mark.tiers(90)
@settings(max_examples=15)
@given(st.data())
def test_random_layers(device, data):
    def two(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    groups, batch = two(1, 3)
    groups, group_in, group_out = data.draw(
        st.sampled_from(
            [(8 * groups, 1, 1), *((groups, *each) for each in [(2, 3), (3, 16), (8, 9), (33, 18), (64, 32)])]
        )
    )
    layout = st.sampled_from(["last", "planar", "slice", "crop"])
    layouts = {name: data.draw(layout) for name in ("input", "weight", "output", "residual")}
    shape = batch, groups * group_in, *two(5, 9)
    check_layer(
        device, "bf16", shape, groups * group_out, two(1, 3), two(1, 3), two(0, 3), two(1, 2), groups, **layouts
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": (1, 2, 4, 5, 6)}, r"input: expected shape \(B, C, H, W\)"),
        ({"weight": (6, 4, 3, 2)}, "weight: expected shape .* groups = 2"),
        ({"weight": (6, 2, 6, 2)}, "weight: expected a filter within"),
        ({"weight": (6, 2, 0, 2)}, "weight: expected a filter of at least one tap"),
        ({"weight": random((6, 2, 3, 2), np.float32)}, "weight: expected dtype f16"),
        ({"output": (2, 6, 3, 4)}, r"output: expected shape .* = \(2, 6, 3, 5\)"),
        ({"residual": (2, 6, 5, 3)}, "residual: expected shape"),
        ({"bias": (5,)}, "bias: expected shape"),
        ({"groups": 4}, "groups: expected a divisor"),
        ({"groups": 0}, "groups: expected a divisor"),
        ({"stride": 0}, "stride: expected a stride"),
        ({"stride": [1, 1, 1]}, "stride: expected an int"),
        ({"padding": [0, -1]}, "padding: expected a padding"),
        ({"dilation": 1.5}, "dilation: expected an int"),
        ({"act": "swish"}, "act: expected one of"),
    ],
)
def test_bad_calls_are_refused_before_anything_is_written(emulator, change, message):
    given = {"input": (2, 4, 5, 6), "weight": (6, 2, 3, 2), "output": (2, 6, 3, 5), "groups": 2} | change
    call = {key: poisoned(value, np.float16) if isinstance(value, tuple) else value for key, value in given.items()}
    with pytest.raises(sp.ArgumentError, match=message):
        sp.Launcher("conv2d", emulator).run(**call)
    assert np.isnan(call["output"]).all()


def test_a_residual_that_partly_overlaps_the_output_is_refused(emulator):
    both = arranged(random((3, 8, 4, 4), np.float16), "last")
    images, weight = random((2, 8, 4, 4), np.float16), random((8, 8, 1, 1), np.float16)
    transposed = both[:2].transpose(0, 1, 3, 2)
    for residual in both[1:], transposed:
        with pytest.raises(sp.ArgumentError, match="shares no element"):
            sp.Launcher("conv2d", emulator).run(images, weight, both[:2], residual=residual)
