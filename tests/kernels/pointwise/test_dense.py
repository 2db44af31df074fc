"""Lengths, alignment, broadcasting and bad calls of the kernels with a type in their name."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import singe_ptx as sp
from tests.harness import assert_same_bits, laid_out, poisoned, random, run
from tests.reference.pointwise import BINARY, apply, rounded
from tests.reference.precision import DTYPES


def check(device, kernel, type, a_shape, b_shape, offsets=(0, 0, 0)):
    dtype = DTYPES[type]
    shape = np.broadcast_shapes(a_shape, b_shape)
    arrays = random(a_shape, dtype, 1), random(b_shape, dtype, 2), poisoned(shape, dtype)
    a, b, out = (
        laid_out(np.ravel(array), offset=offset).reshape(np.shape(array))
        for array, offset in zip(arrays, offsets, strict=True)
    )
    plan = run(device, f"{kernel}_{type}", a, b, out)
    assert_same_bits(out, np.asarray(rounded(apply(kernel.removeprefix("broadcast_"), a, b), dtype)))
    return plan


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("offsets", [(0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 4), (1, 1, 1)])
def test_any_length_at_any_alignment(device, type, offsets):
    for count in (0, 1, 3, 63, 65, 129, 4099, 9000):
        check(device, "sub", type, (count,), (count,), offsets)


@pytest.mark.parametrize(("count", "offset", "width"), [(64, 0, 8), (68, 0, 4), (64, 2, 2), (65, 0, 1), (64, 1, 1)])
def test_accesses_are_as_wide_as_they_can_be(emulator, count, offset, width):
    assert f"WIDTH={width} " in check(emulator, "add", "f16", (count,), (count,), (0, offset, 0))


@pytest.mark.tiers(90)
@pytest.mark.parametrize("role", [0, 1])
def test_the_output_may_be_an_input(device, role):
    inputs = [random((3, 1001), np.float16, seed) for seed in (1, 2)]
    expected = rounded(apply("sub", *inputs), np.float16)
    run(device, "sub_f16", *inputs, inputs[role])
    assert_same_bits(inputs[role], expected)


@pytest.mark.tiers(90)
def test_a_given_count_leaves_the_excess_untouched(device):
    a, out = random(100, np.float32), np.zeros(90, np.float32)
    run(device, "scale_f32", a, out, 2, 37)
    assert_same_bits(out, np.r_[2 * a[:37], np.zeros(53, np.float32)])


@pytest.mark.tiers(90)
def test_bare_addresses_need_only_a_count(device):
    a = random(50, np.float32)
    source, out = sp.to_device(a, device), sp.zeros(50, np.float32, device)
    sp.Launcher("neg_f32", device).run(source.pointer, out.pointer, 50)
    assert_same_bits(out.numpy(), -a)


@pytest.mark.parametrize("type", DTYPES)
@pytest.mark.parametrize("name", BINARY)
def test_every_broadcast_kernel(device, name, type):
    check(device, f"broadcast_{name}", type, (3, 5, 72), (3, 1, 72))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("type", ["bf16", "f32"])
@pytest.mark.parametrize(
    "shapes",
    [
        ((), ()),
        ((4104,), ()),
        ((37, 1), (1, 64)),  # each operand repeats, one of them within a unit
        ((1500, 3), (3,)),  # the walk crosses rows
        ((9, 1001), (1001,)),
        ((2, 3, 3584), (3, 1)),
        ((5, 33, 7, 7), (33, 1, 1)),
        ((2, 1, 3, 1, 2, 1, 3, 1), (1, 3, 1, 2, 1, 3, 1, 4)),  # no axes merge
        ((0, 4), (1, 4)),
    ],
    ids=str,
)
def test_either_operand_repeats(device, type, shapes):
    for a, b in (shapes, shapes[::-1]):
        check(device, "broadcast_sub", type, a, b)


@pytest.mark.tiers(90)
@settings(max_examples=60)
@given(
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=12),
    type=st.sampled_from(["f16", "f32"]),
    offsets=st.tuples(*[st.sampled_from([0, 0, 1, 2])] * 3),
)
def test_random_broadcasts(device, shapes, type, offsets):
    check(device, "broadcast_sub", type, *shapes.input_shapes, offsets)


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


_BUFFER = zeros(4, 8)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("add_f16", (zeros(8), zeros(7), zeros(8)), "b: expected 8 elements"),
        ("add_f16", (zeros(8), zeros(8), zeros(9)), "out: expected 8 elements"),
        ("add_f16", (zeros(8), zeros(8), zeros(7), 8), "out: expected at least 8 elements"),
        ("add_f16", (zeros(8), zeros(8), zeros(8), 2**32 + 1), "expected at least 4294967297 elements"),
        ("add_f16", (zeros(8), zeros(8, dtype=np.float32), zeros(8)), "b: expected dtype f16"),
        ("neg_f16", (zeros(4, 8).T, zeros(32)), "a: expected a dense row-major array"),
        ("neg_f16", (_BUFFER[:2], _BUFFER[1:3]), "out: expected an array that shares no element with a"),
        ("neg_f16", (4096, 8192), "a: expected an array of known shape"),
        ("neg_f16", (2**50, 2**50, 2**45), r"out: expected at most 2\*\*40 bytes"),
        ("scale_f16", (zeros(8), zeros(8)), "scale: expected a value"),
        ("broadcast_add_f16", (zeros(4, 8), zeros(4), zeros(4, 8)), "b: expected a shape that broadcasts"),
        ("broadcast_add_f16", (zeros(4, 8), zeros(8), zeros(32)), r"out: expected the broadcast shape \(4, 8\)"),
        ("broadcast_add_f16", (zeros(8), zeros(8), zeros(2, 8)), r"out: expected the broadcast shape \(8,\)"),
        ("broadcast_add_f16", (zeros(*[1] * 9), zeros(1), zeros(*[1] * 9)), "expected at most 8 axes"),
        ("broadcast_add_f16", (zeros(4, 8), _BUFFER[0], _BUFFER), "out: expected an array that shares no element"),
    ],
)
def test_bad_calls_are_refused(emulator, name, arguments, message):
    with pytest.raises(sp.ArgumentError, match=message):
        sp.Launcher(name, emulator).run(*arguments)
