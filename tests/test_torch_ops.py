import importlib

import pytest

import singe_ptx as sp
from tests.operations import BIAS, CALLS, HALF, WEIGHT, X, arguments_of, as_tensor, check, from_any, results_of


@pytest.fixture
def torch_ops(torch):
    return importlib.import_module("singe_ptx.torch_ops")


@pytest.fixture
def layer(torch_ops):
    weight, bias = as_tensor(WEIGHT), as_tensor(BIAS)
    return lambda x: torch_ops.softmax(torch_ops.linear(x + 1, weight, bias, "relu")) * 2


@pytest.mark.parametrize("name", CALLS)
def test_each_operator_is_right_and_passes_opcheck(torch, torch_ops, name):
    operator, arguments = getattr(torch_ops, name), tuple(arguments_of(name, as_tensor))
    check(name, results_of(operator, name, arguments), from_any)
    # The schema test compares its inputs with allclose, which torch lacks for fp8.
    utilities = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    torch.library.opcheck(
        getattr(torch.ops.singe_ptx, name).default,
        arguments,
        test_utils=utilities + ["test_schema"] * (name != "linear_fp8"),
    )


def test_compiled_whole_with_dynamic_shapes(torch, layer):
    # For a CPU, Inductor spends a minute compiling C++; the operators are traced just the same without it.
    backend = "aot_eager" if sp.get_device().place == "emulator" else "inductor"
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for x in (as_tensor(HALF), as_tensor(HALF[:2, :3].copy())):
        assert torch.equal(compiled(x), layer(x))


def test_in_a_cuda_graph(gpu, torch, layer):
    x, graph = as_tensor(HALF), torch.cuda.CUDAGraph()
    layer(x)
    with torch.cuda.graph(graph):
        result = layer(x)
    x.normal_()
    graph.replay()
    assert torch.equal(result, layer(x))


def test_asking_for_a_gradient_is_an_error(torch_ops):
    x = as_tensor(X).requires_grad_()
    with pytest.raises(sp.SingeError, match="gelu is for inference"):
        (torch_ops.gelu(x) + x).sum().backward()


def test_forward_mode_is_an_error_too(torch, torch_ops):
    x = as_tensor(X)
    with pytest.raises(sp.SingeError, match="gradient"):
        torch.func.jvp(torch_ops.gelu, (x,), (torch.ones_like(x),))
