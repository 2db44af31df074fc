"""What a call costs on the host, beside other ways to launch a kernel."""

import gc
import os
import random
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
from torch.nn import functional

import singe_ptx as sp
from singe_ptx import ops, torch_ops

from .workload import randn
from .workloads.decoder import four_layers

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
    return _medians(calls, rounds) | _new_counts() | _eager_layers() | _medians(_START_UP_NAMES, start_ups)


def _medians(names: Iterable[str], rounds: list[list[float]]) -> dict[str, float]:
    return {name: statistics.median(times) for name, times in zip(names, zip(*rounds, strict=True), strict=True)}


def _seconds(call: Callable[[], Any]) -> float:
    call()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(_CALLS):
        call()
    return (time.perf_counter() - started) / _CALLS


def _new_counts() -> dict[str, float]:
    """Each count of tokens is one that neither side has seen."""
    x, weight = (randn(rows, 4096, dtype=torch.bfloat16) for rows in (8192, 6144))
    sp.warm_up(lambda count: ops.linear(x[:count], weight), range(1, len(x) + 1))
    gc.freeze()  # as the manual tells a server to
    sides: dict[str, Any] = {"ops.linear": ops.linear, "F.linear": functional.linear}
    seen: dict[str, list[float]] = {name: [] for name in sides}
    for count in len(x), *random.Random(0).sample(range(4, len(x)), 400):  # the first makes torch's allocator grow
        rows = x[:count]
        for name, linear in sides.items():
            torch.cuda.synchronize()
            started = time.perf_counter()
            linear(rows, weight)
            seen[name].append(time.perf_counter() - started)
    return {
        f"{name} at a new token count, {kind}": pick(times[1:])
        for kind, pick in (("median", statistics.median), ("the worst of 400", max))
        for name, times in seen.items()
    }


def _eager_layers() -> dict[str, float]:
    """Until the GPU is done, so whichever of it and the host is slower."""

    def seconds(call: Callable[[], Any]) -> float:
        started = time.perf_counter()
        for _ in range(10):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / 10

    case = four_layers("8B", 1, 1, is_eager=True)
    sides = {"ops": case.ours[0].run, "eager PyTorch": case.peer}
    rounds = [[seconds(call) for call in sides.values()] for _ in range(9)]
    return _medians((f"four 8B layers at batch 1 with no graph, {name}" for name in sides), rounds)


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
    yield "torch.add with out=", lambda: torch.add(a, b, out=total)
    yield "Triton, add", lambda: add[(64,)](total, a, b, 65536, BLOCK=1024)
    yield "Launcher.run, matmul, same arrays", lambda: matmul.run(out, a, b)
    yield "Launcher.run, matmul, changing arrays", lambda: matmul.run(next(outs), a, b)
    yield "torch.mm", lambda: torch.mm(a, b, out=total)
    x, norm = a[:1], b[0]
    yield "ops.linear", lambda: ops.linear(x, b)
    yield "torch_ops.linear", lambda: torch_ops.linear(x, b)  # type: ignore[attr-defined]
    yield "F.linear", lambda: functional.linear(x, b)
    yield "ops.rms_norm", lambda: ops.rms_norm(a, norm, 1e-5)
    yield "F.rms_norm", lambda: functional.rms_norm(a, (256,), norm, 1e-5)
    yield "ops.add", lambda: ops.add(a, b)
    yield "a + b", lambda: a + b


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
