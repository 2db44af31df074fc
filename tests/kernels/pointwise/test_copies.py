"""Lookup, layout, copies and fill."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16, float8_e4m3fn

import singe_ptx as sp
from singe_ptx.dtypes import NUMPY
from tests.harness import assert_same_bits, laid_out, poisoned, random, run
from tests.reference.precision import DTYPES

FLOATS = [np.dtype(dtype) for dtype in DTYPES.values()]
# (channels, padding, offset): whole units, rows whose pitch alone is odd, a gap, and rows at every alignment.
LAYOUTS = [(64, 0, 0), (64, 1, 0), (53, 3, 0), (7, 0, 1), (1, 0, 0)]


def random_bits(shape, dtype):
    return np.random.default_rng(0).integers(0, 256, (*shape[:-1], shape[-1] * dtype.itemsize), np.uint8).view(dtype)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize(("channels", "pad", "offset"), LAYOUTS)
@pytest.mark.parametrize(
    ("ids", "source", "result"),
    [(np.int32, np.float16, np.float16), (np.uint32, bfloat16, np.float32), (np.int64, np.float32, bfloat16)],
)
def test_embed_gives_zeros_for_a_row_that_does_not_exist(device, channels, pad, offset, ids, source, result):
    table = laid_out(random((11, channels), source), pad, offset)
    tokens = np.random.default_rng(1).integers(-1, 13, (3, 24))
    tokens[0, :4] = -(2**31), 2**31 - 1, 0, 10
    tokens[1, :2] += (ids == np.int64) * 2**32
    out = poisoned((3, 24, channels), result)
    run(device, "embed", laid_out(tokens.astype(ids), pad), table, out)
    expected = table[tokens.clip(0, 10)].astype(np.float32).astype(result)
    expected[tokens != tokens.clip(0, 10)] = 0
    assert_same_bits(out, expected)


@pytest.mark.tiers(90)
def test_embed_from_a_table_with_no_rows(device):
    out = poisoned((2, 8), np.float32)
    run(device, "embed", np.int32([0, 1]), np.zeros((0, 8), np.float16), out)
    assert not out.any()


@pytest.mark.parametrize(("source", "result"), list(product(FLOATS, FLOATS)), ids=str)
def test_blit_rounds_once(device, source, result):
    x = random((2, 3, 40), source, scale=3e4 if source != np.float16 else 1)
    out = laid_out(poisoned(x.shape, result), pad=8)
    run(device, "blit", x, out)
    with np.errstate(over="ignore"):
        assert_same_bits(out, x.astype(np.float32).astype(result))


@pytest.mark.tiers(90)
@pytest.mark.parametrize("result", [np.float16, np.float32])
@pytest.mark.parametrize("tile", [(1, 1), (5, 7), (2, 3), (1, 4), (6, 9), (2, 8)])
def test_broadcast_tiles_even_where_the_tile_does_not_divide(device, tile, result):
    x, out = random((*tile, 24), np.float16), laid_out(poisoned((5, 7, 24), result), pad=4)
    run(device, "broadcast", x, out)
    assert_same_bits(out, x[np.arange(5) % tile[0]][:, np.arange(7) % tile[1]].astype(result))


@pytest.mark.parametrize("result", [np.float16, np.float32])
@pytest.mark.parametrize(("channels", "pad", "offset"), LAYOUTS)
def test_transpose(device, result, channels, pad, offset):
    x, out = laid_out(random((19, 35, channels), np.float16), pad, offset), poisoned((35, 19, channels), result)
    run(device, "transpose", x, out)
    assert_same_bits(out, x.transpose(1, 0, 2).astype(result))


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("dtype", NUMPY.values(), ids=str)
def test_copy_tensor_keeps_every_bit(device, dtype):
    for channels, pad, offset in LAYOUTS:
        source = laid_out(random_bits((2, 3, 4, channels), dtype), offset=offset).transpose(2, 0, 1, 3)
        destination = laid_out(poisoned(source.shape, dtype), pad)
        if dtype == np.bool_:
            source[...] = source.view(np.uint8) & 1
        run(device, "copy_tensor", source, destination)
        assert_same_bits(destination, source)


@pytest.mark.parametrize("channels", [16, 5])
def test_copy_tensor_batch_keeps_the_other_batches(device, channels):
    source, destination = random((2, 3, channels), np.float32, 1), random((4, 3, channels), np.float32, 2)
    expected = np.stack([destination[0], source[1], destination[2], source[1]])
    run(device, "copy_tensor_batch", source, destination, 1, 3)
    run(device, "copy_tensor_batch", destination, destination, 3, 1)
    run(device, "copy_tensor_batch", destination, destination, 0, 0)
    assert_same_bits(destination, expected)


@pytest.mark.tiers(75, 90)
@pytest.mark.parametrize("dtype", NUMPY.values(), ids=str)
def test_fill(device, dtype):
    value = True if dtype == np.bool_ else int(np.iinfo(dtype).max) - 6 if dtype.kind in "iu" else -0.1
    for channels, pad, offset in LAYOUTS:
        x = laid_out(poisoned((2, 3, channels), dtype), pad, offset)
        run(device, "fill", x, value)
        assert_same_bits(x, np.full(x.shape, value, dtype))


@pytest.mark.tiers(90)
@pytest.mark.parametrize(
    ("dtype", "values", "bad"), [(np.float16, [0.0, -0.0, -np.inf, 2, 2.5], 1e5), (np.int8, [-128, 5], 128)]
)
def test_a_repeated_fill_converts_each_new_value(device, dtype, values, bad):
    x, fill = sp.empty((), dtype, device), sp.Launcher("fill")
    for value in values:
        fill.run(x, value)
        assert_same_bits(x.numpy(), np.array(value, dtype))
    with pytest.raises(sp.ArgumentError, match="value: expected"):
        fill.run(x, bad)


@pytest.mark.tiers(90)
@settings(max_examples=60)
@given(data=st.data(), rank=st.integers(1, 4), size=st.sampled_from([1, 2, 4, 8]))
def test_copy_from_takes_any_strides(device, data, rank, size):
    shape = data.draw(st.tuples(*[st.sampled_from([1, 2, 3, 8, 17])] * rank))

    def view():
        order, steps = data.draw(st.permutations(range(rank))), data.draw(st.tuples(*[st.integers(1, 2)] * rank))
        host = random_bits([shape[axis] * steps[axis] for axis in order], np.dtype(f"u{size}")) + data.draw(
            st.booleans()
        )
        whole, index = sp.to_device(host, device), tuple(slice(None, None, step) for step in steps)
        back = np.argsort(order).tolist()
        return whole, whole.transpose(*back)[index], host, host.transpose(back)[index]

    (whole, destination, expected, expected_view), (_, source, _, source_view) = view(), view()
    destination.copy_from(source)
    expected_view[...] = source_view
    assert_same_bits(whole.numpy(), expected)


@pytest.mark.tiers(90)
def test_copy_from_takes_many_axes(device):
    host = np.arange(2**12, dtype=np.int16).reshape([2] * 12)
    assert_same_bits(sp.to_device(host, device).transpose(*range(11, -1, -1)).numpy(), host.T)


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


_BUFFER = zeros(3, 3, 8)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("embed", (zeros(2, 3, dtype=np.int32), zeros(9, 8), zeros(3, 2, 8)), r"output: expected shape \(2, 3, 8\)"),
        ("embed", (zeros(3, dtype=np.int16), zeros(9, 8), zeros(3, 8)), "tokens: expected dtype i32 or u32 or i64"),
        ("blit", (zeros(8), zeros(2, 8)), r"output: expected shape \(1, 1, 8\)"),
        ("blit", (_BUFFER, _BUFFER), "output: expected an array that shares no element"),
        ("broadcast", (zeros(0, 8), zeros(2, 8)), "input: expected shape"),
        ("broadcast", (zeros(2, 4), zeros(2, 8)), "input: expected shape"),
        ("transpose", (zeros(2, 3, 8), zeros(2, 3, 8)), r"output: expected shape \(3, 2, 8\)"),
        ("transpose", (_BUFFER, _BUFFER), "output: expected an array that shares no element"),
        ("copy_tensor", (zeros(8), zeros(8, dtype=bfloat16)), "destination: expected dtype f16"),
        ("copy_tensor", (zeros(2, 4), zeros(8)), "destination: expected shape"),
        ("copy_tensor", (zeros(*[1] * 5), zeros(*[1] * 5)), "source: expected a rank of at most 4"),
        ("copy_tensor_batch", (zeros(2, 3, 8), _BUFFER, 2, 0), "source_batch: expected an index into the 2 batches"),
        ("copy_tensor_batch", (zeros(2, 3, 8), _BUFFER, 0, 3), "destination_batch: expected an index"),
        ("copy_tensor_batch", (zeros(2, 3, 8), _BUFFER, -1, 0), "source_batch: expected an index"),
        ("copy_tensor_batch", (zeros(2, 4, 8), _BUFFER, 0, 0), "destination: expected shape"),
        ("fill", (zeros(4, dtype=np.int32), 2.5), "value: expected i32"),
        ("fill", (zeros(4, dtype=np.uint8), -1), "value: expected u8"),
        ("fill", (zeros(4, dtype=float8_e4m3fn), np.inf), "value: expected a real number that f8e4m3 can hold"),
        ("fill", (zeros(4), "1"), "value: expected a real number"),
        ("fill", (zeros(4, 4).T, 1), "x: expected a contiguous last axis"),
    ],
)
def test_bad_calls_are_refused(emulator, name, arguments, message):
    with pytest.raises(sp.ArgumentError, match=message):
        sp.Launcher(name, emulator).run(*arguments)
