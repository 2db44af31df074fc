"""Plans top-k. A pass keeps the k best of each piece of a row; passes follow until one piece is left."""

from ...devices.traits import WARP, Traits
from ..arithmetic import cdiv, power_of_two_above
from ..plan import Argument, Plan, Step, Variant
from .problem import Selection

_KEY_BYTES = 8
_VALUES = 4, 16, 32  # keys to a thread
_BLOCK_THREADS = 128  # where several pieces share a block
_MAX_THREADS = 256  # to a piece


def plan_topk(problem: Selection, traits: Traits) -> Plan:
    plan, rows, columns, k = Plan(), problem.rows, problem.columns, problem.k
    source, source_type = problem.input.arguments("input"), problem.input.layout.dtype
    while rows * k:
        threads, values = _split(columns, k)
        pieces = cdiv(columns, threads * values)
        # An odd number of keys keeps the pieces of one warp in different banks.
        piece_bytes = _KEY_BYTES * (1 + k + max(min(k, threads) * values, threads) | 1)
        block = threads, max(_BLOCK_THREADS // threads, 1)
        sizes = {"rows": rows, "inner_rows": problem.inner_rows, "columns": columns, "pieces": pieces, "k": k}
        arguments: dict[str, Argument] = {**source, **sizes, "piece_shared_bytes": piece_bytes}
        if pieces == 1:
            arguments |= problem.values.arguments("values") | problem.indices.arguments("indices")
            arguments["renormalize"] = int(problem.renormalize)
        else:
            arguments["keys"] = plan.reserve(rows * pieces * k * _KEY_BYTES)
        out_type = problem.values.layout.dtype if pieces == 1 else "keys"
        index_type = problem.indices.layout.dtype if pieces == 1 else ""
        variant = Variant.of("rows/topk.ptx", traits, T=source_type, OUT=out_type, INDEX=index_type, VALUES=values)
        why = f"{threads} thread(s) to each of a row's {pieces} piece(s)"
        plan.steps.append(Step(variant, cdiv(rows * pieces, block[1]), block, arguments, why, block[1] * piece_bytes))
        if pieces == 1:
            break
        columns, source_type = pieces * k, "keys"
        source = {
            "input": arguments["keys"],
            "input_outer_stride": problem.inner_rows * columns * _KEY_BYTES,
            "input_inner_stride": columns * _KEY_BYTES,
        }
    return plan


def _split(columns: int, k: int) -> tuple[int, int]:
    """The threads that share a piece, and the keys that each holds."""
    threads = max(power_of_two_above(2 * k), 4)  # with fewer, many more than k keys would reach the threshold
    if columns > _MAX_THREADS * _VALUES[-1]:
        return max(threads, WARP), _VALUES[-1]
    threads = min(threads, power_of_two_above(columns))
    values = next((count for count in _VALUES if count * threads >= columns), _VALUES[-1])
    return max(threads, power_of_two_above(cdiv(columns, values))), values
