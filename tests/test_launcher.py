import inspect
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from tests import snippets
from tests.harness import assert_close, assert_same_bits, poisoned, random
from tests.reference.gemm import product
from tests.snippets import SAXPY

M, N, K = 16, 24, 40
LHS, RHS = random((M, K), bfloat16, 1), random((K, N), bfloat16, 2)
MATMUL = sp.Launcher("matmul_bf16_f32")


def test_given_sizes_make_the_arrays_plain_memory():
    out = poisoned(M * N + 5, np.float32)
    assert MATMUL.run(out, LHS.ravel(), RHS, M, N, K, K, N, N, 0, 0, M * N) is None
    assert_close(out[:-5].reshape(M, N), product(LHS, RHS), 2e-5)
    assert np.isnan(out[-5:]).all()


def test_only_a_host_views_own_elements_come_back():
    whole = np.full((M, N + 3), 7, np.float32)
    MATMUL.run(whole[:, 1:-2], rhs=RHS, lhs=LHS)
    assert_close(whole[:, 1:-2], product(LHS, RHS), 2e-5)
    assert (whole[:, [0, -2, -1]] == 7).all()


def test_bare_addresses():
    out, lhs, rhs = sp.empty((M, N), np.float32), sp.to_device(LHS), sp.to_device(RHS)
    for _ in range(2):
        MATMUL.run(out.pointer, lhs.pointer, rhs.pointer, M, N, K)
    assert_close(out.numpy(), product(LHS, RHS), 2e-5)


def test_help_shows_the_parameters():
    assert list(inspect.signature(MATMUL.run).parameters)[:4] == ["out", "lhs", "rhs", "rows"]


def test_a_launch_explains_and_times_itself():
    out = sp.empty((M, N), np.float32)
    launch = MATMUL.bind(out, sp.to_device(LHS), sp.to_device(RHS))
    assert all(word in launch.explain() for word in ("ptx/gemm/", "grid", "block", "shared memory", "why"))
    assert launch.time() > 0
    assert_close(out.numpy(), product(LHS, RHS), 2e-5)


def test_a_graph_runs_nothing_until_it_is_replayed_and_keeps_its_order():
    x, y, saxpy = sp.to_device(np.ones(4, np.float32)), sp.zeros(4, np.float32), sp.Launcher.from_ptx(SAXPY)
    add, double = (saxpy.bind(source, y, 1, 4, grid=1, block=32) for source in (x, y))
    graph = sp.Graph([add, [double, [add]]])
    assert y.numpy().tolist() == [0] * 4
    graph.run()
    assert y.numpy().tolist() == [3] * 4
    x.copy_from(np.full(4, 2, np.float32))
    stream = sp.Stream()
    graph.run(stream)
    stream.synchronize()
    assert y.numpy().tolist() == [12] * 4


def test_dropped_streams_are_used_again():
    array = sp.zeros(4, np.float32)
    for _ in range(100):
        sp.Launcher("fill").run(array, 1, stream=sp.Stream())
    assert len(array._allocation.streams) < 20


def test_the_owner_of_wrapped_memory_is_held_until_its_work_is_done(monkeypatch):
    owner, stream, held = sp.zeros(4, np.float32), sp.Stream(), []
    monkeypatch.setattr(owner.device, "hold", lambda *arguments: held.append(arguments))
    sp.Launcher("fill").run(sp.DeviceArray.from_pointer(owner.pointer, 4, np.float32, owner=owner), 1, stream=stream)
    assert held == [(owner, stream._handle)]


def test_a_graph_refuses_other_things():
    endless = []
    endless.append(endless)
    for launches in ([], [MATMUL], endless):
        with pytest.raises(sp.ArgumentError, match="Graph: launches"):
            sp.Graph(launches)


def test_one_launcher_from_eight_fresh_threads_loads_its_module_once():
    saxpy, device = sp.Launcher.from_ptx(SAXPY + "// a text that no other test loads\n"), sp.get_device()
    before = device.cache_info()

    def work(scale):
        x, y = sp.to_device(np.ones(8, np.float32)), sp.zeros(8, np.float32)
        for _ in range(20):
            saxpy.run(x, y, float(scale), 8, grid=1, block=32)
        return y.numpy().tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[20 * scale] * 8 for scale in range(8)]
    assert device.cache_info().misses == before.misses + 1


@pytest.mark.parametrize("scale", [2, 2.0, np.float64(2)])
def test_any_real_number_is_a_fine_f32(scale):
    y = np.ones(300, np.float32)
    sp.Launcher.from_ptx(SAXPY, "saxpy").run(np.ones(300, np.float32), y, scale, 300, grid=2, block=256)
    assert (y == 3).all()


def test_a_repeated_call_follows_its_arrays_and_the_sign_of_a_zero():
    body = "ld.param.f32 %r0, [value]; st.global.b32 [%data], %r0;"
    store = snippets.launcher(None, body, parameters=".param .u64 data, .param .f32 value", target="sm_75")
    arrays = [sp.zeros(1, np.float32) for _ in range(2)]
    for index, value in [(0, 1.0), (0, 1.0), (1, 1.0), (1, 2.0), (1, 0.0), (1, -0.0)]:
        arrays[index].copy_from(poisoned(1, np.float32))
        store.run(arrays[index], value, grid=1, block=1)
        assert_same_bits(arrays[index].numpy(), np.float32([value]))


def test_structs_and_untyped_parameters():
    body = "ld.param.b32 %r0, [pair + 4]; ld.param.b32 %r1, [bits]; st.global.v2.b32 [%data], {%r0, %r1};"
    parameters = ".param .u64 data, .param .align 4 .b8 pair[8], .param .b32 bits"
    kernel, data = snippets.launcher(None, body, parameters=parameters, target="sm_75"), np.zeros(2, np.float32)
    kernel.run(data, struct.pack("2f", 1, 5), np.float32(1.5), grid=1, block=1)
    assert data.tolist() == [5, 1.5]
    with pytest.raises(sp.ArgumentError, match="bits: expected an integer or a 32-bit NumPy scalar"):
        kernel.run(data, bytes(8), 1.5, grid=1, block=1)


def test_a_users_text_is_no_template():
    y = np.ones(4, np.float32)
    sp.Launcher.from_ptx("// ${1 / 0} <% if %> <# {{\n" + SAXPY).run(y, y, 1, 4, grid=1, block=4)
    assert (y == 2).all()


def test_a_dash_in_a_comment_is_placed_and_named():
    with pytest.raises(sp.CompileError, match=r"U\+2014") as raised:
        sp.Launcher.from_ptx(SAXPY.replace("ret;\n}", "ret; // done \u2014\n}"))
    assert (raised.value.line, raised.value.column) == (26, 18)


def test_a_version_that_is_too_new_is_named_with_the_highest():
    with pytest.raises(sp.CompileError, match=r"9\.9.*\d\.\d"):
        sp.Launcher.from_ptx(SAXPY.replace("7.0", "9.9")).run(0, 0, 0, 0, grid=1, block=1)
