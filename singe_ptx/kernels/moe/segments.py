"""The first step of a routed product: the table of segments that ptx/moe/parts/segments.ptx describes."""

from typing import NamedTuple

from ...devices.traits import MAX_BLOCK_THREADS, Traits
from ..arithmetic import cdiv, round_up
from ..plan import Argument, Plan, Pointer, Step, Variant, pointers
from .contracts import GROUP_ARRAYS
from .problem import MAX_SIZE, Blocks, Groups, Ragged, RoutedProduct, Sorted, Unsorted

_RECORD_BYTES = 32
_CLOSING_RECORDS = 33
_LAYOUT_BYTES = 32
_THREADS_PER_RUN = 8


class Table(NamedTuple):
    segments: Pointer | int
    layouts: Pointer | int  # null unless each segment has a layout of its own
    most_tiles: int


def _most_records(product: RoutedProduct) -> int:
    segments = product.segments
    if isinstance(segments, Unsorted):
        return segments.positions
    return cdiv(segments.slots, segments.block_size) if isinstance(segments, Blocks) else segments.count


def busy_segments(product: RoutedProduct) -> int:
    """How many segments have rows, if the rows are spread evenly."""
    if isinstance(product.segments, Unsorted):
        return product.segments.positions
    return min(product.segments.count, product.segments.positions, _most_records(product))


def typical_rows(product: RoutedProduct) -> int:
    segments = product.segments
    rows = cdiv(segments.positions, busy_segments(product))
    return min(rows, segments.max_rows) if isinstance(segments, Ragged) else rows


def most_tiles(product: RoutedProduct, tile_height: int, tile_width: int) -> int:
    segments = product.segments
    rows = segments.slots if isinstance(segments, Blocks) else segments.positions
    return (rows // tile_height + min(_most_records(product), rows)) * cdiv(product.columns, tile_width)


def indptr_arguments(segments: Ragged | None) -> dict[str, Argument]:
    if not segments:
        return {"row_indptr": 0, "max_rows": 0, "row_limit": 0}
    return {"row_indptr": segments.indptr, "max_rows": segments.max_rows, "row_limit": segments.positions}


def add_table(plan: Plan, product: RoutedProduct, traits: Traits, tile_height: int, tile_width: int) -> Table:
    """`tile_width` counts sums, of which a gated product has two for a result."""
    records, threads, tile_width = _most_records(product), 0, tile_width >> bool(product.gating)
    if isinstance(product.segments, Unsorted):
        return Table(0, 0, records * cdiv(product.columns, tile_width))
    table = plan.reserve((records + _CLOSING_RECORDS) * _RECORD_BYTES)
    layouts: Pointer | int = 0
    arguments: dict[str, Argument]
    match segments := product.segments:
        case Ragged():
            source, arrays = "indptr", []
            arguments = {**indptr_arguments(segments), "count": segments.count, "columns": product.columns}
        case Sorted(count, positions):
            source, arrays = "sizes", ["m_sizes"]
            arguments = {"count": count, "row_limit": positions, "columns": product.columns}
        case Blocks():
            source, arrays = "blocks", ["sorted_token_ids", "expert_ids", "num_tokens_post_pad"]
            threads = _THREADS_PER_RUN * busy_segments(product)
            arguments = {
                "slot_limit": segments.slots,
                "block_size": segments.block_size,
                "expert_limit": segments.count,
                "index_limit": product.routing.index_limit,
                "columns": product.columns,
            }
        case Groups():
            source, arrays = "groups", list(GROUP_ARRAYS)
            layouts = plan.reserve(records * _LAYOUT_BYTES)
            arguments = {
                "count": segments.count,
                "max_rows": segments.max_rows,
                "max_columns": product.columns,
                "max_reduction": product.reduction,
                "longest_side": MAX_SIZE,
                "transpose_rhs": int(product.rhs.transposed),
                "layouts": layouts,
                **{f"{each.name}_span": each.layout.size for each in (product.out, product.lhs, product.rhs)},
            }
    arguments |= pointers(*arrays)
    arguments |= {"segments": table, "tile_height": tile_height, "tile_width": tile_width}
    block = min(MAX_BLOCK_THREADS, round_up(max(records + _CLOSING_RECORDS, threads), 32))
    variant = Variant.of(f"moe/segments_of_{source}.ptx", traits)
    plan.steps.append(Step(variant, 1, block, arguments, "the segments' sizes are on the device"))
    return Table(table, layouts, most_tiles(product, tile_height, tile_width))
