"""Plans softmax and the norms: how many threads share a row, and how they reach it."""

from dataclasses import dataclass

from ...devices.traits import MAX_BLOCK_THREADS, WARP, Traits
from ..arithmetic import cdiv, clamp, power_of_two_above, round_up
from ..plan import Argument, Late, Plan, Pointer, Step, Variant
from .problem import Normalization

# These mirror ptx/rows.
_KINDS = {"softmax": "exponential", "layer_norm": "centred", "recenter": "centred"}
_SUMMARY_BYTES = 16
_CLUSTER = 8
_EDGE_LANES = 16  # the two ends of a peeled row have up to 14 elements, one to a thread

_PIECE_COLUMNS = 8192  # of a row that is read twice
_BLOCK_BYTES = 3000  # with less input each, blocks cannot be started as fast as the memory can serve them
_LOOK_AHEAD_BYTES = 3 * 2**20  # about what the memory delivers while one load is under way


def plan_normalization(problem: Normalization, traits: Traits) -> Plan:
    rows, columns = problem.rows, problem.columns
    if not rows * columns:
        return Plan()
    access = _access(problem)
    values = _values(problem, traits, access)
    steps, threads = _Steps(problem, traits, access, values), cdiv(columns, values)

    if threads <= WARP:
        lanes = max(power_of_two_above(threads), _EDGE_LANES if access == "peeled" else 1)
        threads = 128 if 128 // lanes * problem.row_bytes >= _BLOCK_BYTES else 256
        block = lanes, clamp(power_of_two_above(rows * lanes // traits.sm_count), WARP, threads) // lanes
        why = f"a row fits in the registers of {lanes} lane(s)"
        return Plan([steps.make("warp", cdiv(rows, block[1]), block, why, rows=rows)])

    has_clusters = traits.tier >= 90
    # A cluster pays once its blocks have enough to do, and sooner if their SMs would be idle.
    prefers_cluster = has_clusters and columns > (8192 if rows * _CLUSTER <= traits.sm_count else 24000)
    if threads <= MAX_BLOCK_THREADS and not prefers_cluster:
        return Plan([steps.make("block", rows, (round_up(threads, WARP), 1), "a row fits in the registers of a block")])

    if has_clusters and columns <= _CLUSTER * MAX_BLOCK_THREADS * min(values, 32):
        piece = round_up(cdiv(columns, _CLUSTER), 64)
        block, why = (WARP * cdiv(piece, WARP * values), 1), "a row fits in the registers of a cluster"
        return Plan([steps.make("cluster", rows * _CLUSTER, block, why, pieces=_CLUSTER, piece_columns=piece)])

    return _plan_two_passes(_Steps(problem, traits, access, min(values, 32)))


def _access(problem: Normalization) -> str:
    arrays = problem.input, problem.out, *problem.affine
    if all(array.is_aligned for array in arrays) and problem.row_bytes % 16 == 0:
        return "aligned"
    are_in_step = problem.input.layout.misalignment == problem.out.layout.misalignment
    if not are_in_step or problem.columns <= 64:  # so short a row would be mostly ends
        return "scalar"
    # Beside peeled rows the weights are loaded with gaps between lanes, which for two of them costs more than it saves.
    return "scalar" if len(problem.affine) == 2 and problem.columns > 1024 else "peeled"


def _values(problem: Normalization, traits: Traits, access: str) -> int:
    """Elements to a thread. More keep more bytes in flight; fewer finish a small call sooner."""
    columns = problem.columns
    if access == "scalar":
        return 8 if columns <= 8 * WARP else 16
    if access == "peeled" and columns <= 8 * _EDGE_LANES:
        return 8
    is_small = problem.rows * columns <= 16 * MAX_BLOCK_THREADS * traits.sm_count
    if columns <= 256 or (is_small and columns <= 65536):
        return 16
    # With 64, a Hopper SM holds three pieces of a long 16-bit row in place of two.
    is_long_softmax = problem.operation == "softmax" and problem.input.layout.itemsize == 2 and columns > 65536
    return 64 if is_long_softmax and traits.arch == 90 and not is_small else 32


@dataclass(frozen=True)
class _Steps:
    problem: Normalization
    traits: Traits
    access: str
    values: int

    def make(self, scope: str, grid: int, block: tuple[int, int], why: str, **arguments: Argument) -> Step:
        problem, writes = self.problem, scope != "summarize"
        affine = problem.affine if writes else ()
        variant = Variant.of(
            "rows/normalize.ptx",
            self.traits,
            OP=problem.operation,
            T=problem.input.layout.dtype,
            WEIGHT=affine[0].layout.dtype if affine else "",
            BIAS=int(len(affine) == 2),
            VALUES=self.values,
            ACCESS=self.access,
            SCOPE=scope,
        )
        arguments |= {
            "input": Pointer(problem.input.name),
            "columns": problem.columns,
            "inner_rows": problem.inner_rows,
            "outer_stride": problem.input.outer_stride,
            "inner_stride": problem.input.inner_stride,
        }
        if writes:
            arguments["out"] = Pointer(problem.out.name)
        if writes and problem.operation not in ("softmax", "recenter"):
            arguments["eps"] = Late("eps")
        for role, array in zip(("weight", "bias"), affine, strict=False):
            arguments |= {role: Pointer(array.name), f"{role}_stride": array.inner_stride}
        if self.traits.tier >= 90 and scope not in ("summarize", "finish"):
            block_bytes = cdiv(block[1] * problem.row_bytes, _CLUSTER if scope == "cluster" else 1)
            arguments |= _look_ahead(problem, round_up(block_bytes, 16))
        return Step(variant, grid, block, arguments, why)


def _look_ahead(problem: Normalization, block_bytes: int) -> dict[str, Argument]:
    """Blocks that start below the limit prefetch. None do if the input has gaps."""
    is_dense = problem.inner_rows == problem.rows and problem.input.inner_stride == problem.row_bytes
    limit = max(problem.rows * problem.row_bytes - _LOOK_AHEAD_BYTES - block_bytes, 0) if is_dense else 0
    return {"ahead_limit": limit, "ahead_distance": _LOOK_AHEAD_BYTES, "ahead_bytes": block_bytes}


def _plan_two_passes(steps: _Steps) -> Plan:
    plan, rows = Plan(), steps.problem.rows
    pieces = cdiv(steps.problem.columns, _PIECE_COLUMNS)

    def add_pass(scope: str, why: str, **arguments: Argument) -> None:
        arguments |= {"pieces": pieces, "piece_columns": _PIECE_COLUMNS}
        plan.steps.append(steps.make(scope, rows * pieces, (_PIECE_COLUMNS // steps.values, 1), why, **arguments))

    count, summaries = pieces, plan.reserve(rows * pieces * _SUMMARY_BYTES)
    add_pass("summarize", f"a row is too long for registers: its {pieces} pieces are read twice", summaries=summaries)
    merge = Variant.of("rows/merge.ptx", steps.traits, KIND=_KINDS.get(steps.problem.operation, "plain"))
    while count > WARP:
        fewer = cdiv(count, WARP)
        merged = plan.reserve(rows * fewer * _SUMMARY_BYTES)
        sizes = {"pieces": count, "merged_pieces": fewer}
        why = f"{count} summaries are too many for a warp"
        plan.steps.append(Step(merge, rows * fewer, WARP, {"merged": merged, "summaries": summaries, **sizes}, why))
        count, summaries = fewer, merged
    add_pass("finish", "the second pass over the pieces", summaries=summaries, row_summaries=count)
    return plan
