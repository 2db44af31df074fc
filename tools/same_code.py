"""Shows which calls a change of the templates or planners has altered, by hashing their machine code and launches.

Record before the change and compare after it. The calls are each kernel's samples and the layers of real models.
"""

import argparse
import fnmatch
import hashlib
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from elftools.elf.elffile import ELFFile

from singe_ptx.devices.traits import TIERS, Traits
from singe_ptx.errors import SingeError
from singe_ptx.kernels import registry
from singe_ptx.kernels.call import Call
from singe_ptx.kernels.plan import Plan, Step, Variant
from singe_ptx.kernels.variants import SAMPLE_SM_COUNT
from singe_ptx.source import ptxas
from tools.layers import layer_calls

_CACHE = Path(__file__).parent.parent / "build" / "machine-code"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def machine_code(variant: Variant) -> str:
    """A hash of the instructions alone, so that the names of the entry and of registers do not count."""
    source = variant.code().source
    remembered = _CACHE / _digest(ptxas.executable(), re.sub(r"//.*", "", source.text).split())
    if not remembered.exists():
        assembly = ptxas.assemble(source)
        if not assembly.succeeded:
            raise SingeError(f"{variant} does not assemble: {assembly.messages[0].text}")
        sections = ELFFile(io.BytesIO(assembly.cubin)).iter_sections()
        _CACHE.mkdir(parents=True, exist_ok=True)
        remembered.write_text(_digest([each.data() for each in sections if each.name.startswith(".text")]))
    return remembered.read_text()


def _plans(patterns: list[str], archs: list[int]) -> Iterator[tuple[str, Plan]]:
    samples = [(name, sample) for name, kernel in registry.kernels().items() for sample in kernel.samples()]
    numbers: Counter[str] = Counter()
    for name, sample in (*samples, *layer_calls()):
        numbers[name] += 1
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            kernel = registry.find(name)
            for arch in archs:
                plan = kernel.plan(Call(kernel, sample).describe(), Traits.of(arch, SAMPLE_SM_COUNT))
                yield f"{name}, call {numbers[name]}, sm_{arch}", plan


def hashes(patterns: list[str], archs: list[int]) -> dict[str, dict[str, str]]:
    plans = dict(_plans(patterns, archs))
    variants = list({step.variant for plan in plans.values() for step in plan.steps})
    with ProcessPoolExecutor() as pool:
        code = dict(zip(variants, pool.map(machine_code, variants, chunksize=8), strict=True))

    def launch(step: Step) -> object:
        return step.geometry(), step.ordered_arguments()

    return {
        call: {
            "files": " ".join(dict.fromkeys(step.variant.file for step in plan.steps)),
            "code": _digest([code[step.variant] for step in plan.steps]),
            "launch": _digest(plan.scratch_bytes, [launch(step) for step in plan.steps]),
        }
        for call, plan in plans.items()
    }


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.same_code", description=__doc__)
    parser.add_argument("action", choices=("record", "compare"))
    parser.add_argument("file", type=Path, help="the record, as JSON")
    parser.add_argument("patterns", nargs="*", default=["*"], help="kernel names, with * as a wildcard")
    parser.add_argument("--arch", type=int, nargs="+", choices=TIERS, default=[80, 90])
    options = parser.parse_args(arguments)
    now = hashes(options.patterns, options.arch)
    if options.action == "record":
        options.file.write_text(json.dumps(now, indent=1))
        print(f"recorded {len(now)} calls")
        return 0
    before = json.loads(options.file.read_text())
    common, changed = [call for call in now if call in before], dict[str, list[str]]()
    for call in common:
        if parts := [part for part in ("code", "launch") if now[call][part] != before[call][part]]:
            changed.setdefault(f"{' and '.join(parts)} of {now[call]['files']}", []).append(call)
    for what, calls in changed.items():
        print(f"{what}: {len(calls)} call(s), such as {calls[0]}")
    print(f"{len(common) - sum(map(len, changed.values()))} of {len(common)} recorded calls are unchanged")
    return int(bool(changed))


if __name__ == "__main__":
    sys.exit(main())
