import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx import ops
from singe_ptx.ops.calling import operation
from singe_ptx.ops.front import Array
from tests.operations import CALLS, HALF, UPDATED, WEIGHT, X, arguments_of, as_tensor, check, from_any, results_of


def check_kind(name, convert):
    arguments = arguments_of(name, convert)
    results = results_of(getattr(ops, name), name, arguments)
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


@pytest.mark.parametrize("name", [name for name in CALLS if name not in UPDATED])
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
        (lambda: ops.add(X, WEIGHT.astype(np.float32)), "ops.add: b: expected a shape that broadcasts"),
        (lambda: ops.exp(X.astype(np.float64)), "ops.exp: x: expected dtype f16 or bf16 or f32; got f64"),
        (lambda: ops.matmul(X[0, 0], X), r"ops.matmul: a: expected shape \[M, K\]"),
        (lambda: ops.sum(X, 3), "ops.sum: axis: expected an axis"),
        (lambda: ops.linear(HALF, WEIGHT, activation="swish"), "activation: expected one of"),
        (lambda: ops.conv1d(X, X[:2, :, :3], stride=0), "expected a stride"),
    ],
)
def test_misuse_is_an_argument_error(misuse, complaint):
    with pytest.raises(sp.ArgumentError, match=complaint):
        misuse()


def test_scales_and_gates_of_another_shape_are_refused():
    x, x_scales, weight, weight_scales = CALLS["linear_fp8"][0]
    hidden, experts, choices, gates = CALLS["moe_linear"][0]
    for misuse, complaint in [
        (lambda: ops.linear_fp8(x, x_scales, weight, x_scales), r"weight_scales: expected shape \[N/128, K/128\]"),
        (lambda: ops.linear_fp8(x, x_scales[:2], weight, weight_scales), "x_scales: .* with M = 5 and K = 256"),
        (lambda: ops.linear_fp8(x, x_scales.T.copy(), weight, weight_scales), "x_scales: expected shape"),
        (lambda: ops.moe_linear(hidden, experts, choices, np.tile(gates, 2)), "gates: expected shape"),
    ]:
        with pytest.raises(sp.ArgumentError, match=complaint):
            misuse()
    check("linear_fp8", ops.linear_fp8(x, x_scales.ravel(), weight, weight_scales.ravel()), from_any)
    check("moe_linear", ops.moe_linear(hidden, experts, choices, gates.ravel()), from_any)


def test_a_function_cannot_leave_a_shape_undeclared():
    def careless(x: Array, weight: Array) -> Array:
        return x

    with pytest.raises(TypeError, match="must declare the shape of each"):
        operation(x="...")(careless)


def test_a_narrow_numpy_scalar_does_not_wrap():
    x, weight = np.ones((1, 1, 200), np.float32), np.ones((1, 1, 3), np.float32)
    assert ops.conv1d(x, weight, padding=np.uint8(100)).shape == (1, 1, 398)


def test_a_filter_longer_than_the_padded_input_is_refused():
    x, weight = np.ones((1, 1, 2, 2), np.float32), np.ones((1, 1, 3, 3), np.float32)
    for misuse in lambda: ops.conv1d(x[0, :, :1], weight[0, :, :1]), lambda: ops.conv2d_gelu(x, weight, x[0, 0, 0, :1]):
        with pytest.raises(sp.ArgumentError, match="weight: expected a filter within the padded input's 2"):
            misuse()


@pytest.mark.parametrize("rows", [1, 32])
def test_the_largest_f32_inputs_stay_finite(rows):
    x = np.full((rows, 16), np.finfo(np.float32).min)
    np.testing.assert_allclose(ops.linear(x, (0.5 * np.eye(16)).astype(bfloat16)), x / 2, rtol=1e-4)


def test_a_gradient_is_never_dropped_in_silence(torch):
    x = as_tensor(X).requires_grad_()
    with pytest.raises(sp.ArgumentError, match="gradient"):
        ops.relu(x)
    with torch.no_grad():
        assert torch.equal(ops.relu(x), x.relu())
