"""A bound call as plain PTX files and launch.json. That format is stored data: docs/own-kernels.md defines it."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..arguments.layout import ALIGNMENT, Layout
from ..devices.protocol import code_of
from ..errors import ArgumentError
from ..kernels.plan import SCRATCH, Late, Pointer, TensorMap
from ..source.ptxas import own_arch
from ..source.syntax import Variable
from .program import Program, Values

FORMAT = 1


def export(program: Program, layouts: Mapping[str, Layout], values: Values, folder: Path) -> None:
    names = {SCRATCH: "scratch"}
    for name, layout in layouts.items():
        if layout.packing:
            raise ArgumentError(f"{name}: expected a plain array; got a QuantizedWeight, whose layout is private")
        names[name] = name
        while names[name] == "scratch" or names[name] in layouts.keys() - {name}:
            names[name] += "_"

    def described(parameter: Variable, argument: Any) -> dict[str, Any]:
        if isinstance(argument, Late):
            argument = Pointer(argument.name) if argument.name in layouts else values[argument.name]
        if isinstance(argument, Pointer):
            return {"pointer": names[argument.name], "offset": argument.offset}
        if isinstance(argument, TensorMap):
            return {"tensor_map": described(parameter, argument.base) | argument.tensor.driver_arguments()}
        return {"bytes": struct.pack(f"<{code_of(parameter)}", argument).hex()}

    files = {f"{i}_{step.code.entry.name[:100]}.ptx": step for i, step in enumerate(program.steps, 1)}
    targets = [own_arch(step.code.source) for step in program.steps] or [f"sm_{program.device.traits.tier}"]
    launch = {
        "format": FORMAT,
        "target": max(targets, key=lambda target: (int(target[3:].rstrip("af")), target)),
        "scratch_bytes": program.scratch_bytes,
        "arrays": {names[name]: _array(layout) for name, layout in layouts.items()},
        "steps": [
            {
                "ptx": file,
                "entry": step.code.entry.name,
                "grid": step.geometry.grid,
                "block": step.geometry.block,
                "cluster": step.cluster,
                "shared_bytes": step.geometry.shared_bytes,
                "dependent": step.geometry.dependent,
                "cooperative": step.geometry.cooperative,
                "arguments": list(map(described, step.code.entry.parameters, step.planned)),
            }
            for file, step in files.items()
        ],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for file, step in files.items():
        (folder / file).write_text(step.code.source.text, encoding="ascii")
    (folder / "launch.json").write_text(json.dumps(launch, indent=1) + "\n", encoding="ascii")


def _array(layout: Layout) -> dict[str, Any]:
    remainder = layout.misalignment
    return {
        "dtype": layout.dtype,
        "shape": layout.shape if layout.known else None,
        "strides": layout.strides if layout.known else None,
        "alignment": remainder & -remainder or ALIGNMENT,
        **({"address_mod_16": remainder} if remainder else {}),
    }
