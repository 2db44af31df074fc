"""What the functions of `ops` take beyond the typed kernels: numbers, masks and views."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx import ops
from tests.harness import assert_close, assert_same_bits, random
from tests.launches import launches_of
from tests.reference.pointwise import BINARY, gated


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("dtype", [bfloat16, np.float32])
def test_either_operand_may_be_a_number(name, dtype):
    x = random((3, 40), dtype)
    for number in 0.3, -2, np.float32(7):
        wide, exact = x.astype(np.float32), np.float32(number)
        assert_same_bits(getattr(ops, name)(x, number), BINARY[name](wide, exact).astype(dtype))
        assert_same_bits(getattr(ops, name)(number, x), BINARY[name](exact, wide).astype(dtype))


@pytest.mark.parametrize(("dtype", "columns"), [(np.float16, 40), (np.float32, 8), (np.float32, 6), (np.float32, 7)])
def test_a_mask_counts_as_0_or_1(dtype, columns):
    x, bytes = random((3, columns), dtype), np.uint8(np.arange(columns) % 3 * 64)
    for mask in bytes.view(bool), bytes[:3, None] > 0:
        factors = (mask.view(np.uint8) > 0).astype(dtype)
        assert_same_bits(ops.mul(x, mask), x * factors)
        assert_same_bits(ops.sub(mask, x), factors - x)
        assert_same_bits(ops.cast(mask, dtype), factors)


@pytest.mark.parametrize("source", [np.float16, np.float32])
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_cast_rounds_once(source, dtype):
    x = random((5, 24), source).T
    assert_same_bits(ops.cast(x, dtype), x.astype(np.float32).astype(dtype))


def test_halves_of_a_merged_projection_are_read_in_place():
    merged = random((2, 5, 48), np.float16)
    both = sp.to_device(merged)
    gate, up, (wide_gate, wide_up) = both[..., :24], both[..., 24:], np.split(merged.astype(np.float64), 2, -1)
    for call, exact in [
        (lambda: ops.mul(gate, up), wide_gate * wide_up),
        (lambda: ops.tanh(up), np.tanh(wide_up)),
        (lambda: ops.scale(up, 0.5), wide_up / 2),
        (lambda: ops.gated_activation(both), gated(merged)),
        (lambda: ops.embed(up[1], sp.to_device(np.int64([4, 0]))), wide_up[1, [4, 0]]),
    ]:
        result, launches = launches_of(call)
        assert launches == 1
        assert_close(result.numpy(), exact, 2e-3)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda x: ops.add(1, 2), "ops.add: a: expected an array"),
        (lambda x: ops.add(x, 1e39), "ops.add: b: expected a real number"),
        (lambda x: ops.add(x, x.astype(np.float16)), "ops.add: b: expected dtype f32"),
        (lambda x: ops.mul(x > 0, 2), "ops.mul: a: expected dtype"),
        (lambda x: ops.cast(x, np.int32), "ops.cast: dtype: expected"),
        (lambda x: ops.gated_activation(x), "ops.gated_activation: x: expected an even number"),
    ],
)
def test_misuse(misuse, complaint):
    with pytest.raises(sp.ArgumentError, match=complaint):
        misuse(random(5, np.float32))
