"""What a call costs on the host, beside other ways to launch a kernel."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle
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
rows, experts = sp.zeros((16384, 2048), "bfloat16"), sp.zeros((8, 2048, 2048), "bfloat16")
sizes = sp.zeros(8, "int32")
calls = {"matmul_bf16_f32": (out, matrix, matrix)}
calls |= {"grouped_gemm_bf16": (sp.to_device(rows), rows, experts, sizes, sizes)}
print(imported - started)
for name, arguments in calls.items():
    out.device.synchronize()
    ready = time.perf_counter()
    sp.Launcher(name).run(*arguments)
    out.device.synchronize()
    print(time.perf_counter() - ready)
"""
_START_UP_NAMES = ("import singe_ptx", "first call of matmul_bf16_f32, cold", "then of the largest grouped_gemm_bf16")


def host_costs() -> dict[str, float]:
    """Median seconds of each."""
    calls = dict(_calls())
    rounds = [[_seconds(call) for call in calls.values()] for _ in range(_ROUNDS)]
    with tempfile.TemporaryDirectory() as bytecode:
        _start_up(bytecode)  # compiles the Python, as an install does
        start_ups = [_start_up(bytecode) for _ in range(3)]
    return _medians(calls, rounds) | _medians(_START_UP_NAMES, start_ups)


def _medians(names: Iterable[str], rounds: list[list[float]]) -> dict[str, float]:
    return {name: statistics.median(times) for name, times in zip(names, zip(*rounds, strict=True), strict=True)}


def _seconds(call: Callable[[], Any]) -> float:
    call()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(_CALLS):
        call()
    return (time.perf_counter() - started) / _CALLS


def _start_up(bytecode: str) -> list[float]:
    environment = os.environ | {
        "CUDA_CACHE_DISABLE": "1",
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    root = Path(sp.__file__).parent.parent
    output = subprocess.check_output([sys.executable, "-c", _START_UP], cwd=root, env=environment, timeout=120)
    return [float(word) for word in output.split()]


def _calls() -> Iterator[tuple[str, Callable[[], Any]]]:
    from .triton_peer import add

    a, b, total, other_total = torch.randn(4, 256, 256, dtype=torch.bfloat16, device="cuda")
    out, other_out = torch.empty(2, 256, 256, device="cuda")
    matmul, our_add = sp.Launcher("matmul_bf16_f32"), sp.Launcher("add_bf16")
    launch, outs, totals = matmul.bind(out, a, b), cycle((out, other_out)), cycle((total, other_total))
    yield "bare cuLaunchKernel", _bare_launch(launch)
    yield "Launch.run", launch.run
    yield "Launcher.run, add, same arrays", lambda: our_add.run(a, b, total)
    yield "Launcher.run, add, changing arrays", lambda: our_add.run(a, b, next(totals))
    yield "torch.add", lambda: torch.add(a, b, out=total)
    yield "Triton, add", lambda: add[(64,)](total, a, b, 65536, BLOCK=1024)
    yield "Launcher.run, matmul, same arrays", lambda: matmul.run(out, a, b)
    yield "Launcher.run, matmul, changing arrays", lambda: matmul.run(next(outs), a, b)
    yield "torch.mm", lambda: torch.mm(a, b, out=total)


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
