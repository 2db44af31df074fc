"""Copies in scratch memory of operands that the tensor cores cannot take as they are."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from ...arguments.layout import ALIGNMENT, Layout
from ...devices.traits import Traits
from ...dtypes import ITEMSIZE
from ..arithmetic import cdiv, power_of_two_above, round_up
from ..plan import Pointer, Step, Variant
from ..stored import Stored
from .arguments import format_arguments, format_constants, strided
from .formats import weights_per_element
from .problem import Linear, Weights

_THREADS = 256
_BLOCKS_PER_SM = 6


def expanded_row_bytes(reduction: int, parts: str) -> int:
    return 2 * len(parts) * _part_width(reduction)


def _part_width(reduction: int) -> int:
    return round_up(reduction, 64 if reduction > 512 else 8)


def expand_step(source: Weights, dtype: str, parts: str, target: Pointer, traits: Traits) -> tuple[Step, Stored]:
    """The step, and the copy that it makes. ptx/quant/expand.ptx explains `parts`."""
    batches, rows, _ = source.matrix.layout.shape
    part_width = _part_width(source.reduction)
    across = min(_THREADS, power_of_two_above(part_width // 8))
    run = 8 if source.has_runs_of(8) else weights_per_element(source.format)
    arguments = strided("matrix", source.matrix) | format_arguments(source)
    arguments |= {"first_weight": source.first} if source.statistics else {}
    arguments |= {"expanded": target, "all_rows": batches * rows, "rows": rows}
    arguments |= {"width": source.reduction, "part_width": part_width}
    step = Step(
        Variant.of(
            "quant/expand.ptx",
            traits,
            **format_constants(source),
            T=dtype,
            RUN=run,
            PAIRED=source.is_paired,
            PARTS=parts,
        ),
        min(cdiv(batches * rows, _THREADS // across), _BLOCKS_PER_SM * traits.sm_count),
        (across, _THREADS // across),
        arguments,
        f"the tensor cores cannot take {source.matrix.name} as it is",
    )
    pitch = len(parts) * part_width
    width = source.reduction if parts == "v" else pitch
    copy = Layout(dtype, (batches, rows, width), (rows * pitch, pitch, 1))
    return step, Stored(target.name, copy, offset=target.offset)


def pieces(linear: Linear, batches: int, rows: int, tokens: int) -> Iterator[Linear]:
    """The product, cut into ones of at most these sizes. Those that share weights come one after another."""
    weights, addend = linear.weights, linear.addend
    starts = product(range(0, linear.batches, batches), range(0, linear.rows, rows), range(0, linear.tokens, tokens))
    for batch, row, token in starts:
        matrix_batch = batch if weights.matrix.layout.shape[0] > 1 else 0
        matrix = _cut(weights.matrix, (matrix_batch, batches), (row, rows))
        first = matrix_batch * weights.batch_weights + row * weights.reduction
        if linear.addend and linear.addend.kind in ITEMSIZE:
            addend = linear.addend._replace(pointer=linear.addend.pointer.advanced(row * ITEMSIZE[linear.addend.kind]))
        yield replace(
            linear,
            weights=replace(weights, matrix=matrix, first=first),
            input=_cut(linear.input, (batch, batches), (token, tokens)),
            output=_cut(linear.output, (batch, batches), (token, tokens), (row, rows)),
            addend=addend,
        )


def _cut(array: Stored, *ranges: tuple[int, int]) -> Stored:
    """`ranges` are the (start, greatest length) of the leading axes."""
    layout = array.layout
    offset = sum(start * stride for (start, _), stride in zip(ranges, layout.strides, strict=False)) * layout.itemsize
    shape = tuple(min(most, length - start) for (start, most), length in zip(ranges, layout.shape, strict=False))
    misalignment = (layout.misalignment + offset) % ALIGNMENT
    cut = layout._replace(shape=shape + layout.shape[len(shape) :], misalignment=misalignment)
    return Stored(array.name, cut, offset=array.offset + offset)
