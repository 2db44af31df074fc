"""Arrays of more than 2**32 elements. They are zero but for their end, which an offset that wrapped would miss."""

import numpy as np
import pytest

import singe_ptx as sp
from tests.harness import assert_close, assert_within, random
from tests.reference import rows as reference

COLUMNS = 2**18
ROWS = 2**14 + 2


@pytest.fixture
def huge(gpu):
    """Zeros, but for the last row."""
    last = np.abs(random(COLUMNS, np.float16, scale=0.01))
    try:
        array = sp.zeros((ROWS, COLUMNS), np.float16, gpu)
    except sp.DeviceError:
        pytest.skip("needs 9 GB of GPU memory")
    array[-1].copy_from(last)
    return array, last


def test_sums(gpu, huge):
    array, last = huge
    out = sp.empty(ROWS + COLUMNS, np.float16, gpu)
    sp.Launcher("sum_f16").run(array, out[:1])
    assert_close(out[:1].numpy(), [reference.wide(last).sum()], 1e-3)
    sp.Launcher("sum_axis_f16").run(array, out, ROWS, COLUMNS, 1)
    assert_close(out[:ROWS].numpy(), [0] * (ROWS - 1) + [reference.wide(last).sum()], 1e-3)
    sp.Launcher("sum_axis_f16").run(array, out, 1, ROWS, COLUMNS)
    assert_within(out[:COLUMNS].numpy(), last, 0)


def test_topk(gpu, huge):
    array, last = huge
    values, indices = sp.empty((ROWS, 3), np.float16, gpu), sp.empty((ROWS, 3), np.int32, gpu)
    sp.Launcher("topk").run(array, values, indices)
    assert indices[-2:].numpy().tolist() == [[0, 1, 2], reference.topk(last, 3)[1].tolist()]


@pytest.mark.parametrize("columns", [64, 4096, COLUMNS, 2 * COLUMNS])
def test_norms(huge, columns):
    array, last = huge
    sp.Launcher("l2_norm").run(array.reshape(-1, columns), 1e-5)
    assert_close(array[-1].numpy(), reference.l2_norm(last.reshape(-1, min(columns, COLUMNS)), 1e-5).ravel(), 1e-3)
    assert not array[1].numpy().any()
