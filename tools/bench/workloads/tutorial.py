"""The tutorial's three products, from its own text, beside our `linear`."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

import singe_ptx as sp
from singe_ptx import ops
from tools.pages import save_ptx

from ..workload import TOLERANCE, Case, Workload, assert_close, nbytes, poisoned, randn


def _product(name: str, size: int) -> Case:
    a, b = (randn(size, size, dtype=torch.bfloat16, scale=scale) for scale in (1, size**-0.5))
    out, sms = poisoned(size, size, dtype=a.dtype), torch.cuda.get_device_properties().multi_processor_count
    boxes = {"a": (a, 128), "b": (b, 256), "out": (out, 16)}
    maps = {key: sp.TensorMap(array, (rows, 64), 128) for key, (array, rows) in boxes.items()}
    arguments: dict[str, dict[str, Any]] = {
        "naive": {"a": a, "b": b, "out": out, "m": size, "grid": (size // 16,) * 2},
        "tiled": {"a": a, "b": b, "out": out, "grid": (size // 32,) * 2},
        "hopper": {**maps, "m": size, "grid": sms, "dependent": True},
    }
    with tempfile.TemporaryDirectory() as folder:
        save_ptx("docs/tutorial.md", Path(folder))
        kernel = sp.Launcher.from_template(Path(folder, f"{name}.ptx"), TILE=32)
    launch = kernel.bind(n=size, k=size, **arguments[name])
    check = partial(assert_close, out, tolerance=TOLERANCE[a.dtype])
    return Case([launch], partial(ops.linear, a, b), check, nbytes(a, b, out))


WORKLOADS = [
    Workload(f"tutorial {name}.ptx {size}^3", "our linear", partial(_product, name, size), floor)
    for name, size, floor in (("naive", 512, None), ("tiled", 2048, None), ("hopper", 4096, 0.9))
]
