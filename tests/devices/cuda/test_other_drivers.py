"""Old drivers, GPUs without memory pools, and second GPUs, against a mock driver."""

from textwrap import dedent

import pytest

from tests.processes import output_of

cu = pytest.importorskip("cuda.bindings.driver")

# Odd sizes, so that the product needs scratch memory.
PRODUCT = """
def product(device=None):
    out, matrix = sp.empty((99, 99), "f4", device), sp.zeros((99, 99), "bfloat16", device)
    return sp.Launcher("matmul_bf16_f32"), (out, matrix, matrix)
"""


def with_mock(script, **settings):
    opening = "import numpy as np, singe_ptx as sp\nfrom tests.devices.cuda.mock_driver import install\n"
    body = "".join(f"    {line}\n" for line in dedent(script).splitlines())
    ending = "except sp.SingeError as error:\n    print(error)"
    return output_of(f"{opening}mock = install(**{settings!r})\n{PRODUCT}\ntry:\n{body}{ending}")


@pytest.mark.parametrize(("version", "name"), [(11080, "11.8"), (12000, "12.0"), (12010, "12.1")])
def test_too_old_a_driver_is_told_the_cause_and_the_cure(version, name):
    message = with_mock("sp.get_device()", version=version)
    assert f"has CUDA {name}, and the kernels need the PTX compiler of 12.2" in message
    assert "install driver 535" in message


@pytest.mark.parametrize(("version", "is_dependent"), [(12020, False), (12030, True)])
def test_launches_are_dependent_only_where_a_graph_can_capture_that(version, is_dependent):
    script = "matmul, arrays = product(); sp.Graph([matmul.bind(*arrays)]); print(set(mock.launches))"
    assert with_mock(script, version=version) == str({(0, is_dependent)})


@pytest.mark.skipif(cu.CUDA_VERSION < 13000, reason="needs bindings that are newer than a driver that we support")
def test_bindings_that_ask_for_a_missing_entry_point_get_the_pip_command():
    message = with_mock(
        "matmul, arrays = product(); matmul.bind(*arrays).time()", version=12040, missing=["cuEventElapsedTime"]
    )
    assert "pip install 'cuda-python==12.*'" in message


def test_without_memory_pools_calls_work_and_memory_comes_back():
    script = """
        print(sp.to_device(np.arange(3)).numpy().tolist())
        matmul, arrays = product()
        matmul.run(*arrays)
        held = set(mock.allocations)
        matmul.run(*arrays)
        print(len(held), held == set(mock.allocations))
        sp.Graph([matmul.bind(*arrays)]).run()
        del arrays
        sp.get_device().release_memory()
        print(len(mock.launches), len(mock.allocations))
    """
    assert with_mock(script, has_pools=False).splitlines() == ["[0, 1, 2]", "3 True", "9 0"]


def test_without_memory_pools_a_captured_call_keeps_its_scratch_to_itself():
    script = """
        (matmul, arrays), stream = product(), sp.Stream()
        mock.capturing.add(stream._handle)
        matmul.run(*arrays, stream=stream)
        mock.capturing.clear()
        captured = set(mock.allocations)
        matmul.run(*arrays, stream=stream)
        print(len(mock.allocations) - len(captured))
        sp.get_device().release_memory()
        print(set(mock.allocations) == captured)
    """
    assert with_mock(script, has_pools=False).splitlines() == ["1", "True"]


def test_a_call_on_a_second_gpu_runs_there_and_leaves_the_current_one():
    script = """
        sp.zeros(1, "f4")
        before, (matmul, arrays) = mock.context, product("cuda:1")
        for _ in range(3):
            matmul.run(*arrays)
        print({gpu for gpu, _ in mock.launches}, mock.context == before)
        matmul.run(arrays[0], *product()[1][1:])
    """
    ran, refusal = with_mock(script, gpus=2).splitlines()
    assert ran == "{1} True"
    assert "expected an array on cuda:1, like out; got one on cuda:0" in refusal


def test_any_librarys_array_is_copied_to_another_gpu():
    script = """
        from types import SimpleNamespace
        ours = sp.to_device(np.arange(4), "cuda:0")
        for array in ours, SimpleNamespace(__cuda_array_interface__=ours.__cuda_array_interface__):
            copy = sp.to_device(array, "cuda:1")
            print(copy.device.place, mock.allocations[copy.pointer].gpu, copy.numpy().tolist())
    """
    assert with_mock(script, gpus=2).splitlines() == ["cuda:1 1 [0, 1, 2, 3]"] * 2
