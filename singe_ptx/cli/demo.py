"""`singe-ptx demo`: a bf16 product, checked against NumPy and timed."""

import argparse
from typing import Any

import numpy as np

from ..array import empty, to_device
from ..devices import get_device
from ..dtypes import NUMPY
from ..errors import ArgumentError
from ..launcher import Launcher

_TOLERANCE = 2e-5  # for a reduction of up to 4096, and in proportion beyond
_MAX_SIZE = 16384


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("demo", help="run a bf16 matrix product, check it and time it")
    parser.add_argument("--device", help="cuda, cuda:N or emulator")
    parser.add_argument("--size", type=int, help="side of the matrices (default: 4096, or 256 on the emulator)")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    device = get_device(options.device)
    emulated = device.place == "emulator"
    size = options.size if options.size is not None else 256 if emulated else 4096
    if not 1 <= size <= _MAX_SIZE:
        raise ArgumentError(f"--size: expected 1 to {_MAX_SIZE}; got {size}")
    random = np.random.default_rng(0)
    lhs, rhs = (random.standard_normal((size, size), np.float32).astype(NUMPY["bf16"]) for _ in range(2))
    out = empty((size, size), np.float32, device)
    launch = Launcher("matmul_bf16_f32").bind(out, to_device(lhs, device), to_device(rhs, device))
    launch.run()

    exact = lhs.astype(np.float64) @ rhs.astype(np.float64)
    error = float(np.max(np.abs(out.numpy() - exact) / (np.abs(exact) + np.sqrt(np.mean(exact**2)))))
    tolerance = _TOLERANCE * max(1, size / 4096)
    is_right = error <= tolerance
    seconds = launch.time()

    print(f"device   {device.name}" + (": the kernel's PTX ran on the emulator, not on a GPU" if emulated else ""))
    print(f"product  {size} x {size} x {size}, bf16 in and f32 out")
    print("variant  " + "\n         ".join(launch.explain().splitlines()[1:]))
    verdict = "right" if is_right else "WRONG"
    print(f"error    {error:.1e} at worst against NumPy in float64, of {tolerance:.0e} allowed: {verdict}")
    if emulated:
        print(f"speed    {seconds:.2f} s of emulation, which says nothing about a GPU")
    else:
        print(f"speed    {seconds * 1e6:.1f} us, {2e-12 * size**3 / seconds:.0f} TFLOP/s")
    return 0 if is_right else 1
