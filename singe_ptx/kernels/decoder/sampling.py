"""`sample` and `random_uniform`: their contracts and launches."""

from typing import NamedTuple

from ...arguments.layout import ALIGNMENT, Layout
from ...devices.traits import MAX_BLOCK_THREADS, MAX_CLUSTER_BLOCKS, WARP, Traits
from ..arithmetic import cdiv, round_up
from ..call import Call
from ..plan import Argument, Late, Plan, Pointer, Step, Variant, pointers
from .arrays import byte_strides, shaped

MAX_VOCABULARY = 2**24  # beyond it, sums of masses could be off by more than the contract allows
MAX_ROWS = 2**27
_FLOAT_OPTIONS = "temperature", "top_p", "min_p"
_LEAST_BLOCK_COLUMNS = 4096  # with fewer, the blocks of a cluster would spend more time talking than they save
_THREAD_COUNTERS = 4  # take about as long as one more launch


class Sampling(NamedTuple):
    logits: Layout
    tokens: Layout
    options: dict[str, Layout]  # those that are arrays


def describe_sampling(call: Call) -> Sampling:
    logits = shaped(call, "logits", None, None)
    rows, columns = logits.shape
    if not 1 <= columns <= MAX_VOCABULARY or rows > MAX_ROWS:
        call.refuse("logits", "1 to 2**24 columns, and at most 2**27 rows", f"shape {logits.shape}")
    shaped(call, "uniform", rows)
    options = {name: shaped(call, name, rows) for name in (*_FLOAT_OPTIONS, "top_k") if call.given(name)}
    return Sampling(logits, shaped(call, "tokens", rows), options)


def plan_sampling(problem: Sampling, traits: Traits) -> Plan:
    logits, top_k = problem.logits, problem.options.get("top_k")
    (rows, columns), (row_stride,) = logits.shape, byte_strides(logits)
    if not rows:
        return Plan()
    is_aligned = not any(each % ALIGNMENT for each in (logits.misalignment, row_stride, columns * logits.itemsize))
    types = {"T": logits.dtype, "TOKEN": problem.tokens.dtype, "TOP_K": top_k.dtype if top_k else ""}
    variant = Variant.of("decoder/sample.ptx", traits, **types, WIDTH=ALIGNMENT // logits.itemsize if is_aligned else 1)
    blocks, warps = _team(rows, columns, variant.exports["ROUND"], traits)

    arguments: dict[str, Argument] = {**pointers("logits", "uniform", "tokens"), "row_stride": row_stride}
    arguments |= {"columns": columns, "segment": round_up(cdiv(columns, blocks * warps), WARP)}
    arguments |= {"top_k_array": Pointer("top_k")} if top_k else {"top_k": Late("top_k")}
    for name in _FLOAT_OPTIONS:
        arguments[f"{name}_array"], arguments[name] = (
            (Pointer(name), 0.0) if name in problem.options else (0, Late(name))
        )
    why = f"{blocks} block(s) of {warps} warp(s) to a row"
    return Plan([Step(variant, rows * blocks, WARP * warps, arguments, why, cluster=blocks if blocks > 1 else None)])


def _team(rows: int, columns: int, thread_columns: int, traits: Traits) -> tuple[int, int]:
    """The blocks that share a row, as many as find an SM of their own, and the warps of each."""
    most = min(MAX_CLUSTER_BLOCKS, cdiv(columns, _LEAST_BLOCK_COLUMNS)) if traits.tier >= 90 else 1
    # A cluster lies within one group of SMs, so those of more than two blocks leave some unused.
    blocks = min(most, max(3 * traits.sm_count // 4 // rows, 2 if 2 * rows <= traits.sm_count else 1))
    return blocks, min(cdiv(columns, blocks * WARP * thread_columns), MAX_BLOCK_THREADS // WARP)


def describe_uniform(call: Call) -> int:
    shaped(call, "state", 4)
    return shaped(call, "output", None).size


def plan_uniform(count: int, traits: Traits) -> Plan:
    if not count:
        return Plan()
    variant, counters = Variant.of("decoder/philox.ptx", traits), cdiv(count, 4)
    blocks = min(cdiv(counters, variant.exports["THREADS"] * _THREAD_COUNTERS), 32 * traits.sm_count)

    def step(grid: int, count: int, advance: int, why: str) -> Step:
        return Step.of(variant, grid, {**pointers("state", "output"), "count": count, "advance": advance}, why)

    if blocks == 1:
        return Plan([step(1, count, counters, "one block draws all, and advances the state")])
    return Plan([step(blocks, count, 0, "too many for one block"), step(1, 0, counters, "all have read the state")])
