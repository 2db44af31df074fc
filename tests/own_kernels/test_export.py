"""`Launch.export`, whose format is stored data."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx import weights
from singe_ptx.source import ptxas
from tests import snippets
from tests.harness import poisoned, random
from tests.processes import ROOT

FORMAT_1 = Path(__file__).with_name("launch-format-1.json")


def half(*shape):
    return random(shape, bfloat16, sum(shape))


CALLS = {
    "matmul_bf16_f32": ({"out": poisoned((200, 264), np.float32), "lhs": half(200, 2048), "rhs": half(2048, 264)}, {}),
    "attention": (
        {"q": half(1, 300, 4, 64), "k": half(1, 300, 2, 64), "v": -half(1, 300, 2, 64), "output": half(1, 300, 4, 64)},
        {"causal": True, "scale": 0.2},
    ),
    "conv2d": ({"input": half(2, 64, 9, 9), "weight": half(64, 64, 3, 3), "output": half(2, 64, 7, 7)}, {}),
}


def exported(name, folder, device=None):
    """The call's arrays after it has run. Their contents before that are in the folder."""
    arrays, options = CALLS[name]
    placed = {key: sp.to_device(array, device) for key, array in arrays.items()}
    launch = sp.Launcher(name, device).bind(**placed, **options)
    launch.export(folder)
    for key, array in arrays.items():
        array.tofile(folder / f"{key}.bin")
    launch.run()
    return {key: array.numpy().tobytes() for key, array in placed.items()}


def test_format_1(emulator, tmp_path):
    parameters = (
        ".param .u64 data, .param .u64 scratch, .param .f32 scale, .param .align 64 .b8 map[128], .param .u64 no"
    )
    array = sp.empty((6, 64), np.float16, emulator)
    arguments = array, array[1:, 2::2], 2.0, sp.TensorMap(array[:, 8:], (2, 32), 64), None
    kernel = snippets.launcher(emulator, "", parameters=parameters)
    kernel.bind(*arguments, grid=(4, 3), block=32, cluster=2, shared_bytes=64, dependent=True).export(tmp_path / "a/b")
    assert json.loads((tmp_path / "a/b/launch.json").read_text()) == json.loads(FORMAT_1.read_text())
    assert (tmp_path / "a/b/1_snippet.ptx").read_text() == snippets.module("", parameters=parameters)


def test_an_export_holds_all_that_a_launch_needs(tmp_path):
    device = sp.get_device(arch="sm_80")
    expected, call = exported("matmul_bf16_f32", tmp_path, device), json.loads((tmp_path / "launch.json").read_text())
    arrays = {name: sp.to_device(np.fromfile(tmp_path / f"{name}.bin", np.uint8), device) for name in call["arrays"]}
    memory = arrays | {"scratch": sp.empty(call["scratch_bytes"], np.uint8, device)}
    for step in call["steps"]:
        arguments = (
            bytes.fromhex(each["bytes"]) if "bytes" in each else memory[each["pointer"]][each["offset"] :]
            for each in step["arguments"]
        )
        geometry = {key: step[key] for key in ("grid", "block", "cluster", "shared_bytes", "dependent", "cooperative")}
        sp.Launcher.from_ptx(tmp_path / step["ptx"], step["entry"], device).run(*arguments, **geometry)
    assert {name: array.numpy().tobytes() for name, array in arrays.items()} == expected


def test_a_quantised_weight_is_refused_and_nothing_is_written(tmp_path):
    x, weight = sp.to_device(half(1, 128)), weights.quantize(half(64, 128), "int4")
    with pytest.raises(sp.ArgumentError, match=r"weight: .*QuantizedWeight"):
        sp.Launcher("linear").bind(x, weight, sp.empty((1, 64), bfloat16)).export(tmp_path / "new")
    assert not list(tmp_path.iterdir())


def test_the_c_program_replays_calls(tmp_path):
    """Without a GPU it is only compiled."""
    nvcc, has_gpu = shutil.which("nvcc", path=Path(ptxas.executable()).parent), sp.get_device().place != "emulator"
    if not nvcc or not shutil.which("gcc"):
        pytest.skip("needs nvcc and gcc")
    command = [nvcc, ROOT / "tools/examples/replay.c", "-Xcompiler=-Wall,-Werror", "-o", tmp_path / "replay"]
    subprocess.run([*command, "-lcuda" if has_gpu else "-c"], check=True)
    for name in CALLS if has_gpu else ():
        expected = exported(name, tmp_path / name)
        subprocess.run([tmp_path / "replay", tmp_path / name], check=True)
        assert {key: (tmp_path / name / f"{key}.bin").read_bytes() for key in expected} == expected
