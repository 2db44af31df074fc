"""Arrays of other libraries, in both directions and with no copy."""

import gc

import ml_dtypes
import numpy as np
import pytest

import singe_ptx as sp
from tests.harness import assert_close, assert_same_bits, random
from tests.reference.gemm import product
from tests.snippets import SAXPY

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int32]
SLOW = 200_000_000  # cycles for which a stream is kept busy


@pytest.fixture(scope="module")
def saxpy():
    return sp.Launcher.from_ptx(SAXPY)


@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_shares_our_memory_and_keeps_it_alive(torch, dtype):
    host = random((5, 8), dtype, scale=4)
    array = sp.to_device(host)
    tensor = torch.from_dlpack(array[:, 2:6])
    array.copy_from(host[::-1])
    del array
    gc.collect()
    assert str(tensor.dtype) == f"torch.{np.dtype(dtype).name}"
    assert_same_bits(sp.to_device(tensor).numpy(), host[::-1, 2:6].copy())


def test_torch_tensors_as_arguments(torch, place):
    matmul = sp.Launcher("matmul_bf16_f32")
    for _ in range(6):  # the later calls take the quick way, on other addresses
        lhs, weight = (torch.randn(shape, device=place).bfloat16() for shape in ((24, 40), (16, 40)))
        out = torch.full((24, 16), torch.nan, device=place)
        matmul.run(out, lhs, torch.nn.Parameter(weight).T)
        assert_close(out.cpu().numpy(), (lhs.double() @ weight.double().T).cpu().numpy(), 2e-5)
    with pytest.raises(sp.ArgumentError, match=r"out: .*requires grad"):
        matmul.run(out.requires_grad_(), lhs, weight.T)


def test_a_lazily_negated_tensor_is_refused_after_a_plain_one_like_it(torch, place):
    number, out = torch.full((1,), 1j, device=place), torch.zeros(1, device=place)
    plain, negated, relu = number.imag, number.conj().imag, sp.Launcher("relu_f32")
    for _ in range(5):
        relu.run(plain, out)
    with pytest.raises(sp.ArgumentError, match=r"a: .*lazily negated"):
        relu.run(negated, out)


def test_dlpack_alone_is_enough(saxpy):
    class Foreign:
        def __init__(self, array):
            self.array, self.__dlpack_device__ = array, array.__dlpack_device__

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    y = sp.to_device(np.ones(8, np.float32))
    saxpy.run(Foreign(sp.to_device(np.arange(8, dtype=np.float32))), Foreign(y), 2, 8, grid=1, block=32)
    assert y.numpy().tolist() == list(range(1, 17, 2))


def test_we_run_on_torchs_current_stream(gpu, torch, saxpy):
    x, y = torch.zeros(2, 64, device="cuda")
    bound = saxpy.bind(x, y, 1, 64, grid=1, block=64)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
        x.fill_(3)
        for _ in range(2):
            saxpy.run(x, y, 2.0, 64, grid=1, block=64)
        bound.run()
    torch.cuda.synchronize()
    assert y.tolist() == [15] * 64


def test_a_torch_graph_replays_on_new_inputs(gpu, torch):
    lhs, rhs = torch.randn(2, 257, 257, device="cuda").bfloat16()
    out, matmul = torch.empty(257, 257, device="cuda"), sp.Launcher("matmul_bf16_f32")
    matmul.run(out, lhs, rhs)
    graph, doomed = torch.cuda.CUDAGraph(), [sp.zeros(1024, np.float32)]
    with torch.cuda.graph(graph):
        matmul.run(out, lhs, rhs)
        doomed.clear()
        gc.collect()
    for _ in range(2):
        lhs.normal_()
        graph.replay()
        assert_close(out.cpu().numpy(), (lhs.double() @ rhs.double()).cpu().numpy(), 2e-5)


def test_a_tensor_dropped_while_we_use_it_on_another_stream_is_not_reused(gpu, torch, saxpy):
    side, y = torch.cuda.Stream(), torch.zeros(64, device="cuda")
    saxpy.run(y, y, 0.0, 64, grid=1, block=64)
    x = torch.ones(64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW)
    saxpy.run(x, y, 1.0, 64, grid=1, block=64, stream=side)
    del x
    others = [torch.full((64,), 9.0, device="cuda") for _ in range(8)]
    torch.cuda.synchronize()
    assert y.tolist() == [1] * 64
    assert all(other.tolist() == [9] * 64 for other in others)


def test_an_export_waits_for_our_work(gpu, torch, saxpy):
    side, x, y = torch.cuda.Stream(), sp.to_device(np.ones(64, np.float32)), sp.zeros(64, np.float32)
    launch = saxpy.bind(x, y, 5, 64, grid=1, block=64)
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLOW)
    launch.run(side)
    assert torch.from_dlpack(y).tolist() == [5] * 64


def test_cupy_both_ways_on_its_current_stream(cupy, torch, saxpy):
    x, y, stream = cupy.zeros(64, np.float32), sp.zeros(64, np.float32), cupy.cuda.Stream(non_blocking=True)
    shared = cupy.asarray(y)
    assert shared.data.ptr == y.pointer == cupy.from_dlpack(y).data.ptr
    saxpy.run(x, shared, 2.0, 64, grid=1, block=64)
    cupy.cuda.Device().synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(SLOW)
    with stream:
        x.fill(3)
        saxpy.run(x, shared, 2.0, 64, grid=1, block=64)
        assert shared.get().tolist() == [6] * 64


def test_a_cupy_stream_that_was_used_for_an_export_may_be_dropped(cupy):
    array = sp.zeros(64, np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        cupy.from_dlpack(array).fill(2)
    gc.collect()
    assert array.numpy().tolist() == [2] * 64


def test_cupy_takes_and_gives_bf16(cupy):
    host = random((4, 8), ml_dtypes.bfloat16)
    try:
        theirs = cupy.from_dlpack(sp.to_device(host))
    except (BufferError, RuntimeError, TypeError):
        pytest.skip("this CuPy has no bf16")
    assert_same_bits(sp.to_device(theirs).numpy(), host)


@pytest.mark.parametrize("dtype", DTYPES)
def test_jax_both_ways(jax, dtype):
    host = random((5, 8), dtype, scale=4)
    array = sp.to_device(host)
    theirs = jax.dlpack.from_dlpack(array)
    assert theirs.unsafe_buffer_pointer() == array.pointer
    assert_same_bits(sp.to_device(theirs.T).numpy(), host.T.copy())


def test_jax_arrays_are_inputs_only(jax):
    host = random((64, 64), ml_dtypes.bfloat16)
    matrix, out, matmul = jax.numpy.asarray(host) * 2, sp.empty((64, 64), np.float32), sp.Launcher("matmul_bf16_f32")
    matmul.run(out, matrix, matrix)
    assert_close(out.numpy(), 4 * product(host, host), 2e-5)
    with pytest.raises(sp.ArgumentError, match="immutable"):
        matmul.run(jax.numpy.zeros((64, 64)), matrix, matrix)
