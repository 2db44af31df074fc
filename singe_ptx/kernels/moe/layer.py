"""A whole mixture-of-experts layer: sort, the gated product, the second product, and the weighted sum."""

from ...arguments.layout import Layout
from ...devices.traits import MAX_BLOCK_THREADS, Traits
from ..arithmetic import cdiv, divisor, round_up
from ..call import Call
from ..plan import SPARE_SCRATCH_BYTES, Argument, Plan, Pointer, Step, Variant
from ..stored import Stored
from ..tiles.epilogue import Epilogue, array_arguments
from ..tiles.repack import compacted
from .align import Alignment, add_alignment
from .extents import limited
from .few import few_token_steps, has_few_tokens
from .plan import add_routed
from .problem import Gating, Layer, Ragged, RoutedProduct, Routing, Unsorted
from .quantized import add_quantized

# With this many experts to an assignment, few share one, and sorting would cost more than reading a matrix twice.
_EXPERTS_PER_UNSORTED = 16
_MOST_SORTED_AT_ONCE = 2**18  # every block of that sort counts all the assignments
_MAX_THREADS = 2**31 - 1024


def _array(call: Call, name: str, axes: str, expected: tuple[int | None, ...]) -> Stored:
    """A length of None may be any. Strides that are never used become compact ones."""
    layout = call.rows(name, len(expected))
    if packing := layout.packing:
        layout = Layout.compact("u8", packing.experts, *packing.shape[-2:])._replace(packing=packing)
    if any(
        wanted not in (None, limited(call, name, length)) for wanted, length in zip(expected, layout.shape, strict=True)
    ):
        known = ", ".join("any" if length is None else str(length) for length in expected)
        call.refuse(name, f"shape {axes} = ({known})", f"shape {(packing or call.array(name)).shape}")
    strides = [1]
    for axis in reversed(range(layout.rank - 1)):
        is_used = layout.shape[axis] > 1 and layout.size
        strides.insert(0, layout.strides[axis] if is_used else layout.shape[axis + 1] * strides[0])
    return Stored(name, layout._replace(strides=tuple(strides)))


def describe_layer(call: Call) -> Layer:
    source = _array(call, "input", "(T, K)", (None, None))
    tokens, hidden = source.layout.shape
    down = _array(call, "down", "(E, K, I)", (None, hidden, None))
    experts, _, inner = down.layout.shape
    gate_up = _array(call, "gate_up", "(E, 2 * I, K)", (experts, 2 * inner, hidden))
    for matrices in gate_up, down:
        if matrices.dtype != source.dtype and not matrices.layout.packing:
            call.refuse(matrices.name, f"dtype {source.dtype}, as input has", matrices.dtype)
    ids = _array(call, "ids", "(T, k)", (tokens, None))
    limited(call, "ids", ids.layout.size)
    weights = _array(call, "weights", "(T, k)", ids.layout.shape)
    gate_up_bias, down_bias = (
        call.given(name) and _array(call, name, axes, (experts, width))
        for name, axes, width in (("gate_up_bias", "(E, 2 * I)", 2 * inner), ("down_bias", "(E, K)", hidden))
    )
    output, residual = (
        call.given(name) and Stored(name, _array(call, name, "(T, K)", (tokens, hidden)).layout.with_rank(3))
        for name in ("output", "residual")
    )
    epilogue = Epilogue(output, residual=residual)
    return Layer(source, gate_up, down, ids, weights, Gating(call.given("act"), gate_up_bias), down_bias, epilogue)


def plan_layer(layer: Layer, traits: Traits) -> Plan:
    """Many tokens go a part at a time, so that their hidden values and results stay within the scratch rule."""
    (tokens, choices), (_, hidden, inner) = layer.ids.layout.shape, layer.down.layout.shape
    if not tokens * hidden:
        return Plan()
    arrays = layer.input, layer.gate_up, layer.down, layer.epilogue.out
    is_aligned = all(array.has_aligned_rows for array in arrays[:3]) and inner % 8 == 0
    room = SPARE_SCRATCH_BYTES // 4 + is_aligned * sum(map(_nbytes, arrays))
    # A QuantizedWeight may take a copy of its input: to sort the rows, or else the columns.
    first, second = layer.gate_up.layout.packing, layer.down.layout.packing
    copied = (first.width if first else 0) + (
        second.width if second and (second.is_sorted or second.is_fp8 or inner % 8) else 0
    )
    token_bytes = max(1, choices) * (2 * round_up(hidden, 8) + 2 * round_up(inner, 8) + 2 * copied + 32)
    step = cdiv(tokens, cdiv(tokens, max(1, min(room // token_bytes, _MAX_THREADS // cdiv(hidden, 8)))))
    if step == tokens:  # the loop would tie the plan to one count
        return _plan_part(layer, traits)
    whole = Plan()
    for start in range(0, tokens, step):
        rows, every = slice(start, start + step), slice(None)
        cut = {name: getattr(layer, name).cut(rows) for name in ("input", "ids", "weights")}
        part = _plan_part(layer._replace(**cut, epilogue=layer.epilogue.cut(every, rows, every)), traits)
        whole.steps += part.steps
        whole.scratch_bytes = max(whole.scratch_bytes, part.scratch_bytes)
    return whole


def _nbytes(array: Stored) -> int:
    return array.layout.packing.nbytes if array.layout.packing else array.layout.span * array.layout.itemsize


def _scratch_rows(plan: Plan, dtype: str, rows: int, width: int) -> Stored:
    pitch = round_up(width, 8)
    start = plan.reserve(2 * rows * pitch)
    return Stored(start.name, Layout(dtype, (rows, width), (pitch, 1)), offset=start.offset)


def _plan_part(layer: Layer, traits: Traits) -> Plan:
    plan, dtype = Plan(), layer.input.dtype
    (tokens, choices), (experts, hidden, inner) = layer.ids.layout.shape, layer.down.layout.shape
    ids, assignments = compacted(plan, layer.ids, traits), tokens * choices
    layer, values = layer._replace(ids=ids), _scratch_rows(plan, dtype, assignments, inner)
    if has_few_tokens(layer, traits):
        plan.steps += few_token_steps(layer, values, traits)
        return plan
    results = _scratch_rows(plan, dtype, assignments, hidden)
    if assignments and experts:
        segments: Ragged | Unsorted = Unsorted(experts, assignments, ids)
        order = None
        is_packed = layer.gate_up.layout.packing and layer.down.layout.packing
        if not is_packed or (tokens > 1 and assignments * _EXPERTS_PER_UNSORTED > experts):
            starts, order = _add_sort(plan, ids, experts, traits)
            segments = Ragged(experts, assignments, assignments, starts)
        gate_up, down = (matrices._replace(transposed=True) for matrices in (layer.gate_up, layer.down))
        gather, scatter = Routing(order, assignments, top_k=choices), Routing(order, assignments, scatters=True)
        first = RoutedProduct(segments, inner, hidden, values, layer.input, gate_up, gather, gating=layer.gating)
        second = RoutedProduct(segments, hidden, inner, results, values, down, scatter)
        for product in first, second:
            (add_quantized if product.rhs.layout.packing else add_routed)(plan, product, traits)
    plan.steps.append(_combine_step(layer, results, traits))
    return plan


def _add_sort(plan: Plan, ids: Stored, experts: int, traits: Traits) -> tuple[Pointer, Pointer]:
    """Where each expert's assignments start, and their order."""
    assignments = ids.layout.size
    starts, order = plan.reserve(4 * (experts + 1)), plan.reserve(4 * assignments)
    if experts > MAX_BLOCK_THREADS or assignments > _MOST_SORTED_AT_ONCE:
        unused = {name: plan.reserve(4) for name in ("num_tokens_post_pad", "max_expert_count")}
        arrays = {"topk_ids": ids.pointer, "sorted_token_ids": order, "cumsum": starts, **unused}
        arrays["expert_ids"] = plan.reserve(4 * assignments)
        add_alignment(plan, Alignment(assignments, experts, 1, assignments, ids.dtype), arrays, traits)
        return starts, order
    threads = min(round_up(max(experts, assignments), 32), MAX_BLOCK_THREADS)
    arguments: dict[str, Argument] = {"ids": ids.pointer, "starts": starts, "order": order}
    arguments["assignments"], arguments["experts"] = assignments, experts
    variant = Variant.of("moe/sort.ptx", traits, IDS=ids.index_type)
    plan.steps.append(Step(variant, cdiv(assignments, threads), threads, arguments, "assignments share experts"))
    return starts, order


def _combine_step(layer: Layer, results: Stored, traits: Traits) -> Step:
    (tokens, choices), (experts, hidden, _), bias = layer.ids.layout.shape, layer.down.layout.shape, layer.down_bias
    constants: dict[str, object] = {
        "T": results.dtype,
        "IDS": layer.ids.index_type,
        "WEIGHTS": layer.weights.dtype,
        "DOWN_BIAS": bias.dtype if bias else "none",
    }
    constants["UNROLL"] = 4 if choices <= 4 else 8
    variant, runs = Variant.of("moe/combine.ptx", traits, **constants, **layer.epilogue.constants()), cdiv(hidden, 8)
    arguments: dict[str, Argument] = {
        **array_arguments("rows", results),
        "rows_slab_stride": choices * results.row_bytes,
        "runs_across": divisor(runs),
        "ids": layer.ids.pointer,
        "weights": layer.weights.pointer,
        "weights_stride": layer.weights.row_bytes,
        **({"down_bias": bias.pointer, "down_bias_stride": bias.row_bytes} if bias else {}),
        "tokens": tokens,
        "choices": choices,
        "experts": experts,
        **layer.epilogue.arguments(),
    }
    why = "a token's results are added in the order of its choices"
    return Step.of(variant, cdiv(tokens * runs, variant.exports["THREADS"]), arguments, why)
