"""Plans softmax and the norms: how many threads share a row, and how they reach it."""

from dataclasses import dataclass

from ...devices.traits import MAX_CLUSTER_BLOCKS, Traits
from ..plan import Argument, Late, Plan, Pointer, Step, Variant, cdiv, round_up
from .problem import Normalization
from .sizes import WARP, power_of_two_above

_KINDS = {"softmax": "exponential", "layer_norm": "centred", "recenter": "centred"}
_SUMMARY_BYTES = 16
_EDGE_LANES = 16  # the two ends of a peeled row have up to 14 elements, one to a thread
_SMALL_BLOCK = 128  # threads, where several rows share a block

TUNE = dict(
    values=0,
    access="",
    cache="",
    wcache="",
    early=16,
    group=8,
    prefetch=1,
    regs=0,
    ahead=4 * 2**20,
    piece=8192,
    whole=16384,
    cluster=1,
    small=128,
)


@dataclass(frozen=True)
class _Shape:
    access: str
    values: int


def plan_normalization(problem: Normalization, traits: Traits) -> Plan:
    if not problem.rows * problem.columns:
        return Plan()
    columns = problem.columns
    shape = _Shape(TUNE["access"] or _access(problem), TUNE["values"] or _values(problem, traits))
    threads = cdiv(columns, shape.values)
    most = 1024 if shape.values <= 32 else 512
    if threads <= WARP:
        lanes = max(power_of_two_above(threads), _EDGE_LANES if shape.access == "peeled" else 1)
        block = lanes, TUNE["small"] // lanes
        grid, why = cdiv(problem.rows, block[1]), f"a row fits in the registers of {lanes} lane(s)"
        return Plan([_step(problem, traits, shape, "warp", grid, block, why, rows=problem.rows)])
    if columns <= TUNE["whole"] and threads <= most:
        why = "a row fits in the registers of a block"
        return Plan([_step(problem, traits, shape, "block", problem.rows, round_up(threads, WARP), why)])
    if traits.tier >= 90 and threads <= MAX_CLUSTER_BLOCKS * most and TUNE["cluster"]:
        pieces = MAX_CLUSTER_BLOCKS
        threads = round_up(cdiv(threads, pieces), WARP)
        why = f"a row fits in the registers of a cluster of {pieces}"
        piece_columns = round_up(cdiv(columns, pieces), 64)
        grid = problem.rows * pieces
        return Plan(
            [_step(problem, traits, shape, "cluster", grid, threads, why, pieces=pieces, piece_columns=piece_columns)]
        )
    return _plan_two_passes(problem, traits, shape)


def _access(problem: Normalization) -> str:
    arrays = problem.input, problem.out, *problem.affine
    if all(array.is_aligned for array in arrays) and problem.columns * problem.input.layout.itemsize % 16 == 0:
        return "aligned"
    are_in_step = problem.input.layout.misalignment == problem.out.layout.misalignment
    return "peeled" if are_in_step and problem.columns >= 128 else "scalar"


def _values(problem: Normalization, traits: Traits) -> int:
    if _access(problem) == "scalar":
        return 16 if problem.columns > 512 else 8
    if problem.columns > 8192:
        return 32
    if problem.rows * problem.columns <= 16 * traits.sm_count * 1024:
        return 16
    return 16 if problem.columns <= 256 else 32


def _plan_two_passes(problem: Normalization, traits: Traits, shape: _Shape) -> Plan:
    plan, rows = Plan(), problem.rows
    piece_columns = TUNE["piece"]
    pieces, threads = cdiv(problem.columns, piece_columns), piece_columns // shape.values

    def add_pass(scope: str, why: str, **arguments: Argument) -> None:
        arguments |= {"pieces": pieces, "piece_columns": piece_columns}
        plan.steps.append(_step(problem, traits, shape, scope, rows * pieces, threads, why, **arguments))

    count, summaries = pieces, plan.reserve(rows * pieces * _SUMMARY_BYTES)
    add_pass(
        "summarize", f"a row is too long for registers, so its {pieces} pieces are read twice", summaries=summaries
    )
    while count > WARP:
        fewer = cdiv(count, WARP)
        merged = plan.reserve(rows * fewer * _SUMMARY_BYTES)
        variant = Variant.of("rows/merge.ptx", traits, KIND=_KINDS.get(problem.operation, "plain"))
        arguments: dict[str, Argument] = {
            "merged": merged,
            "summaries": summaries,
            "pieces": count,
            "merged_pieces": fewer,
        }
        plan.steps.append(Step(variant, rows * fewer, WARP, arguments, f"{count} summaries are too many for a warp"))
        count, summaries = fewer, merged
    add_pass("finish", "the second pass over the pieces", summaries=summaries, row_summaries=count)
    return plan


def _step(
    problem: Normalization,
    traits: Traits,
    shape: _Shape,
    scope: str,
    grid: int,
    block: int | tuple[int, int],
    why: str,
    **arguments: Argument,
) -> Step:
    writes = scope != "summarize"
    affine = problem.affine if writes else ()
    variant = Variant.of(
        "rows/normalize.ptx",
        traits,
        OP=problem.operation,
        T=problem.input.layout.dtype,
        WEIGHT=affine[0].layout.dtype if affine else "",
        BIAS=int(len(affine) == 2),
        VALUES=shape.values,
        ACCESS=shape.access,
        SCOPE=scope,
        CACHE=TUNE["cache"],
        EARLY=TUNE["early"],
        GROUP=TUNE["group"],
        PREFETCH=TUNE["prefetch"],
        REGS=TUNE["regs"],
        WCACHE=TUNE["wcache"],
    )
    if traits.tier >= 90 and scope in ("warp", "block", "cluster"):
        arguments |= _look_ahead(
            problem, block[1] if isinstance(block, tuple) else 1, arguments.get("piece_columns", problem.columns)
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
    return Step(variant, grid, block, arguments, why)


def _look_ahead(problem, rows, columns):
    layout = problem.input.layout
    is_dense = problem.inner_rows == problem.rows and problem.input.inner_stride == problem.columns * layout.itemsize
    nbytes = round_up(rows * columns * layout.itemsize, 16)
    limit = (
        max(problem.rows * problem.input.inner_stride - TUNE["ahead"] - nbytes, 0) if is_dense and TUNE["ahead"] else 0
    )
    return {"ahead_limit": limit, "ahead_distance": TUNE["ahead"], "ahead_bytes": nbytes}
