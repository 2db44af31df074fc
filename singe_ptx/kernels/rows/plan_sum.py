"""Plans sums and means. A pass cuts the axis into pieces and sums each; passes follow until one piece is left."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ...arguments.layout import Layout
from ...devices.traits import Traits
from ..plan import Argument, Plan, Pointer, Step, Variant, cdiv, round_up
from .problem import Reduction
from .sizes import WARP, clamp, power_of_two_above, power_of_two_below

_PARTIAL_SUMS = Layout.compact("f32")
_THREADS = 256
# A thread adds at most this many times to its running sum, which bounds the rounding error however long the axis is.
_MAX_ROUNDS = 16

TUNE = dict(threads=256, rounds=4, one=65536, cdepth=4, sdepth=16, fill=1024, across=32, sacross=128, cone=8, wide=256)


class _Pass(NamedTuple):
    file: str
    constants: Mapping[str, object]
    pieces: int
    grid: int
    block: tuple[int, int]
    arguments: Mapping[str, Argument]
    why: str


def plan_reduction(problem: Reduction, traits: Traits) -> Plan:
    plan, source = Plan(), Pointer("a")
    divisor = float(problem.length if problem.is_mean else 1)
    while problem.outer * problem.inner:
        file, constants, pieces, grid, block, arguments, why = _choose(problem, traits)(problem, traits)
        is_last = pieces == 1
        out = Pointer("out") if is_last else plan.reserve(4 * problem.outer * pieces * problem.inner)
        out_type = (problem.out if is_last else _PARTIAL_SUMS).dtype
        variant = Variant.of(file, traits, T=problem.input.dtype, OUT=out_type, **constants)
        arguments = {**arguments, "input": source, "out": out, "divisor": divisor if is_last else 1.0}
        plan.steps.append(Step(variant, grid, block, arguments, why))
        if is_last:
            break
        problem, source = replace(problem, length=pieces, input=_PARTIAL_SUMS), out
    return plan


def _choose(problem, traits):
    return _along_rows if problem.inner == 1 and problem.length >= 16 else _down_columns


def _along_rows(problem: Reduction, traits: Traits) -> _Pass:
    rows, length, width = problem.outer, problem.length, 16 // problem.input.itemsize
    depth = 4
    round_length = depth * width  # what a thread loads at a time
    threads, pieces = cdiv(length, round_length), 1
    fills_gpu = rows * WARP >= traits.sm_count * traits.threads_per_sm
    if threads <= (4 * WARP if fills_gpu else WARP):
        lanes = clamp(power_of_two_above(threads), 2, WARP)
        scope, block, why = "warp", (lanes, _THREADS // lanes), f"a row is short enough for {lanes} lanes"
    else:
        if rows < traits.sm_count and length * problem.input.itemsize <= TUNE["one"]:
            threads = min(threads, 1024)  # a second pass would take longer than one large block
        else:
            threads = min(threads, TUNE["threads"])
            wanted = cdiv(traits.sm_count * traits.threads_per_sm // threads, rows)
            rounds = cdiv(length, threads * round_length)
            pieces = max(min(wanted, rounds), cdiv(rounds, TUNE["rounds"]) if rounds > _MAX_ROUNDS else 1)
            length = threads * round_length * cdiv(rounds, pieces) if pieces > 1 else length
            pieces = cdiv(problem.length, length)
        scope, block, why = "block", (round_up(threads, WARP), 1), f"a block to each of a row's {pieces} piece(s)"
    arguments = {"sums": rows * pieces, "columns": problem.length, "pieces": pieces, "piece_columns": length}
    constants = {"SCOPE": scope}
    return _Pass("rows/sum_rows.ptx", constants, pieces, cdiv(rows * pieces, block[1]), block, arguments, why)


def _down_columns(problem: Reduction, traits: Traits) -> _Pass:
    width = 16 // problem.input.itemsize
    is_aligned = not (problem.input.misalignment or problem.out.misalignment or problem.inner % width)
    width, depth = (width, TUNE["cdepth"]) if is_aligned else (1, TUNE["sdepth"])
    row_runs, rounds = problem.inner // width, max(cdiv(problem.length, depth), 1)
    runs = problem.outer * row_runs
    # Rows are shared among threads only as far as filling the GPU, and the bound on rounds, call for.
    wanted = max(traits.sm_count * TUNE["fill"] // runs, power_of_two_above(cdiv(rounds, _MAX_ROUNDS)))
    if row_runs * width * problem.input.itemsize < 128:
        wanted = max(wanted, WARP // row_runs)  # the rows are short, so neighbouring threads take neighbouring ones
    sharers = min(wanted, power_of_two_above(rounds))
    across = min(row_runs, 8 if width > 1 else WARP)
    slices, pieces = power_of_two_below(min(sharers, 512 // across)), 1
    if rounds > (_MAX_ROUNDS if sharers < 2 * slices else TUNE["cone"] // 2) * slices:
        across = min(row_runs, TUNE["across"] if width > 1 else TUNE["sacross"])
        slices = power_of_two_below(min(sharers, TUNE["wide"] // across))
        pieces = max(sharers // slices, cdiv(rounds, _MAX_ROUNDS * slices))
    threads = 256
    piece_rows = slices * depth * cdiv(rounds, slices * pieces)
    pieces = max(cdiv(problem.length, piece_rows), 1)
    block = max(threads // slices, across), slices
    arguments = {
        "runs": runs * pieces,
        "row_runs": row_runs,
        "rows": problem.length,
        "pieces": pieces,
        "piece_rows": piece_rows,
    }
    why = f"the axis is not the last, or is very short; {slices} thread(s) share each of its {pieces} piece(s)"
    constants = {"WIDTH": width, "DEPTH": depth}
    return _Pass("rows/sum_columns.ptx", constants, pieces, cdiv(runs * pieces, block[0]), block, arguments, why)
