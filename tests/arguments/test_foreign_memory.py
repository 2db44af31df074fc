"""Arrays whose memory is missing, shorter than they say, or not all of their meaning."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx import ops
from tests.processes import output_of


def resized(nbytes, start=0):
    def spoil(torch, tensor):
        view = torch.cat([tensor.new_zeros(start), tensor])[start:]
        view.untyped_storage().resize_(nbytes)
        return view

    return spoil


SPOILED = {
    "freed": resized(0),
    "freed, at an offset": resized(0, 4),
    "shortened": resized(60),
    "shortened, at an offset": resized(64, 4),
    "fake": lambda torch, tensor: torch._subclasses.FakeTensorMode().from_tensor(tensor),
    "fake, at an offset": lambda torch, tensor: torch._subclasses.FakeTensorMode().from_tensor(tensor.repeat(2)[16:]),
    "functionalised": lambda torch, tensor: torch._to_functional_tensor(tensor),
    "all zeros": lambda torch, tensor: torch._efficientzerotensor(16, device=tensor.device),
    "meta": lambda torch, tensor: tensor.to("meta"),
    "sparse": lambda torch, tensor: tensor.to_sparse(),
}
CALLERS = {
    "launcher": lambda launcher, x, out: launcher.run(x, out),
    "ops": lambda launcher, x, out: out.copy_(ops.neg(x)),
}


@pytest.mark.parametrize("kind", SPOILED)
@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("earlier_calls", [0, 1, 4])
def test_a_tensor_without_all_its_memory_is_refused(torch, place, kind, caller, earlier_calls):
    launcher, x, out = sp.Launcher("neg_f32"), torch.ones(16, device=place), torch.zeros(16, device=place)
    for _ in range(earlier_calls):
        CALLERS[caller](launcher, x, out)
    with pytest.raises(sp.ArgumentError):
        CALLERS[caller](launcher, SPOILED[kind](torch, x), out)
    assert out.tolist() == [-1 if earlier_calls else 0] * 16


@pytest.mark.parametrize("nbytes", [0, 60])
def test_storage_that_shrinks_between_two_calls_is_noticed(torch, place, nbytes):
    launcher, x, out = sp.Launcher("neg_f32"), torch.ones(16, device=place), torch.zeros(16, device=place)
    for _ in range(4):
        launcher.run(x, out)
    out.untyped_storage().resize_(nbytes)
    with pytest.raises(sp.ArgumentError, match=r"out: expected .*storage"):
        launcher.run(x, out)


def test_a_distributed_tensor_is_told_what_to_pass(torch):
    script = """
        import torch, torch.distributed as dist, singe_ptx as sp
        from torch.distributed.tensor import DTensor, init_device_mesh
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        try:
            sp.to_device(DTensor.from_local(torch.ones(4, 4), init_device_mesh("cpu", (1,)))[1:])
        except sp.ArgumentError as error:
            print(error)
        dist.destroy_process_group()
    """
    assert "to_local()" in output_of(script)


def test_a_numpy_view_past_its_memory_is_refused():
    whole = np.ones(16, np.float32)
    for shape, strides in ((17,), (4,)), ((2,), (-4,)):
        with pytest.raises(sp.ArgumentError, match="within the 64 bytes"):
            ops.sum(np.lib.stride_tricks.as_strided(whole, shape, strides))
    assert ops.sum(np.lib.stride_tricks.as_strided(whole, (3, 16), (0, 4))) == 48


def test_a_cupy_view_past_its_memory_is_refused(cupy):
    with pytest.raises(sp.ArgumentError, match="within the"):
        ops.sum(cupy.lib.stride_tricks.as_strided(cupy.ones(16, "f4"), (2**20,), (4,)))


def test_an_interface_that_leads_out_of_device_memory_is_refused(gpu):
    array = sp.zeros(16, "f4")
    for change in {"data": (0, False)}, {"shape": (2**44,), "strides": None}:
        with pytest.raises(sp.ArgumentError, match="device"):
            ops.sum(SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | change))


def test_masked_values_are_never_counted():
    with pytest.raises(sp.ArgumentError, match="masked"):
        ops.sum(np.ma.array(np.float32([1, 2]), mask=[0, 1]))
    assert ops.sum(np.ma.array(np.float32([1, 2]))) == 3


def make_fx(**options):
    return lambda torch, function, x: torch.fx.experimental.proxy_tensor.make_fx(function, **options)(x)


TRACERS = {
    "make_fx": make_fx(),
    "before dispatch": make_fx(pre_dispatch=True),
    "jit": lambda torch, function, x: torch.jit.trace(function, x),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_never_leaves_a_launch_out(torch, place, tracer):
    torch_ops, x = importlib.import_module("singe_ptx.torch_ops"), torch.ones(4, device=place)
    launcher, out = sp.Launcher("neg_f32"), torch.zeros(4, device=place)
    for function in lambda x: ops.neg(x), lambda x: launcher.run(x, out) or out:
        for _ in range(4):
            function(x)
        with pytest.raises(sp.ArgumentError, match="torch_ops"):
            TRACERS[tracer](torch, function, x)
    assert TRACERS[tracer](torch, lambda x: torch_ops.neg(x), x)(3 * x).tolist() == [-3] * 4


@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiling_ops_names_torch_ops(torch, place, fullgraph):
    torch._dynamo.reset()
    with pytest.raises(Exception, match=r"call singe_ptx\.torch_ops\.neg"):
        torch.compile(lambda x: ops.neg(x + 1), backend="eager", fullgraph=fullgraph)(torch.ones(4, device=place))
