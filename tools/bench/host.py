"""What a call costs on the host, beside other ways to launch a kernel."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import singe_ptx as sp

_CALLS = 200  # few enough that the driver's queue never fills, so only the host is timed
_ROUNDS = 31
_START_UP = """
import time
started = time.perf_counter()
import singe_ptx as sp
imported = time.perf_counter()
out, matrix = sp.zeros((256, 256), "float32"), sp.zeros((256, 256), "bfloat16")
out.device.synchronize()
ready = time.perf_counter()
sp.Launcher("matmul_bf16_f32").run(out, matrix, matrix)
out.device.synchronize()
print(imported - started, time.perf_counter() - ready)
"""


def host_costs() -> dict[str, float]:
    """Median seconds of each."""
    calls = dict(_calls())
    rounds = [[_seconds(call) for call in calls.values()] for _ in range(_ROUNDS)]
    costs = {name: statistics.median(times) for name, times in zip(calls, zip(*rounds, strict=True), strict=True)}
    imports, first_calls = zip(*(_start_up() for _ in range(3)), strict=True)
    return costs | {"import singe_ptx": statistics.median(imports), "first call, cold": statistics.median(first_calls)}


def _seconds(call: Callable[[], Any]) -> float:
    call()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(_CALLS):
        call()
    return (time.perf_counter() - started) / _CALLS


def _start_up() -> list[float]:
    environment = os.environ | {"CUDA_CACHE_DISABLE": "1"}
    root = Path(sp.__file__).parent.parent
    output = subprocess.check_output([sys.executable, "-c", _START_UP], cwd=root, env=environment, timeout=120)
    return [float(word) for word in output.split()]


def _calls() -> Iterator[tuple[str, Callable[[], Any]]]:
    from .triton_peer import add

    a, b = torch.randn(2, 256, 256, dtype=torch.bfloat16, device="cuda")
    out, total = torch.empty(256, 256, device="cuda"), torch.empty_like(a)
    matmul = sp.Launcher("matmul_bf16_f32")
    launch = matmul.bind(out, a, b)
    yield "bare cuLaunchKernel", _bare_launch(launch)
    yield "Launch.run", launch.run
    yield "Launcher.run, matmul", partial(matmul.run, out, a, b)
    yield "torch.mm", partial(torch.mm, a, b, out=total)
    if "add_f16" in sp.kernel_names():
        yield "Launcher.run, add", partial(sp.Launcher("add_f16").run, total.half(), a.half(), b.half())
    yield "torch.add", partial(torch.add, a, b, out=total)
    yield "Triton, add", lambda: add[(64,)](total, a, b, a.numel(), BLOCK=1024)


def _bare_launch(launch: sp.Launch) -> Callable[[], Any]:
    """The driver call alone, for the same kernel and arguments."""
    from singe_ptx.devices.cuda.driver import cu

    packet: Any
    (packet,) = launch._program.pack(launch._values, 1)
    config = packet._config
    sides = (config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.blockDimY, config.blockDimZ)
    arguments = (packet._function, *sides, config.sharedMemBytes, config.hStream, packet._table_address, 0)
    bare: Any = partial(cu.cuLaunchKernel, *arguments)
    bare.packet = packet  # its buffers hold the arguments
    return bare
