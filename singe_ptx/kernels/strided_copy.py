"""The copy behind `DeviceArray.copy_from` and `.numpy()` of a view. It is no public kernel, and takes any strides."""

from collections.abc import Iterator

from ..arguments.layout import Layout
from ..devices.traits import Traits
from .plan import Plan, Step
from .pointwise.plan import plan_map
from .pointwise.problem import moved, region_of


def plan_strided_copy(destination: Layout, source: Layout, traits: Traits) -> Plan:
    region = region_of(source.shape, out=("destination", destination), a=("source", source))
    return plan_map(moved("copy", region), traits)


def sample_steps(traits: Traits) -> Iterator[Step]:
    for rank in (2, 12):
        compact = Layout.compact("f32", *[2] * rank)
        yield from plan_strided_copy(compact, compact._replace(strides=compact.strides[::-1]), traits).steps
