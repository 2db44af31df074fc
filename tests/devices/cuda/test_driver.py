"""The CUDA device against a real driver."""

import gc

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from tests import snippets
from tests.harness import assert_close, random
from tests.processes import output_of
from tests.reference.gemm import product
from tests.snippets import SAXPY

pytestmark = pytest.mark.gpu

FORK = """
    import os, warnings, singe_ptx as sp
    warnings.simplefilter("ignore")
    def launch():
        out, matrix = sp.empty((8, 8), "f4"), sp.zeros((8, 8), "bfloat16")
        sp.Launcher("matmul_bf16_f32").run(out, matrix, matrix)
        return out
    {}
    if os.fork():
        os.wait()
    else:
        try:
            print(launch().numpy().sum())
        except sp.DeviceError as error:
            print(error)
"""


@pytest.fixture(scope="module")
def dawdle():
    """Keeps a stream busy for a tenth of a second."""
    body = "mov.u64 %w0, %globaltimer; AGAIN: mov.u64 %w1, %globaltimer; sub.u64 %w1, %w1, %w0;"
    kernel = snippets.launcher(None, body + "setp.lt.u64 %p0, %w1, 100000000; @%p0 bra AGAIN;", target="sm_75")
    return lambda stream: kernel.run(0, grid=1, block=1, stream=stream)


def test_a_jit_error_carries_the_log_and_the_line():
    with pytest.raises(sp.CompileError, match="%nowhere") as raised:
        sp.Launcher.from_ptx(SAXPY.replace("%a, %u, %v;\n    st", "%a, %nowhere, %v;\n    st")).run(
            0, 0, 0, 0, grid=1, block=1
        )
    assert raised.value.line == 24
    assert "ptxas" in raised.value.log


def test_a_stream_waits_for_another(dawdle):
    first, second, saxpy = sp.Stream(), sp.Stream(), sp.Launcher.from_ptx(SAXPY)
    x, y = sp.to_device(np.ones(4, np.float32)), sp.zeros(4, np.float32)
    double, add = (saxpy.bind(x, target, 1, 4, grid=1, block=4) for target in (x, y))
    dawdle(first)
    double.run(first)
    second.wait(first)
    add.run(second)
    assert y.numpy().tolist() == [2] * 4


def test_an_array_dropped_while_its_kernel_is_queued_is_not_reused(dawdle):
    stream, saxpy = sp.Stream(), sp.Launcher.from_ptx(SAXPY)
    x, y = sp.to_device(np.ones(1024, np.float32)), sp.zeros(1024, np.float32)
    saxpy.run(x, y, 0.0, 1024, grid=1, block=1024)
    dawdle(stream)
    saxpy.run(x, y, 1.0, 1024, grid=1, block=1024, stream=stream)
    del x
    others = [sp.zeros(1024, np.float32) for _ in range(8)]
    assert (y.numpy() == 1).all()
    assert not any(other.numpy().any() for other in others)


def test_one_launch_on_two_streams_has_scratch_for_each(gpu):
    lhs, rhs, out = random((515, 515), bfloat16, 1), random((515, 515), bfloat16, 2), sp.empty((515, 515), np.float32)
    launch, streams = (
        sp.Launcher("matmul_bf16_f32").bind(out, sp.to_device(lhs), sp.to_device(rhs)),
        [sp.Stream(), sp.Stream()],
    )
    for stream in streams * 2:
        launch.run(stream)
    assert len({scratch.address for scratch in launch._scratch}) == (2 if launch._program.scratch_bytes else 1)
    assert_close(out.numpy(), product(lhs, rhs), 2e-5)


def test_many_launches_over_many_shapes_leave_memory_flat(gpu):
    out, matrix, matmul = (
        sp.empty((100, 100), np.float32),
        sp.zeros((100, 100), bfloat16),
        sp.Launcher("matmul_bf16_f32"),
    )

    def sweep(rows):
        for m in rows:
            for n in range(1, 101):
                for _ in range(10):
                    matmul.run(out, matrix, matrix, m, n, 100)
        gpu.synchronize()
        gc.collect()
        return len(gc.get_objects()), gpu.memory.used_bytes()

    (objects, device_bytes), (later_objects, later_device_bytes) = sweep(range(1, 101, 2)), sweep(range(2, 101, 2))
    assert later_objects < 1.1 * objects
    assert later_device_bytes <= device_bytes


def test_releasing_memory_gives_it_to_other_libraries():
    script = """
        import singe_ptx as sp
        from cuda.bindings import driver as cu
        sp.zeros(1, "u1")
        sp.empty(2**29, "u1")
        pool, reserved = sp.get_device().memory._pool, cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
        print(int(cu.cuMemPoolGetAttribute(pool, reserved)[1]) >= 2**29)
        sp.get_device().release_memory()
        print(int(cu.cuMemPoolGetAttribute(pool, reserved)[1]))
    """
    assert output_of(script).split() == ["True", "0"]


def test_a_launch_finds_its_context_under_another_or_none():
    script = """
        import numpy as np, singe_ptx as sp
        from cuda.bindings import driver as cu
        from tests.snippets import SAXPY
        x = sp.to_device(np.ones(4, "f4"))
        double = sp.Launcher.from_ptx(SAXPY).bind(x, x, 1, 4, grid=1, block=4)
        double.run()
        other = cu.cuCtxCreate(*[None] * (cu.CUDA_VERSION >= 13000), 0, 0)[1]
        double.run()
        print(int(cu.cuCtxGetCurrent()[1]) == int(other))
        cu.cuCtxSetCurrent(0)
        double.run()
        print(x.numpy().tolist())
    """
    assert output_of(script).splitlines() == ["True", "[8.0, 8.0, 8.0, 8.0]"]


def test_a_generic_torch_stream_is_taken(torch):
    stream, x = torch.Stream("cuda"), torch.ones(4, device="cuda")
    torch.cuda.synchronize()
    sp.Launcher("neg_f32").run(x, x, stream=stream)
    stream.synchronize()
    assert x.tolist() == [-1] * 4


def test_a_fork_before_the_first_launch_works():
    assert output_of(FORK.format("")) == "0.0"


def test_a_fork_after_it_is_told_to_spawn():
    assert "spawn" in output_of(FORK.format("kept = launch()"))


def test_a_faulting_kernel_loses_the_context():
    script = """
        import singe_ptx as sp
        from tests.snippets import SAXPY
        array = sp.zeros(4, "f4")
        sp.Launcher.from_ptx(SAXPY).run(16, 16, 1, 1, grid=1, block=1)
        try:
            sp.get_device().synchronize()
        except sp.DeviceError as error:
            print(error)
    """
    assert "context is lost" in output_of(script)
