"""Where a routed product finds its segments, as ptx/moe/parts/segments.ptx describes."""

from typing import NamedTuple

from ...devices.traits import MAX_BLOCK_THREADS, Traits
from ..arithmetic import cdiv, round_up
from ..plan import Argument, Plan, Pointer, Step, Variant, pointers
from .contracts import GROUP_ARRAYS
from .problem import MAX_SIZE, Blocks, Groups, Ragged, RoutedProduct, Sorted, Unsorted

_TABLE, _INDPTR, _SIZES = range(3)
_RECORD_BYTES = 16
_LAYOUT_BYTES = 32
_THREADS_PER_RUN = 8


class Listing(NamedTuple):
    """The arguments for segment_parameters, but for `columns`."""

    segments: Pointer
    segment_kind: int
    segment_count: int
    entry_bytes: int
    limit: int = 0
    max_rows: int = 0


def _most_segments(product: RoutedProduct) -> int:
    segments = product.segments
    if isinstance(segments, Unsorted):
        return segments.positions
    return cdiv(segments.slots, segments.block_size) if isinstance(segments, Blocks) else segments.count


def busy_segments(product: RoutedProduct) -> int:
    """How many segments have rows, if the rows are spread evenly."""
    if isinstance(product.segments, Unsorted):
        return product.segments.positions
    return min(product.segments.count, product.segments.positions, _most_segments(product))


def typical_rows(product: RoutedProduct) -> int:
    segments = product.segments
    rows = cdiv(segments.positions, busy_segments(product))
    return min(rows, segments.max_rows) if isinstance(segments, Ragged) else rows


def most_tiles(product: RoutedProduct, tile_height: int, tile_width: int) -> int:
    """`tile_width` counts sums, of which a gated product has two for a result."""
    segments, across = product.segments, cdiv(product.columns << bool(product.gating), tile_width)
    rows = segments.slots if isinstance(segments, Blocks) else segments.positions
    busy = min(_most_segments(product), rows)
    return (busy + (rows - busy) // tile_height) * across


def list_segments(plan: Plan, product: RoutedProduct, traits: Traits) -> tuple[Listing, Pointer | int]:
    """Adds the step that makes a table, where one is needed. With it come the layouts of groups, or else null."""
    match segments := product.segments:
        case Ragged(count, positions, max_rows, indptr):
            return Listing(indptr, _INDPTR, count, 4, positions, max_rows), 0
        case Sorted(count, positions, size_bytes):
            return Listing(Pointer("m_sizes"), _SIZES, count, size_bytes, positions), 0
    records = _most_segments(product)
    table = Listing(plan.reserve((1 + records) * _RECORD_BYTES), _TABLE, records, _RECORD_BYTES)
    if isinstance(segments, Blocks):
        plan.steps.append(_blocks_step(product, segments, table.segments, traits))
        return table, 0
    assert isinstance(segments, Groups)
    layouts = plan.reserve(records * _LAYOUT_BYTES)
    plan.steps.append(_groups_step(product, segments, table.segments, layouts, traits))
    return table, layouts


def _blocks_step(product: RoutedProduct, blocks: Blocks, table: Pointer, traits: Traits) -> Step:
    arguments: dict[str, Argument] = {
        **pointers("sorted_token_ids", "expert_ids", "num_tokens_post_pad"),
        "slot_limit": blocks.slots,
        "block_size": blocks.block_size,
        "expert_limit": blocks.count,
        "index_limit": product.routing.index_limit,
        "columns": product.columns,
        "segments": table,
    }
    threads = round_up(max(_most_segments(product), _THREADS_PER_RUN * busy_segments(product)), 32)
    variant, why = Variant.of("moe/segments_of_blocks.ptx", traits), "neighbouring blocks of one expert make a segment"
    return Step(variant, 1, min(MAX_BLOCK_THREADS, threads), arguments, why)


def _groups_step(product: RoutedProduct, groups: Groups, table: Pointer, layouts: Pointer, traits: Traits) -> Step:
    arguments: dict[str, Argument] = {
        **pointers(*GROUP_ARRAYS),
        **{f"{each.name}_span": each.layout.size for each in (product.out, product.lhs, product.rhs)},
        "count": groups.count,
        "max_rows": groups.max_rows,
        "max_columns": product.columns,
        "max_reduction": product.reduction,
        "longest_side": MAX_SIZE,
        "transpose_rhs": int(product.rhs.transposed),
        "layouts": layouts,
        "segments": table,
    }
    variant = Variant.of("moe/segments_of_groups.ptx", traits)
    return Step.of(
        variant, cdiv(groups.count, variant.exports["THREADS"]), arguments, "the groups' sizes are on the device"
    )
