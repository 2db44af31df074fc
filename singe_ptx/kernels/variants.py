"""The variants that planners can choose, found by planning each kernel's samples."""

from collections.abc import Iterable, Iterator
from itertools import combinations_with_replacement

from ..devices.traits import Traits
from . import registry, strided_copy
from .call import Call
from .packed import loading
from .plan import Step, Variant
from .pointwise.signatures import OF_VIEWS
from .signature import Kernel

SAMPLE_SM_COUNT = 132


def sample_steps(kernel: Kernel, arch: int) -> Iterator[Step]:
    """The steps of the plans for a kernel's samples, on a large GPU of that architecture."""
    traits = Traits.of(arch, SAMPLE_SM_COUNT)
    for sample in kernel.samples():
        yield from kernel.plan(Call(kernel, sample).describe(), traits).steps


def all_steps(arch: int) -> Iterator[Step]:
    """Those of every kernel, of the copy behind `DeviceArray`, of `ops`' own, and of `weights`."""
    for kernel in (*registry.kernels().values(), *OF_VIEWS.values()):
        yield from sample_steps(kernel, arch)
    for module in strided_copy, loading:
        yield from module.sample_steps(Traits.of(arch, SAMPLE_SM_COUNT))


def distinct(steps: Iterable[Step]) -> list[Step]:
    """One step for each variant."""
    first: dict[Variant, Step] = {}
    for step in steps:
        first.setdefault(step.variant, step)
    return list(first.values())


def covering(steps: Iterable[Step]) -> list[Step]:
    """Few steps that still show, for each file, every pair of constant values that the steps have."""
    seen: set[tuple] = set()
    chosen = []
    for step in steps:
        pairs = {(step.variant.file, pair) for pair in combinations_with_replacement(step.variant.constants, 2)}
        if not pairs <= seen:
            seen |= pairs
            chosen.append(step)
    return chosen
