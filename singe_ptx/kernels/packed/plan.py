"""Chooses the kernels for a product with a QuantizedWeight."""

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..arithmetic import cdiv, divisor, round_up
from ..fp8.problem import Scaled
from ..plan import Argument, Plan, Step, Variant
from ..stored import Stored
from ..tiles.epilogue import array_arguments
from ..tiles.tma import is_within_tma_limits
from .mma import mma_step
from .packing import Packed
from .problem import Product
from .wgmma import wgmma_step

_MAX_MMA_TOKENS = 8  # on Hopper
_MAX_MMA_TOKENS_OF_EXPERTS = 6  # on average
_LEAST_FILL = 0.8  # of the SMs, with tiles of 128 rows: from there on, wgmma streams 4-bit weights faster at any count


def scaled(weight: Packed) -> Scaled:
    """An fp8 weight, as the kernels for two fp8 operands take it."""
    down, across = weight.packing.block
    return Scaled(weight.codes(), weight.scales(), down, across or weight.packing.shape[-1])


def takes_wgmma(product: Product, traits: Traits) -> bool:
    if not traits.has_wgmma:
        return False
    if product.routes:
        return product.tokens_each > _MAX_MMA_TOKENS_OF_EXPERTS
    packing = product.weight.packing
    tiles = cdiv(packing.rows, 128)
    fills_waves = not packing.is_fp8 and tiles >= _LEAST_FILL * round_up(tiles, traits.sm_count)
    return fills_waves or product.tokens > _MAX_MMA_TOKENS


def add_product(plan: Plan, product: Product, traits: Traits) -> Plan:
    routes, source, is_on_wgmma = product.routes, product.input, takes_wgmma(product, traits)
    is_scattered = bool(routes and (routes.sources or routes.choices > 1))
    needs_copy = product.weight.packing.is_sorted or not source.has_whole_chunks
    if is_on_wgmma and (is_scattered or not (source.row_bytes and is_within_tma_limits(source))):
        product = _gathered(plan, product, traits, sorts_rows=is_scattered)
    elif needs_copy:
        product = _gathered(plan, product, traits, sorts_rows=False)
    if is_on_wgmma:
        plan.steps.append(wgmma_step(product, traits, "Hopper, and many tokens or rows"))
    else:
        plan.steps.append(mma_step(product, traits, "few tokens" if traits.has_wgmma else "there is no wgmma"))
    return plan


def _gathered(plan: Plan, product: Product, traits: Traits, sorts_rows: bool) -> Product:
    """Adds a step that copies the input to aligned rows, with its columns in the order of the weight's."""
    source, routes, packing = product.input, product.routes, product.weight.packing
    rows, width = product.tokens if sorts_rows else source.layout.shape[1], round_up(packing.reduction, 8)
    start = plan.reserve(2 * rows * width)
    copy = Stored(start.name, Layout(source.dtype, (1, rows, width), (0, width, 1)), offset=start.offset)
    arguments: dict[str, Argument] = {"sources": 0, "choices": divisor(1), "positions_end": 0, "width": width}
    arguments |= array_arguments("input", source) | array_arguments("out", copy)
    if routes and sorts_rows:
        arguments |= {"sources": routes.sources, "choices": divisor(routes.choices)}
        arguments["positions_end"] = routes.table.advanced(4 * packing.experts)
        routes = routes._replace(sources=0, choices=1)
    is_wide = source.has_whole_chunks and not packing.is_sorted
    if not is_wide:
        arguments |= {"columns": product.weight.columns(), "input_width": source.layout.shape[2]}
    variant = Variant.of("quant/gather.ptx", traits, RUN=8 if is_wide else 1)
    why = "the weight's columns are sorted by group" if packing.is_sorted else "the input must be adjacent aligned rows"
    plan.steps.append(Step.of(variant, (rows, cdiv(width, 8 * variant.exports["THREADS"])), arguments, why))
    return product._replace(input=copy, routes=routes)
