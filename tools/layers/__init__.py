"""The calls that the layers of well-known models make. Each module here has a function, `calls`."""

import importlib
import pkgutil
from collections.abc import Collection, Iterator

from singe_ptx.devices.traits import Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.call import Call
from singe_ptx.kernels.plan import Step
from singe_ptx.kernels.signature import Kernel, Sample
from singe_ptx.kernels.variants import SAMPLE_SM_COUNT

Calls = Iterator[tuple[str, Sample]]


def layer_calls() -> Calls:
    for module in pkgutil.iter_modules(__path__):
        yield from importlib.import_module(f"{__name__}.{module.name}").calls()


def layer_steps(kernels: Collection[Kernel], arch: int) -> Iterator[Step]:
    traits = Traits.of(arch, SAMPLE_SM_COUNT)
    for name, sample in layer_calls():
        if (kernel := registry.find(name)) in kernels:
            yield from kernel.plan(Call(kernel, sample).describe(), traits).steps
