"""Every kernel, by name."""

import difflib
import importlib
from functools import cache
from pathlib import Path

from ..errors import ArgumentError
from .signature import Kernel


@cache
def families() -> dict[str, list[Kernel]]:
    """Each package here is a family, whose `signatures` module has a table, KERNELS."""
    names = sorted(path.parent.name for path in Path(__file__).parent.glob("*/signatures.py"))
    return {name: importlib.import_module(f"{__package__}.{name}.signatures").KERNELS for name in names}


@cache
def kernels() -> dict[str, Kernel]:
    return {kernel.name: kernel for table in families().values() for kernel in table}


def kernel_names() -> list[str]:
    """The names that `Launcher` takes, sorted."""
    return sorted(kernels())


def find(name: str) -> Kernel:
    if not isinstance(name, str):
        raise ArgumentError(f"name: expected the name of a kernel; got {type(name).__name__}")
    if name not in kernels():
        nearest = difflib.get_close_matches(name[:100].lower(), kernels(), n=3, cutoff=0.5)
        hint = f"did you mean {' or '.join(map(repr, nearest))}?" if nearest else "kernel_names() lists them all"
        raise ArgumentError(f"there is no kernel {name[:100]!r}; {hint}")
    return kernels()[name]
