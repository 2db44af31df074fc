"""A layer's routed product, where the experts are a QuantizedWeight."""

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..packed.packing import Packed
from ..packed.plan import add_product, scaled
from ..packed.problem import Product, Routes
from ..plan import Plan
from ..stored import Stored
from ..tiles.epilogue import Epilogue
from .plan import add_quantizing, repays_quantizing
from .problem import Ragged, RoutedProduct, Unsorted


def add_quantized(plan: Plan, product: RoutedProduct, traits: Traits) -> Plan:
    weight = Packed(product.rhs.name, product.rhs.layout.packing)
    if weight.packing.is_fp8 and repays_quantizing(product, scaled(weight), traits):
        return add_quantizing(plan, product, scaled(weight), traits)
    source, out = (each._replace(layout=each.layout.with_rank(3)) for each in (product.lhs, product.out))
    epilogue, routes = Epilogue(out), _routes(product)
    if product.gating:
        act, bias = product.gating
        epilogue = Epilogue(out, act, True)
        if bias:
            halves = Layout(bias.dtype, (2, 1, product.columns), (product.columns, 0, 1), bias.layout.misalignment)
            epilogue, routes = (
                epilogue._replace(bias=Stored(bias.name, halves)),
                routes._replace(bias_stride=bias.row_bytes),
            )
    return add_product(plan, Product(weight, source, epilogue, routes), traits)


def _routes(product: RoutedProduct) -> Routes:
    segments, routing = product.segments, product.routing
    assert isinstance(segments, Ragged | Unsorted)
    kind, table = (
        ("sorted", segments.indptr) if isinstance(segments, Ragged) else (segments.ids.index_type, segments.ids.pointer)
    )
    if routing.scatters:
        return Routes(kind, table, segments.positions, targets=routing.indices or 0, are_old=True)
    return Routes(kind, table, segments.positions, sources=routing.indices or 0, choices=routing.top_k)
