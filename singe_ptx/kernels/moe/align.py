"""The sort of assignments into blocks of slots: its checks and its plan."""

from dataclasses import dataclass

from ...devices.traits import MAX_BLOCK_THREADS, Traits
from ..arithmetic import cdiv, round_up
from ..call import Call
from ..plan import Argument, Plan, Pointer, Step, Variant, pointers
from .extents import limited, require_extents

ARRAYS = ("topk_ids", "sorted_token_ids", "expert_ids", "num_tokens_post_pad", "cumsum", "max_expert_count")

_RANK, _SUM, _PLACE = 1, 2, 4  # the phases of ptx/moe/align.ptx
_ROUND = 128  # assignments that a warp ranks at once
_THREADS = 256
_ONE_BLOCK_ASSIGNMENTS = 2048
_ONE_BLOCK_SLOTS = 2**16
_FREE_COUNTS = 2**16  # a table of counts this small costs next to nothing, however few the assignments


@dataclass(frozen=True)
class Alignment:
    assignments: int
    experts: int
    block_size: int
    slots: int
    ids_dtype: str = "i32"


def _length(call: Call, parameter: str, array: str) -> int:
    given = call.size(parameter)
    length = call.array(array).size if given is None else given
    call.dense(array, length)
    return limited(call, parameter, length)


def describe_alignment(call: Call) -> Alignment:
    require_extents(call)
    block_size = call.size("block_size", least=1) or 1
    experts = call.size("expert_count", least=1) or max(call.array("cumsum").size - 1, 1)
    call.dense("cumsum", limited(call, "expert_count", experts) + 1)
    call.dense("num_tokens_post_pad", 1)
    call.dense("max_expert_count", 1)
    assignments = _length(call, "element_count", "topk_ids")
    slots, blocks = (
        _length(call, "sorted_token_ids_len", "sorted_token_ids"),
        _length(call, "expert_ids_len", "expert_ids"),
    )
    worst = assignments + experts * (block_size - 1)
    if slots < worst:
        call.refuse(
            "sorted_token_ids", f"at least element_count + expert_count * (block_size - 1) = {worst} slots", slots
        )
    if blocks < cdiv(worst, block_size):
        call.refuse(
            "expert_ids", f"at least {cdiv(worst, block_size)} entries, one for each block of {worst} slots", blocks
        )
    call.redundant("output_len", max(slots, blocks, experts + 1), "the longest output")
    return Alignment(assignments, experts, block_size, slots, call.array("topk_ids").dtype)


def _chunk_length(alignment: Alignment) -> int:
    """A warp walks along a chunk and a thread across the chunks, so both grow as the root of the assignments.

    The table of counts, chunks x experts, stays linear in assignments plus experts.
    """
    assignments = max(alignment.assignments, 1)
    chunks = min(int((assignments / 4) ** 0.5), max(_FREE_COUNTS, assignments) // alignment.experts)
    return round_up(cdiv(assignments, max(chunks, 1)), _ROUND)


def plan_alignment(alignment: Alignment, traits: Traits) -> Plan:
    return add_alignment(Plan(), alignment, pointers(*ARRAYS), traits)


def add_alignment(plan: Plan, alignment: Alignment, arrays: dict[str, Pointer], traits: Traits) -> Plan:
    assignments, chunk_length = alignment.assignments, _chunk_length(alignment)
    variant = Variant.of("moe/align.ptx", traits, IDS="i64" if alignment.ids_dtype == "i64" else "i32")
    chunks = cdiv(assignments, chunk_length)
    arguments: dict[str, Argument] = {
        **arrays,
        **{name: getattr(alignment, name) for name in ("assignments", "experts", "block_size", "slots")},
        "counts": plan.reserve(4 * max(chunks, 1) * alignment.experts),
        "ranks": plan.reserve(4 * assignments),
        "chunks": chunks,
        "chunk_length": chunk_length,
    }

    def add(phases: int, grid: int, threads: int, why: str) -> None:
        block = min(MAX_BLOCK_THREADS, round_up(threads, 32))
        plan.steps.append(Step(variant, grid, block, arguments | {"phases": phases}, why))

    if assignments <= _ONE_BLOCK_ASSIGNMENTS and alignment.slots <= _ONE_BLOCK_SLOTS:
        threads = max(assignments, alignment.experts, alignment.slots // 32)
        add(_RANK | _SUM | _PLACE, 1, threads, "few assignments, so one block runs every phase")
        return plan
    most_blocks = 8 * traits.sm_count
    grid = max(min(max(chunks, cdiv(alignment.slots, 8 * _THREADS)), most_blocks), cdiv(chunks, _THREADS // 32))
    add(_RANK, grid, _THREADS, f"ranks the assignments within {chunks} chunks")
    add(_SUM, 1, alignment.experts, "sums the chunks' counts")
    add(_PLACE, min(cdiv(max(assignments, 1), _THREADS), most_blocks), _THREADS, "writes each assignment to its slot")
    return plan
