"""What the functions of `ops` take beyond the typed kernels: several axes, mixed dtypes and views."""

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops
from tests.harness import assert_close, assert_within, random
from tests.launches import launches_of
from tests.reference import rows as reference
from tests.reference.pointwise import ulp, wide

X = random((3, 4, 5, 48), np.float16)
VIEWS = {"dense": lambda x: x, "half": lambda x: x[..., 24:], "odd": lambda x: x[:, 1:, :, 1::2].transpose(1, 0, 2, 3)}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("axis", [None, 0, 2, -1, (1, 2), (3, 0), (0, 2), [-1, 0, 1]], ids=str)
def test_several_axes_are_rounded_once(view, axis):
    x, axes = VIEWS[view](X), tuple(axis) if isinstance(axis, list) else axis
    for name in "sum", "mean":
        exact, size = (getattr(np, name)(each, axes) for each in (wide(x), np.abs(wide(x))))
        got = getattr(ops, name)(VIEWS[view](sp.to_device(X)), axis).numpy()
        assert got.dtype == x.dtype
        assert_within(got, exact, ulp(exact, x.dtype) / 2 + 2.0**-16 * size)


def test_sums_of_one_element_and_of_none():
    assert ops.sum(np.full((), 3, np.float32)) == 3
    assert ops.sum(X[:0], (0, 2)).tolist() == np.zeros((4, 48)).tolist()
    assert ops.mean(X[:, :0], (0, 2)).shape == (0, 48)


@pytest.mark.parametrize("axis", [(), (0, -4), (1, 4), 1.5], ids=str)
def test_bad_axes(axis):
    with pytest.raises(sp.ArgumentError, match=r"ops\.sum: axis: expected"):
        ops.sum(X, axis)


@pytest.mark.parametrize("part", [np.s_[..., 24:], np.s_[:, :, 1:3, :24]], ids=["columns", "heads"])
def test_parts_of_a_merged_projection_are_read_in_place(part):
    host, weight = X[part], random(24, np.float32, 1)
    x, w = sp.to_device(X)[part], sp.to_device(weight)
    for call, exact in [
        (lambda: ops.softmax(x), reference.softmax(host)),
        (lambda: ops.rms_norm(x, w), reference.rms_norm(host, 1e-5, weight)),
        (lambda: ops.layer_norm(x, w), reference.layer_norm(host, 1e-5, weight, 0)),
        (lambda: ops.topk(x, 2)[0], reference.topk(host, 2)[0]),
        (lambda: ops.sum(x, 2), wide(host).sum(2)),
    ]:
        result, launches = launches_of(call)
        assert (launches, result.dtype) == (1, np.float16)
        assert_close(result.numpy(), exact, 2e-3)


def test_a_residual_that_would_need_a_copy_is_refused():
    with pytest.raises(sp.ArgumentError, match=r"ops\.add_rms_norm: residual: expected"):
        ops.add_rms_norm(X[..., :24], X[0, 0, 0, :24], residual=X.copy()[..., ::2])
