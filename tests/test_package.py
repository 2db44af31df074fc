import os

import singe_ptx as sp
from tests.conftest import HAS_GPU
from tests.processes import output_of, python


def test_import_and_a_launcher_touch_no_driver_and_no_extra():
    script = """
        import sys, singe_ptx
        singe_ptx.Launcher("matmul_bf16_f32")
        print(sorted({"cuda.bindings", "torch", "jinja2", "ml_dtypes", "singe_ptx.lint"}.intersection(sys.modules)))
    """
    assert output_of(script) == "[]"


def test_kernel_names_are_sorted():
    assert sp.kernel_names() == sorted(set(sp.kernel_names()))


def test_without_a_gpu_the_emulator_is_the_default_with_one_warning():
    environment = {key: value for key, value in os.environ.items() if key != "SINGE_PTX_DEVICE"}
    script = "import singe_ptx as sp; sp.zeros(1, 'f4'); print(sp.get_device().place)"
    result = python("-W", "always", "-c", script, env=environment | ({"CUDA_VISIBLE_DEVICES": ""} if HAS_GPU else {}))
    assert result.stdout.strip() == "emulator"
    assert result.stderr.count("kernels run on the emulator") == 1


def test_exit_with_live_objects_is_silent():
    script = """
        import singe_ptx as sp
        out, matrix, stream = sp.empty((8, 8), "f4"), sp.zeros((8, 8), "bfloat16"), sp.Stream()
        graph = sp.Graph([sp.Launcher("matmul_bf16_f32").bind(out, matrix, matrix)])
        graph.run(stream)
    """
    assert output_of(script) == ""
