"""The copy behind `DeviceArray.copy_from` and `.numpy()` of a view. It is no public kernel, and takes any strides."""

import struct
from collections.abc import Iterator

from ..arguments.layout import Layout, merge_axes
from ..devices.traits import Traits
from ..dtypes import ITEMSIZE
from .plan import Plan, Pointer, Step, Variant, cdiv

MAX_AXES = 32
_THREADS = 256
_BLOCKS_PER_SM = 32


def plan_strided_copy(destination: Layout, source: Layout, traits: Traits) -> Plan:
    # Walking in the destination's order makes the stores coalesce.
    order = sorted(range(destination.rank), key=lambda axis: -destination.strides[axis])
    axes = merge_axes(
        *(tuple(each[axis] for axis in order) for each in (source.shape, destination.strides, source.strides))
    )
    size = source.itemsize
    table = b"".join(struct.pack("<3q", length, to * size, from_ * size) for length, to, from_ in reversed(axes))
    arguments = {
        "destination": Pointer("destination"),
        "source": Pointer("source"),
        "count": source.size,
        "rank": len(axes),
        "axes": table.ljust(24 * MAX_AXES, b"\0"),
    }
    variant = Variant.of("pointwise/strided_copy.ptx", traits, BITS=8 * size)
    grid = min(cdiv(source.size, _THREADS), _BLOCKS_PER_SM * traits.sm_count)
    return Plan([Step(variant, grid, _THREADS, arguments, "the arrays are not both compact")])  # type: ignore[arg-type]


def sample_steps(traits: Traits) -> Iterator[Step]:
    for dtype in {size: dtype for dtype, size in ITEMSIZE.items()}.values():
        yield from plan_strided_copy(Layout.compact(dtype, 3, 5), Layout(dtype, (3, 5), (1, 3)), traits).steps
