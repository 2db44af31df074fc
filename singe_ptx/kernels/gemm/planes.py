"""f32 operands as three planes of bf16, so that Hopper's tensor cores can multiply them at f32 accuracy."""

from typing import NamedTuple

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..arithmetic import cdiv, round_up
from ..plan import Plan, Pointer, Step, Variant
from ..stored import Stored
from .problem import Product

PLANES = 3
_WARPS = 16
_BLOCKS_PER_SM = 4
_PIECE = 256


class Flags(NamedTuple):
    """Words that say whether an operand holds a value that its planes cannot stand for."""

    pointer: Pointer
    words: int


def _plane_layout(matrix: Stored) -> Layout:
    """Of one plane. A broadcast batch is cut once."""
    batches, rows, width = matrix.layout.shape
    return Layout.compact("bf16", batches if matrix.batch_bytes else 1, rows, round_up(width, 64))


def planes_bytes(product: Product) -> int:
    return sum(2 * PLANES * _plane_layout(matrix).size for matrix in (product.lhs, product.rhs))


def split_into_planes(plan: Plan, product: Product, traits: Traits) -> tuple[Stored, Stored, Flags]:
    """Adds the steps that cut lhs and rhs. The planes are a leading axis of each."""
    flags = Flags(plan.reserve(2 * 4 * _BLOCKS_PER_SM * traits.sm_count), 0)
    operands = []
    for matrix in (product.lhs, product.rhs):
        plane, width = _plane_layout(matrix), matrix.layout.shape[2]
        planes = plan.reserve(2 * PLANES * plane.size)
        (batches, rows, _), (batch_stride, row_stride, _) = plane.shape, plane.strides
        pieces = batches * rows * cdiv(width, _PIECE)
        blocks = min(cdiv(pieces, _WARPS), _BLOCKS_PER_SM * traits.sm_count)
        step = Step(
            Variant.of("gemm/split_planes.ptx", traits),
            grid=blocks,
            block=32 * _WARPS,
            arguments={
                "planes": planes,
                "plane_stride": 2 * plane.size,
                "planes_slab_stride": 2 * batch_stride,
                "planes_row_stride": 2 * row_stride,
                "source": matrix.pointer,
                "source_slab_stride": matrix.batch_bytes,
                "source_row_stride": matrix.row_bytes,
                "flags": flags.pointer.advanced(4 * flags.words),
                "width": width,
                "rows": rows,
                "pieces_across": cdiv(width, _PIECE),
                "pieces": pieces,
            },
            why=f"three bf16 planes hold {matrix.name} exactly, and the tensor cores can multiply those",
        )
        plan.steps.append(step)
        flags = flags._replace(words=flags.words + blocks)
        strides = (plane.size, batch_stride if batches > 1 else 0, row_stride, 1)
        layout = Layout("bf16", (PLANES, *matrix.layout.shape), strides)
        operands.append(matrix._replace(name=planes.name, layout=layout, offset=planes.offset))
    return operands[0], operands[1], flags
