import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import singe_ptx as sp
from tests.harness import assert_same_bits, random

VIEWS = {
    "whole": lambda a: a,
    "rows": lambda a: a[1:3],
    "one element": lambda a: a[1, 2, 3, ...],
    "steps": lambda a: a[:, ::2, 1:],
    "new axis": lambda a: a[None, ..., 2],
    "transposed": lambda a: a.T,
    "permuted": lambda a: a.transpose(1, 0, 2)[1:],
    "reshaped": lambda a: a.reshape(-1, 6)[:, :5],
    "empty": lambda a: a[2:2],
}


@pytest.mark.parametrize("dtype", [float8_e4m3fn, bfloat16, np.float32, np.int64])
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_and_written_as_numpys(view, dtype):
    host = random((4, 5, 6), dtype, scale=9)
    array, take = sp.to_device(host), VIEWS[view]
    assert_same_bits(take(array).numpy(), take(host).copy())
    new = np.asarray(random(take(host).shape, dtype, seed=1, scale=9))
    take(array).copy_from(new)
    take(host)[...] = new
    assert_same_bits(array.numpy(), host)


def test_a_copy_between_overlapping_views_reads_before_it_writes():
    array = sp.to_device(np.arange(1000, dtype=np.int32))
    array[1:].copy_from(array[:-1])
    assert array.numpy().tolist() == [0, *range(999)]


def test_zeros_and_from_pointer():
    array = sp.zeros((3, 4), np.float32)
    column = sp.DeviceArray.from_pointer(array.pointer + 4, (3,), np.float32, strides=(4,), owner=array)
    column.copy_from(np.ones(3, np.float32))
    assert array.numpy().tolist() == [[0, 1, 0, 0]] * 3


@pytest.mark.parametrize(
    "misuse",
    [
        lambda a: a.T.reshape(12),
        lambda a: a[::-1],
        lambda a: a[[0, 1]],
        lambda a: a[3],
        lambda a: a.transpose(0, 0),
        lambda a: a.copy_from(np.zeros((4, 3), np.float32)),
        lambda a: a.copy_from(np.zeros((3, 4))),
        lambda a: sp.empty((-1,), np.float32),
        lambda a: sp.empty((2**40, 2**40), np.float32),
        lambda a: sp.empty(3, object),
        lambda a: sp.to_device("text"),
    ],
)
def test_misuse_is_an_argument_error(misuse):
    with pytest.raises(sp.ArgumentError):
        misuse(sp.zeros((3, 4), np.float32))


def test_out_of_memory_gives_the_size_and_the_next_call_works():
    with pytest.raises(sp.DeviceError, match="1,099,511,627,776 bytes"):
        sp.empty(2**40, np.uint8)
    assert sp.zeros(4, np.uint8).numpy().tolist() == [0] * 4
