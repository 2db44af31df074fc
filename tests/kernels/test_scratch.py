"""Every planner keeps scratch memory within the size of the operands plus 64 MiB, and so in step with them."""

from contextlib import suppress

import pytest

import singe_ptx as sp
from singe_ptx.arguments.layout import Layout
from singe_ptx.devices.traits import TIERS, Traits
from singe_ptx.kernels import registry
from singe_ptx.kernels.call import Call


def arrays_of(sample):
    return {name: value for name, value in sample.items() if isinstance(value, Layout)}


def calls(kernel):
    """Each sample, and each with one of its lengths ten times as long, where the contract allows that."""
    for sample in kernel.samples():
        yield sample, Call(kernel, sample).describe()
        arrays = arrays_of(sample)
        for grown in {length for array in arrays.values() for length in array.shape if length > 2}:
            larger = sample | {
                name: Layout.compact(array.dtype, *(10 * n if n == grown else n for n in array.shape))
                for name, array in arrays.items()
            }
            with suppress(sp.ArgumentError):
                yield larger, Call(kernel, larger).describe()


@pytest.mark.parametrize("tier", TIERS)
def test_scratch_is_bounded_at_the_usual_sizes_and_at_ten_times_those(tier):
    for kernel in registry.kernels().values():
        for sample, problem in calls(kernel):
            operand_bytes = sum(array.size * array.itemsize for array in arrays_of(sample).values())
            plan = kernel.plan(problem, Traits.of(tier, 132))
            assert plan.scratch_bytes <= operand_bytes + 2**26, (
                kernel.name,
                sample,
            )
