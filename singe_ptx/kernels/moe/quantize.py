"""Quantising rows to f8e4m3 with a scale for each group of columns: its checks and its plan."""

from dataclasses import dataclass

from ...arguments.layout import Layout
from ...devices.traits import WARP, Traits
from ..arithmetic import cdiv, power_of_two_above
from ..call import Call
from ..plan import Argument, Plan, Pointer, Step, Variant
from .extents import limited

_THREADS = 256
_RUN = 8  # elements that a thread moves at once
_RUNS_PER_ROUND = 2


@dataclass(frozen=True)
class Quantization:
    """Each layout is (batches, rows, columns or groups)."""

    input: Layout
    output: Layout
    scales: Layout
    group: int


def _three_axes(call: Call, name: str) -> Layout:
    layout = call.rows(name, 3)
    axes = zip(layout.shape, layout.strides, strict=True)
    return layout._replace(strides=tuple(stride if length > 1 else 0 for length, stride in axes))


def describe_quantization(call: Call) -> Quantization:
    source, output, scales = (_three_axes(call, name) for name in ("input", "output", "scales"))
    group, columns = call.size("group", least=1) or 1, limited(call, "input", source.shape[-1])
    if output.shape != source.shape:
        call.refuse("output", f"shape {call.array('input').shape}, as input has", call.array("output").shape)
    if scales.shape != (*source.shape[:2], cdiv(columns, group)):
        expected = (*call.array("input").shape[:-1], cdiv(columns, group))
        call.refuse("scales", f"shape {expected}, for groups of {group}", call.array("scales").shape)
    limited(call, "scales", scales.size)
    return Quantization(source, output, scales, min(group, columns))


def _is_aligned(layout: Layout, nbytes: int) -> bool:
    return not any(each % nbytes for each in (layout.misalignment, *(s * layout.itemsize for s in layout.strides[:2])))


def plan_quantization(problem: Quantization, traits: Traits) -> Plan:
    if not problem.input.size:
        return Plan()
    (_, batch_rows, columns), group, groups = problem.input.shape, problem.group, problem.scales.size
    in_runs = (
        not (columns % _RUN or group % _RUN) and _is_aligned(problem.input, 16) and _is_aligned(problem.output, _RUN)
    )
    run = _RUN if in_runs else 1
    shares = cdiv(group, _RUNS_PER_ROUND * run)
    lanes = min(WARP, power_of_two_above(shares))
    arguments: dict[str, Argument] = {
        "batch_rows": batch_rows,
        "columns": columns,
        "group": group,
        "row_groups": problem.scales.shape[-1],
        "groups": groups,
        "rounds": cdiv(shares, lanes),
    }
    for name, layout in ("input", problem.input), ("output", problem.output), ("scales", problem.scales):
        batch_stride, row_stride, _ = (stride * layout.itemsize for stride in layout.strides)
        arguments |= {name: Pointer(name), f"{name}_batch_stride": batch_stride, f"{name}_row_stride": row_stride}
    variant = Variant.of("moe/quantize.ptx", traits, T=problem.input.dtype, RUN=run)
    why = f"the groups are {'' if in_runs else 'not '}made of aligned runs of {_RUN} elements"
    return Plan([Step(variant, cdiv(groups, _THREADS // lanes), (lanes, _THREADS // lanes), arguments, why)])
