"""Copies in scratch memory of operands that the tensor cores cannot take as they are."""

from collections.abc import Iterator
from itertools import product

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..arithmetic import cdiv, power_of_two_above, round_up
from ..plan import Pointer, Step, Variant
from ..stored import Stored
from ..tiles.epilogue import array_arguments
from .arguments import format_arguments, format_constants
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
    arguments = array_arguments("matrix", source.matrix) | format_arguments(source)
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
    weights = linear.weights
    starts = product(range(0, linear.batches, batches), range(0, linear.rows, rows), range(0, linear.tokens, tokens))
    for batch, row, token in starts:
        matrix_batch = batch if weights.matrix.layout.shape[0] > 1 else 0
        of_batches, of_rows, of_tokens = (
            slice(batch, batch + batches),
            slice(row, row + rows),
            slice(token, token + tokens),
        )
        yield linear._replace(
            weights=weights._replace(
                matrix=weights.matrix.cut(slice(matrix_batch, matrix_batch + batches), of_rows),
                first=matrix_batch * weights.batch_weights + row * weights.reduction,
            ),
            input=linear.input.cut(of_batches, of_tokens),
            epilogue=linear.epilogue.cut(of_batches, of_tokens, of_rows),
        )
