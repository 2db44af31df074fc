"""Times the emulator and the parser, which need no GPU: `python -m tools.bench.emulator`."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

import singe_ptx as sp
from singe_ptx.source import parser, text

_LINES = (
    "mad.lo.s32 %r1, %r2, 16, %r3;",
    "ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%rd1 + 32];",
    "@%p1 bra $L__BB0_2; // a comment",
    "fma.rn.f32 %f4, %f0, 0f3F800000, %f4;",
)


def _seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    random = np.random.default_rng(0)
    matrix, vector = random.standard_normal((256, 256)).astype(bfloat16), random.standard_normal(10**6, np.float32)
    module = text.from_text("\n".join((".entry k() {", *_LINES * (50_000 // len(_LINES)), "}")))
    work: dict[str, Callable[[], Any]] = {
        f"matmul_bf16_f32 256^3, {arch}": partial(
            sp.Launcher("matmul_bf16_f32", sp.get_device("emulator", arch)).run,
            np.empty((256, 256), np.float32),
            matrix,
            matrix,
        )
        for arch in ("sm_90", "sm_80", "sm_75")
    }
    work["add_f32, a million elements"] = partial(sp.Launcher("add_f32", "emulator").run, vector, vector, vector.copy())
    work["parsing 50,000 lines"] = partial(parser.parse, module)
    print(f"{os.cpu_count()} cores\n\n| Work | First run, s | Later runs, s |\n|---|--:|--:|")
    for name, run in work.items():
        first, *later = (_seconds(run) for _ in range(4))
        print(f"| {name} | {first:.2f} | {statistics.median(later):.2f} |")


if __name__ == "__main__":
    main()
