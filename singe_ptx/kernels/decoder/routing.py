"""`moe_route`: its contract, and the launch of ptx/decoder/route.ptx."""

from typing import NamedTuple

from ...arguments.layout import Layout
from ...devices.traits import WARP, Traits
from ..arithmetic import cdiv, divisor, power_of_two_above, power_of_two_below
from ..call import Call
from ..plan import Argument, Late, Plan, Pointer, Step, Variant
from .arrays import MAX_COUNT, byte_strides, shaped

MAX_EXPERTS = 2048  # a warp holds them in registers


class Routing(NamedTuple):
    logits: Layout
    weights: Layout
    ids: Layout
    scoring: str
    renormalize: bool
    has_bias: bool
    groups: int
    top_groups: int


def describe_routing(call: Call) -> Routing:
    logits = shaped(call, "logits", None, None)
    tokens, experts = logits.shape
    if experts > MAX_EXPERTS or tokens > MAX_COUNT:
        call.refuse("logits", f"at most 2**30 tokens and {MAX_EXPERTS} experts", f"shape {logits.shape}")
    groups, top_groups = call.given("groups"), call.given("top_groups")
    if not 1 <= groups <= max(experts, 1) or experts % groups:
        call.refuse("groups", f"a number that divides the {experts} experts", groups)
    if not 1 <= top_groups <= groups:
        call.refuse("top_groups", f"1 to the {groups} group(s)", top_groups)
    weights, eligible = shaped(call, "weights", tokens, None), experts // groups * top_groups
    if weights.shape[1] > eligible:
        call.refuse("weights", f"no more columns than the {eligible} experts that take part", weights.shape[1])
    ids = shaped(call, "ids", *weights.shape)
    has_bias = bool(call.given("bias") and shaped(call, "bias", experts))
    return Routing(logits, weights, ids, call.given("scoring"), call.given("renormalize"), has_bias, groups, top_groups)


def plan_routing(problem: Routing, traits: Traits) -> Plan:
    (tokens, experts), k, groups = problem.logits.shape, problem.weights.shape[1], problem.groups
    if not tokens * k:
        return Plan()
    arguments: dict[str, Argument] = {"tokens": tokens, "experts": experts, "k": k, "scale": Late("scale")}
    arguments |= {"bias": Pointer("bias") if problem.has_bias else 0, "renormalize": int(problem.renormalize)}
    for name, layout in ("logits", problem.logits), ("weights", problem.weights), ("ids", problem.ids):
        arguments |= {name: Pointer(name), f"{name}_stride": byte_strides(layout)[0]}
    if is_grouped := problem.top_groups < groups:
        arguments |= {"groups": groups, "top_groups": problem.top_groups, "group_size": experts // groups}
        arguments |= {"group_lanes": power_of_two_below(WARP // groups), "group_divisor": divisor(experts // groups)}
    values = power_of_two_above(cdiv(experts, WARP))
    types = {"T": problem.logits.dtype, "INDEX": problem.ids.dtype}
    variant = Variant.of(
        "decoder/route.ptx", traits, **types, SCORING=problem.scoring, VALUES=values, GROUPED=int(is_grouped)
    )
    why = f"a warp to a token, with {values} expert(s) in each lane"
    return Plan([Step.of(variant, cdiv(tokens, variant.exports["WARPS"]), arguments, why)])
