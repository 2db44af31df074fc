"""Quantising rows to f8e4m3 with a scale for each group of columns: its checks and its plan."""

from typing import NamedTuple

from ...arguments.layout import Layout
from ...devices.traits import MAX_BLOCK_THREADS, WARP, Traits
from ..arithmetic import cdiv, divisor, power_of_two_above, round_up
from ..call import Call
from ..plan import Argument, Plan, Step, Variant
from ..stored import Stored
from .problem import Scaled

_THREADS = 128
_RUN = 8  # elements that a thread moves at once
_MOST = 2**31 - 1024  # columns or groups


class Quantization(NamedTuple):
    """Each array is [batch, row, column or group]."""

    input: Stored
    output: Stored
    scales: Stored
    group: int


def _three_axes(call: Call, name: str) -> Layout:
    layout = call.rows(name, 3)
    axes = zip(layout.shape, layout.strides, strict=True)
    return layout._replace(strides=tuple(stride if length > 1 else 0 for length, stride in axes))


def describe_quantization(call: Call) -> Quantization:
    source, output, scales = (_three_axes(call, name) for name in ("input", "output", "scales"))
    group, columns = call.size("group", least=1) or 1, source.shape[-1]
    if output.shape != source.shape:
        call.refuse("output", f"shape {call.array('input').shape}, as input has", call.array("output").shape)
    if scales.shape != (*source.shape[:2], cdiv(columns, group)):
        expected = (*call.array("input").shape[:-1], cdiv(columns, group))
        call.refuse("scales", f"shape {expected}, for groups of {group}", call.array("scales").shape)
    for name, size in ("input", columns), ("scales", scales.size):
        if size > _MOST:
            call.refuse(name, f"a size of at most {_MOST}", size)
    return Quantization(
        Stored("input", source), Stored("output", output), Stored("scales", scales), min(group, columns)
    )


def plan_quantization(problem: Quantization, traits: Traits) -> Plan:
    return Plan([_step(problem, traits)] if problem.input.layout.size else [])


def quantized(plan: Plan, source: Stored, group: int, traits: Traits) -> Scaled:
    """Adds a step that quantises a matrix, or one slab, that is not empty. The codes have aligned rows."""
    *slab, rows, columns = source.layout.shape
    pitch, groups, unused = round_up(columns, 16), cdiv(columns, group), (0,) * len(slab)
    at, scales_at = plan.reserve(rows * pitch), plan.reserve(4 * rows * groups)
    codes = Stored(at.name, Layout("f8e4m3", source.layout.shape, (*unused, pitch, 1)), offset=at.offset)
    scales = Stored(at.name, Layout("f32", (*slab, rows, groups), (*unused, groups, 1)), offset=scales_at.offset)
    plan.steps.append(_step(Quantization(source, codes, scales, min(group, columns)), traits))
    return Scaled(codes, scales, 1, group)


def _step(problem: Quantization, traits: Traits) -> Step:
    source, output, scales, group = problem
    (batch_rows, columns), groups = source.layout.shape[-2:], scales.layout.size
    output_places = output.layout.misalignment | output.row_bytes | output.batch_bytes
    in_runs = source.has_aligned_rows and not (columns | group | output_places) % _RUN
    run = _RUN if in_runs else 1
    # A thread's set-up would bound a large 16-bit input, unless it takes 64 bytes, as it does of f32.
    is_large = source.layout.size >= 4 * _RUN * traits.sm_count * traits.threads_per_sm
    runs = 4 if in_runs and is_large and source.layout.itemsize == 2 else 2
    shares = cdiv(group, runs * run)
    lanes = min(MAX_BLOCK_THREADS, power_of_two_above(shares))
    height = _THREADS // lanes if lanes <= WARP else 1
    arguments: dict[str, Argument] = {
        "batch_rows": divisor(batch_rows),
        "columns": columns,
        "group": group,
        "row_groups": divisor(scales.layout.shape[-1]),
        "groups": groups,
        "rounds": cdiv(shares, lanes),
    }
    for name, array in ("input", source), ("output", output), ("scales", scales):
        arguments[name] = array.pointer
        arguments[f"{name}_batch_stride"], arguments[f"{name}_row_stride"] = array.batch_bytes, array.row_bytes
    variant = Variant.of("fp8/quantize.ptx", traits, T=source.dtype, RUN=run, RUNS=runs)
    why = f"the groups are {'' if in_runs else 'not '}made of aligned runs of {_RUN} elements"
    return Step(variant, cdiv(groups, height), (lanes, height), arguments, why)
