"""`rope` and `write_cache`: their contracts, and launches of ptx/decoder/heads.ptx."""

from math import gcd, prod
from typing import NamedTuple

from ...arguments.layout import ALIGNMENT, Layout
from ...devices.traits import WARP, Traits
from ..arithmetic import cdiv, divisor, power_of_two_above
from ..call import Call
from ..plan import Argument, Late, Plan, Pointer, Step, Variant, pointers
from .arrays import MAX_COUNT, byte_strides, shaped

MAX_HEAD_SIZE = 2048  # a block's threads cover a head, with two columns each at worst
_BUNDLE = 2
_THREADS = 64
_CACHE_ARGUMENTS = "v", "k_cache", "v_cache", "slots"


class Heads(NamedTuple):
    """One of q, k and v, with the weight of its norm and its cache."""

    role: str
    layout: Layout
    norm: Layout | None = None
    cache: Layout | None = None


class Batch(NamedTuple):
    tokens: int
    arrays: tuple[Heads, ...]
    slots: Layout | None
    positions: Layout | None = None
    table: Layout | None = None
    interleaved: bool = False


def describe_write_cache(call: Call) -> Batch:
    k = _heads(call, "k", None, None, None)
    return Batch(k.shape[0], _cached(call, Heads("k", k)), shaped(call, "slots", k.shape[0]))


def describe_rope(call: Call) -> Batch:
    q = _heads(call, "q", None, None, None)
    count, _, size = q.shape
    k = _heads(call, "k", count, None, size)
    positions, table = shaped(call, "positions", count), shaped(call, "cos_sin", None, None)
    if table.shape[1] % 2 or table.shape[1] > size:
        call.refuse("cos_sin", f"an even number of columns, at most the head size {size}", table.shape[1])
    q_norm, k_norm = (shaped(call, name, size) if call.given(name) else None for name in ("q_norm", "k_norm"))
    arrays: tuple[Heads, ...] = (Heads("k", k, k_norm),)
    slots = None
    if given := [name for name in _CACHE_ARGUMENTS if call.given(name)]:
        for name in _CACHE_ARGUMENTS:
            if name not in given:
                call.refuse(name, f"an array, since {given[0]} is given", "none")
        arrays, slots = _cached(call, arrays[0]), shaped(call, "slots", count)
    return Batch(count, (Heads("q", q, q_norm), *arrays), slots, positions, table, call.given("interleaved"))


def _heads(call: Call, name: str, *shape: int | None) -> Layout:
    layout = shaped(call, name, *shape)
    if layout.shape[2] > MAX_HEAD_SIZE or prod(layout.shape[:2]) > MAX_COUNT // 2:
        call.refuse(name, f"at most 2**29 heads in all, of at most {MAX_HEAD_SIZE} columns", f"shape {layout.shape}")
    return layout


def _cached(call: Call, keys: Heads) -> tuple[Heads, Heads]:
    count, heads, size = keys.layout.shape
    v, k_cache = _heads(call, "v", count, heads, None), shaped(call, "k_cache", None, None, heads, size)
    v_cache = shaped(call, "v_cache", *k_cache.shape[:3], v.shape[2])
    if v_cache.dtype != k_cache.dtype:
        call.refuse("v_cache", f"the dtype of k_cache, {k_cache.dtype}", v_cache.dtype)
    if prod(k_cache.shape[:2]) > 2**31:
        call.refuse("k_cache", "at most 2**31 slots", f"shape {k_cache.shape}")
    return keys._replace(cache=k_cache), Heads("v", v, cache=v_cache)


def plan_heads(problem: Batch, traits: Traits) -> Plan:
    """One launch, unless the arrays differ in dtype, or their weights do."""
    usual = next((each.norm.dtype for each in problem.arrays if each.norm), "")
    alike: dict[tuple[str, str], list[Heads]] = {}
    for each in problem.arrays:
        if each.layout.size:
            alike.setdefault((each.layout.dtype, each.norm.dtype if each.norm else usual), []).append(each)
    return Plan([_step(problem, arrays, traits) for arrays in alike.values()])


def _width(arrays: list[Heads], table: Layout | None) -> int:
    """The most neighbouring columns that every array can move at once."""
    width = gcd(ALIGNMENT // arrays[0].layout.itemsize, table.shape[1] // 2 if table else 0)
    for layout in (table, *(layout for each in arrays for layout in (each.layout, each.norm, each.cache))):
        if layout:
            alignment = gcd(ALIGNMENT, layout.misalignment, *byte_strides(layout))
            width = gcd(width, layout.shape[-1], 0 if alignment == ALIGNMENT else alignment // layout.itemsize)
    return width


def _step(problem: Batch, arrays: list[Heads], traits: Traits) -> Step:
    roles = "".join(each.role for each in arrays)
    table = problem.table if roles != "v" else None
    norm = next((each.norm.dtype for each in arrays if each.norm), "")
    cache = next((each.cache for each in arrays if each.cache), None)
    width, bundles = _width(arrays, table), sum([cdiv(each.layout.shape[1], _BUNDLE) for each in arrays])
    lanes = power_of_two_above(cdiv(max([each.layout.shape[2] for each in arrays]), 2 * width))
    scope = "block" if norm and lanes > WARP else "warp"
    block = lanes, 1 if scope == "block" else max(_THREADS // lanes, 1)

    arguments: dict[str, Argument] = {"tokens": problem.tokens, "bundles": divisor(bundles)}
    for each in arrays:
        arguments |= {f"{each.role}_{field}": value for field, value in _fields(each, bool(norm)).items()}
    constants = {"T": arrays[0].layout.dtype, "NORM": norm, **dict.fromkeys(("TABLE", "POSITION", "CACHE", "SLOT"), "")}
    if norm:
        arguments["eps"] = Late("eps")
    if table and problem.positions:
        constants |= {"TABLE": table.dtype, "POSITION": problem.positions.dtype}
        arguments |= {"table": Pointer("cos_sin"), "table_stride": byte_strides(table)[0], **pointers("positions")}
        arguments |= {"table_rows": min(table.shape[0], 2**31), "half": table.shape[1] // 2}
    if cache and problem.slots:
        constants |= {"CACHE": cache.dtype, "SLOT": problem.slots.dtype}
        slot_count = prod(cache.shape[:2])
        arguments |= {"slot_count": slot_count, "page": divisor(cache.shape[1] if slot_count else 1)}
        arguments |= pointers("slots")
    shape = {"WIDTH": width, "HEADS": _BUNDLE, "SCOPE": scope, "INTERLEAVED": int(problem.interleaved and bool(table))}
    variant = Variant.of("decoder/heads.ptx", traits, ROLES=roles, **constants, **shape)
    why = f"sizes, strides and addresses allow runs of {width}, so {lanes} thread(s) cover a head"
    return Step(variant, cdiv(problem.tokens * bundles, block[1]), block, arguments, why)


def _fields(heads: Heads, has_norms: bool) -> dict[str, Argument]:
    role, layout, norm, cache = heads
    fields: dict[str, Argument] = {"start": Pointer(role), "heads": layout.shape[1], "size": layout.shape[2]}
    fields["token_stride"], fields["head_stride"] = byte_strides(layout)
    if has_norms and role != "v":
        fields["norm"] = Pointer(f"{role}_norm") if norm else 0
    if cache:
        fields["cache"] = Pointer(f"{role}_cache")
        fields["page_stride"], fields["slot_stride"], fields["cache_head_stride"] = byte_strides(cache)
        if cache.dtype == "f8e4m3":
            fields["scale"] = Late(f"{role}_scale")
    return fields
