import inspect
import re
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx import ops
from singe_ptx.ops.calling import OPERATIONS, operation
from singe_ptx.ops.front import Array
from tests.harness import assert_close, laid_out, poisoned, random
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


STORAGES = {
    "column-major": np.asfortranarray,
    "stepped": lambda array: np.stack([array, array], -1)[..., 0],
    "padded and misaligned": partial(laid_out, pad=3, offset=1),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("as_matrix", [False, True])
def test_an_input_may_lie_in_any_order(name, storage, as_matrix):
    front, arguments = OPERATIONS[name], arguments_of(name, np.copy)
    for i, (key, value) in enumerate(zip(front.positional, arguments, strict=False)):
        if isinstance(value, np.ndarray):
            is_batched = value.ndim == 3 and re.fullmatch(r"\.\.\.(, \w+)?", front._shapes[key])
            value = value[0] if is_batched and as_matrix else value
            arguments[i] = value if key in UPDATED.get(name, ()) else STORAGES[storage](value)
    before = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    check(name, results_of(getattr(ops, name), name, arguments), from_any, before)


def test_views_that_no_kernel_reads_are_copied():
    a, b = X[0, ::-1, ::2], X[1, :, ::2].T
    np.testing.assert_allclose(ops.matmul(a, b), a @ b, atol=1e-4)
    assert np.array_equal(ops.linear(HALF, WEIGHT, WEIGHT[:, 0]), ops.linear(HALF, WEIGHT, WEIGHT[:, 0].copy()))


@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 4, 24), (3, 24, 5)),
        ((1, 6, 24), (24, 5)),
        ((2, 3, 6, 24), (1, 1, 24, 5)),
        ((6, 24), (3, 24, 5)),
        ((2, 1, 6, 24), (3, 24, 8)),
        ((2, 3, 6, 24), (2, 3, 24, 8)),
        ((24,), (2, 24, 5)),
        ((2, 6, 24), (24,)),
        ((24,), (24,)),
        ((0, 6, 24), (1, 24, 5)),
    ],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "out_dtype"), [(np.float32, None), (bfloat16, np.float16), (np.float64, None)])
def test_matmul_has_numpys_ranks_and_broadcasting(shapes, dtype, out_dtype):
    a, b = (random(shape, dtype, seed) for seed, shape in enumerate(shapes))
    expected = a.astype(np.float64) @ b.astype(np.float64)
    for right in b, b.T.copy().T if b.ndim < 3 else b.mT.copy().mT:
        got = ops.matmul(a, right, out_dtype)
        assert (got.dtype, got.shape) == (out_dtype or dtype, expected.shape)
        assert_close(got, expected, 1e-3 if out_dtype else 2e-5)


TAKING_OUT = [name for name in CALLS if "out" in inspect.signature(getattr(ops, name)).parameters]


@pytest.mark.parametrize("name", TAKING_OUT)
@pytest.mark.parametrize("step", [1, 2], ids=["in place", "with gaps"])
def test_a_result_goes_to_out(name, step):
    first = getattr(ops, name)(*arguments_of(name, np.copy))
    first = first[0] if isinstance(first, tuple) else first
    room = poisoned((*first.shape, step), first.dtype)
    out, gaps = room[..., 0], room[..., 1:].tobytes()
    results = results_of(partial(getattr(ops, name), out=out), name, arguments_of(name, np.copy))
    assert (results[0] if isinstance(results, tuple) else results) is out
    assert room[..., 1:].tobytes() == gaps
    check(name, results, from_any)


def test_out_may_be_an_input_only_where_that_is_safe():
    x, residual = X.copy(), HALF[..., :16].copy()
    assert np.array_equal(ops.neg(x, out=x), -X)
    expected = ops.linear(HALF, WEIGHT, residual=residual)
    assert np.array_equal(ops.linear(HALF, WEIGHT, residual=residual, out=residual), expected)
    assert ops.linear(HALF, WEIGHT, out=np.empty((3, 4, 16), np.float32)).dtype == np.float32
    square, rows = random((24, 24), np.float16), random((24, 48), np.float16)
    for misuse, complaint in [
        (lambda: ops.linear(square, square.copy(), out=square), "out: expected an array that shares no element with x"),
        (
            lambda: ops.grouped_linear(rows[:, ::2], square[None], np.int32([24]), out=rows.reshape(48, 24)[:24]),
            "out: expected an array that shares no element with x",
        ),
        (lambda: ops.neg(X, out=X[0].copy()), r"out: expected f32\[3, 4, 24\]; got f32\[4, 24\]"),
        (lambda: ops.neg(X, out=HALF.copy()), "out: expected f32"),
        (lambda: ops.neg(X, out=np.broadcast_to(X[0], X.shape)), "out: expected an array that may be written"),
        (lambda: ops.topk(X, 2, out=X), "out: there is no such parameter"),
    ]:
        with pytest.raises(sp.ArgumentError, match=complaint):
            misuse()


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda: ops.neg([1.0]), "ops.neg: x: expected an array"),
        (lambda: ops.add(X, WEIGHT.astype(np.float32)), "ops.add: b: expected a shape that broadcasts"),
        (lambda: ops.exp(X.astype(np.float64)), "ops.exp: x: expected dtype f16 or bf16 or f32; got f64"),
        (lambda: ops.matmul(X[0, 0], X), r"ops.matmul: b: expected shape .* with K = 24; got \[3, 4, 24\]"),
        (lambda: ops.matmul(X, X[:2].mT), r"ops.matmul: b: expected leading axes that broadcast with a's \[3\]"),
        (lambda: ops.matmul(X, X.mT, np.float64), "ops.matmul: out_dtype: expected f16 or bf16 or f32"),
        (lambda: ops.matmul(X, HALF.mT), "ops.matmul: b: expected dtype f32"),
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
