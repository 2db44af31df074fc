import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops
from tests.operations import CALLS, HALF, WEIGHT, X, arguments_of, as_tensor, check, from_any


def check_kind(name, convert):
    arguments = arguments_of(name, convert)
    results = getattr(ops, name)(*arguments)
    assert all(type(each) is type(arguments[0]) for each in (results if isinstance(results, tuple) else [results]))
    check(name, results, from_any)


def test_every_operation_has_a_call():
    assert sorted(CALLS) == ops.__all__


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("convert", [np.asarray, sp.to_device], ids=["numpy", "ours"])
def test_the_result_is_right_and_of_the_callers_kind(name, convert):
    check_kind(name, convert)


@pytest.mark.parametrize("name", [name for name in CALLS if "fp8" not in name])
def test_cupy(cupy, name):
    check_kind(name, cupy.asarray)


@pytest.mark.parametrize("name", CALLS)
def test_jax(jax, name):
    check_kind(name, jax.numpy.asarray)


def test_views_that_no_kernel_reads_are_copied():
    a, b = X[0, ::-1, ::2], X[1, :, ::2].T
    np.testing.assert_allclose(ops.matmul(a, b), a @ b, atol=1e-4)
    assert np.array_equal(ops.linear(HALF, WEIGHT, WEIGHT[:, 0]), ops.linear(HALF, WEIGHT, WEIGHT[:, 0].copy()))


def test_a_batch_of_products():
    np.testing.assert_allclose(ops.matmul(X, X.transpose(0, 2, 1)), X @ X.transpose(0, 2, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda: ops.add(X, 1), "ops.add: b: expected an array"),
        (lambda: ops.add(X, WEIGHT.astype(np.float32)), "ops.add: broadcast_add_f32: "),
        (lambda: ops.exp(X.astype(np.float64)), "ops.exp: expected dtype f16 or bf16 or f32; got f64"),
        (lambda: ops.matmul(X[0, 0], X), r"ops.matmul: a: expected shape \[M, K\]"),
        (lambda: ops.sum(X, 3), "ops.sum: expected an axis"),
        (lambda: ops.linear(HALF, WEIGHT, activation="swish"), "act: expected one of"),
        (lambda: ops.conv1d(X, X[:2, :, :3], stride=0), "expected a stride"),
    ],
)
def test_misuse_is_an_argument_error(misuse, complaint):
    with pytest.raises(sp.ArgumentError, match=complaint):
        misuse()


def test_a_gradient_is_never_dropped_in_silence(torch):
    x = as_tensor(X).requires_grad_()
    with pytest.raises(sp.ArgumentError, match="gradient"):
        ops.relu(x)
    with torch.no_grad():
        assert torch.equal(ops.relu(x), x.relu())
