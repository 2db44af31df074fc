"""Fills in and checks the calls of the ragged, grouped and mixture-of-experts products."""

from ..arithmetic import cdiv
from ..call import Call
from ..fp8.problem import Scaled
from ..gemm.inference import Listed, infer
from ..plan import Pointer
from ..stored import Stored
from .extents import (
    UNLIMITED,
    choices_per_token,
    compact,
    count_from,
    fit,
    leading_length,
    leading_stride,
    limited,
    reached,
    require_extents,
    rows_held,
)
from .problem import MAX_SIZE, Blocks, Groups, Ragged, RoutedProduct, Routing, Scales, Sorted

# Axes whose lengths index data leaves open. They count as empty while the other sizes are inferred.
_OPEN = {"out_rows": 0, "lhs_rows": 0, "experts": 0}

_OUT = Listed("out", ("out_rows", "columns"), ("output_row_stride",))
_LHS = Listed("lhs", ("lhs_rows", "reduction"), ("lhs_row_stride",), "transpose_lhs")
_RHS = Listed("rhs", ("experts", "reduction", "columns"), ("rhs_batch_stride", "rhs_row_stride"), "transpose_rhs")
_FP8_LHS = _LHS._replace(flag="")
_FP8_RHS = Listed("rhs", ("experts", "columns", "reduction"), _RHS.strides)
_RHS_SCALE = Listed("rhs_scale", ("experts", "across", "down"), ("rhs_scale_batch_stride", "rhs_scale_row_stride"))
_INPUT = Listed("input", ("lhs_rows", "reduction"), ("input_row_stride",))
_WEIGHTS = Listed("weights", _FP8_RHS.sizes, ("weight_expert_stride", "weight_row_stride"))
_WEIGHT = Listed("weight", _FP8_RHS.sizes, ("expert_stride", "weight_row_stride"))

GROUP_ARRAYS = ("rows", "columns", "reductions", "lhs_offsets", "rhs_offsets", "output_offsets_base")


def _sizes(call: Call, *listed: Listed) -> tuple[int, int, dict[str, Stored]]:
    """The columns, the reduction, and which way round each array is stored."""
    require_extents(call)
    sizes, arrays = infer(call, list(listed), _OPEN)
    return limited(call, "columns", sizes["columns"]), limited(call, "reduction", sizes["reduction"]), arrays


def _matrices(call: Call, listed: Listed, experts: int, columns: int, reduction: int) -> Stored:
    """The right-hand sides; without a transpose flag they are stored [experts, columns, reduction]."""
    stored = infer(call, [listed], {"experts": experts, "columns": columns, "reduction": reduction}).arrays[listed.name]
    return stored if listed.flag else stored._replace(transposed=True)


def _ragged(call: Call, rows: int, columns: int) -> Ragged:
    max_rows = call.size("max_rows")
    max_rows = rows if max_rows is None else max_rows
    count = count_from(call, "virtual_output_len", max_rows * columns, "max_rows * columns")
    if count is None:
        count = max(call.array("row_indptr").size - 1, 0)
    call.dense("row_indptr", count and count + 1)
    return Ragged(limited(call, "row_indptr", count), limited(call, "out", rows if columns else 0), max_rows)


def _transposed_rows_held(call: Call, reduction: int) -> tuple[int, int]:
    layout, stride = call.array("lhs"), call.size("lhs_row_stride")
    if not layout.has_compact_rows:  # a transposed view, as inference has checked
        layout = layout._replace(shape=layout.shape[::-1], strides=layout.strides[::-1])
    if stride is None:
        has_own = layout.rank == 2 and layout.shape[0] > 1
        stride = layout.strides[0] if has_own else layout.span // max(reduction, 1)
    return fit(layout, 1, (reduction - 1) * stride + 1 if reduction else 0), stride


def describe_ragged(call: Call) -> RoutedProduct:
    columns, reduction, arrays = _sizes(call, _OUT, _LHS, _RHS)
    out_rows, out_stride = rows_held(call, "out", "output_row_stride", columns)
    if arrays["lhs"].transposed:
        lhs_rows, stride = _transposed_rows_held(call, reduction)
        rows = min(out_rows, lhs_rows)
        lhs = reached(call, "lhs", (reduction, rows), (stride, 1), transposed=True)
    else:
        lhs_rows, stride = rows_held(call, "lhs", "lhs_row_stride", reduction)
        rows = min(out_rows, lhs_rows)
        lhs = reached(call, "lhs", (rows, reduction), (stride, 1))
    segments = _ragged(call, rows, columns)
    out = reached(call, "out", (rows, columns), (out_stride, 1))
    return RoutedProduct(
        segments, columns, reduction, out, lhs, _matrices(call, _RHS, segments.count, columns, reduction)
    )


def describe_scaled_ragged(call: Call) -> RoutedProduct:
    columns, reduction, _ = _sizes(call, _OUT, _FP8_LHS, _FP8_RHS)
    block = call.size("scale_block", least=1) or 1
    across, down = cdiv(columns, block), cdiv(reduction, block)
    call.require_compact_rows("lhs_scale")
    out_rows, out_stride = rows_held(call, "out", "output_row_stride", columns)
    scale_rows, scale_stride = rows_held(call, "lhs_scale", "lhs_scale_row_stride", down)
    rows = min(out_rows, scale_rows, fit(compact(call, "lhs"), reduction, reduction))
    segments = _ragged(call, rows, columns)
    _require_scale_shape(call, "lhs_scale", "lhs_scale_row_stride", (down,))
    _require_scale_shape(call, "rhs_scale", "rhs_scale_row_stride", (across, down))
    scale_sizes = {"experts": segments.count, "across": across, "down": down}
    rhs_scale = infer(call, [_RHS_SCALE], scale_sizes).arrays["rhs_scale"]
    out = reached(call, "out", (rows, columns), (out_stride, 1))
    lhs = reached(call, "lhs", (rows, reduction), (reduction, 1))
    rhs = _matrices(call, _FP8_RHS, segments.count, columns, reduction)
    lhs_scale = reached(call, "lhs_scale", (rows, down), (scale_stride, 1))
    scales = Scales(Scaled(lhs, lhs_scale, 1, block), Scaled(rhs, rhs_scale, block, block))
    return RoutedProduct(segments, columns, reduction, out, lhs, rhs, scales=scales)


def _require_scale_shape(call: Call, name: str, parameter: str, inner: tuple[int, ...]) -> None:
    """Scales whose own strides are used must not be too short for the block size, or rows would run together."""
    layout = call.array(name)
    is_own = call.given(parameter) is None and layout.size and layout.rank == len(inner) + 1
    if is_own and any(length < needed for length, needed in zip(layout.shape[1:], inner, strict=True)):
        call.refuse(
            name, f"shape [..., {', '.join(map(str, inner))}], since {parameter} is omitted", list(layout.shape)
        )


def describe_groups(call: Call) -> RoutedProduct:
    require_extents(call)
    max_rows, max_columns = (call.size(name) or 0 for name in ("max_rows", "max_columns"))
    max_reduction = call.size("max_reduction")
    count = count_from(call, "virtual_output_len", max_rows * max_columns, "max_rows * max_columns")
    count = limited(call, "rows", call.array("rows").size if count is None else count)
    for name in GROUP_ARRAYS:
        call.dense(name, count)
    out, lhs, rhs = (reached(call, name, (1, compact(call, name).size), (0, 1)) for name in ("out", "lhs", "rhs"))
    max_reduction = UNLIMITED - 1 if max_reduction is None else max_reduction
    rhs = rhs._replace(transposed=bool(call.given("transpose_rhs")))
    return RoutedProduct(Groups(count, max_rows, count * max_rows), max_columns, max_reduction, out, lhs, rhs)


def _expert_count(call: Call) -> int:
    count, weights = call.size("expert_count"), call.array("weights")
    if count is None:
        count = call.array("m_sizes").size
        if weights.rank != 3 or weights.shape[0] != count:
            expected = f"shape [{count}, columns, reduction], as in m_sizes, since expert_count is omitted"
            call.refuse("weights", expected, list(weights.shape))
    call.dense("m_sizes", count)
    return limited(call, "expert_count", count)


def describe_sorted(call: Call) -> RoutedProduct:
    columns, reduction, _ = _sizes(call, _OUT, _INPUT, _WEIGHTS)
    gathers, scatters = bool(call.given("permute_input")), bool(call.given("permute_output"))
    rows = count_from(call, "output_len", columns, "columns")
    if rows is None:
        rows = call.array("gather_indices").size if gathers or scatters else leading_length(call, "out", "output_len")
    limited(call, "output_len", rows)
    call.size("top_k", least=1)
    top_k = choices_per_token(call, rows) if gathers else 0
    out_rows, out_stride = rows_held(call, "out", "output_row_stride", columns)
    lhs_rows, lhs_stride = rows_held(call, "input", "input_row_stride", reduction)
    routing = Routing()
    if gathers or scatters:
        call.dense("gather_indices", rows)
        limit = min(UNLIMITED, lhs_rows * top_k if gathers else UNLIMITED, out_rows if scatters else UNLIMITED)
        routing = Routing(Pointer("gather_indices"), limit, top_k, scatters)
    else:
        call.reach("gather_indices", (0,), (1,))
    experts = _expert_count(call)
    return RoutedProduct(
        Sorted(experts, rows, call.array("m_sizes").itemsize),
        columns,
        reduction,
        reached(call, "out", (routing.index_limit if scatters else rows, columns), (out_stride, 1)),
        reached(call, "input", (cdiv(routing.index_limit, top_k) if gathers else rows, reduction), (lhs_stride, 1)),
        _matrices(call, _WEIGHTS, experts, columns, reduction),
        routing,
    )


def _experts_held(call: Call, columns: int, reduction: int) -> tuple[int, tuple[int, int, int]]:
    """How many matrices `weight` holds, and its strides."""
    layout, row_stride = call.array("weight"), call.size("weight_row_stride")
    if row_stride is None or columns <= 1:
        has_own = columns > 1 and layout.size and layout.rank == 3 and layout.shape[1] > 1
        row_stride = layout.strides[1] if has_own else reduction
    stride = leading_stride(call, "weight", "expert_stride", 3, columns * row_stride)
    width = (columns - 1) * row_stride + reduction if columns and reduction else 0
    return fit(layout, stride, width), (stride, row_stride, 1)


def _expert_scales(call: Call, tokens: int, experts: int, columns: int, reduction: int) -> tuple[Stored, Stored]:
    """Those of the input, and of as many of the `experts` as have theirs."""
    group_n, group_k = (call.size(name, least=1) or 1 for name in ("group_n", "group_k"))
    across, down = cdiv(columns, group_n), cdiv(reduction, group_k)
    pitch = call.size("k_groups", least=down) or down
    compact(call, "input_scales")
    width = (across - 1) * pitch + down if across and down else 0
    experts = min(experts, fit(compact(call, "weight_scales"), across * pitch, width))
    for name, inner in ("input_scales", (pitch,)), ("weight_scales", (across, pitch)):
        layout = call.array(name)
        if call.given("k_groups") is None and layout.rank == len(inner) + 1 and layout.shape[1:] != inner:
            call.refuse(
                name, f"shape [..., {', '.join(map(str, inner))}], since k_groups is omitted", list(layout.shape)
            )
    lhs = reached(call, "input_scales", (tokens, down), (pitch, 1))
    rhs = reached(call, "weight_scales", (experts, across, down), (across * pitch, pitch, 1))
    return lhs, rhs


def describe_experts(call: Call) -> RoutedProduct:
    columns, reduction, _ = _sizes(call, _OUT, _INPUT, _WEIGHT)
    block_size, assignments = call.size("block_size", least=1) or 1, call.size("element_count")
    if assignments is None:
        assignments = limited(call, "out", leading_length(call, "out", "element_count"))
    top_k = choices_per_token(call, assignments)
    tokens, listed_slots = cdiv(assignments, top_k), compact(call, "sorted_token_ids").size
    call.redundant("output_len", listed_slots * columns, "len(sorted_token_ids) * columns")
    slots = limited(call, "sorted_token_ids", min(listed_slots, compact(call, "expert_ids").size * block_size))
    call.dense("num_tokens_post_pad", 1)
    factors = "routed_weight" if call.given("mul_routed_weight") else None
    if factors:
        call.dense(factors, assignments)
    else:
        call.reach("routed_weight", (0,), (1,))
    experts, strides = _experts_held(call, columns, reduction)
    scales = _expert_scales(call, tokens, experts, columns, reduction) if call.given("group_k") is not None else None
    experts = scales[1].layout.shape[0] if scales else experts
    product = RoutedProduct(
        Blocks(experts, min(assignments, slots), slots, min(block_size, MAX_SIZE)),
        columns,
        reduction,
        reached(call, "out", (assignments, columns), (rows_held(call, "out", "output_row_stride", columns)[1], 1)),
        reached(call, "input", (tokens, reduction), (rows_held(call, "input", "input_row_stride", reduction)[1], 1)),
        reached(call, "weight", (experts, columns, reduction), strides, transposed=True),
        Routing(Pointer("sorted_token_ids"), assignments, top_k, True, factors),
    )
    if not scales:
        return product
    group_n, group_k = call.given("group_n"), call.given("group_k")
    lhs, rhs = Scaled(product.lhs, scales[0], 1, group_k), Scaled(product.rhs, scales[1], group_n, group_k)
    return product._replace(scales=Scales(lhs, rhs))
