"""Expands the variants that planners can choose, lints them, and assembles each for the GPUs it may run on.

The variants are those of each kernel's samples, and a share of those that real models' layers reach. Matrix kernels are
also assembled with the ptxas of the oldest driver that we support.
"""

import argparse
import fnmatch
import random
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

if not __package__:  # run as a script
    sys.path.insert(0, str(Path(__file__).parent.parent))

from singe_ptx.devices.protocol import ParameterBlock
from singe_ptx.devices.traits import ARCHITECTURES, TIERS, Traits
from singe_ptx.errors import SingeError
from singe_ptx.kernels import registry
from singe_ptx.kernels.plan import Late, Pointer, Step, TensorMap
from singe_ptx.kernels.variants import SAMPLE_SM_COUNT, all_steps, covering, distinct, sample_steps
from singe_ptx.lint.linter import assemble_source, lint_source
from singe_ptx.source import ptxas
from singe_ptx.source.syntax import Variable
from tools.layers import layer_steps

_MATRIX_FILES = re.compile("mma|fma|few_rows|implicit|attention")


def steps_for(arch: int, patterns: list[str], every_layer: bool) -> list[Step]:
    kernels = [kernel for name, kernel in registry.kernels().items() if any(fnmatch.fnmatch(name, p) for p in patterns)]
    sampled = all_steps(arch) if patterns == ["*"] else (step for each in kernels for step in sample_steps(each, arch))
    of_layers = distinct(layer_steps(kernels, arch)) if arch in (80, 90) else []
    random.Random(0).shuffle(of_layers)
    chosen = covering(distinct(sampled))
    return distinct([*chosen, *of_layers]) if every_layer else covering([*chosen, *of_layers])


def argument_faults(step: Step) -> Iterator[str]:
    """Where what the plan passes does not fit what the entry declares."""
    entry, packed = step.variant.code().entry, []
    for parameter, argument in zip(entry.parameters, step.ordered_arguments(), strict=True):
        if not _fits(parameter, argument):
            yield f"the parameter {parameter.name} (.{parameter.type}) cannot take {argument!r}"
            return
        packed.append(bytes(128) if isinstance(argument, TensorMap) else 0 if isinstance(argument, tuple) else argument)
    ParameterBlock.of(entry).format.pack(*packed)


def _fits(parameter: Variable, argument: object) -> bool:
    if isinstance(argument, TensorMap):
        return parameter.nbytes == 128 and parameter.alignment >= 64
    if isinstance(argument, bytes):
        return bool(parameter.dimensions) and parameter.nbytes == len(argument)
    if parameter.dimensions:
        return False
    if isinstance(argument, Pointer):
        return parameter.type == "u64"
    if parameter.type in ("b64", "s32"):  # the bytes of an "element" scalar, a number for an index array, or any other
        return isinstance(argument, Late | int)
    return parameter.type.startswith("f") == isinstance(argument, Late | float)


def faults_of(step: Step, arch: int, old_ptxas: str | None) -> tuple[list[str], str]:
    """What is wrong with a step on one architecture, and the resources that it uses there."""
    try:
        source, entry = step.variant.code().source, step.variant.code().entry
        faults = list(argument_faults(step))
        target = f"sm_{arch}a" if ptxas.own_arch(source).endswith("a") else f"sm_{arch}"
        assembly = assemble_source(source, target, old_ptxas)
        # Warnings count too: a serialised wgmma and an ignored setmaxnreg are reported as no more than that.
        faults += map(str, assembly.findings + (lint_source(source) if arch in TIERS and not old_ptxas else []))
        for used in assembly.resources:
            if used.spill_bytes or used.stack_bytes:
                faults.append(f"{used.spill_bytes} bytes of spills, and {used.stack_bytes} of stack")
            Traits.of(arch, SAMPLE_SM_COUNT).check(entry.name, step.geometry(), used.shared_bytes, entry.tuning)
        return faults, ", ".join(f"{used.registers} registers" for used in assembly.resources)
    except SingeError as error:
        return [str(error)], ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="kernel names, with * as a wildcard")
    parser.add_argument("--arch", type=int, nargs="+", choices=ARCHITECTURES, default=ARCHITECTURES)
    parser.add_argument("--jobs", type=int, help="processes (default: one a core)")
    parser.add_argument("--verbose", action="store_true", help="list every variant with its register count")
    parser.add_argument("--every-layer", action="store_true", help="all the variants that the layers reach")
    options = parser.parse_args()

    started, failed = time.perf_counter(), 0
    old_ptxas = ptxas.from_wheel(12)
    if not old_ptxas:
        parser.error("the ptxas of CUDA 12 is missing: run `pip install '.[dev]'`")
    work = [
        (step, arch, program)
        for arch in options.arch
        for step in steps_for(arch, options.patterns, options.every_layer)
        for program in (None, old_ptxas)
        if not program or (arch in (80, 90) and _MATRIX_FILES.search(step.variant.file))
    ]
    if not work:
        parser.error("no kernel has such a name")
    with ProcessPoolExecutor(options.jobs) as pool:
        results = pool.map(faults_of, *zip(*work, strict=True))
        for (step, arch, program), (faults, resources) in zip(work, results, strict=True):
            failed += bool(faults)
            if faults or options.verbose:
                heading = f"sm_{arch}{', CUDA 12' if program else ''} {step.variant}: {resources}"
                print(heading, *faults[:10], sep="\n    ", flush=True)
    print(f"assembled {len(work)} variants in {time.perf_counter() - started:.0f} s; {failed} with faults")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
