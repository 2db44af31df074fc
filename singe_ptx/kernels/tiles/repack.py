"""Copies of operands in scratch memory, so that misaligned ones stay on the fast kernels."""

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..arithmetic import cdiv, clamp, power_of_two_above, round_up
from ..plan import Plan, Step, Variant
from ..pointwise.plan import plan_map
from ..pointwise.problem import Region, View, moved
from ..stored import Stored

_THREADS = 256
_CHUNKS_PER_THREAD = 4
_LINE_BYTES = 128
_SQUARE = 64


def _extents(matrix: Stored) -> tuple[int, int, int]:
    """The batches and rows to copy, and the pitch in bytes. A broadcast batch is copied once."""
    *_, rows, width = matrix.layout.shape
    row_bytes = width * matrix.layout.itemsize
    pitch = round_up(row_bytes, _LINE_BYTES if row_bytes > 8 * _LINE_BYTES else 16)
    return matrix.layout.shape[0] if matrix.batch_bytes else 1, rows, pitch


def repacked_bytes(matrix: Stored) -> int:
    batches, rows, pitch = _extents(matrix)
    return batches * rows * pitch


def repack(plan: Plan, matrix: Stored, traits: Traits) -> Stored:
    """Adds a step that copies a matrix, or a batch, that is not empty. The copy has aligned rows, padded with zeros."""
    layout, (batches, rows, pitch) = matrix.layout, _extents(matrix)
    packed = plan.reserve(repacked_bytes(matrix))
    thread_columns = cdiv(pitch // 16, _CHUNKS_PER_THREAD)
    threads_across = clamp(power_of_two_above(thread_columns), 2, _THREADS // 4)
    threads_down = _THREADS // threads_across
    blocks_across, blocks_down = cdiv(thread_columns, threads_across), cdiv(rows, threads_down)
    step = Step(
        Variant.of("pointwise/repack.ptx", traits),
        grid=blocks_across * blocks_down * batches,
        block=(threads_across, threads_down),
        arguments={
            "packed": packed,
            "source": matrix.pointer,
            "source_bytes": layout.span * layout.itemsize,
            "batch_stride": matrix.batch_bytes,
            "row_stride": matrix.row_bytes,
            "row_bytes": layout.shape[-1] * layout.itemsize,
            "pitch": pitch,
            "rows": rows,
            "blocks_across": blocks_across,
            "blocks_down": blocks_down,
        },
        why=f"the rows of {matrix.name} are not aligned to 16 bytes",
    )
    plan.steps.append(step)
    row_stride = pitch // layout.itemsize
    strides = (rows * row_stride if batches > 1 else 0, row_stride, 1)[-layout.rank :]
    return Stored(packed.name, Layout(layout.dtype, layout.shape, strides), matrix.transposed, packed.offset)


def _transposed_layout(matrix: Stored) -> Layout:
    *outer, width, rows = matrix.layout.shape
    pitch = round_up(width, 16 // matrix.layout.itemsize)
    return Layout(matrix.dtype, (*outer, rows, width), (*[0] * len(outer), pitch, 1))


def transposed_bytes(matrix: Stored) -> int:
    return _transposed_layout(matrix).span * matrix.layout.itemsize


def transpose(plan: Plan, matrix: Stored, traits: Traits) -> Stored:
    """Adds a step that copies one matrix the other way round, with aligned rows."""
    layout, packed = _transposed_layout(matrix), plan.reserve(transposed_bytes(matrix))
    (rows, reduction), copy = layout.shape[-2:], Stored(packed.name, layout, offset=packed.offset)
    step = Step(
        Variant.of("pointwise/transpose.ptx", traits, BITS=8 * layout.itemsize),
        grid=cdiv(rows, _SQUARE) * cdiv(reduction, _SQUARE),
        block=(32, 8),
        arguments={
            "packed": packed,
            "source": matrix.pointer,
            "packed_stride": copy.row_bytes,
            "source_stride": matrix.row_bytes,
            "rows": rows,
            "reduction": reduction,
        },
        why=f"{matrix.name} is stored transposed, and the product takes its rows one by one",
    )
    plan.steps.append(step)
    return copy


def compacted(plan: Plan, array: Stored, traits: Traits) -> Stored:
    """The array itself if it is row-major. Else this adds a step that makes such a copy, from any strides."""
    if array.layout.is_compact:
        return array
    layout = Layout.compact(array.dtype, *array.layout.shape)
    start = plan.reserve(layout.size * layout.itemsize)
    copy = Stored(start.name, layout, offset=start.offset)
    views = {
        role: View.of(each.name, each.layout, layout.rank)._replace(start=each.pointer)
        for role, each in (("out", copy), ("a", array))
    }
    plan.steps += plan_map(moved("copy", Region(layout.shape, views)), traits).steps
    return copy
