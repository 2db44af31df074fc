"""`singe-ptx list`, `show` and `export`: the kernels and their PTX. None of them needs a GPU."""

import argparse
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..devices.traits import TIERS
from ..errors import ArgumentError
from ..kernels import registry
from ..kernels.plan import Step
from ..kernels.signature import REQUIRED, Kernel
from ..kernels.variants import distinct, sample_steps


def add_commands(commands: Any) -> None:
    listing = commands.add_parser("list", help="list the kernels, with their families and summaries")
    listing.add_argument("pattern", nargs="?", help="a family, or a part of a name, with * as a wildcard")
    listing.set_defaults(run=_list)
    show = commands.add_parser("show", help="show a kernel's signature and PTX files")
    show.add_argument("name")
    show.add_argument("--ptx", action="store_true", help="print one variant as plain PTX that ptxas takes")
    show.add_argument("--variant", type=int, default=1, help="which of the listed variants --ptx prints (default: 1)")
    show.set_defaults(run=_show)
    export = commands.add_parser("export", help="write every kernel's variants as plain PTX")
    export.add_argument("folder", type=Path)
    export.set_defaults(run=_export)
    for parser in (show, export):
        parser.add_argument("--arch", choices=[f"sm_{tier}" for tier in TIERS], default="sm_90")


def _steps(kernel: Kernel, options: argparse.Namespace) -> list[Step]:
    return distinct(sample_steps(kernel, int(options.arch.removeprefix("sm_"))))


def _list(options: argparse.Namespace) -> int:
    """A program that reads the whole list gets bare names."""
    if options.pattern is None and not sys.stdout.isatty():
        print("\n".join(registry.kernel_names()))
        return 0
    pattern = (options.pattern or "").lower()
    found = [
        (kernel.name, family, kernel.summary)
        for family, kernels in registry.families().items()
        for kernel in kernels
        if pattern == family or fnmatchcase(kernel.name, f"*{pattern}*")
    ]
    if not found:
        raise ArgumentError(
            f"no kernel's name has {options.pattern!r}; the families are {', '.join(registry.families())}"
        )
    width = max(len(name) for name, *_ in found)
    print("\n".join(f"{name:{width}}  {family:9}  {summary}" for name, family, summary in sorted(found)))
    return 0


def _shown(default: Any) -> str:
    if default is REQUIRED:
        return ""
    return "optional" if default is None else f"= {default!r}"


def _show(options: argparse.Namespace) -> int:
    kernel = registry.find(options.name)
    steps = _steps(kernel, options)
    if options.ptx:
        if not 1 <= options.variant <= len(steps):
            raise ArgumentError(f"--variant: expected 1 to {len(steps)}; got {options.variant}")
        print(steps[options.variant - 1].variant.code().source.text, end="")
        return 0
    print(f"{kernel.name}: {kernel.summary}\n\nParameters")
    for parameter in kernel.parameters:
        print(f"  {parameter.name:26}{parameter.annotation:22}{_shown(parameter.default)}".rstrip())
    print(f"\nVariants on {options.arch}")
    for number, step in enumerate(steps, 1):
        print(f"{number:4}  {step.variant}")
    return 0


def _export(options: argparse.Namespace) -> int:
    """NAME.ptx is what `show NAME --ptx` prints, and NAME.2.ptx its second variant."""
    options.folder.mkdir(parents=True, exist_ok=True)
    counts: Counter[str] = Counter()
    for name, kernel in registry.kernels().items():
        for number, step in enumerate(_steps(kernel, options), 1):
            file = options.folder / (f"{name}.ptx" if number == 1 else f"{name}.{number}.ptx")
            file.write_text(step.variant.code().source.text, encoding="ascii")
            counts[name] += 1
    print(f"wrote {counts.total()} variants of {len(counts)} kernels to {options.folder}")
    return 0
