"""Plans sums and means. A pass cuts the axis into pieces and sums each; passes follow until one piece is left."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ...arguments.layout import Layout
from ...devices.traits import MAX_BLOCK, MAX_BLOCK_THREADS, WARP, Traits
from ..arithmetic import cdiv, clamp, power_of_two_above, power_of_two_below, round_up
from ..plan import Argument, Plan, Pointer, Step, Variant
from .problem import Reduction

# A round is the loads that a thread has in flight together.
_ROUND_VECTORS = 4
_ROUND_ROWS = {"vectors": 8, "elements": 16}
_MAX_COLUMN_THREADS = 512

_PARTIAL_SUMS = Layout.compact("f32")
_THREADS = 256
_MAX_ROUNDS = 16  # of one thread in one pass, which bounds the rounding error however long the axis is
_PASS_ROUNDS = 4  # take about as long as one more pass
_ONE_BLOCK_BYTES = 65536  # a single block sums this sooner than two passes would


class _Pass(NamedTuple):
    file: str
    constants: Mapping[str, object]
    pieces: int
    grid: int
    block: tuple[int, ...]
    arguments: Mapping[str, Argument]
    why: str


def plan_reduction(problem: Reduction, traits: Traits) -> Plan:
    plan, source = Plan(), Pointer("a")
    divisor = float(problem.length if problem.is_mean else 1)
    while problem.outer * problem.inner:
        plan_pass = (
            _along_rows if problem.inner == problem.length_stride == 1 and problem.length >= 16 else _down_columns
        )
        file, constants, pieces, grid, block, arguments, why = plan_pass(problem, traits)
        is_last = pieces == 1
        out = Pointer("out") if is_last else plan.reserve(4 * problem.outer * pieces * problem.inner)
        out_type = (problem.out if is_last else _PARTIAL_SUMS).dtype
        variant = Variant.of(file, traits, T=problem.input.dtype, OUT=out_type, **constants)
        arguments = {**arguments, "input": source, "out": out, "divisor": divisor if is_last else 1.0}
        plan.steps.append(Step(variant, grid, block, arguments, why))
        if is_last:
            break
        problem, source = replace(problem, length=pieces, input=_PARTIAL_SUMS), out
        problem = replace(problem, outer_stride=pieces * problem.inner, length_stride=problem.inner)
    return plan


def _along_rows(problem: Reduction, traits: Traits) -> _Pass:
    rows, length, pieces = problem.outer, problem.length, 1
    # Fewer than four lanes to a row would each ask for a part of a cache line at a time.
    depth = _ROUND_VECTORS if length * problem.input.itemsize > 2 * 16 * _ROUND_VECTORS else _ROUND_VECTORS // 2
    round_length = depth * 16 // problem.input.itemsize
    threads, resident = cdiv(length, round_length), traits.sm_count * traits.threads_per_sm
    if threads <= WARP * (_PASS_ROUNDS if rows * WARP >= resident else 1):
        lanes = clamp(power_of_two_above(threads), 2, WARP)
        scope, block, why = "warp", (lanes, _THREADS // lanes), f"a row is short enough for {lanes} lanes"
    else:
        is_small = rows < traits.sm_count and length * problem.input.itemsize <= _ONE_BLOCK_BYTES
        threads = min(round_up(threads, WARP), MAX_BLOCK_THREADS if is_small else _THREADS)
        rounds = cdiv(length, threads * round_length)
        # Short pieces let the GPU finish evenly, so a row that must be cut is cut finely.
        pieces = cdiv(rounds, _PASS_ROUNDS) if rounds > _MAX_ROUNDS else 1
        pieces = max(pieces, cdiv(resident // threads, rows))
        length = threads * round_length * cdiv(rounds, pieces)
        pieces = cdiv(problem.length, length)
        scope, block, why = "block", (threads, 1), f"a block to each of a row's {pieces} piece(s)"
    arguments = {"sums": rows * pieces, "columns": problem.length, "pieces": pieces, "piece_columns": length}
    arguments["pitch"] = problem.outer_stride
    constants = {"DEPTH": depth, "SCOPE": scope}
    return _Pass("rows/sum_rows.ptx", constants, pieces, cdiv(rows * pieces, block[1]), block, arguments, why)


def _down_columns(problem: Reduction, traits: Traits) -> _Pass:
    width = 16 // problem.input.itemsize
    counts = problem.inner, problem.outer_stride, problem.length_stride
    if problem.input.misalignment or problem.out.misalignment or any(count % width for count in counts):
        width = 1
    row_runs, round_rows = problem.inner // width, _ROUND_ROWS["vectors" if width > 1 else "elements"]
    round_rows = clamp(power_of_two_above(problem.length), 2, round_rows)
    runs, rounds = problem.outer * row_runs, max(cdiv(problem.length, round_rows), 1)

    # Threads share a column only as far as is needed to fill the GPU, to bound the rounds, or to coalesce short rows.
    line_runs = 8 if width > 1 else WARP  # that neighbouring threads should read together
    needed = power_of_two_above(max(cdiv(rounds, _MAX_ROUNDS), line_runs // row_runs))
    sharers = min(max(traits.sm_count * MAX_BLOCK_THREADS // runs, needed), power_of_two_above(rounds))

    # A narrow block has room for more of them, and may save a pass; a wide one suits the memory better.
    across = min(row_runs, line_runs)
    slices, pieces = power_of_two_below(min(sharers, _MAX_COLUMN_THREADS // across)), 1
    if rounds > slices * (_MAX_ROUNDS if sharers < 2 * slices else _PASS_ROUNDS):
        across = min(row_runs, WARP)
        slices = power_of_two_below(min(sharers, _THREADS // across))
        pieces = max(sharers // slices, cdiv(rounds, _MAX_ROUNDS * slices))
    piece_rows = slices * round_rows * cdiv(rounds, slices * pieces)
    pieces = max(cdiv(problem.length, piece_rows), 1)

    block_runs = max(_THREADS // slices, across)
    along_x = row_runs if row_runs < line_runs and slices > 1 else block_runs
    block = along_x, slices, min(block_runs // along_x, MAX_BLOCK[2])
    sizes = {"row_runs": row_runs, "rows": problem.length, "pieces": pieces, "piece_rows": piece_rows}
    sizes |= {"outer_pitch": problem.outer_stride // width, "row_pitch": problem.length_stride // width}
    why = f"the axis is not the last, or is very short; {slices} thread(s) share each of its {pieces} piece(s)"
    grid = cdiv(runs * pieces, block[0] * block[2])
    constants = {"WIDTH": width, "DEPTH": round_rows, "THREADS": _MAX_COLUMN_THREADS}
    return _Pass("rows/sum_columns.ptx", constants, pieces, grid, block, {"runs": runs * pieces, **sizes}, why)
