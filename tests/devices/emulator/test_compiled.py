"""What nvcc makes of ordinary kernels runs right, and lints without an error."""

import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.lint import lint_paths
from singe_ptx.source import ptxas
from tests.harness import assert_close, random

SOURCES = Path(__file__).with_name("cuda")
WHOLE = np.random.default_rng(0).integers(-99, 100, 1024, np.int32)
X = WHOLE[:256]
BYTES, HALVES = (WHOLE[:512].view(each).reshape(2, 256, -1).astype(int) for each in (np.uint8, np.int16))


def packed(parts, dtype):
    return parts.astype(dtype).view(np.int32)[:, 0]


def wmma(m, n, k):
    a, b = np.fmod(WHOLE, 4).reshape(2, -1)
    return 2 * (a[: m * k].reshape(m, k) @ b[: n * k].reshape(n, k).T + 1)


# For each file and kernel, how its output begins.
EXPECTED = {
    "language": {
        "function_pointers": np.where(X & 1, X * X, 2 * X),
        "virtual_calls": np.where(X & 1, X * X, 2 * X),
        "recursion": np.array([0, 1, 1, 2, 3, 5, 8, 13])[X & 7],
        "vector_arguments": np.roll(WHOLE.reshape(-1, 4), -1, 1) + np.array([0, 0, 0, 6]),
        "heap": np.tile(X[X[0] & 1 : 12 : 3] + X[2:12:3], 2),
        "shuffles_across_branches": np.where(X & 1, 3 * X[np.arange(256) ^ 1], X[np.arange(256) ^ 2] - 5),
        "swap_loops": [[each.max(), each.sum(), each.min(), 128] for each in X.reshape(2, -1)],
        "lock": [X[::16].sum(), 0],
        "last_block": [X.sum(), 2],
        "packed_intrinsics": np.column_stack(
            [
                packed(BYTES.sum(0).clip(0, 255), np.uint8),
                packed(abs(HALVES[0] - HALVES[1]), np.uint16),
                packed(HALVES.max(0), np.int16),
                abs(BYTES[0] - BYTES[1]).sum(1),
            ]
        ),
        "halves": 4 * X + 2 * (X & 15),
        "wide_division": (X + 100) * 1024 // 7,
    },
    "groups": {
        "small_tiles": X.reshape(-1, 8).sum(1).repeat(8),
        "large_tiles": X.reshape(-1, 64).sum(1).repeat(64),
        "tile_scan": X.reshape(-1, 16).cumsum(1),
        "partitions": [[warp[warp & 3 == each & 3].sum() for each in warp] for warp in X.reshape(-1, 32)],
        "coalesced": [X[X > 0].sum()],
        "grid_barrier": X[::-1],
        "asynchronous_copy": X.reshape(2, -1)[:, ::-1],
        "barrier_copy": X.reshape(2, -1)[:, ::-1],
        "cluster_exchange": X[::-1],
        **{
            "wmma_{}_{}_{}".format(*shape): wmma(*shape)
            for shape in ((16, 16, 16), (32, 8, 16), (8, 32, 16), (16, 16, 8), (8, 8, 4))
        },
    },
    "blocks": {
        "block_sum": X.reshape(2, -1).sum(1),
        "block_scan": WHOLE.reshape(2, -1).cumsum(1),
        "radix_sort": np.sort(WHOLE.reshape(2, -1)),
        "merge_sort": np.sort(WHOLE.reshape(2, -1)),
        "histogram": [np.bincount(each & 127, minlength=128) for each in X.reshape(2, -1)],
    },
}
OPTIONS = {"grid_barrier": {"cooperative": True}, "cluster_exchange": {"cluster": 2}}
BUILDS = "-O3", "-lineinfo", "-G"


def compile_cuda(name, flag, folder):
    nvcc = shutil.which("nvcc", path=Path(ptxas.executable()).parent)
    if not nvcc or not shutil.which("g++"):
        pytest.skip("needs nvcc and g++")
    subprocess.run([nvcc, "--ptx", "-arch=sm_90", flag, SOURCES / f"{name}.cu"], cwd=folder, check=True)
    return folder / f"{name}.ptx"


@pytest.fixture(scope="module", params=BUILDS[1:])
def compiled(request, tmp_path_factory):
    return compile_cuda("language", request.param, tmp_path_factory.mktemp("nvcc"))


def run(path, name, device):
    y = np.zeros(1024, np.int32)
    sp.Launcher.from_ptx(path, name, device).run(WHOLE, y, grid=2, block=128, **OPTIONS.get(name, {}))
    return y


@pytest.mark.parametrize("flag", BUILDS)
@pytest.mark.parametrize("file", EXPECTED)
def test_each_kernel_lints_and_runs(file, flag, emulator, tmp_path, monkeypatch):
    monkeypatch.setenv("SINGE_PTX_EMULATOR_GLOBAL_RACES", "1")
    path, wrong = compile_cuda(file, flag, tmp_path), []
    assert lint_paths(path, select=["E"]) == []
    devices = {device.place: device for device in (sp.get_device(), emulator) if device.traits.has_wgmma}
    for name, expected in EXPECTED[file].items():
        for place, device in devices.items():
            try:
                if run(path, name, device)[: np.size(expected)].tolist() != np.ravel(expected).tolist():
                    wrong.append(f"{name} is wrong on {place}")
            except sp.DeviceError as error:
                wrong.append(str(error))
    assert not wrong, "\n".join(wrong)


def line_with(text):
    lines = (SOURCES / "language.cu").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_printf(compiled, emulator, capsys):
    run(compiled, "printing", emulator)
    assert capsys.readouterr().out == "-7     8|ff  |-1099511627776 2.50 1.000000e+10 c own te   1%\n"


def test_an_assertion_gives_its_message_line_and_thread(compiled, emulator):
    place = re.escape("block (1, 0, 0), thread (5, 0, 0)") + rf".*language\.cu:{line_with('assert(')}: "
    with pytest.raises(sp.DeviceError, match=place + ".*`THREAD != 133` failed"):
        run(compiled, "asserting", emulator)


def test_a_fault_gives_the_sources_own_line_and_its_caller(compiled, emulator):
    with pytest.raises(sp.DeviceError, match="outside their allocation") as raised:
        run(compiled, "overrunning", emulator)
    assert re.findall(r"language\.cu:(\d+)", str(raised.value)) == [str(line_with("overruns") + i) for i in (0, 1)]


def test_library_functions_in_double(compiled, emulator):
    x, y = random(500, np.float32, scale=5), np.empty(500)
    sp.Launcher.from_ptx(compiled, "waves", emulator).run(x, y, 500, grid=2, block=96)
    waves = math.sin, math.exp, math.erf, lambda value: abs(value) ** 1.5
    exact = [(0.25, 0.5, 0.25)[i % 3] * waves[i % 4](float(value)) for i, value in enumerate(x)]
    np.testing.assert_allclose(y, exact, rtol=1e-15)


def test_shuffles_and_shared_memory(compiled, emulator):
    rows = random((3, 300), np.float32)
    exact = np.exp(rows.astype(np.float64))
    sp.Launcher.from_ptx(compiled, "softmax", emulator).run(rows, 300, grid=3, block=128)
    assert_close(rows, exact / exact.sum(1, keepdims=True), 1e-6)


def test_local_arrays_and_atomics(compiled, emulator):
    x, counts = np.random.default_rng(0).integers(0, 256, (100, 9), np.uint8), np.zeros(16, np.int32)
    sp.Launcher.from_ptx(compiled, "medians", emulator).run(x, counts, grid=1, block=100)
    assert counts.tolist() == np.bincount(np.sort(x)[:, 4] // 16, minlength=16).tolist()
