"""Chooses a layer's kernel by its sizes and layouts. The epilogue has no say."""

from ...devices.traits import Traits
from ..gemm.plan import plan_tiles
from ..gemm.problem import Product
from ..plan import Plan
from ..quant.plan import few_token_step
from ..quant.problem import Linear, Weights
from ..tiles.repack import transpose


def plan_layer(layer: Linear, traits: Traits) -> Plan:
    plan, weight, epilogue = Plan(), layer.weights.matrix, layer.epilogue
    if not epilogue.out.layout.size:
        return plan
    if epilogue.gated:
        # Only whole rows can be interleaved as they are loaded.
        weight = (transpose(plan, weight, traits) if weight.transposed else weight).halved()
    step = not weight.transposed and few_token_step(layer._replace(weights=Weights.plain(weight)), traits)
    if step:
        plan.steps.append(step)
        return plan
    rhs = weight._replace(transposed=not weight.transposed)
    return plan_tiles(plan, Product(epilogue, layer.input, rhs, is_interleaved=epilogue.gated), traits)
