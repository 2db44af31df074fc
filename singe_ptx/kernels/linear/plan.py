"""Chooses a layer's kernel by its sizes and layouts. The epilogue has no say."""

from ...devices.traits import Traits
from ..fp8 import plan as fp8
from ..gemm.plan import plan_tiles
from ..gemm.problem import Product
from ..packed import plan as packed
from ..packed.problem import Product as PackedProduct
from ..plan import Plan
from ..quant.plan import few_token_step
from ..quant.problem import Linear, Weights
from ..tiles.repack import transpose


def plan_layer(layer: Linear | PackedProduct, traits: Traits) -> Plan:
    plan, epilogue = Plan(), layer.epilogue
    if not epilogue.out.layout.size:
        return plan
    if isinstance(layer, PackedProduct):
        is_fp8 = layer.weight.packing.is_fp8
        if is_fp8 and fp8.is_worthwhile(scaled := packed.scaled(layer.weight), layer.tokens, epilogue.gated, traits):
            return fp8.add_linear(plan, layer.input, scaled, epilogue, traits)
        return packed.add_product(plan, layer, traits)
    weight = layer.weights.matrix
    if epilogue.gated:
        # Only whole rows can be interleaved as they are loaded.
        weight = (transpose(plan, weight, traits) if weight.transposed else weight).halved()
    step = not weight.transposed and few_token_step(layer._replace(weights=Weights.plain(weight)), traits)
    if step:
        plan.steps.append(step)
        return plan
    rhs = weight._replace(transposed=not weight.transposed)
    return plan_tiles(plan, Product(epilogue, layer.input, rhs, is_interleaved=epilogue.gated), traits)
