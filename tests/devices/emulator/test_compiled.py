"""What nvcc makes of ordinary kernels runs right, and lints without an error."""

import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import singe_ptx as sp
from singe_ptx.lint import lint_paths
from singe_ptx.source import ptxas
from tests.harness import assert_close, random

KERNELS = """
__constant__ double weights[3] = {0.25, 0.5, 0.25};
__device__ __noinline__ double wave(double x, int which) {
    switch (which) { case 0: return sin(x); case 1: return exp(x); case 2: return erf(x); default: return pow(fabs(x), 1.5); }
}
extern "C" __global__ void waves(const float* x, double* y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        y[i] = weights[i % 3] * wave(x[i], i % 4);
}
extern "C" __global__ void softmax(float* rows, int columns) {
    __shared__ float partial[4];
    float* row = rows + (size_t)blockIdx.x * columns;
    float sum = 0;
    for (int i = threadIdx.x; i < columns; i += 128) sum += row[i] = expf(row[i]);
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    for (int i = threadIdx.x; i < columns; i += 128) row[i] /= partial[0] + partial[1] + partial[2] + partial[3];
}
extern "C" __global__ void medians(const unsigned char* x, int* counts) {
    unsigned char own[9];
    for (int i = 0; i < 9; ++i) {
        int j = i;
        for (; j && own[j - 1] > x[9 * threadIdx.x + i]; --j) own[j] = own[j - 1];
        own[j] = x[9 * threadIdx.x + i];
    }
    atomicAdd(counts + own[4] / 16, 1);
}
"""


@pytest.fixture(scope="module", params=["-lineinfo", "-G"])
def compiled(request, tmp_path_factory):
    nvcc, folder = shutil.which("nvcc", path=Path(ptxas.executable()).parent), tmp_path_factory.mktemp("nvcc")
    if not nvcc or not shutil.which("g++"):
        pytest.skip("needs nvcc and g++")
    (folder / "kernels.cu").write_text(KERNELS)
    subprocess.run([nvcc, "--ptx", "-arch=sm_80", request.param, "kernels.cu"], cwd=folder, check=True)
    return folder / "kernels.ptx"


def test_it_lints_without_an_error(compiled):
    assert lint_paths(compiled, select=["E"]) == []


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
