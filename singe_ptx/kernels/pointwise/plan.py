"""From a formula over regions to launches of ptx/pointwise/map.ptx."""

from collections.abc import Iterator
from functools import reduce
from math import gcd
from operator import add

from ...arguments.layout import ALIGNMENT
from ...devices.traits import Traits
from ...errors import ArgumentError
from ..arithmetic import cdiv
from ..plan import Argument, Plan, Step, Variant
from ..varying import for_each_count
from .problem import BYTE, IDS, Map, Region
from .walk import Axis, choose_walk

FILE = "pointwise/map.ptx"
MAX_BYTES = 2**40  # of an output
MAX_UNITS = 2**30  # in one launch, so that the kernel's indices have 31 bits
UNROLL = {1: 16, 2: 8, 4: 8, 8: 4, 16: 2}  # by the bytes of the widest unit
BLOCK_SIZES = (128, 256, 512)
BLOCK_TRAFFIC = 6144  # small blocks are the faster, but a GPU cannot start them fast enough if they move fewer bytes
PEEL_BYTES = 2**24  # from here on, wide units pay for separate launches on the ends of the rows
_FAST_UNIT_BYTES = 4  # units of this size already run at the speed of memory
_LEAST_PEELED_UNITS = 32  # in a row
_TABLE_ROWS = (2, 4, 9, 32)


def plan_map(problem: Map, traits: Traits) -> Plan:
    regions = [region.merged() for region in problem.regions if region.size]
    for region in regions:
        out = region.views["out"]
        if (nbytes := region.size * out.itemsize) > MAX_BYTES:
            raise ArgumentError(f"{out.start.name}: expected at most 2**40 bytes to write; got {nbytes}")
    return Plan([step for region in regions for part in _peeled(region) for step in _steps(problem, part, traits)])


def _full_width(region: Region) -> int:
    return ALIGNMENT // max(view.itemsize for role, view in region.views.items() if role != IDS)


def _width(region: Region) -> int:
    """The most neighbouring elements that every array can move in one aligned access."""
    # Remainders, unlike the sizes themselves, are alike for many counts, which then share a plan.
    width = gcd(_full_width(region), region.shape[-1] % ALIGNMENT)
    for role, view in region.views.items():
        *outer_strides, stride = view.strides
        if stride == view.itemsize and role != IDS:
            remainders = (each % ALIGNMENT for each in (view.misalignment, view.row_stride, *outer_strides))
            width = gcd(width, gcd(ALIGNMENT, *remainders) // view.itemsize)
        elif stride or view.type == BYTE:
            return 1
    return width


def _unit_bytes(region: Region) -> int:
    return _width(region) * ALIGNMENT // _full_width(region)


def _block_size(region: Region, elements_per_thread: int) -> int:
    streamed = sum(view.itemsize for view in region.views.values() if all(view.strides) or view.row_stride)
    enough = (size for size in BLOCK_SIZES if size * elements_per_thread * streamed >= BLOCK_TRAFFIC)
    return next(enough, BLOCK_SIZES[-1])


def _peeled(region: Region) -> list[Region]:
    """Cuts the ragged ends off the rows, where that lets the rest go in wider units."""
    out, length, width = region.views["out"], region.shape[-1], _full_width(region)
    if region.size * out.itemsize < PEEL_BYTES or length < _LEAST_PEELED_UNITS * width:
        return [region]
    if _unit_bytes(region) >= _FAST_UNIT_BYTES:
        return [region]
    start = -out.misalignment // out.itemsize % width
    stop = length - (length - start) % width
    body, *ends = (region.sliced(-1, *bounds) for bounds in ((start, stop), (0, start), (stop, length)))
    return [body, *(end.merged() for end in ends if end.size)] if _width(body) > _width(region) else [region]


def _steps(problem: Map, region: Region, traits: Traits) -> Iterator[Step]:
    width = _width(region)
    if region.size // width <= MAX_UNITS:
        yield _step(problem, region, width, traits)
        return
    lengths = (*region.shape[:-1], region.shape[-1] // width)
    axis = lengths.index(max(lengths))
    middle = lengths[axis] // 2 * (region.shape[axis] // lengths[axis])
    for bounds in ((0, middle), (middle, region.shape[axis])):
        yield from _steps(problem, region.sliced(axis, *bounds).merged(), traits)


def _step(problem: Map, region: Region, width: int, traits: Traits) -> Step:
    views = region.views
    strides = zip(*(view.strides for view in views.values()), strict=True)
    inner, *outer = reversed([Axis(*each) for each in zip(region.shape, strides, strict=True)])
    units = inner.scaled(inner.length // width, width)._replace(position_stride=0)
    unit_bytes = _unit_bytes(region)
    unroll, threads = UNROLL[unit_bytes], _block_size(region, width * UNROLL[unit_bytes])
    if unit_bytes >= _FAST_UNIT_BYTES and region.size <= width * unroll * traits.sm_count * traits.threads_per_sm:
        unroll //= 2  # the GPU has room for more threads, and the time is that of one
    walk = choose_walk([units] * (units.length > 1 or not outer) + outer, unroll, threads)
    rows = min(count for count in _TABLE_ROWS if count >= len(walk.axes))
    table = walk.axes + [Axis(1, (0,) * len(views))] * (rows - len(walk.axes))

    arguments: dict[str, Argument] = {
        **{role: view.start for role, view in views.items()},
        **problem.arguments,
        "thread_count": walk.thread_count,
        "last_position": walk.walked_length - 1,
        "step": walk.step.packed(),
        "axes": reduce(add, [axis.packed() for axis in table]),  # `join` cannot take a `Varying`
    }
    types = {role: view.type for role, view in views.items()} | {problem.number: "number"}
    variant = Variant.of(
        FILE,
        traits,
        OPERATION=problem.operation,
        ACT_A=problem.act_a,
        ACT_B=problem.act_b,
        ACT_OUT=problem.act_out,
        **{role.upper(): types.get(role, "") for role in ("out", "a", "b", "c", IDS)},
        REPEATED="".join(role for role in "abc" if width > 1 and role in views and not views[role].strides[-1]),
        WIDTH=width,
        UNROLL=unroll,
        AXES=rows,
    )
    return Step(variant, cdiv(walk.thread_count, threads), threads, arguments, _why(unit_bytes, *region.shape))


@for_each_count
def _why(unit_bytes: int, *shape: int) -> str:
    return f"the merged shape is {shape}, and its lengths, strides and addresses allow {unit_bytes}-byte accesses"
